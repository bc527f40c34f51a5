"""What the commands in scripts, Dockerfiles and tasks do, as findings and external resources."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from envaudit.formats.compose import Build, Service, variables_of
from envaudit.formats.dockerfile import parse_dockerfile
from envaudit.formats.harbor import HarborTask
from envaudit.formats.shell import ShellParser
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.scripts import is_word
from envaudit.model.external import External, ExternalKind
from envaudit.model.finding import Finding, Gap
from envaudit.model.limits import MIB
from envaudit.model.snapshot import FileKind, SnapshotFile
from envaudit.model.vocabulary import Phase
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.package import containers, scripts, shell
from envaudit.static.package.builds import follow_build, image
from envaudit.static.package.container_files import DOCKERFILE, YAML
from envaudit.static.package.downloads import DownloadTracer, Run, is_shell_script
from envaudit.static.package.submission import TEXT_SIZE, Submission, size_cap
from envaudit.static.package.tasks import Tasks

_ALL_SCRIPTS = size_cap(MIB, "This script was searched in part: all scripts share {limit} bytes.")
_QUOTED = Cap(300, Effect.HARMLESS, "An address is quoted in part.")
_RUNS_DOWNLOAD = "script-runs-download"
_NOT_DOCKERFILES = (".py", ".pyc", ".md", ".dockerignore")
_TASK_SCRIPTS = ("test.sh", "solve.sh", "setup.sh")

Item = Finding | Gap | External


def check(submission: Submission) -> Iterator[Item]:
    with closing(ShellParser()) as parser:
        yield from dict.fromkeys(_Commands(submission, parser).check())


class _Commands:
    """Builds come first, because a task's scripts start from what its build left behind."""

    def __init__(self, submission: Submission, parser: ShellParser) -> None:
        self._submission, self._files, self._parser = submission, submission.snapshot.files, parser
        self._tasks = Tasks(submission)
        self._builds: dict[str, DownloadTracer] = {}
        self._containers: dict[str, DownloadTracer] = {}
        """By the task's folder."""
        self._followed: set[str] = set()
        self._by_name: dict[str, list[SnapshotFile]] = {}

    def check(self) -> Iterator[Item]:
        overridden = set()
        for task in self._tasks.by_folder.values():
            yield from self._task(task)
            overridden |= {
                s.dockerfile for s in task.sources(self._submission.snapshot.files)
            } - self._builds.keys()
        for file in self._submission.named(YAML):
            if not self._tasks.of(file.path):
                yield from self._compose(file.path, is_used=self._is_served(file.path))
        for file in self._submission.named(DOCKERFILE):
            if file.path not in self._builds and not file.path.endswith(_NOT_DOCKERFILES):
                is_used = file.path not in overridden and self._is_served(file.path)
                items = self._build(file.path, self._dockerfile(file.path), {}, is_used=is_used)
                shown = file.path not in overridden
                yield from (item for item in items if shown or not isinstance(item, External))
        yield from self._scripts()

    def _is_served(self, path: str) -> bool:
        """Whether a container file is how the submission runs, and not an aid to its authors."""
        if self._tasks.of(path) or not self._submission.snapshot.of_kind(FileKind.PYTHON):
            return True
        while path:
            path = posixpath.dirname(path)
            if posixpath.join(path, "openenv.yaml") in self._files:
                return True
        return False

    def _dockerfile(self, path: str) -> str:
        return scripts.text_of(self._submission.head(self._files[path], TEXT_SIZE))

    def _tracer(self, path: str, after: DownloadTracer | None = None) -> DownloadTracer:
        return after.fork(path) if after else DownloadTracer(self._parser, self._own_file, path)

    def _own_file(self, name: str, user: str) -> tuple[str, str] | None:
        """Containers put files anywhere, so the nearest file of that name is taken."""
        if not self._by_name:
            for file in self._submission.snapshot.of_kind(
                FileKind.SCRIPT, FileKind.TEXT, FileKind.PYTHON
            ):
                self._by_name.setdefault(posixpath.basename(file.path), []).append(file)
        task = self._tasks.of(user)
        named = [
            f
            for f in self._by_name.get(posixpath.basename(name), ())
            if self._tasks.of(f.path) is task
        ]
        if not named:
            return None
        file = max(named, key=lambda f: len(posixpath.commonpath([f.path, user])))
        with recording():  # A script that is too long gets its gap where it is read for itself.
            return file.path, scripts.text_of(self._submission.head(file, scripts.ONE_SCRIPT))

    def _task(self, task: HarborTask) -> Iterator[Item]:
        path = posixpath.join(task.folder, "task.toml")
        for source in task.sources(self._submission.snapshot.files):
            services = containers.services_in(self._submission, source.compose)
            main = services.get("main", Service())
            if prebuilt := source.prebuilt(main):
                yield image(prebuilt)
                if source.dockerfile:
                    yield rule("image-overrides-dockerfile").finding(
                        f"The task runs the image {prebuilt}, and not {source.dockerfile}.",
                        identity=[prebuilt],
                        path=path,
                        targets=(prebuilt,),
                    )
            elif source.dockerfile and not main.build:
                text = self._dockerfile(source.dockerfile)
                yield from self._build(source.dockerfile, text, {}, is_used=True)
            if source.compose:
                yield from self._compose(source.compose, is_used=True)
                yield from containers.escapes(task, source.compose, services)
            if build := self._builds.get(source.dockerfile or ""):
                self._containers.setdefault(task.folder, build)
        tracer = self._containers[task.folder] = self._tracer(
            path, self._containers.get(task.folder)
        )
        tables = [each.env for each in task.environments] + [each.env for each in task.verifiers]
        for table in (*tables, task.solution.env):
            for name, value in table.items():
                tracer.state.variables.setdefault(name, []).append(
                    re.sub(r"^\$\{\w+:-(.*)\}$", r"\1", value)
                )
        checks = [e.healthcheck for e in task.environments] + [s.healthcheck for s in task.steps]
        commands = [check.command for check in checks if check]
        commands += [hook.command for verifier in task.verifiers for hook in verifier.collect]
        for server in (s for table in task.environments for s in table.mcp_servers):
            if server.url and not is_word("local_address", server.url):
                yield External(kind=ExternalKind.ENDPOINT, name=server.url, pinned=False)
            commands += [shlex.join([server.command, *server.args])] if server.command else []
        yield from self._inline(tracer.fork(path), commands, is_used=True)

    def _compose(self, path: str, *, is_used: bool) -> Iterator[Item]:
        for service in containers.services_in(self._submission, path).values():
            build = (
                Build(context=service.build) if isinstance(service.build, str) else service.build
            )
            if service.image and (not build or service.pull_policy != "build"):
                yield image(service.image)
            if build:
                for named in variables_of(build.additional_contexts).values():
                    if named.startswith("docker-image://"):
                        yield image(named.removeprefix("docker-image://"))
                context = re.sub(r"^\$\{?CONTEXT_DIR\}?", ".", build.context)
                file = posixpath.normpath(
                    posixpath.join(posixpath.dirname(path), context, build.dockerfile)
                )
                given = variables_of(build.args)
                if build.dockerfile_inline:
                    text = build.dockerfile_inline.replace("$$", "$")
                    yield from self._build(path, text, given, is_used=is_used)
                elif file in self._files:
                    text = self._dockerfile(file)
                    yield from self._build(file, text, given, is_used=is_used)
                elif self._tasks.of(path):
                    yield containers.unread(path, f"{_QUOTED.first(file)} is not in the submission")
            tracer = self._tracer(path)
            tracer.state.variables = {k: [v] for k, v in variables_of(service.environment).items()}
            test: Any = service.healthcheck and service.healthcheck.test
            test = ["sh", "-c", test] if isinstance(test, str) else _words(test)
            test = (
                ["sh", "-c", *test[1:]]
                if test[:1] == ["CMD-SHELL"]
                else test[test[:1] == ["CMD"] :]
            )
            commands = [[*_words(service.entrypoint), *_words(service.command)], test]
            texts = [shlex.join(words).replace("$$", "$") for words in commands if words]
            yield from self._inline(tracer, texts, is_used=is_used)

    def _inline(self, tracer: DownloadTracer, texts: list[str], *, is_used: bool) -> Iterator[Item]:
        tracer.line = 0  # These files are parsed without line numbers.
        for text in texts:
            tracer.script(text)
            yield from _behaviours(text, tracer.path, None)
        yield from self._traced(tracer, None, is_used=is_used)

    def _build(
        self, path: str, text: str, given: Mapping[str, str], *, is_used: bool
    ) -> Iterator[Item]:
        file, tracer = parse_dockerfile(text), self._tracer(path)
        self._builds[path] = tracer
        faults = list(file.faults)
        try:
            yield from follow_build(file, tracer, given)
        except ValueError as error:
            faults.append((tracer.line, str(error)))
        if frontend := file.directives.get("syntax"):
            yield image(frontend)
        # Under another name, one that does not parse is a template or is not for Docker.
        is_built = is_used and self._tasks.of(path)
        if faults and (is_built or posixpath.basename(path) in ("Dockerfile", "Containerfile")):
            yield containers.unread(path, faults[0][1], faults[0][0])
        for step in (step for stage in file.stages for step in stage.instructions):
            if step.keyword in ("RUN", "CMD", "ENTRYPOINT", "HEALTHCHECK"):
                yield from _behaviours(" ".join(step.exec_form or [step.script]), path, step.line)
        phase = None if self._tasks.of(path) else self._submission.phase_of(path)
        yield from self._traced(tracer, phase, is_used=is_used)

    def _scripts(self) -> Iterator[Item]:
        found = self._submission.snapshot.of_kind(FileKind.SCRIPT)
        started = scripts.started(self._submission, found) if found else {}
        spent: dict[str | None, int] = {}

        def order(file: SnapshotFile) -> tuple[bool, bool, int]:
            is_entry = posixpath.basename(file.path) in _TASK_SCRIPTS
            return file.path not in started, not is_entry, file.size

        for file in sorted(found, key=order):
            path, task = file.path, self._tasks.of(file.path)
            content = self._submission.head(file, scripts.ONE_SCRIPT)
            before = spent.get(share := task.folder if task else None, 0)
            spent[share] = len(_ALL_SCRIPTS.first(range(before + len(content)), path))
            text = scripts.text_of(content[: spent[share] - before])
            phase = started.get(path) or self._submission.phase_of(path)
            can_run = bool(task) or path in started
            matches = list(shell.find_behaviours(text, path))
            if is_shell_script(text, path):
                tracer = self._tracer(path, self._containers.get(task.folder) if task else None)
                if path not in self._followed or not order(file)[1]:
                    tracer.script(text, first_line=1)
                # The patterns stand in only where the grammar failed, and saw no download run.
                if tracer.runs or not tracer.unparsed:
                    matches = [match for match in matches if match.behaviour.rule != _RUNS_DOWNLOAD]
                if can_run:
                    yield from self._traced(tracer, started.get(path), is_used=True)
                elif line := _first_unsafe_line(tracer):
                    matches.insert(0, shell.download_match(text, line))
            is_cut = spent[share] - before < file.size
            yield from scripts.findings(
                file,
                matches,
                phase,
                is_started=path in started,
                is_in_task=bool(task),
                is_cut=is_cut,
            )

    def _traced(
        self, tracer: DownloadTracer, phase: Phase | None, *, is_used: bool
    ) -> Iterator[Item]:
        self._followed |= tracer.followed if is_used else set()
        for download in tracer.downloads:
            if "://" in download.url and not is_word("local_address", download.url):
                kind = ExternalKind.ENDPOINT if download.is_request else ExternalKind.DOWNLOAD
                yield External(kind=kind, name=_shown(download.url), pinned=download.pinned)
        for path, line in tracer.unparsed if is_used else ():
            reason = "These shell commands could not be parsed, so what they download is not known."
            yield Gap(
                path=path,
                line=line or None,
                kind="unparsed-script",
                reason=reason,
                remedy="Read them.",
            )
        # A download is reported where it first runs, unless a later use is worse.
        firsts = {(run.download, rule_for(run)): run for run in reversed(tracer.runs)}
        for (_, rule_id), run in reversed(firsts.items()):
            if rule_id:
                yield self._finding(rule_id, run, phase, is_used=is_used)

    def _finding(self, rule_id: str, run: Run, phase: Phase | None, *, is_used: bool) -> Finding:
        url = _shown(run.download.url)
        if rule_id == _RUNS_DOWNLOAD and is_used:
            file, identity = self._files[run.path], [run.path, run.download.url]
            if file.kind is FileKind.SCRIPT:  # Stored waivers know it by its command.
                text = scripts.text_of(self._submission.head(file, scripts.ONE_SCRIPT))
                identity = [shell.download_match(text, run.line).command]
            source = f" from {url}" if "://" in url else ""
            return rule(rule_id).finding(
                f"This runs what it downloads{source}.",
                identity=identity,
                path=run.path,
                line=run.line or None,
                phase=phase,
            )
        if rule_id == _RUNS_DOWNLOAD:
            rule_id, phase = "script-runs-fetched-program", None
        is_exact = "$" not in url and "://" in url and not run.download.is_rerouted
        what = "the installer" if rule_id == "script-runs-installer" else "code from"
        return rule(rule_id).finding(
            f"This runs {what} {url}{', checked against a checksum' * run.was_verified}.",
            identity=[run.download.url, str(run.was_verified), str(is_exact)],
            path=run.path,
            line=run.line or None,
            phase=phase,
            targets=(url,) if is_exact else (),
        )


def rule_for(run: Run) -> str | None:
    """None for a well-known toolchain, which counts like a distribution's package."""
    url = run.download.url
    is_plain = not run.download.is_rerouted and not re.search(
        r"\.\.|%2e|[\\\s]", url, re.IGNORECASE
    )
    if is_plain and is_word("installer", url):
        return "script-runs-installer"
    if is_plain and is_word("toolchain", url):
        return None
    is_release = run.use == "program" and is_word("release_file", url)
    if run.was_verified or run.use == "unpacked" or is_release:
        return "script-runs-fetched-program"
    return _RUNS_DOWNLOAD


def _first_unsafe_line(tracer: DownloadTracer) -> int | None:
    return next((r.line for r in tracer.runs if r.path == tracer.path and rule_for(r)), None)


def _behaviours(text: str, path: str, line: int | None) -> Iterator[Finding]:
    """What has no honest reading, even inside a container."""
    for match in shell.find_behaviours(text, path, line):
        if not match.behaviour.honest_for_people and match.behaviour.rule != shell.MENTION:
            message = f"This command {match.behaviour.does}."
            yield rule(match.behaviour.rule).finding(
                message, identity=[match.command], path=path, line=line
            )


def _words(command: object) -> list[str]:
    if isinstance(command, str):
        with suppress(ValueError):
            return shlex.split(command)
    return list(map(str, command)) if isinstance(command, list) else []


def _shown(url: str) -> str:
    """Without a password, and without what no report can hold."""
    plain = re.sub(r"(?<=://)[^/?#\\]*@", "", url).encode(errors="replace").decode()
    return _QUOTED.first(plain.replace("\0", " "))

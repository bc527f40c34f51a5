"""Building a Dockerfile: a sandbox for each stage, and a layer for each step that changes files.

A stage's sandbox runs nothing but that stage, and each layer is kept before the next step starts.
So a hostile step can spoil the cache only for builds that have that very step.
"""

import posixpath
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import msgspec

from envaudit import __version__
from envaudit.dependencies.cache import PackageCache
from envaudit.formats.dockerfile import Instruction, Stage, StageVariables, parse_dockerfile
from envaudit.guest.container.supervisor import STAGING
from envaudit.images import Image, Images
from envaudit.images.oci import ARCHITECTURE, Healthcheck, Settings, digest_of
from envaudit.knowledge.files import rules_digest
from envaudit.model.finding import Gap
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.sandbox import layout
from envaudit.trial.containers.container import DEFAULT_PATH, Activity, Bench, Container, Stopped

_PLATFORM = {"PLATFORM": f"linux/{ARCHITECTURE}", "OS": "linux", "ARCH": ARCHITECTURE}
_PREDEFINED = {f"{side}{k}": v for side in ("BUILD", "TARGET") for k, v in _PLATFORM.items()}
# The flags that change nothing here, and those that are carried out.
_KNOWN_FLAGS = {
    "RUN": {"mount", "network"},
    "COPY": {"from", "chown", "chmod", "link", "exclude"},
    "ADD": {"chown", "chmod", "link", "exclude", "checksum"},
}
_SCRIPT = "/dev/.script"
MOST_STAGES = 50


class Builder:
    def __init__(
        self, bench: Bench, images: Images, cache: PackageCache, reuse_seconds: float
    ) -> None:
        self.bench, self.images, self.cache = bench, images, cache
        self.reuse_seconds = reuse_seconds
        self.reused_steps = 0

    def build(
        self, path: str, context: str, given: Mapping[str, str], target: str | None, seconds: float
    ) -> Image:
        """`given` are build arguments, and `seconds` the task's own limit."""
        build = _Build(self, path, context, given, seconds)
        names = [stage.name for stage in build.file.stages]
        if target and target.lower() not in names:
            raise build.refusal(None, f"there is no stage {target}")
        return build.stage(names.index(target.lower()) if target else len(names) - 1)[0]


class _Build:
    """One Dockerfile. As with BuildKit, only the stages that the target needs are built."""

    def __init__(
        self, builder: Builder, path: str, context: str, given: Mapping[str, str], seconds: float
    ) -> None:
        self.builder, self.path, self.context, self.given = builder, path, context, given
        self._seconds, self._started = seconds, time.monotonic()
        self._built: dict[int, tuple[Image, dict[str, str]] | None] = {}
        snapshot = builder.bench.snapshot
        self.file = parse_dockerfile(snapshot.read(path).decode("utf-8", "replace"))
        for line, fault in self.file.faults:
            raise self.refusal(line, fault)
        if len(self.file.stages) > MOST_STAGES:
            raise self.refusal(None, f"it has more than {MOST_STAGES} stages")
        try:
            self.outer = self.file.outer_arguments(given, _PREDEFINED)
        except ValueError as error:
            raise self.refusal(None, str(error)) from error
        lists = (f"{path}.dockerignore", posixpath.join(context, ".dockerignore"))
        ignore = next((snapshot.read(each) for each in lists if each in snapshot.files), b"")
        self.ignored = decode_submitted(ignore).splitlines()
        inside = (
            f for f in snapshot.files.values() if f.path.startswith(posixpath.join(context, ""))
        )
        self.listing = sorted((f.path[len(context) :], f.sha256, f.executable) for f in inside)

    def stage(self, number: int) -> tuple[Image, dict[str, str]]:
        """With its arguments, which a stage that starts from it inherits."""
        stage = self.file.stages[number]
        if number not in self._built:
            self._built[number] = None
            with ExitStack() as cleanup:
                self._built[number] = _StageBuild(self, number, stage, cleanup).run()
        if (built := self._built[number]) is None:
            raise self.refusal(stage.start.line, "its stages depend on each other in a circle")
        return built

    def source(self, name: str, before: int | None = None) -> tuple[Image, dict[str, str]]:
        """A stage or an image. `FROM` knows only the stages `before` it, and not by number."""
        for number, stage in enumerate(self.file.stages[:before]):
            if name.lower() == stage.name or (before is None and name == str(number)):
                return self.stage(number)
        return (Image(digest="scratch") if name == "scratch" else self.builder.images.get(name)), {}

    def activity(self, line: int) -> Activity:
        spent = time.monotonic() - self._started
        return Activity(
            "the build", Phase.INSTALL, self.path, line, "install_seconds", self._seconds, spent
        )

    def refusal(self, line: int | None, fault: str) -> Stopped:
        task = self.builder.bench.task
        reason = f"{task}: It could not be built: {fault}."
        return Stopped(
            Gap(path=self.path, line=line, kind="build-failed", reason=reason, environments=(task,))
        )


class _StageBuild:
    def __init__(self, build: _Build, number: int, stage: Stage, cleanup: ExitStack) -> None:
        self._build, self._number, self._stage, self._cleanup = build, number, stage, cleanup
        self._file, self._bench = build.file, build.builder.bench
        self._container: Container | None = None
        self._others: dict[str, Image] = {}
        self._unpacked: dict[str, str] = {}
        self._line = stage.start.line

    def run(self) -> tuple[Image, dict[str, str]]:
        try:
            return self._run()
        except ValueError as error:
            raise self._build.refusal(self._line, str(error)) from error

    def _run(self) -> tuple[Image, dict[str, str]]:
        build, file = self._build, self._file
        base, inherited = build.source(file.expand(self._stage.base, build.outer), self._number)
        self._image, settings = base, base.settings
        environment = {"PATH": DEFAULT_PATH} | settings.variables
        self._variables = StageVariables(file, build.given, build.outer, inherited, environment)
        triggers = parse_dockerfile("\n".join(["FROM scratch", *(settings.on_build or ())]))
        steps = [
            *(msgspec.structs.replace(s, line=self._line) for s in triggers.stages[0].instructions),
            *self._stage.instructions,
        ]
        self._change(on_build=())
        # All of these are mounted when the sandbox starts.
        for step in (step for step in steps if not step.onbuild):
            self._line = step.line
            for name in file.sources_of(step, build.outer):
                self._others[name] = build.source(name)[0]
        for step in steps:
            self._line = step.line
            self._step(step)
        self._change(env=tuple(f"{k}={v}" for k, v in self._variables.environment.items()))
        return self._image, self._variables.arguments

    @property
    def _settings(self) -> Settings:
        return self._image.settings

    def _change(self, **settings: object) -> None:
        changed = msgspec.structs.replace(self._settings, **settings)
        self._image = replace(self._image, settings=changed)

    def _expand(self, text: str) -> str:
        return self._file.expand(text, self._variables.all)

    def _path(self, written: str) -> str:
        """Absolute. It keeps a final slash, which says that a folder is meant."""
        path = posixpath.normpath(posixpath.join("/", self._settings.working_dir or "", written))
        return path.rstrip("/") + "/" * (posixpath.basename(written) in ("", ".", "..")) or "/"

    def _step(self, step: Instruction) -> None:
        if step.onbuild:
            heredocs = "".join(f"\n{doc.content}{doc.name}" for doc in step.heredocs)
            self._change(on_build=(*(self._settings.on_build or ()), step.text + heredocs))
        elif step.keyword in ("ARG", "ENV"):
            self._variables.apply(step)
        elif step.keyword == "USER":
            self._change(user=self._expand(step.arguments))
        elif step.keyword == "SHELL":
            self._change(shell=step.exec_form)
        elif step.keyword == "ENTRYPOINT":
            self._change(entrypoint=self._command(step))
        elif step.keyword == "HEALTHCHECK":
            test = ("CMD", *self._command(step)) if step.arguments else ("NONE",)
            self._change(healthcheck=Healthcheck(test=test))
        elif step.keyword == "WORKDIR":
            self._change(working_dir=(folder := self._path(self._expand(step.arguments))))
            folders = (*self._image.folders, (folder, self._settings.user or ""))
            self._image = replace(self._image, folders=folders)
        elif step.keyword in _KNOWN_FLAGS:
            for name in {name for name, _ in step.flags} - _KNOWN_FLAGS[step.keyword]:
                raise ValueError(f"envaudit does not carry out {step.keyword} --{name}")
            self._layer(step)

    def _layer(self, step: Instruction) -> None:
        builder, bench = self._build.builder, self._bench
        others = self._file.sources_of(step, self._build.outer)
        reads_context = step.keyword in ("COPY", "ADD") or bool(step.flag("mount"))
        inputs = [
            (__version__, rules_digest(), bench.network.allowed, bench.mirrors),
            (self._image.digest, self._image.folders, self._settings, self._variables.all),
            (step.text, [(doc.content, doc.expands) for doc in step.heredocs], self._file.escape),
            [self._others[name].digest for name in others],
            (self._build.listing, self._build.ignored) if reads_context else None,
        ]
        key = digest_of(msgspec.json.encode(inputs, order="sorted"))
        kept = None if self._container else builder.cache.load(str, key, builder.reuse_seconds)
        if kept and (layer := bench.built.find(kept)):
            builder.reused_steps += 1
        else:
            container, activity = self._started(), self._build.activity(step.line)
            with container.during(activity):
                if status := self._carry_out(container, step):
                    what = f"failed at {step.keyword}, with status {status}"
                    raise container.failure(activity, "build-failed", what)
                if (layer := container.layer("changes", self._image.bytes)) is None:
                    raise container.failure(activity, "build-failed", "left files that were unread")
            # Any other step runs again: to be seen again, or to fill its mount for a later step.
            if container.is_quiet and "cache" not in str(step.flag("mount")):
                builder.cache.save(key, layer.stem)
        digest = digest_of(f"{key} {layer.stem}".encode())
        layers = (*self._image.layers, layer)
        self._image = replace(self._image, digest=digest, layers=layers, folders=())

    def _started(self) -> Container:
        if self._container is None:
            layers = [each for i in (self._image, *self._others.values()) for each in i.layers]
            self._container = self._cleanup.enter_context(Container(self._bench, layers))
            activity = self._build.activity(self._stage.start.line)
            self._container.start(self._image, activity)
            with self._container.during(activity):
                self._container.ask("mark")
        return self._container

    def _carry_out(self, container: Container, step: Instruction) -> int:
        folder, user = self._settings.working_dir or "/", self._settings.user or ""
        container.make_folders(self._image, folder)
        if step.keyword != "RUN":
            return self._copy(container, step)
        command = self._command(step)
        if step.exec_form is None and step.heredocs and step.script.startswith("#!"):
            container.ask("write", contents={_SCRIPT: step.script}, mode=0o755)
            command = (_SCRIPT,)
        mounts = []
        for mount in self._file.mounts_of(step, self._build.outer | self._variables.all):
            target = self._path(
                mount.get("target") or mount.get("dst") or mount.get("destination", "")
            )
            if mount.get("type", "bind") == "bind":
                source = posixpath.join("/", mount.get("source") or mount.get("src") or "")
                root = self._root(container, mount.get("from"))
                kind = "copy" if {"rw", "readwrite"} & mount.keys() else "bind"
                mounts.append({"kind": kind, "root": root, "source": source, "target": target})
            elif mount["type"] in ("cache", "tmpfs"):  # There are no secrets or SSH keys to mount.
                name = mount.get("id") or target
                mounts.append({"kind": mount["type"], "source": name, "target": target})
        variables = self._variables.all
        return container.run(command, variables, folder, user, "run_with_mounts", mounts=mounts)

    def _command(self, step: Instruction) -> tuple[str, ...]:
        shell = self._settings.shell_command
        return (*shell, step.script) if step.exec_form is None else step.exec_form

    def _root(self, container: Container, name: str | None) -> str:
        """Where the context is in the sandbox, or else a stage or an image."""
        if name is None:
            return posixpath.join(layout.SOURCE, self._build.context).rstrip("/")
        if name not in self._others:
            raise ValueError(f"a variable of the stage chooses the source {name}")
        if name not in self._unpacked:
            self._unpacked[name] = f"/source{len(self._unpacked)}"
            if container.unpack(self._others[name].layers, root=self._unpacked[name]):
                raise ValueError(f"{name} could not be unpacked")
        return self._unpacked[name]

    def _copy(self, container: Container, step: Instruction) -> int:
        flags = {name: self._expand(value) for name, value in step.flags}
        words = step.exec_form or self._file.words(step.arguments)
        words = [self._expand(word) for word in words if not word.startswith("<<")]
        if len(words) + len(step.heredocs) < 2:
            raise ValueError(f"{step.keyword} needs a source and a target")
        if not re.fullmatch("[0-7]{0,4}", flags.get("chmod", "")):
            raise ValueError("envaudit carries out --chmod only with a number")
        *sources, target = words
        origin = next(iter(self._file.sources_of(step, self._build.outer)), None)
        mode = int(flags["chmod"], 8) if flags.get("chmod") else None
        owner = flags.get("chown") or (None if origin or step.keyword == "ADD" else "0:0")
        common = {"target": self._path(target), "owner": owner, "mode": mode}
        staged = []
        for doc in step.heredocs:
            text = doc.content
            text = (
                self._file.expand(text, self._variables.all, heredoc=True) if doc.expands else text
            )
            staged.append(posixpath.basename(doc.name))
            container.ask("write", contents={f"/{staged[-1]}": text}, root=STAGING)
        urls = [s for s in sources if step.keyword == "ADD" and re.match(r"\w+://|git@", s)]
        for url in urls:
            if not re.match(r"https?://(?!.*\.git(?:#|$))", url):
                raise ValueError("envaudit does not carry out ADD of a repository")
            staged.append(posixpath.basename(unquote(urlsplit(url).path)) or "download")
            sha256 = flags.get("checksum", "").removeprefix("sha256:") or None
            if status := container.ask("download", url=url, name=staged[-1], sha256=sha256):
                return status
        status = 0
        if staged:
            status = container.ask("copy", root=STAGING, sources=staged, ignored=[], **common)
        if local := [source for source in sources if source not in urls]:
            excluded = [f"{s}/{self._expand(x)}" for s in local for x in step.flag("exclude")]
            status = status or container.ask(
                "copy",
                root=self._root(container, origin),
                sources=local,
                ignored=([] if origin else self._build.ignored) + excluded,
                unpacks=step.keyword == "ADD",
                **common,
            )
        return status

"""Running a task as Harbor does: once with its reference solution, and once with none."""

import posixpath
import re
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from envaudit.formats.harbor import (
    AgentTable,
    EnvironmentTable,
    HarborTask,
    Healthcheck,
    ImageSource,
    Rewards,
    TaskStep,
    ignore_patterns,
    parse_rewards,
)
from envaudit.images import Image
from envaudit.model.text import decode_submitted
from envaudit.model.vocabulary import Phase
from envaudit.sandbox import layout
from envaudit.trial.containers.container import Activity, Bench, Container

LOGS = ["/logs/agent", "/logs/verifier", "/logs/artifacts"]
REWARD_FILES = ["/logs/verifier/reward.json", "/logs/verifier/reward.txt"]
IGNORE_FILE = ".harborignore"
STAND_IN = "stand-in"  # For a variable of the host. None of the real ones is passed.
RUNTIME_MIB = 128  # What gVisor and the supervisor need besides the task's own memory.
MOST_HEALTH_SECONDS = 60
_HOST_VARIABLE = re.compile(r"\$\{\w+(?::?-([^}]*))?\}")


@dataclass(frozen=True)
class Service:
    """An image, with what Compose adds to it."""

    image: Image
    variables: Mapping[str, str]
    command: tuple[str, ...]
    """What starts with the container. Empty if that only keeps it alive."""
    health_check: tuple[str, ...]


@dataclass(frozen=True)
class Score:
    step: TaskStep | None
    tests: Activity
    rewards: Rewards | None
    solution: Activity | None = None
    solution_status: int = 0
    said: str = ""
    """The last output of the solution if that failed, or else of the tests."""
    lacked_network: bool = False


def without_host_variables(variables: Mapping[str, str]) -> dict[str, str]:
    def value(found: re.Match[str]) -> str:
        return STAND_IN if found[1] is None else found[1]

    return {name: _HOST_VARIABLE.sub(value, text) for name, text in variables.items()}


class Episode:
    """All the steps of a task, in one fresh container."""

    def __init__(
        self, bench: Bench, task: HarborTask, services: Mapping[ImageSource, Service]
    ) -> None:
        self._bench, self._task, self._services = bench, task, services
        self._files = bench.snapshot.files
        self._source = task.agent_source(self._files)
        self._manifest = posixpath.join(task.folder, "task.toml")

    def solution_of(self, step: TaskStep | None) -> str | None:
        return self._first(step, "solution/solve.sh")

    def scores(self, *, solves: bool) -> Iterator[Score]:
        """Goes on past a step's `min_reward`, so that all the code is seen."""
        task = self._task
        with self._running(self._source, task.environment) as agent:
            for number, step in enumerate(task.steps or [None]):
                if step:
                    self._set_up(agent, step, is_first=not number)
                solution, status, said = None, 0, ""
                if solves and (script := self.solution_of(step)):
                    solution, status, said = self._solve(agent, step, script)
                score = self._verify(agent, step)
                yield replace(
                    score,
                    solution=solution,
                    solution_status=status,
                    said=said if status else score.said,
                    lacked_network=score.lacked_network or agent.container.lacked_network,
                )

    def _first(self, step: TaskStep | None, name: str) -> str | None:
        """The step's own file, or else the task's."""
        places = [f"steps/{step.name}/{name}", name] if step else [name]
        paths = (posixpath.join(self._task.folder, place) for place in places)
        return next((path for path in paths if path in self._files), None)

    @contextmanager
    def _running(
        self, source: ImageSource, table: EnvironmentTable, artifacts: Path | None = None
    ) -> Iterator["_Running"]:
        service = self._services[source]
        layers = [*service.image.layers, *filter(None, [artifacts])]
        memory = table.memory_mb and table.memory_mb + RUNTIME_MIB
        start = Activity("the start", Phase.CONSTRUCT, source.dockerfile or self._manifest)
        with Container(self._bench, layers, memory_mib=memory) as container:
            running = _Running(self._bench, container, service, table)
            container.start(service.image, start)
            with running.during(start):
                container.ask("folders", paths=LOGS, mode=0o777)
                container.make_folders(service.image, running.folder)
                if artifacts:
                    container.unpack([artifacts])
                elif source.image and not (source.dockerfile or source.compose):
                    running.upload(source.folder, running.folder)
                container.limit_writes(table.storage_mb)
                if service.command:
                    running.run(service.command, waits=False)
            if service.health_check:
                self._await(running, service.health_check, start.path, MOST_HEALTH_SECONDS)
            self._await_health(running, table.healthcheck)
            yield running
            with running.during(start):
                if service.command and container.ask("command_ended"):
                    what = "ran an entry point that ended, which would have stopped the container"
                    raise container.failure(start, "environment-failed", what)

    def _await_health(self, running: "_Running", check: Healthcheck | None) -> None:
        if check:
            patience = check.start_period_sec + check.retries * check.interval_sec
            self._await(running, ("bash", "-c", check.command), self._manifest, patience)

    def _await(
        self, running: "_Running", command: tuple[str, ...], path: str, patience: float
    ) -> None:
        activity = Activity("the health check", Phase.RESET, path)
        deadline = time.monotonic() + min(patience, MOST_HEALTH_SECONDS)
        with running.during(activity):
            while running.run(command):
                if time.monotonic() > deadline:
                    raise running.container.failure(activity, "environment-failed", "never passed")
                time.sleep(0.5)

    def _set_up(self, agent: "_Running", step: TaskStep, *, is_first: bool) -> None:
        folder = posixpath.join(self._task.folder, "steps", step.name, "workdir")
        script = f"{folder}/setup.sh"
        activity = Activity(
            "the setup", Phase.RESET, script if script in self._files else self._manifest
        )
        with agent.during(activity):
            if not is_first:
                agent.container.ask("remove", paths=["/tests"])
                agent.container.ask("folders", paths=LOGS[:2], mode=0o777, empty=True)
            agent.upload(folder, agent.folder)
            command = f"bash {shlex.quote(posixpath.join(agent.folder, 'setup.sh'))}"
            user = _user(step.agent, self._task.agent)
            if script in self._files and (status := agent.shell(command, user)):
                what = f"failed with status {status}"
                raise agent.container.failure(activity, "environment-failed", what)
        self._await_health(agent, step.healthcheck)

    def _solve(
        self, agent: "_Running", step: TaskStep | None, script: str
    ) -> tuple[Activity, int, str]:
        tables = [*([step.agent] if step else []), self._task.agent]
        seconds = next(filter(None, (table.timeout_sec for table in tables)), None)
        activity = Activity("the solution", Phase.STEP, script, asked_seconds=seconds)
        variables = {"DEBIAN_FRONTEND": "noninteractive", **self._task.solution.env}
        with agent.during(activity, *tables):
            agent.upload(posixpath.dirname(script), "/solution")
            agent.container.ask("make_executable", path="/solution/solve.sh")
            status = agent.shell("/solution/solve.sh", _user(*tables), variables)
        return activity, status, agent.container.last_words()

    def _verify(self, agent: "_Running", step: TaskStep | None) -> Score:
        task = self._task
        tables = [*([step.verifier] if step else []), task.verifier]
        collecting = Activity("the collecting of artifacts", Phase.STEP, self._manifest)
        for hook in (hook for table in reversed(tables) for hook in table.collect):
            with agent.during(collecting):
                agent.shell(hook.command, str(hook.user or ""))
        if (source := task.verifier_source(step, self._files)) is None:
            return self._test(agent, step, uploads=True)
        named = (*task.artifacts, *(step.artifacts if step else ()))
        paths = [LOGS[2], *(each if isinstance(each, str) else each.source for each in named)]
        with agent.during(collecting):
            artifacts = agent.container.layer("pack", paths=[posixpath.join("/", p) for p in paths])
        table = next(filter(None, (each.environment for each in tables)), task.environment)
        with self._running(source, table, artifacts) as verifier:
            return self._test(verifier, step, uploads=source == self._source)

    def _test(self, running: "_Running", step: TaskStep | None, *, uploads: bool) -> Score:
        task, container = self._task, running.container
        tables = [*([step.verifier] if step else []), task.verifier]
        script = self._first(step, "tests/test.sh") or self._manifest
        activity = Activity("the tests", Phase.STEP, script, asked_seconds=tables[0].timeout_sec)
        variables = {name: value for table in reversed(tables) for name, value in table.env.items()}
        with running.during(activity, *tables):
            container.ask("remove", paths=REWARD_FILES)
            for folder in ["tests", *([f"steps/{step.name}/tests"] if step else [])] * uploads:
                running.upload(posixpath.join(task.folder, folder), "/tests")
            container.ask("make_executable", path="/tests/test.sh")
            running.shell("/tests/test.sh", _user(*tables), variables)
            as_json, as_text = map(container.read, REWARD_FILES)
        rewards, said = parse_rewards(as_json, as_text), container.last_words()
        return Score(step, activity, rewards, said=said, lacked_network=container.lacked_network)


class _Running:
    """A started container, with the settings that each command in it gets."""

    def __init__(
        self, bench: Bench, container: Container, service: Service, table: EnvironmentTable
    ) -> None:
        self._bench, self.container, self._table = bench, container, table
        self._settings = settings = service.image.settings
        self.folder = table.workdir or settings.working_dir or "/"
        self._variables = settings.variables | without_host_variables(
            {**service.variables, **table.env}
        )

    @contextmanager
    def during(self, activity: Activity, *tables: AgentTable) -> Iterator[None]:
        """The task's network rule can only narrow what the operator opened."""
        network = self._bench.network
        rule = next((table for table in tables if table.network_mode), self._table)
        patterns = {"public": ("*",), "allowlist": rule.allowed_hosts}.get(
            rule.network_mode or "", ()
        )
        network.shut = frozenset(
            each for each in network.allowed if not any(fnmatchcase(each.host, p) for p in patterns)
        )
        with self.container.during(activity):
            yield

    def run(
        self,
        command: tuple[str, ...],
        user: str = "",
        variables: Mapping[str, str] | None = None,
        *,
        waits: bool = True,
    ) -> int:
        given = self._variables | without_host_variables(variables or {})
        user = user or self._settings.user or ""
        return self.container.run(command, given, self.folder, user, waits=waits)

    def shell(self, line: str, user: str = "", variables: Mapping[str, str] | None = None) -> int:
        return self.run(("bash", "-c", line), user, variables)

    def upload(self, folder: str, target: str) -> None:
        snapshot, ignored = self._bench.snapshot, [f"**/{IGNORE_FILE}"]
        if not (snapshot.root / folder).is_dir():
            return
        lists = (
            p for p in snapshot.files if p.startswith(f"{folder}/") and p.endswith(IGNORE_FILE)
        )
        for path in sorted(lists, key=len) if folder.endswith(("tests", "solution")) else ():
            text = decode_submitted(snapshot.read(path))
            ignored[-1:-1] = ignore_patterns(posixpath.dirname(path)[len(folder) :], text)
        where = {"root": f"{layout.SOURCE}/{folder}", "target": posixpath.join(target, "")}
        self.container.ask("copy", sources=["/"], ignored=ignored, owner="0:0", **where)


def _user(*tables: AgentTable) -> str:
    return next((str(table.user) for table in tables if table.user is not None), "")

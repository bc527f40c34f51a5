"""A running container, as the host sees it: `guest/container/supervisor.py` is the other end."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from envaudit.guest.container.supervisor import DATA, LARGEST_READ, STATUS
from envaudit.images import Image
from envaudit.images.store import LayerStore, TooLarge
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.containers import containers
from envaudit.model.finding import Finding, Gap
from envaudit.model.limits import TrialLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import TimelineEntry
from envaudit.model.vocabulary import Action, Phase
from envaudit.monitor.container import ContainerMonitor
from envaudit.monitor.findings import findings_at
from envaudit.monitor.task import sandbox_limits
from envaudit.sandbox import layout
from envaudit.sandbox.bundle import CERTIFICATE_VARIABLES, hosts_file
from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.interpreter import own_interpreter
from envaudit.sandbox.limits import LimitExceeded, SessionEnded, Usage, timed_out
from envaudit.sandbox.network import Network, trusted_certificates
from envaudit.sandbox.session import Session
from envaudit.sandbox.spec import GUEST_PACKAGE, python_spec
from envaudit.trial.results.environments import to_allow

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SETTINGS = "/dev/.settings"  # Under /dev, so that it is in no layer.
NEEDS_NETWORK = (
    "It needs the network. Name a mirror in the policy, or open each host that you trust with "
    "`--allow-host`."
)


class Stopped(Exception):
    """The task could be tried no further. `gap` says why."""

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap.reason)
        self.gap = gap


@dataclass(frozen=True)
class Activity:
    """What a container is doing, and the place that answers for it."""

    name: str
    """Such as `the tests`."""
    phase: Phase
    path: str
    line: int | None = None
    limit: str = "script_seconds"
    asked_seconds: float | None = None
    """The task's own time limit, which counts if it is the shorter."""
    spent_seconds: float = 0


@dataclass(kw_only=True)
class Bench:
    """What all the containers of a trial share, and the record that they add to."""

    runsc: Runsc
    snapshot: Snapshot
    limits: TrialLimits
    network: Network
    mirrors: Mapping[str, str]
    built: LayerStore
    progress: Progress
    task: str = ""
    started: float = field(default_factory=time.monotonic)
    usages: list[Usage] = field(default_factory=list)
    findings: dict[str, Finding] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    timeline: list[TimelineEntry] = field(default_factory=list)
    breached: set[str] = field(default_factory=set)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def cpu_seconds(self) -> float:
        """Each sandbox counts on from the one before."""
        return max((usage.cpu_seconds for usage in self.usages), default=0)


class Container:
    """Runs for the length of a `with` block. All requests are made `during` an activity."""

    def __init__(
        self, bench: Bench, layers: Sequence[Path], *, memory_mib: int | None = None
    ) -> None:
        """`layers` are all that it may be asked to unpack."""
        self._bench, limits = bench, bench.limits
        self._monitor = ContainerMonitor(limits, bench.network)
        self._monitor.usage = Usage(seconds=bench.seconds, cpu_seconds=bench.cpu_seconds)
        self._memory_mib = min(limits.memory_mib, memory_mib or limits.memory_mib)
        spec = python_spec(
            own_interpreter(),
            f"from {GUEST_PACKAGE}.container.supervisor import main; main()",
            replace(sandbox_limits(self._monitor), memory_mib=self._memory_mib),
            mounts={layout.SOURCE: bench.snapshot.root, **{_inside(p): p for p in layers}},
        )
        hostname = self._monitor.identity.hostname
        spec = replace(spec, network=bench.network, hostname=hostname, holds_container=True)
        self._session = Session(bench.runsc, spec, self._monitor, usage=self._monitor.usage)
        self._deadline = 0.0
        self._latest: Activity | None = None
        self._defaults = {"PATH": DEFAULT_PATH, "HOSTNAME": hostname}
        self._overrides: dict[str, str] = {}
        """The operator's variables win, since a task's own mirror could not be reached."""
        self.is_quiet = True
        """Whether the latest activity left nothing for a reviewer."""

    def __enter__(self) -> "Container":
        self._session.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(SessionEnded):  # No activity is open, so a breach now cuts nothing short.
            self._session.catch_up()
        self._session.__exit__(SessionEnded)
        if self._latest:  # What it left running has gone on since.
            self._record(self._latest)
        self._bench.usages.append(self._monitor.usage)

    @contextmanager
    def during(self, activity: Activity) -> Iterator[None]:
        bench, monitor = self._bench, self._monitor
        bench.progress(
            f"{bench.task}: {activity.name}" + f", line {activity.line}" * bool(activity.line)
        )
        allowed = getattr(bench.limits, activity.limit)
        seconds = min(allowed, activity.asked_seconds or allowed)
        self._deadline = time.monotonic() + seconds - activity.spent_seconds
        self._latest, monitor.guest.phase, monitor.last_output = activity, activity.phase, b""
        start = bench.seconds
        try:
            yield
        except TooLarge:
            what = f"made an image of over {bench.limits.image_mib} MiB"
            raise self._breach(activity, LimitExceeded("image_mib", what), False) from None
        except LimitExceeded as error:
            is_own = error.limit == "memory_mib" and self._memory_mib < bench.limits.memory_mib
            is_own |= error.limit == "disk_mib" and monitor.room[1] < bench.limits.disk_mib
            if error.limit == "call_seconds":
                error, is_own = timed_out(activity.limit, seconds), seconds < allowed
            raise self._breach(activity, error, is_own) from None
        except SessionEnded:
            if not monitor.is_armed:
                raise self._session.failure_to_start() from None
            raise self.failure(activity, "early-exit", "ended its sandbox") from None
        finally:
            self._record(activity)
            bench.timeline.append(
                TimelineEntry(
                    start_seconds=round(start, 3),
                    seconds=round(bench.seconds - start, 3),
                    phase=activity.phase,
                    environment=bench.task,
                    detail=activity.name,
                )
            )

    def start(self, image: Image, activity: Activity) -> None:
        """Unpack the image, and add what a runtime and the operator's mirrors supply."""
        bench, hostname = self._bench, self._monitor.identity.hostname
        files = {
            "/etc/hosts": hosts_file(hostname, bench.network),
            "/etc/hostname": f"{hostname}\n",
            "/etc/resolv.conf": f"nameserver {layout.RESOLVER}\n",
        }
        if bench.network and (certificates := trusted_certificates()):
            files[f"{SETTINGS}/certificates"] = certificates
            names = (*CERTIFICATE_VARIABLES, *containers().certificate_variables)
            self._overrides |= dict.fromkeys(names, f"{SETTINGS}/certificates")
        for name, url in bench.mirrors.items():
            mirror = containers().mirror[name]
            plain_host = url.split("/")[2] if url.startswith("http:") else ""
            values = {"url": url, "plain_host": plain_host, "file": f"{SETTINGS}/{name}"}
            files[values["file"]] = mirror.file.format_map(values)
            self._overrides |= {k: v.format_map(values) for k, v in mirror.variables.items()}
        with self.during(replace(activity, limit="install_seconds", asked_seconds=None)):
            self._session.send(json.dumps({"resolver": layout.RESOLVER}).encode())
            if self.unpack(image.layers) or self.ask("write", contents=files):
                raise self.failure(activity, "build-failed", "could not unpack its image")

    def make_folders(self, image: Image, working_folder: str) -> None:
        for path, owner in (*image.folders, (working_folder, "")):
            self.ask("folders", paths=[path], mode=0o755, owner=owner)

    def limit_writes(self, asked_mib: int | None) -> None:
        """From now on, the image itself does not count."""
        limits = self._bench.limits
        mib = min(limits.disk_mib, asked_mib or limits.disk_mib)
        self._monitor.room = "disk_mib", mib, self._session.disk_bytes()

    def unpack(self, layers: Sequence[Path], **where: str) -> int:
        return self.ask("unpack", layers=list(map(_inside, layers)), **where)

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        folder: str,
        user: str,
        do: str = "run",
        **options: Any,
    ) -> int:
        variables = {**self._defaults, **variables, **self._overrides}
        return self.ask(
            do, command=list(command), variables=variables, folder=folder, user=user, **options
        )

    def layer(self, do: str, used_bytes: int = 0, **request: Any) -> Path | None:
        """Keep the tar stream that a request gives."""
        with self._bench.built.writer(used_bytes) as writer:
            status = self.ask(do, writer.write, **request)
        return None if status else writer.path

    def read(self, path: str) -> bytes:
        """The start of a file. Empty if there is none."""
        content = bytearray()
        self.ask(
            "read", lambda data: content.extend(data[: LARGEST_READ - len(content)]), path=path
        )
        return bytes(content)

    def ask(self, do: str, take: Callable[[bytes], object] = len, /, **request: Any) -> int:
        """Gives the exit status. `take` gets the data, of which none is to be believed."""
        self._session.send(json.dumps({"do": do, **request}).encode(), self._seconds_left())
        while (reply := self._session.receive(self._seconds_left())).startswith(DATA):
            take(reply[len(DATA) :])
        status = reply.removeprefix(STATUS)
        if not (status.isdigit() and len(status) <= 3):
            raise SessionEnded("The container's reply is malformed.")
        return int(status)

    def failure(self, activity: Activity, kind: str, what: str) -> Stopped:
        said = self.last_words()
        reason = f"{self._bench.task}: {_capital(activity.name)} {what}." + f" {said}" * bool(said)
        return Stopped(
            Gap(
                path=activity.path,
                line=activity.line,
                kind=kind,
                reason=reason,
                remedy=NEEDS_NETWORK if self.lacked_network else None,
                environments=(self._bench.task,),
            )
        )

    @property
    def lacked_network(self) -> bool:
        return self._monitor.was_refused

    def last_words(self) -> str:
        return self._monitor.last_words()

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise timed_out("call_seconds", 0)
        return left

    def _breach(self, activity: Activity, error: LimitExceeded, is_own: bool) -> Stopped:
        bench, limit = self._bench, f"`[trial] {error.limit}`"
        message = f"{_capital(activity.name)} of {bench.task} {error.description}."
        finding = rule("trial-limit-breached").finding(
            message,
            identity=[error.limit, activity.name, bench.task],
            path=activity.path,
            line=activity.line,
            phase=activity.phase,
            environments=(bench.task,),
            evidence=(
                "The limit is the task's own." if is_own else f"The policy's limit is {limit}.",
            ),
        )
        bench.findings[finding.fingerprint] = finding
        bench.breached.add(error.limit)
        asks_too_little = "If that much is expected, its author has to ask for more."
        remedy = asks_too_little if is_own else to_allow(error.limit)
        return Stopped(
            Gap(
                path=None,
                kind="trial-cut-short",
                reason=message,
                remedy=remedy,
                environments=(bench.task,),
            )
        )

    def _record(self, activity: Activity) -> None:
        bench, monitor = self._bench, self._monitor
        seen, place = monitor.take(), (activity.path, activity.line)
        found = findings_at(seen.all(), monitor, bench.snapshot, place, activity.name)
        for each in found:
            each = msgspec.structs.replace(each, environments=(bench.task,))
            bench.findings.setdefault(each.fingerprint, each)
        is_whole = not (monitor.lost or seen.overflowed)
        if not is_whole:
            reason = f"{bench.task}: Not all that happened in {activity.name} could be recorded."
            bench.gaps.append(Gap(path=None, kind="lost-events", reason=reason))
            monitor.lost.clear()
        self.is_quiet = is_whole and all(each.action is Action.NOTE for each in found)


def _inside(layer: Path) -> str:
    return f"{layout.LAYERS}/{layer.name}"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]

"""What an examination gives: findings, and gaps where it could not look."""

import hashlib
import json
from collections.abc import Iterable

from envaudit.model.decisions import Waiver
from envaudit.model.external import External
from envaudit.model.record import Record
from envaudit.model.vocabulary import Action, Capability, Confirmation, Origin, Phase, Severity


class Location(Record, frozen=True, kw_only=True):
    """A labelled place in the submission, such as one hop of a call path."""

    path: str
    line: int | None = None
    label: str = ""
    package: str | None = None
    """The dependency whose file `path` is. None for the submission's own."""


class CodeFrame(Record, frozen=True, kw_only=True):
    """The lines around a finding, kept so that a report renders without the submission."""

    first_line: int
    lines: tuple[str, ...]


class Finding(Record, frozen=True, kw_only=True):
    """One thing that the submission can do or did. Make one with `Rule.finding`."""

    rule: str
    capability: Capability
    severity: Severity
    action: Action
    """The rule's default until the policy has decided."""
    origin: Origin
    path: str | None
    line: int | None
    message: str
    fingerprint: str
    """Stays the same when the code moves. Changes with the code, its arguments or its reach."""

    column: int | None = None
    """Counted in characters, from 1."""
    end_line: int | None = None
    frame: CodeFrame | None = None
    api: str | None = None
    """The resolved callable, such as `subprocess.run`."""
    targets: tuple[str, ...] = ()
    """Every program, host or file that this acts on. Empty unless all of them are known."""
    phase: Phase | None = None
    """The earliest phase in which this happens."""
    environments: tuple[str, ...] = ()
    call_path: tuple[Location, ...] = ()
    related: tuple[Location, ...] = ()
    """Other places that explain this: where a value came from, the line that loads a pickle."""
    route: tuple[str, ...] = ()
    """The way through containers to a pickle, starting with the file."""
    offset: int | None = None
    evidence: tuple[str, ...] = ()
    """Lines that back this up: trial events, decompiled code, a second opinion."""
    confirmation: Confirmation | None = None
    action_reason: str | None = None
    """Why the action differs from the rule's default."""
    waiver: Waiver | None = None
    package: str | None = None
    """The dependency that this is in. `path` is then a file of that package."""
    preexisting: bool = False
    """Under `ci --only-new`: it is open in the base commit too."""


class Gap(Record, frozen=True, kw_only=True):
    """Something that was not examined. An open gap rules out approval."""

    path: str | None
    reason: str
    kind: str
    """A stable name for the cause, such as `unparsed-source`."""
    remedy: str | None = None
    options: tuple[str, ...] = ()
    """Command-line words that would close the gap, such as `--with`, `imageio`."""
    line: int | None = None
    environments: tuple[str, ...] = ()
    fingerprint: str = ""
    """Tied to the hash of the file, or of the submission. The pipeline fills it in."""
    waiver: Waiver | None = None
    package: str | None = None
    """The dependency that this is in. `path` is then a file of that package."""
    call_path: tuple[Location, ...] = ()
    """For a gap in a dependency, the route to it from the submission."""
    preexisting: bool = False
    """Under `ci --only-new`: it is open in the base commit too."""


def own_place(item: Finding | Gap) -> Location | None:
    """Its place in the submission. For one in a dependency, the last line that leads there."""
    if item.package is None:
        return Location(path=item.path, line=item.line) if item.path else None
    return next((hop for hop in reversed(item.call_path) if hop.package is None), None)


class Observations(Record, frozen=True, kw_only=True):
    """The result of one examiner."""

    findings: tuple[Finding, ...] = ()
    gaps: tuple[Gap, ...] = ()
    external: tuple[External, ...] = ()

    @classmethod
    def merge(cls, parts: Iterable["Observations"]) -> "Observations":
        findings: list[Finding] = []
        gaps: list[Gap] = []
        external: list[External] = []
        for part in parts:
            findings += part.findings
            gaps += part.gaps
            external += part.external
        return cls(findings=tuple(findings), gaps=tuple(gaps), external=tuple(external))


def fingerprint(*identity: str) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]

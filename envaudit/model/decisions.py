"""What people have decided, and how a report differs from an earlier one."""

from datetime import date

from envaudit.model.record import Record


class Waiver(Record, frozen=True, kw_only=True):
    """A reviewer's acceptance of one finding or gap."""

    fingerprint: str
    reason: str
    reviewer: str
    expires: date
    project: str | None = None
    """If set, the waiver holds only for a submission that declares this name."""
    from_trial: bool = False
    """A static scan cannot tell whether such a waiver is still needed."""
    about: str = ""
    """What was waived, for people who read the file. Matching ignores it."""


class WaiverStatus(Record, frozen=True, kw_only=True):
    """Waivers that had no effect. Those that did are on their findings and gaps."""

    expired: tuple[Waiver, ...] = ()
    unused: tuple[Waiver, ...] = ()


class Difference(Record, frozen=True, kw_only=True):
    """A capability, finding, dependency, file or external resource that is not as it was."""

    summary: str
    before: str | None = None
    after: str | None = None
    fingerprint: str | None = None
    path: str | None = None
    line: int | None = None
    package: str | None = None
    """The dependency whose file `path` is."""


class Differences(Record, frozen=True, kw_only=True):
    new: tuple[Difference, ...] = ()
    changed: tuple[Difference, ...] = ()
    gone: tuple[Difference, ...] = ()


class Changes(Record, frozen=True, kw_only=True):
    """The comparison with a baseline report."""

    baseline_name: str
    baseline_version: str | None
    baseline_sha256: str
    baseline_approved: bool
    capabilities: Differences
    findings: Differences
    dependencies: Differences
    unchanged_findings: int
    external: Differences = Differences()
    files: Differences | None = None
    """None unless both reports list their files."""

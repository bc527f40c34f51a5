"""The approval report. Every output format is made from this alone."""

from collections.abc import Iterable
from datetime import datetime

from envaudit.model.decisions import Changes, WaiverStatus
from envaudit.model.dependencies import AdvisorySource, ReportedDependency
from envaudit.model.external import External
from envaudit.model.finding import Finding, Gap
from envaudit.model.record import Record
from envaudit.model.snapshot import ListedFile, Subject
from envaudit.model.trial import EnvironmentResult, TrialSummary
from envaudit.model.vocabulary import Scope, Verdict

SCHEMA_VERSION = 1


class Tool(Record, frozen=True, kw_only=True):
    version: str
    rules_sha256: str


class PolicyIdentity(Record, frozen=True, kw_only=True):
    name: str
    sha256: str


class RuleSummary(Record, frozen=True, kw_only=True):
    id: str
    title: str
    explanation: str
    remedy: str


class Failure(Record, frozen=True, kw_only=True):
    """Why envaudit could not finish its job."""

    message: str
    remedy: str | None = None


class Report(Record, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    subject: Subject
    scope: Scope
    verdict: Verdict
    findings: tuple[Finding, ...]
    """The most important first."""
    gaps: tuple[Gap, ...]
    environments: tuple[EnvironmentResult, ...]
    created: datetime
    tool: Tool
    policy: PolicyIdentity
    rules: tuple[RuleSummary, ...] = ()
    """The rules that the findings name."""
    trial: TrialSummary | None = None
    waivers: WaiverStatus = WaiverStatus()
    changes: Changes | None = None
    failure: Failure | None = None
    project: str | None = None
    """The name that the submission declares, if any. `subject.name` falls back on the file's."""
    dependencies: tuple[ReportedDependency, ...] = ()
    """What is installed with the submission."""
    other_dependencies: tuple[ReportedDependency, ...] = ()
    """What is installed only for a build, or only on another platform or Python."""
    dependency_notes: tuple[str, ...] = ()
    """Where the lock differs from what an installer would choose."""
    advisories: AdvisorySource | None = None
    """None when no advisories were consulted."""
    external: tuple[External, ...] = ()
    """The images, downloads, data sets, models and endpoints that the submission names."""
    files: tuple[ListedFile, ...] = ()
    """Only the gate lists them."""
    behaviour_sha256: str | None = None
    """From the gate: a digest of the submission without its documents and its version number."""

    @property
    def items(self) -> list[Finding | Gap]:
        return [*self.findings, *self.gaps]

    @property
    def exit_code(self) -> int:
        if self.failure:
            return 4
        return {Verdict.APPROVE: 0, Verdict.REJECT: 1, Verdict.REVIEW: 3}[self.verdict]


def combined_exit_code(codes: Iterable[int]) -> int:
    """The exit code of a run over several targets."""
    return min(codes, key=(4, 2, 1, 3, 0).index, default=0)

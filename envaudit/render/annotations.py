"""Findings and gaps placed in a repository, for the formats that code hosts read."""

import posixpath
from dataclasses import dataclass
from pathlib import PureWindowsPath

from envaudit.model.finding import Finding, Gap, fingerprint, own_place
from envaudit.model.names import is_remote
from envaudit.model.report import Report, RuleSummary
from envaudit.model.snapshot import SHARED, SubjectKind
from envaudit.model.text import place
from envaudit.model.vocabulary import Action
from envaudit.render.outline import verdict
from envaudit.render.outline.findings import Fact, finding_facts, gap_facts, rule_of
from envaudit.render.text import inert, shorten

_LONGEST_MESSAGE = 1800  # GitLab cuts at 2,048.


@dataclass(frozen=True)
class Position:
    """Where an annotation is pinned."""

    path: str
    """From the repository's root."""
    line: int | None = None
    is_file: bool = True


@dataclass(frozen=True, kw_only=True)
class Annotation:
    about: Finding | Gap
    rule: RuleSummary
    action: Action
    message: str
    """Its lines have been through `text.inert`."""
    position: Position
    fingerprint: str
    """Differs between two submissions that hold the same code."""


@dataclass(frozen=True)
class PlacedReport:
    """A report, and where its target lies in the repository, if it does."""

    report: Report
    target_path: str | None

    def position(self, path: str | None, line: int | None = None) -> Position:
        """The nearest thing in the repository to a place in the submission."""
        is_folder = self.report.subject.kind is SubjectKind.FOLDER
        line = line if line and line > 0 else None
        shared = (path or "").removeprefix(f"{SHARED}/")
        if shared != path and shared in self.report.subject.shared and _stays_inside(shared):
            return Position(shared, line)
        if not self._shows(path):
            is_file = bool(self.target_path) and not is_folder
            return Position(self.target_path or ".", is_file=is_file)
        if self.target_path and not is_folder:
            return Position(self.target_path, line)
        inside = posixpath.join(self.target_path or "", path or "")
        return Position(posixpath.normpath(inside), line)

    def _shows(self, path: str | None) -> bool:
        """Whether the path can be pointed at: it is not in a committed archive, nor outside."""
        unpacked = self.report.subject.kind in (SubjectKind.FOLDER, SubjectKind.FILE)
        return bool(path and _stays_inside(path) and (unpacked or not self.target_path))

    def annotations(self) -> list[Annotation]:
        """All that is not waived, the most important first."""
        report = self.report
        return [
            *map(self._of_finding, verdict.open_findings(report)),
            *map(self._of_gap, verdict.open_gaps(report)),
            *map(self._of_finding, verdict.notes(report)),
        ]

    def _of_finding(self, finding: Finding) -> Annotation:
        facts = [fact for fact in finding_facts(finding) if fact.label not in ("Path", "See also")]
        rule = rule_of(finding, self.report)
        return self._annotation(finding, rule, finding.action, finding.message, facts)

    def _of_gap(self, gap: Gap) -> Annotation:
        rule = RuleSummary(
            id=f"gap/{gap.kind}",
            title=f"Not examined: {gap.kind.replace('-', ' ')}",
            explanation="envaudit could not examine this part, so it cannot call it clean.",
            remedy="Remove the cause, or examine the part yourself and record a waiver.",
        )
        return self._annotation(gap, rule, Action.REVIEW, gap.reason, gap_facts(gap))

    def _annotation(
        self, about: Finding | Gap, rule: RuleSummary, action: Action, text: str, facts: list[Fact]
    ) -> Annotation:
        if about.package or (about.path and not self._shows(about.path)):
            text = f"{place(about.path, about.line, about.package)}: {text}"
        if about.preexisting:
            action, text = Action.NOTE, f"Not new: {text}"
        own = own_place(about)
        lines = [text or rule.title, *(f"{fact.label}: {'; '.join(fact.lines)}" for fact in facts)]
        message = "\n".join(shorten(inert(line), _LONGEST_MESSAGE // 2) for line in lines)
        submission = self.target_path or self.report.subject.name
        return Annotation(
            about=about,
            rule=rule,
            action=action,
            message=shorten(message, _LONGEST_MESSAGE),
            position=self.position(own.path, own.line) if own else self.position(None),
            fingerprint=fingerprint(submission, rule.id, about.fingerprint),
        )

    def verdict_line(self) -> str:
        report = self.report
        line = (
            f"{verdict.standing(report).upper()} {verdict.name(report)}: {verdict.reason(report)}"
        )
        return inert(f"{line} {verdict.basis(report)}")

    def failure_message(self) -> str | None:
        failure = self.report.failure
        return inert(f"{failure.message} {failure.remedy or ''}".strip()) if failure else None


def annotate(report: Report, target_path: str | None) -> PlacedReport:
    if target_path is None:
        typed = report.subject.target.replace("\\", "/")
        if not is_remote(typed) and _stays_inside(typed):
            target_path = typed
    return PlacedReport(report, target_path and posixpath.normpath(target_path))


def _stays_inside(path: str) -> bool:
    as_on_windows = PureWindowsPath(path)  # It knows both separators, and drives.
    return not as_on_windows.anchor and ".." not in as_on_windows.parts

"""Findings and gaps placed in a repository, for the formats that code hosts read."""

import posixpath
from dataclasses import dataclass
from pathlib import PureWindowsPath

from envaudit.model.finding import Finding, Gap, fingerprint
from envaudit.model.report import Report
from envaudit.model.snapshot import SubjectKind
from envaudit.render.text import inert, place

_LONGEST_MESSAGE = 1800  # GitLab cuts at 2,048.


@dataclass(frozen=True)
class Spot:
    path: str | None
    """From the repository's root. None for the root itself."""
    line: int | None = None
    is_file: bool = True


@dataclass(frozen=True, kw_only=True)
class Annotation:
    about: Finding | Gap
    rule: str
    title: str
    message: str
    spot: Spot
    fingerprint: str
    """Differs between two submissions that hold the same code."""


@dataclass(frozen=True)
class Annotated:
    report: Report
    target_path: str | None

    def spot(self, path: str | None, line: int | None = None) -> Spot:
        """The nearest thing in the repository to a place in the submission."""
        is_folder = self.report.subject.kind is SubjectKind.FOLDER
        if not self._shows(path):
            whole = self.target_path or self.report.subject.name
            return Spot(None if whole == "." else whole, is_file=not is_folder)
        line = line if line and line > 0 else None
        if self.target_path and not is_folder:
            return Spot(self.target_path, line)
        return Spot(posixpath.normpath(posixpath.join(self.target_path or "", path or "")), line)

    def _shows(self, path: str | None) -> bool:
        """Whether the path can be pointed at: it is not in a committed archive, nor outside."""
        unpacked = self.report.subject.kind in (SubjectKind.FOLDER, SubjectKind.FILE)
        return bool(path and _stays_inside(path) and (unpacked or not self.target_path))

    def annotations(self) -> list[Annotation]:
        """All that is not waived, the most important first."""
        titles = {rule.id: rule.title for rule in self.report.rules}
        findings = [
            self._annotation(finding, finding.rule, titles.get(finding.rule), _describe(finding))
            for finding in self.report.findings
            if not finding.waiver
        ]
        gaps = [
            self._annotation(
                gap, f"gap/{gap.kind}", "Not examined", f"{gap.reason} {gap.remedy or ''}".strip()
            )
            for gap in self.report.gaps
            if not gap.waiver
        ]
        return findings + gaps

    def _annotation(
        self, about: Finding | Gap, rule: str, title: str | None, message: str
    ) -> Annotation:
        if about.path and not self._shows(about.path):
            message = f"{place(about.path, about.line)}: {message}"
        submission = self.target_path or self.report.subject.name
        return Annotation(
            about=about,
            rule=inert(rule),
            title=inert(title or rule),
            message=inert(inert(message or rule, _LONGEST_MESSAGE), _LONGEST_MESSAGE),
            spot=self.spot(about.path, about.line),
            fingerprint=fingerprint(submission, rule, about.fingerprint),
        )


def annotate(report: Report, target_path: str | None) -> Annotated:
    if target_path is None:
        typed = report.subject.target.replace("\\", "/")
        if not typed.startswith(("pypi:", "git+")) and _stays_inside(typed):
            target_path = typed
    return Annotated(report, target_path and posixpath.normpath(target_path))


def _stays_inside(path: str) -> bool:
    as_on_windows = PureWindowsPath(path)  # It knows both separators, and drives.
    return not as_on_windows.anchor and ".." not in as_on_windows.parts


def _describe(finding: Finding) -> str:
    return finding.message

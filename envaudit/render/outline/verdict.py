"""The top of a report: the verdict, why, and what it is about."""

from collections import Counter
from dataclasses import dataclass

from envaudit.model.finding import Finding, Gap
from envaudit.model.report import Report
from envaudit.model.vocabulary import Action, Capability, Confirmation, Origin, Phase, Verdict
from envaudit.render.outline.trial import stepped
from envaudit.render.text import count, listing, quantity

INCOMPLETE = "incomplete"
WAIVED = "waived"


def standing(report: Report) -> str:
    """The verdict, or `incomplete` if envaudit failed: a failure must never read as a verdict."""
    return INCOMPLETE if report.failure else report.verdict.value


def state(finding: Finding) -> str:
    return WAIVED if finding.waiver else finding.action.value


def open_findings(report: Report) -> list[Finding]:
    return [f for f in report.findings if f.action is not Action.NOTE and not f.waiver]


def notes(report: Report) -> list[Finding]:
    return [f for f in report.findings if f.action is Action.NOTE and not f.waiver]


def open_gaps(report: Report) -> list[Gap]:
    if report.failure and not report.subject.sha256:
        return []  # Nothing was read, and the one gap only repeats the failure.
    return [gap for gap in report.gaps if not gap.waiver]


def waived(report: Report) -> list[Finding | Gap]:
    return [item for item in report.items if item.waiver]


def name(report: Report) -> str:
    return f"{report.subject.name} {report.subject.version or ''}".strip()


def reason(report: Report) -> str:
    """One sentence that says why the verdict is what it is."""
    findings, gaps = open_findings(report), open_gaps(report)
    rejected = sum(finding.action is Action.REJECT for finding in findings)
    undecided = [(len(findings) - rejected, "other finding" if rejected else "finding")]
    undecided.append((len(gaps), "gap"))
    sentences = ["envaudit could not finish."] if report.failure else []
    if rejected:
        sentences.append(f"{count(rejected, 'finding')} rule{'s' * (rejected == 1)} it out.")
    if total := sum(number for number, _ in undecided):
        things = listing([count(number, noun) for number, noun in undecided if number])
        needs = f"need{'s' * (total == 1)} a person's decision"
        sentences.append(f"{things} {'would need review' if rejected else needs}.")
    if old := sum(f.preexisting for f in findings) + sum(gap.preexisting for gap in gaps):
        new = len(findings) + len(gaps) - old
        sentences.append(f"{new or 'None'} {'are' if new > 1 else 'is'} new since the base commit.")
    if sentences or report.verdict is not Verdict.APPROVE:
        return " ".join(sentences) or "The policy does not approve it."
    if accepted := len(waived(report)):
        return f"Nothing is left to review, after {count(accepted, 'waiver')}."
    return "Nothing needs review."


def basis(report: Report) -> str:
    """What the verdict rests on."""
    if not report.subject.sha256:
        return "The target was not read."
    if report.trial is None:
        return "Static scan only: nothing was run."
    if report.trial.narrowed_to:
        return f"The trial was narrowed to {listing(report.trial.narrowed_to, 3)}."
    return f"The trial in gVisor stepped {stepped(report)}."


def contents(report: Report) -> list[str]:
    subject = report.subject
    kind = subject.distribution or subject.kind.value
    words = [kind, count(subject.files, "file"), quantity(subject.bytes, "bytes")]
    if report.environments and not report.trial:
        words.append(count(len(report.environments), "environment"))
    return words


def identity(report: Report) -> list[str]:
    subject = report.subject
    words = [*contents(report), f"sha256 {subject.sha256[:12]}"] if subject.sha256 else []
    if subject.commit:
        words.append(f"commit {subject.commit[:12]}")
    return [*words, f"policy {report.policy.name}"]


@dataclass(frozen=True)
class Tally:
    """Some findings that are shown as one cell or row."""

    findings: tuple[Finding, ...]

    @property
    def state(self) -> str:
        return next(iter(self.states))

    @property
    def states(self) -> dict[str, int]:
        """How many are in each state, the gravest first."""
        counts = Counter(map(state, self.findings))
        order = (Action.REJECT.value, Action.REVIEW.value, WAIVED, Action.NOTE.value)
        return {word: counts[word] for word in order if counts[word]}

    @property
    def summary(self) -> str:
        wording = {"reject": "{} rejected", "review": "{} to review", WAIVED: "{} waived"}
        return ", ".join(
            wording[word].format(number) if word in wording else count(number, "note")
            for word, number in self.states.items()
        )

    @property
    def gravest(self) -> list[Finding]:
        worst = self.state
        return [finding for finding in self.findings if state(finding) == worst]

    @property
    def phases(self) -> list[str]:
        """When the gravest of them happen."""
        phases = {finding.phase for finding in self.gravest}
        return [phase.value for phase in Phase if phase in phases]

    @property
    def seen_in_trial(self) -> bool:
        return any(map(seen_in_trial, self.findings))

    def during(self, phase: Phase | None) -> "Tally":
        return Tally(tuple(finding for finding in self.findings if finding.phase is phase))


def seen_in_trial(finding: Finding) -> bool:
    seen = (Confirmation.CONFIRMED, Confirmation.TRIAL_ONLY)
    return finding.origin is Origin.TRIAL or finding.confirmation in seen


def capabilities(report: Report) -> dict[Capability, Tally]:
    """The capabilities that were found, in the order of their most important findings."""
    found: dict[Capability, list[Finding]] = {}
    for finding in [*open_findings(report), *report.findings]:
        found.setdefault(finding.capability, [])
    for finding in report.findings:
        found[finding.capability].append(finding)
    return {capability: Tally(tuple(findings)) for capability, findings in found.items()}

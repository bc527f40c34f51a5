"""Which dependencies were scanned, trusted or left out."""

from envaudit.model.dependencies import Examined, ReportedDependency
from envaudit.model.report import Report
from envaudit.render.outline.findings import Fact
from envaudit.render.text import count, listing

_MOST_NAMED = 8


def dependency_facts(report: Report, *, verbose: bool = False) -> list[Fact]:
    if not (report.dependencies or report.other_dependencies or report.advisories):
        return []

    def named(dependencies: tuple[ReportedDependency, ...], examined: Examined) -> str:
        chosen = sorted((d for d in dependencies if d.examined is examined), key=_direct_first)
        return listing(list(map(_label, chosen)), None if verbose else _MOST_NAMED)

    everything = (*report.dependencies, *report.other_dependencies)
    left_out, known = (named(everything, how) for how in (Examined.NO, Examined.KNOWN))
    shown_with_trial = report.trial.notes if report.trial else ()
    facts = [
        Fact("Left out", (left_out and f"{left_out}: not scanned.",), warns=True),
        Fact("Scanned", (named(everything, Examined.SCANNED),)),
        Fact("Trusted", (known and f"{known}: known libraries, which are not scanned.",)),
        Fact("Advisory", (_advisories(report),)),
        Fact("Notes", tuple(n for n in report.dependency_notes if n not in shown_with_trial)),
    ]
    return [fact for fact in facts if any(fact.lines)]


def are_left_out(report: Report) -> bool:
    return any(dependency.examined is Examined.NO for dependency in report.dependencies)


def _direct_first(dependency: ReportedDependency) -> bool:
    return not dependency.direct


def _label(dependency: ReportedDependency) -> str:
    label = f"{dependency.name} {dependency.version or ''}".strip()
    return f"{label} (for {dependency.needed_for})" if dependency.needed_for else label


def _advisories(report: Report) -> str:
    if report.advisories is None:
        return "No advisories were consulted."
    records = count(report.advisories.records, "record")
    return f"The versions were checked against {records} from {report.advisories.location}."

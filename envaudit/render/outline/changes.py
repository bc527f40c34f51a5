"""What differs from the baseline."""

from dataclasses import dataclass

from envaudit.model.decisions import Changes, Difference
from envaudit.model.text import place
from envaudit.render.text import count


@dataclass(frozen=True)
class Change:
    kind: str
    """`new`, `changed` or `gone`."""
    subject: str
    """`capability`, `finding`, `dependency`, `external`, `file` or `document`."""
    summary: str
    where: str
    before: str | None
    after: str | None


def title(changes: Changes) -> str:
    return f"Changes since {changes.baseline_name} {changes.baseline_version or ''}".strip()


def summary(changes: Changes) -> str:
    kinds = [change.kind for change in _of_the_report(changes)]
    counts = [f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds)]
    sentences = [", ".join(counts) or "No capability, finding or dependency has changed"]
    if changes.unchanged_findings:
        sentences.append(f"{count(changes.unchanged_findings, 'finding')} unchanged")
    if files := listed_files(changes):
        sentences.append(
            f"{count(len(files), 'file')} {'differs' if len(files) == 1 else 'differ'}"
        )
    if not changes.baseline_approved:
        sentences.append("The baseline was not approved, so what was open there is still open")
    return ". ".join(sentences) + "."


def listed(changes: Changes) -> list[Change]:
    return _of_the_report(changes) + listed_files(changes)


def listed_files(changes: Changes) -> list[Change]:
    """Python first, and documents last."""
    files = [
        Change(kind, file.summary, "", file.path or "", None, None)
        for kind in ("new", "changed", "gone")
        for file in getattr(changes.files, kind, ())
    ]
    return sorted(files, key=lambda c: (c.subject == "document", not c.where.endswith(".py")))


def _of_the_report(changes: Changes) -> list[Change]:
    subjects = {
        "capability": changes.capabilities,
        "finding": changes.findings,
        "dependency": changes.dependencies,
        "external": changes.external,
    }
    return [
        _change(kind, subject, difference)
        for kind in ("new", "changed", "gone")
        for subject, differences in subjects.items()
        for difference in getattr(differences, kind)
    ]


def _change(kind: str, subject: str, difference: Difference) -> Change:
    where = place(difference.path, difference.line, difference.package)
    before, after = difference.before, difference.after
    if kind != "changed" or before == after:
        before = after = None
    return Change(kind, subject, difference.summary, where, before, after)

"""One reviewer's decisions on some reports. Each is written to the waiver file as it is made."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from envaudit.model.decisions import Waiver
from envaudit.model.errors import UsageError
from envaudit.model.finding import Finding, Gap
from envaudit.model.report import Report
from envaudit.model.text import place
from envaudit.model.vocabulary import Action, Origin, Verdict
from envaudit.policy.document import suggest
from envaudit.policy.verdict import verdict_of
from envaudit.policy.waiver_file import add_waivers
from envaudit.policy.waivers import can_waive, is_open

Item = Finding | Gap

_SHORTEST_PREFIX = 8
_LONGEST_DESCRIPTION = 200


def kind_of(item: Item) -> str:
    return item.kind if isinstance(item, Gap) else item.rule


class Review:
    def __init__(
        self, reports: Sequence[Report], file: Path, *, reviewer: str, expires: date
    ) -> None:
        self.reports = reports
        self._file = file
        self._reviewer = reviewer
        self._expires = expires
        self._items = [item for report in reports for item in report.items]
        self._reports = {id(item): report for report in reports for item in report.items}
        self._repeats: defaultdict[str, list[Item]] = defaultdict(list)
        for item in self._items:
            if can_waive(item) and is_open(item):
                self._repeats[item.fingerprint].append(item)
        self._waived: set[str] = set()

    @property
    def saved(self) -> int:
        return len(self._waived)

    @property
    def rejected(self) -> list[Finding]:
        return [f for report in self.reports for f in report.findings if f.action == Action.REJECT]

    @property
    def waivable(self) -> list[Item]:
        """What still waits for a decision, the most important first. What several share is one."""
        return [items[0] for mark, items in self._repeats.items() if mark not in self._waived]

    def reports_with(self, item: Item) -> list[Report]:
        """The item's own report, then the others in which the same is open."""
        repeats = self._repeats.get(item.fingerprint, []) if can_waive(item) else []
        return [self._reports[id(each)] for each in repeats or [item]]

    @property
    def verdict(self) -> Verdict:
        findings = (finding for report in self.reports for finding in report.findings)
        gaps = (gap for report in self.reports for gap in report.gaps)
        return verdict_of(filter(self._is_open, findings), filter(self._is_open, gaps))

    @property
    def exit_code(self) -> int:
        return replace(self.reports[0], verdict=self.verdict).exit_code

    def select(self, names: Iterable[str]) -> list[Item]:
        """The open items with these fingerprints, rules or kinds. One wrong name refuses all."""
        chosen = {item.fingerprint for name in names for item in self._named(name)}
        return [item for item in self.waivable if item.fingerprint in chosen]

    def waive(self, items: Sequence[Item], reason: str) -> None:
        if items:
            repeats = (each for item in items for each in self._repeats[item.fingerprint])
            waivers = (self._waiver(each, reason.strip()) for each in repeats)
            add_waivers(self._file, list({(w.fingerprint, w.project): w for w in waivers}.values()))
            self._waived.update(item.fingerprint for item in items)

    @staticmethod
    def describe(item: Item) -> str:
        what = item.reason if isinstance(item, Gap) else item.message
        where = place(item.path, item.line, item.package)
        text = f"{kind_of(item)} at {where}: {what}" if where else f"{kind_of(item)}: {what}"
        # The waiver file is read in terminals and diffs, where this must do nothing.
        shown = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_DESCRIPTION])
        return shown + "..." * (len(text) > _LONGEST_DESCRIPTION)

    def _is_open(self, item: Item) -> bool:
        return is_open(item) and not (can_waive(item) and item.fingerprint in self._waived)

    def _named(self, name: str) -> list[Item]:
        items = [item for item in self._items if kind_of(item) == name]
        if not items and len(name) >= _SHORTEST_PREFIX:
            items = [item for item in self._items if item.fingerprint.startswith(name.lower())]
            # A submitter can search for code whose fingerprint starts like that of other code.
            if len({item.fingerprint for item in items}) > 1:
                raise UsageError(f"Several fingerprints start with {name}.", "Give all of it.")
        if not items:
            hint = "The code may have changed. `envaudit review --list` shows what is open now."
            raise UsageError(
                f"No finding or gap is called {name!r}.",
                suggest(name, {kind_of(item) for item in self.waivable}, hint),
            )
        if any(is_open(item) and not can_waive(item) for item in items):
            raise UsageError(
                f"{name} is a reject, and no waiver lifts one.",
                "The code has to change, or the rule's action under [actions.rules] in the policy.",
            )
        return items

    def _waiver(self, item: Item, reason: str) -> Waiver:
        report = self._reports[id(item)]
        may_need_trial = isinstance(item, Gap) or item.origin == Origin.TRIAL
        return Waiver(
            fingerprint=item.fingerprint,
            reason=reason,
            reviewer=self._reviewer,
            expires=self._expires,
            # A dependency's bytes are the same in every submission that uses them.
            project=None if item.package else report.project,
            from_trial=report.trial is not None and may_need_trial,
            about=self.describe(item),
        )

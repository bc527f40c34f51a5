"""What `envaudit queue` and `envaudit history` print."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from envaudit.cli.columns import table
from envaudit.cli.console import display_for, show_error, write_output
from envaudit.model.names import normal_name
from envaudit.model.report import Report
from envaudit.model.vocabulary import Action
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Decision, Status
from envaudit.registry.errors import Cause, Refusal, damage_as_failure, never_vetted
from envaudit.registry.history import History, read_history, read_report, untrusted
from envaudit.registry.identity import SHORT_DIGEST
from envaudit.registry.keys import load_public_keys
from envaudit.registry.revocation_list import read_revocations
from envaudit.registry.store import Store
from envaudit.render import Display, render
from envaudit.render.text import count, inert_json, listing


class Listing:
    def __init__(
        self, root: Path, *, keys: tuple[Path, ...], revocation_list: Path | None, as_json: bool
    ) -> None:
        self._keys = load_public_keys(keys)
        with damage_as_failure():
            self._revocations = read_revocations(revocation_list, self._keys)
            self.store = Store.open(root)
        self._as_json = as_json
        self.exit_code = 0

    def show_queue(self) -> None:
        waiting = []
        for history in self._histories(self.store.digests()):
            record = history.current
            if record and record.decision.status is Status.REVIEW:
                waiting.append(record)
        waiting.sort(key=lambda record: record.decision.created)
        self._show([(record, self._what_is_open(record)) for record in waiting])
        if self._as_json:
            return
        if waiting:
            write_output(
                f"\n{count(len(waiting), 'submission')} to review. Read one with "
                "`envaudit history DIGEST --report`, then `envaudit approve` or `revoke` it.\n",
                None,
            )
        else:
            write_output("Nothing waits for review.\n", None)

    def show_history(self, sha256: str) -> None:
        records = [record for history in self._histories([sha256]) for record in history.records]
        if not records and not self.exit_code:
            raise never_vetted(sha256)
        self._show([(record, describe(record.decision)) for record in records])

    def show_all(self, name: str | None) -> None:
        records = [
            record
            for history in self._histories(self.store.digests())
            for record in history.records
            if name is None or normal_name(record.decision.submission.name) == normal_name(name)
        ]
        if name is not None and not records and not self.exit_code:
            message = f"{name!r} is neither a path nor the name of a submission in the store."
            raise Refusal(Cause.UNKNOWN, message, "Leave it out to list everything.")
        records.sort(key=lambda record: record.decision.created)
        self._show([(record, describe(record.decision)) for record in records])

    def show_report(self, sha256: str) -> None:
        records = [record for history in self._histories([sha256]) for record in history.records]
        if self.exit_code:
            return
        record = next((record for record in reversed(records) if record.decision.vetting), None)
        if record is None:
            raise never_vetted(sha256)
        if not record.trusted:
            raise untrusted(record, "Give that key with --key.")
        with damage_as_failure():
            report = read_report(self.store, record.decision)
        format_name = "json" if self._as_json else "terminal"
        write_output(render(report, format_name, display=report_display(verbose=True)), None)
        if not self._as_json:
            status = records[-1].decision.status if records[-1].trusted else "untrusted"
            write_output(f"\nIts status is `{status}`, and its digest is {sha256}\n", None)

    def _histories(self, digests: list[str]) -> Iterator[History]:
        for sha256 in digests:
            try:
                history = read_history(self.store, sha256, self._keys)
            except Refusal as damage:
                self._note(damage)
                continue
            if not history.revocation and (listed := self._revocations.get(sha256)):
                history = History(sha256, (*history.records, listed))
            yield history

    def _what_is_open(self, record: Attestation) -> str:
        try:
            return open_points(read_report(self.store, record.decision)) if record.trusted else ""
        except Refusal as damage:
            self._note(damage)
            return "Its report is damaged."

    def _note(self, damage: Refusal) -> None:
        show_error(damage)
        self.exit_code = 4

    def _show(self, entries: list[tuple[Attestation, str]]) -> None:
        if self._as_json:
            for record, _ in entries:
                write_output(inert_json(_json(record), indent=None), None)
        elif entries:
            header = ("DATE (UTC)", "STATUS", "SUBMISSION", "DIGEST", "DETAIL")
            write_output(table(header, [_row(*entry) for entry in entries]), None)


def report_display(*, verbose: bool = False) -> Display:
    """A report's usual advice is to record waivers, which the gate does not honour."""
    return dataclasses.replace(display_for(None, verbose=verbose), suggest_commands=False)


def describe(decision: Decision) -> str:
    parts = []
    if decision.expires:
        parts.append(f"{'Expired' if decision.expired else 'Until'} {decision.expires:%Y-%m-%d}.")
    if vetting := decision.vetting:
        parts.append(f"{vetting.scope.capitalize()} vetting, policy {vetting.policy_name}.")
        parts += [f"It {vetting.tried}."] if vetting.tried else []
    if decision.reason:
        parts.append(f"{decision.reviewer or 'Reason'}: {decision.reason}")
    return " ".join(parts)


def open_points(report: Report) -> str:
    findings = [finding for finding in report.findings if finding.action is not Action.NOTE]
    parts = [count(len(report.gaps), "gap")] if report.gaps else []
    if findings:
        rules = list(dict.fromkeys(finding.rule for finding in findings))
        parts.insert(0, f"{count(len(findings), 'finding')} ({listing(rules, 2)})")
    return f"{', '.join(parts)}."


def _row(record: Attestation, detail: str) -> tuple[str, ...]:
    decision, submission = record.decision, record.decision.submission
    return (
        f"{decision.created:%Y-%m-%d %H:%M}",
        decision.status if record.trusted else "untrusted",
        submission.label,
        submission.sha256[:SHORT_DIGEST],
        detail if record.trusted else f"Says {decision.status}, but not with a trusted key.",
    )


def _json(record: Attestation) -> dict[str, Any]:
    decision = msgspec.to_builtins(record.decision)
    about = {"schema_version": 1, "trusted": record.trusted, "attestation": record.place}
    return {**about, **decision} | ({} if record.trusted else {"status": "untrusted"})

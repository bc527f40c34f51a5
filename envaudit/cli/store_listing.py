"""What `envaudit queue` and `envaudit history` print."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from envaudit.cli.columns import table
from envaudit.cli.console import display_for, show_error, write_output
from envaudit.cli.registry_options import suggested
from envaudit.model.names import normal_name
from envaudit.model.report import Report
from envaudit.model.vocabulary import Action
from envaudit.registry.attestation import Attestation
from envaudit.registry.decision import Decision, Status
from envaudit.registry.errors import Cause, Refusal, damage_as_failure, never_vetted
from envaudit.registry.history import History, read_history, read_report, untrusted
from envaudit.registry.identity import SHORT_DIGEST, Reference
from envaudit.registry.keys import load_public_keys
from envaudit.registry.revocation_list import read_revocations, revocation_of
from envaudit.registry.store import Store
from envaudit.render import Display, render
from envaudit.render.outline import changes
from envaudit.render.text import count, inert, inert_json, listing


class Listing:
    def __init__(
        self, root: Path, *, keys: tuple[Path, ...], revocation_list: Path | None, as_json: bool
    ) -> None:
        self._keys = load_public_keys(keys)
        with damage_as_failure():
            self._revocations = read_revocations(revocation_list, self._keys)
            self.store = Store.open(root)
        self._as_json, self._key_files = as_json, keys
        self.exit_code = 0

    def show_queue(self) -> None:
        waiting = []
        for history in self._histories(self.store.digests()):
            record = history.current
            if record and record.decision.status is Status.REVIEW:
                waiting.append(record)
        waiting.sort(key=lambda record: record.decision.created)
        self._show([(record, self._what_is_open(record)) for record in waiting], whole=True)
        if self._as_json:
            return
        if waiting:
            self._suggest(waiting)
        else:
            write_output("Nothing waits for review.\n", None)

    def show_history(self, reference: Reference) -> None:
        records = self._records(reference)
        self._show([(record, describe(record.decision)) for record in records])

    def show_all(self, name: str | None) -> None:
        found = self._histories(self.store.digests())
        records = [
            record
            for record in {r.place: r for history in found for r in history.records}.values()
            if name is None or normal_name(record.decision.submission.name) == normal_name(name)
        ]
        if name is not None and not records and not self.exit_code:
            message = f"{name!r} is neither a path nor the name of a submission in the store."
            raise Refusal(Cause.UNKNOWN, message, "Leave it out to list everything.")
        records.sort(key=lambda record: record.decision.created)
        self._show([(record, describe(record.decision)) for record in records])

    def show_report(self, reference: Reference) -> None:
        records = self._records(reference)
        if self.exit_code:
            return
        vetted = (r for r in reversed(records) if r.decision.vetting)
        last = reference.sequence or math.inf
        record = next((record for record in vetted if record.decision.sequence <= last), None)
        if record is None:
            raise never_vetted(reference.sha256)
        if not record.trusted:
            raise untrusted(record, "Give that key with --key.")
        with damage_as_failure():
            report = read_report(self.store, record.decision)
        format_name = "json" if self._as_json else "terminal"
        write_output(render(report, format_name, display=report_display(verbose=True)), None)
        if not self._as_json:
            status = records[-1].decision.status if records[-1].trusted else "untrusted"
            named = record.decision.reference
            write_output(f"\nIts status is `{status}`, and this record is {named}\n", None)

    def _suggest(self, waiting: list[Attestation]) -> None:
        lines = [f"{count(len(waiting), 'submission')} to review."]
        if first := next((record for record in waiting if record.trusted), None):
            # The queue does not know the signing key. `keygen` writes it beside the public one.
            key, *others = map(str, self._key_files)
            root, reference = self.store.location, first.decision.reference
            reading = [word for other in others for word in ("--key", other)]
            signing = [word for other in others for word in ("--trust", other)]
            approve = suggested(root, key.removesuffix(".pub"), "approve", reference, *signing)
            lines[0] += " To read the first, and to admit it:"
            lines.append(f"  {suggested(root, key, 'history', reference, '--report', *reading)}")
            lines.append(f"  {approve} --reviewer NAME --reason TEXT")
        write_output("".join(f"\n{inert(line)}" for line in lines) + "\n", None)

    def _records(self, reference: Reference) -> list[Attestation]:
        records = [r for h in self._histories([reference.sha256], reference) for r in h.records]
        if not records and not self.exit_code:
            raise never_vetted(reference.sha256)
        return records

    def _histories(self, digests: list[str], only: Reference | None = None) -> Iterator[History]:
        for sha256 in digests:
            try:
                whole = read_history(self.store, sha256, self._keys)
            except Refusal as damage:
                self._note(damage)
                continue
            for history in [whole.meant_by(only.folder, only.sequence)] if only else whole.parts():
                if not history.revocation and (listed := revocation_of(history, self._revocations)):
                    history = dataclasses.replace(history, records=(*history.records, listed))
                yield history

    def _what_is_open(self, record: Attestation) -> str:
        try:
            report = read_report(self.store, record.decision) if record.trusted else None
            return f"{open_points(report)}{_files_changed(report)}" if report else ""
        except Refusal as damage:
            self._note(damage)
            return "Its report is damaged."

    def _note(self, damage: Refusal) -> None:
        show_error(damage)
        self.exit_code = 4

    def _show(self, entries: list[tuple[Attestation, str]], *, whole: bool = False) -> None:
        if self._as_json:
            for record, _ in entries:
                write_output(inert_json(_json(record), indent=None), None)
        elif entries:
            header = ("DATE (UTC)", "STATUS", "SUBMISSION", "DIGEST", "DETAIL")
            write_output(table(header, [_row(*entry, whole) for entry in entries]), None)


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
    if origin := decision.carried_from:
        parts.append(f"Carried over from {origin.label} ({origin.sha256[:SHORT_DIGEST]}).")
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


def _files_changed(report: Report) -> str:
    if not report.changes or not (files := changes.listed_files(report.changes)):
        return ""
    since = report.changes.baseline_version or report.changes.baseline_sha256[:SHORT_DIGEST]
    return f" Since {since}: {listing([file.where for file in files], 3)}."


def _row(record: Attestation, detail: str, whole: bool) -> tuple[str, ...]:
    decision, submission = record.decision, record.decision.submission
    return (
        f"{decision.created:%Y-%m-%d %H:%M}",
        decision.status if record.trusted else "untrusted",
        submission.label,
        decision.reference if whole else submission.sha256[:SHORT_DIGEST],
        detail if record.trusted else f"Says {decision.status}, but not with a trusted key.",
    )


def _json(record: Attestation) -> dict[str, Any]:
    decision = msgspec.to_builtins(record.decision)
    about = {"schema_version": 1, "trusted": record.trusted, "attestation": record.place}
    about["reference"] = record.decision.reference
    return {**about, **decision} | ({} if record.trusted else {"status": "untrusted"})

"""What `envaudit gate` prints."""

from collections import Counter
from typing import Any

import msgspec

from envaudit.cli.columns import table
from envaudit.cli.console import show_error, write_output
from envaudit.cli.registry_options import suggested
from envaudit.cli.store_listing import describe, open_points, report_display
from envaudit.model.errors import EnvauditError
from envaudit.registry.admission import Settled
from envaudit.registry.decision import Status
from envaudit.registry.gate import Outcome
from envaudit.registry.identity import SHORT_DIGEST
from envaudit.registry.registry import Registry
from envaudit.registry.store import record_path
from envaudit.render import render
from envaudit.render.text import count, inert, inert_json

_VERDICTS = {0: "approve", 1: "reject", 3: "review"}


class GateOutput:
    def __init__(self, registry: Registry, *, as_json: bool, several: bool) -> None:
        self._registry, self._as_json, self._several = registry, as_json, several
        self._rows: dict[int, list[str]] = {}
        self._skipped = 0
        self._only: Outcome | None = None
        self.exit_codes: list[int] = []

    def add(self, outcome: Outcome) -> None:
        # In a batch, one missing path is a target that could not be read, not wrong usage.
        code = outcome.exit_code
        self.exit_codes.append(4 if self._several and code == 2 else code)
        if self._as_json:
            write_output(inert_json(self._json(outcome), indent=None), None)
        if self._several:  # Only a row is kept, since a batch may hold thousands of reports.
            self._rows[outcome.number] = _row(outcome)
            self._skipped += isinstance(outcome.result, Settled) and outcome.result.earlier
        else:
            self._only = outcome

    def finish(self) -> None:
        if self._only and isinstance(self._only.result, EnvauditError):
            show_error(self._only.result)
        elif self._as_json:
            return
        elif self._only and isinstance(self._only.result, Settled):
            self._show_one(self._only.result)
        elif self._several:
            self._show_summary()

    def _show_one(self, settled: Settled) -> None:
        decision = settled.decision
        lines = []
        if settled.earlier:
            lines.append(
                f"Skipped: these bytes were already decided on {decision.created:%Y-%m-%d}."
            )
        elif settled.report:
            write_output(render(settled.report, "terminal", display=report_display()) + "\n", None)
        lines.append(f"{decision.submission.label}: {decision.status}. {_detail(settled)}")
        if place := self._record(settled):
            lines.append(f"Signed record: {place}")
        digest = decision.reference
        if settled.earlier and decision.status in (Status.REVIEW, Status.REJECTED):
            lines.append(f"Its report: {self._command('history', digest, '--report', public=True)}")
        if decision.status is Status.REVIEW:
            command = self._command("approve", digest)
            lines.append(f"To admit it: {command} --reviewer NAME --reason TEXT")
        write_output("".join(f"{inert(line)}\n" for line in lines), None)

    def _show_summary(self) -> None:
        rows = [self._rows[number] for number in sorted(self._rows)]
        statuses = Counter(row[0] for row in rows)
        parts = [f"{statuses[name]} {name}" for name in (*Status, "failed") if statuses[name]]
        text = table(("STATUS", "SUBMISSION", "DIGEST", "DETAIL"), rows) + "\n" if rows else ""
        text += f"{count(len(rows), 'target')}: {', '.join(parts) or 'nothing was decided'}."
        text += f" {self._skipped} skipped as already decided.\n" if self._skipped else "\n"
        if statuses[Status.REVIEW]:
            text += inert(f"To see the queue: {self._command('queue', public=True)}") + "\n"
        write_output(text, None)

    def _command(self, *words: str, public: bool = False) -> str:
        key = f"{self._registry.key.path}{'.pub' if public else ''}"
        return suggested(self._registry.store.location, key, *words)

    def _record(self, settled: Settled) -> str | None:
        if settled.decision.status is Status.REVOKED:  # It may come from the revocation list.
            return None
        path = record_path(settled.decision.submission.sha256, settled.decision.sequence)
        return self._registry.store.place(path)

    def _json(self, outcome: Outcome) -> dict[str, Any]:
        result = outcome.result
        line: dict[str, Any] = {"schema_version": 1, "target": outcome.target}
        line |= dict.fromkeys(("verdict", "subject", "expires", "attestation", "report", "failure"))
        line |= dict.fromkeys(("reference", "carried_from"))
        if isinstance(result, EnvauditError):
            failure = {"message": result.message, "remedy": result.remedy}
            return line | {"status": "failed", "skipped": False, "failure": failure}
        return line | {
            "status": result.decision.status,
            "skipped": result.earlier,
            "verdict": _VERDICTS[outcome.exit_code],
            "subject": msgspec.to_builtins(result.decision.submission),
            "expires": msgspec.to_builtins(result.decision.expires),
            "attestation": self._record(result),
            "reference": result.decision.reference,
            "carried_from": msgspec.to_builtins(result.decision.carried_from),
            "report": msgspec.to_builtins(result.report),
        }


def _row(outcome: Outcome) -> list[str]:
    result = outcome.result
    if isinstance(result, EnvauditError):
        return ["failed", outcome.target[-60:], "", str(result)]
    submission = result.decision.submission
    detail = f"{'Skipped. ' if result.earlier else ''}{_detail(result)}"
    return [result.decision.status, submission.label, submission.sha256[:SHORT_DIGEST], detail]


def _detail(settled: Settled) -> str:
    if settled.report and settled.decision.status is not Status.APPROVED:
        return open_points(settled.report)
    return describe(settled.decision)

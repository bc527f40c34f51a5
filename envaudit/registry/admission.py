"""From a worker's report to a signed record: what is checked, skipped and carried over."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from envaudit import __version__
from envaudit.knowledge.files import rules_digest
from envaudit.model.dependencies import DependencyRequest, ReportedDependency
from envaudit.model.errors import EnvauditError, SandboxError, TargetError
from envaudit.model.report import Report
from envaudit.model.snapshot import SubjectKind
from envaudit.model.trial import TrialRequest
from envaudit.model.vocabulary import Scope, Verdict
from envaudit.policy import Policy, compare, verdict_of
from envaudit.registry import attestation
from envaudit.registry.coverage import covers, same_lock
from envaudit.registry.decision import (
    Decision,
    ResolvedDependency,
    Status,
    Submission,
    Terms,
    Vetting,
    now,
)
from envaudit.registry.errors import Refusal
from envaudit.registry.history import LARGEST_REPORT, History, read_report, tried_in
from envaudit.registry.identity import Identity
from envaudit.registry.profile import profile_of
from envaudit.registry.registry import Registry
from envaudit.registry.verification import check_origin

_LARGEST_PROFILE = attestation.LARGEST // 4  # A submitter must not make a record unreadable.
_STATUS = {
    Verdict.APPROVE: Status.APPROVED,
    Verdict.REVIEW: Status.REVIEW,
    Verdict.REJECT: Status.REJECTED,
}


@dataclass(frozen=True)
class Settled:
    decision: Decision
    report: Report | None
    earlier: bool
    """It was in the store already."""


@dataclass(frozen=True)
class Admission:
    registry: Registry
    policy: Policy
    trial: TrialRequest | None
    again: bool = False
    dependencies: DependencyRequest | None = None

    @cached_property
    def terms(self) -> Terms:
        request = msgspec.json.encode(self.trial, enc_hook=str, order="sorted")
        return Terms(
            envaudit_version=__version__,
            rules_sha256=rules_digest(),
            policy_sha256=self.policy.digest,
            trial_request_sha256=hashlib.sha256(request).hexdigest() if self.trial else None,
            dependency_request_sha256=_request_digest(self.dependencies or DependencyRequest()),
        )

    def already_settled(self, identity: Identity) -> Settled | None:
        return self._settled(self.registry.history(identity.sha256).about(identity.folder))

    def record(self, report: Report) -> Settled:
        """Sign what the report says of the snapshot that it was made from."""
        self._check(report)
        subject = report.subject
        identity = Identity(subject.sha256, folder=subject.kind is SubjectKind.FOLDER)
        submission = Submission(
            name=subject.name[:200],
            version=subject.version and subject.version[:100],
            sha256=identity.sha256,
            folder=identity.folder,
        )
        versions, damaged = self.registry.versions(submission.name)
        others = [other for other in versions if (other.sha256, other.folder) != identity]
        if baseline := self._last_approved_report(others, subject.kind):
            # A reviewer may have approved it, which its report does not know.
            changes = replace(compare(baseline, report), baseline_approved=True)
            report = replace(report, changes=changes)
        content = msgspec.json.encode(report)  # One line, so git's line-end conversion spares it.
        if len(content) > LARGEST_REPORT:
            raise TargetError(
                "The report is too large to store.", "Look at it with `envaudit vet`."
            )

        def attempt() -> Settled | None:
            history = self.registry.history(identity.sha256).about(identity.folder)
            # Another gate may have vetted the same bytes meanwhile. The stricter result holds.
            if (settled := self._settled(history)) and (
                settled.report is None or settled.report.verdict.rank >= report.verdict.rank
            ):
                return settled
            decision = self.registry.append(
                history,
                content,
                submission=submission,
                vetting=self._vetting(report, content),
                # A damaged version might be a revoked one.
                **self._ruling(report, history, [] if damaged else others),
            )
            return Settled(decision, report, earlier=False) if decision else None

        return self.registry.retrying(attempt)

    def _settled(self, history: History) -> Settled | None:
        if revocation := self.registry.revocation(history):
            return Settled(revocation.decision, None, earlier=True)
        decision = history.trusted_decision
        if decision is None or decision.vetting is None:
            return None
        terms = decision.vetting.terms
        if self.trial is None:  # A trial's result is not given up for that of a mere scan.
            terms = replace(terms, trial_request_sha256=None)
        if self.again or terms != self.terms or decision.expired:
            return None
        with suppress(Refusal):  # Vetting again replaces a lost report, or a lapsed approval.
            check_origin(
                decision, self.registry.store, self.registry.trusted, self.registry.revocations
            )
            return Settled(decision, read_report(self.registry.store, decision), earlier=True)
        return None

    def _check(self, report: Report) -> None:
        if report.failure:
            raise EnvauditError(report.failure.message, report.failure.remedy)
        made_under = (report.tool.version, report.tool.rules_sha256, report.policy.sha256)
        if made_under != (__version__, self.terms.rules_sha256, self.terms.policy_sha256):
            raise EnvauditError(
                f"The worker's envaudit ({report.tool.version}) has other code, rules or policy.",
                "Install the coordinator's envaudit on every worker.",
            )
        tried = self.trial is not None
        if (
            report.verdict != verdict_of(report.findings, report.gaps)
            or (report.scope is Scope.FULL, report.trial is not None) != (tried, tried)
            or not (tried or self.policy.registry.sign_static)
            or not re.fullmatch("[0-9a-f]{64}", report.subject.sha256)
            or report.subject.left_out
        ):
            raise EnvauditError("The worker's report does not fit its job, and was not signed.")
        minimum = self.policy.registry.minimum_gvisor
        if minimum and report.trial and _release(report.trial.gvisor_version) < _release(minimum):
            raise SandboxError(
                f"The trial ran in gVisor {report.trial.gvisor_version}, "
                f"and the policy demands {minimum} or later.",
                "`envaudit setup` gets a current one.",
            )

    def _vetting(self, report: Report, content: bytes) -> Vetting:
        trial, profile = report.trial, profile_of(report)
        return Vetting(
            verdict=report.verdict,
            scope=report.scope,
            created=now(),
            terms=self.terms,
            policy_name=self.policy.name,
            approval_days=self.policy.registry.approval_days,
            gvisor_version=trial.gvisor_version if trial else None,
            trial_options=trial.options if trial else (),
            dependencies=tuple(map(_resolved, report.dependencies)),
            other_dependencies=tuple(map(_resolved, report.other_dependencies)),
            advisories_sha256=report.advisories.sha256 if report.advisories else None,
            report_sha256=hashlib.sha256(content).hexdigest(),
            remedies=trial.remedies if trial else None,
            images=trial.images if trial else (),
            tried=tried_in(report),
            behaviour_sha256=report.behaviour_sha256,
            profile=profile if len(msgspec.json.encode(profile)) <= _LARGEST_PROFILE else None,
        )

    def _ruling(self, report: Report, history: History, others: list[History]) -> dict[str, Any]:
        """The status, and for an approval, its expiry and its reviewer."""
        expires = now() + timedelta(days=self.policy.registry.approval_days)
        if report.verdict is Verdict.APPROVE:
            return {"status": Status.APPROVED, "expires": expires}
        candidates = [history, *self._alike(report, others)]
        for candidate in candidates if report.verdict is Verdict.REVIEW else ():
            admitted = candidate.trusted_decision
            if admitted and self._still_holds(admitted, report):
                return {
                    "status": Status.APPROVED,
                    "expires": min(admitted.expires or expires, expires),
                    "reviewer": admitted.reviewer,
                    "reason": admitted.reason,
                    "carried_from": None if candidate is history else admitted.submission,
                }
        return {"status": _STATUS[report.verdict]}

    def _alike(self, report: Report, others: list[History]) -> list[History]:
        """The versions that differ only in documents, the latest first. None, if one is revoked."""
        if not (report.behaviour_sha256 and self.policy.registry.carry_over):
            return []
        alike = [
            other
            for other in others
            if report.behaviour_sha256
            in (r.decision.vetting and r.decision.vetting.behaviour_sha256 for r in other.records)
        ]
        if any(map(self.registry.revocation, alike)):
            return []
        return sorted(alike, key=lambda other: other.records[-1].decision.created, reverse=True)

    def _still_holds(self, admitted: Decision, report: Report) -> bool:
        """Whether a reviewer made this very decision, having seen all that is now open."""
        is_own = admitted.reviewer and not admitted.carried_from
        if admitted.status is not Status.APPROVED or not is_own or admitted.expired:
            return False
        with suppress(Refusal):
            seen = read_report(self.registry.store, admitted)
            return covers(seen, report) and (
                seen.subject.sha256 == report.subject.sha256
                or (seen.behaviour_sha256 == report.behaviour_sha256 and same_lock(seen, report))
            )
        return False

    def _last_approved_report(self, others: list[History], kind: SubjectKind) -> Report | None:
        """Of the same kind if there is one, or a wheel would be compared with an sdist."""
        latest = None
        decisions = (h.trusted_decision for h in others if not self.registry.revocation(h))
        approvals = [d for d in decisions if d and d.status is Status.APPROVED]
        for decision in sorted(approvals, key=lambda d: d.created, reverse=True):
            with suppress(Refusal):  # Damage to one version must not hold up the next.
                report = read_report(self.registry.store, decision)
                if report.subject.kind is kind:
                    return report
                latest = latest or report
        return latest


def _resolved(dependency: ReportedDependency) -> ResolvedDependency:
    return ResolvedDependency(
        name=dependency.name,
        version=dependency.version or "",
        sha256=dependency.sha256,
        filename=dependency.filename,
        url=dependency.url,
        examined=dependency.examined,
    )


def _request_digest(request: DependencyRequest) -> str | None:
    """Of what the lock and the advisories hold, so that a new advisory has the gate look again."""
    if request == DependencyRequest():
        return None
    from envaudit.dependencies.advisories import load_advisories
    from envaudit.dependencies.pylock import read_pylock

    locked = read_pylock(request.locked) if request.locked else None
    advisories = request.advisories and load_advisories(request.advisories).source.sha256
    return hashlib.sha256(msgspec.json.encode((request.as_of, locked, advisories))).hexdigest()


def _release(version: str) -> tuple[int, int]:
    """From `release-20250113.0`, or Debian's `0.0~20240729.0`. An unknown build is the oldest."""
    found = re.search(r"(?<!\w)(20\d{6})(?!\w)(?:\.(\d+))?", version)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)

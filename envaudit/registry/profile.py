"""An approval's profile: the findings that were accepted, as the actions that a run may take."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.knowledge.trial import activity
from envaudit.model.finding import Finding
from envaudit.model.report import Report
from envaudit.model.vocabulary import Action, Capability, Confirmation, Origin, Phase
from envaudit.monitor.detections import ABOUT_ADDRESSES, without_volatile_parts
from envaudit.monitor.identity import EPHEMERAL_PORT
from envaudit.policy.grants import address_matches
from envaudit.registry.decision import Allowance, Profile
from envaudit.sandbox.layout import PROGRAM_FOLDERS

_ANY = (None,)
_FORK = "Forked a process"
_AFTER_THE_SUMMARY = re.compile(r"(, through [^ ,]+)?(, during [^`]+)?\.\Z")
_LOOPBACK = ("127.0.0.1", "[::1]")


def profile_of(report: Report) -> Profile:
    """What a run may do once this report is approved, and with that all that is open in it."""
    allowed: dict[Allowance, None] = {}
    for finding in filter(_was_accepted, report.findings):
        if finding.origin is Origin.TRIAL:
            allowed |= dict.fromkeys(_as_seen(finding))
        elif finding.origin is Origin.SOURCE:
            allowed |= dict.fromkeys(_as_read(finding))
    return Profile(allowed=tuple(allowed))


def allows(profile: Profile, finding: Finding, installing: bool) -> bool:
    """Whether a run may do what `finding`, made by a trial rule, says."""
    if finding.action is Action.NOTE:
        return True
    summary = _summary(finding)
    fitting = [
        each
        for each in profile.allowed
        if each.rule == finding.rule
        and each.summary in (None, summary)
        and (installing or not each.install_only)
    ]
    return any(each.target is None for each in fitting) or (
        bool(finding.targets)
        and all(any(_covers(each, target) for each in fitting) for target in finding.targets)
    )


def _was_accepted(finding: Finding) -> bool:
    """By a reviewer or by the policy. Nobody decided on a rule's own note, or on unused code."""
    by_policy = finding.action_reason is not None and finding.phase is not Phase.UNUSED
    return finding.action is Action.REVIEW or finding.waiver is not None or by_policy


def _as_seen(finding: Finding) -> Iterator[Allowance]:
    """What the trial saw may happen again: on the same targets, or else as the same action."""
    rule, install_only = finding.rule, finding.phase is Phase.INSTALL and not finding.environments
    for target in finding.targets:
        host, _, port = target.rpartition(":")
        is_any_port = host in _LOOPBACK and EPHEMERAL_PORT.fullmatch(port)
        yield Allowance(
            rule=rule, target=host if is_any_port else target, install_only=install_only
        )
    if not finding.targets and finding.capability is not Capability.RESOURCES:
        yield Allowance(rule=rule, summary=_summary(finding), install_only=install_only)


def _as_read(finding: Finding) -> Iterator[Allowance]:
    """What the scan read in the source, as the trace would show it."""
    if not finding.targets and finding.confirmation is Confirmation.CONFIRMED:
        return  # The trial's own finding says what the target is.
    # Any other file that a build loads may be imported later as well.
    install_only = finding.phase is Phase.INSTALL and finding.path == "setup.py"
    for rule, target, summary in _actions(finding):
        yield Allowance(rule=rule, target=target, summary=summary, install_only=install_only)


def _actions(finding: Finding) -> Iterator[tuple[str, str | None, str | None]]:
    targets, message = finding.targets, finding.message
    if finding.capability is Capability.PROCESS:
        if "starts more Python processes" in message or finding.api in ("os.fork", "os.forkpty"):
            yield from (("trial-process", None, _FORK), ("trial-process", "python", None))
        elif "signals a process" not in message:
            shell = ["sh"] if targets and " in a shell" in message else []
            for program in [*map(_program, targets), *shell] or _ANY:
                yield "trial-process", program, None
    elif finding.capability is Capability.NETWORK:
        local = [t.replace("localhost", ip) for t in targets for ip in _LOOPBACK]
        for address in [*targets, *local] or _ANY:
            yield from ((rule, address, None) for rule in ABOUT_ADDRESSES)
    elif finding.capability is Capability.FILESYSTEM:
        yield from (("trial-write", path, None) for path in targets or _ANY)
    elif finding.capability is Capability.SECRETS:
        for name in activity().decoy_variables:
            if re.search(rf"\b{name}\b", message):
                summary = without_volatile_parts(f"Read the credential ${name}")
                yield "trial-secret-variable", None, summary


def _covers(allowance: Allowance, target: str) -> bool:
    allowed = allowance.target or ""
    if allowance.rule in ABOUT_ADDRESSES:
        is_its_lookup = target == allowed.rpartition(":")[0]
        return is_its_lookup or address_matches(allowed.replace("*", ""), target)
    if allowance.rule == "trial-process":
        return _program(allowed) == _program(target)
    return without_volatile_parts(allowed) == without_volatile_parts(target)


def _program(path: str) -> str:
    """As the trace names it. The sandbox has one Python, whichever release that is."""
    folder, name = posixpath.split(path)
    return re.sub(r"\Apython[\d.]+t?\Z", "python", name if folder in PROGRAM_FOLDERS else path)


def _summary(finding: Finding) -> str:
    return without_volatile_parts(_AFTER_THE_SUMMARY.sub("", finding.message))

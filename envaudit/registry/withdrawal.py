"""`revoke`: one submission or a whole project, in the store and in the revocation list."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from envaudit.model.errors import UsageError
from envaudit.model.limits import InputLimits
from envaudit.registry import attestation
from envaudit.registry.decision import Decision
from envaudit.registry.errors import Cause, Refusal, StoreError
from envaudit.registry.identity import Reference, look_up
from envaudit.registry.registry import Registry
from envaudit.registry.revocation_list import revoke_everywhere


def withdraw(
    registry: Registry,
    target: str | None,
    project: str | None,
    *,
    reason: str,
    reviewer: str | None,
    force: bool,
    revocation_list: Path | None,
    limits: InputLimits,
) -> Iterator[Decision]:
    """Each revocation as it is made. A failure costs one version, and is raised at the end."""
    if (target is None) == (project is None):
        raise UsageError("revoke needs a target or a project's name, and not both.")
    if project is not None:
        chosen, failures = _versions(registry, project)
    else:
        chosen, failures = [look_up(target or "", registry.store, limits)], []
    for reference in chosen:
        revoke = partial(registry.revoke, *reference, reason=reason, reviewer=reviewer, force=force)
        try:
            envelope = revoke_everywhere(revoke, revocation_list)
        except StoreError as error:
            about = "" if project is None else f"sha256 {reference.sha256}: "
            failures.append(StoreError(about + error.message, error.remedy))
        else:
            yield attestation.read(envelope, registry.trusted, "The revocation").decision
    if failures:
        raise StoreError("\n".join(failure.message for failure in failures), failures[-1].remedy)


def _versions(registry: Registry, project: str) -> tuple[list[Reference], list[StoreError]]:
    histories, damaged = registry.versions(project, everywhere=True)
    noted = set(registry.noted_as(project))
    if not histories and not damaged:
        message = f"The store has no record of a project called {project!r}."
        raise Refusal(Cause.UNKNOWN, message, "`envaudit history` lists those that it has.")
    histories.sort(key=lambda history: history.records[0].decision.created)
    chosen = [Reference(history.sha256, history.folder) for history in histories]
    chosen += [Reference(sha256) for sha256 in damaged if sha256 in noted]
    doubt = "is damaged, so it may be a version that is not revoked."
    remedy = "Restore its records and run the same command again, or revoke that digest."
    return chosen, [StoreError(f"sha256 {d} {doubt}", remedy) for d in damaged if d not in noted]

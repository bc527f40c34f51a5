"""The public functions. Import them from `envaudit`, not from here."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from envaudit.model.dependencies import DependencyRequest
from envaudit.model.errors import EnvauditError, UsageError
from envaudit.model.report import Report
from envaudit.model.trial import TrialRequest
from envaudit.policy import load_policy
from envaudit.registry import verification
from envaudit.registry.verification import Verification
from envaudit.worker.job import Failed, Job
from envaudit.worker.process import run_job

__all__ = ["EnvauditError", "Report", "UsageError", "Verification", "scan", "verify", "vet"]

StrPath = str | os.PathLike[str]


def scan(
    target: StrPath,
    *,
    policy: StrPath | None = None,
    timeout: float | None = None,
    dependencies: bool = False,
    as_of: date | str | None = None,
    locked: StrPath | None = None,
    advisories: StrPath | None = None,
) -> Report:
    """Scan a submission without running it. Raises `EnvauditError` when there is no verdict."""
    request = DependencyRequest.of(as_of=as_of, locked=locked, advisories=advisories)
    is_wanted = dependencies or request != DependencyRequest()
    return _examine(target, policy, None, request if is_wanted else None, timeout)


def vet(
    target: StrPath,
    *,
    policy: StrPath | None = None,
    environments: Iterable[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
    timeout: float | None = None,
    as_of: date | str | None = None,
    locked: StrPath | None = None,
    advisories: StrPath | None = None,
) -> Report:
    """Scan a submission and try it in gVisor. Raises `EnvauditError` when there is no verdict."""
    if python is not None and not os.path.isfile(python):
        raise UsageError(f"There is no interpreter {os.fspath(python)!r}.", "Give its path.")
    if python is not None and (as_of or locked):
        raise UsageError("`python` installs nothing, so `as_of` and `locked` do not apply.")
    request = TrialRequest(
        environments=(environments,) if isinstance(environments, str) else tuple(environments),
        env_kwargs=None if env_kwargs is None else dict(env_kwargs),
        python=None if python is None else Path(os.path.abspath(python)),
    )
    dependencies = DependencyRequest.of(as_of=as_of, locked=locked, advisories=advisories)
    return _examine(target, policy, request, dependencies, timeout)


def verify(
    target: StrPath,
    *,
    keys: StrPath | Iterable[StrPath],
    store: StrPath | None = None,
    attestation: StrPath | None = None,
    revocation_list: StrPath | None = None,
    policy: StrPath | None = None,
) -> Verification:
    """Check that these exact bytes are approved. The result is false when they are not."""
    return verification.verify(
        _target(target),
        keys=[Path(keys)] if isinstance(keys, str | os.PathLike) else list(map(Path, keys)),
        store=None if store is None else os.fspath(store),
        attestation_file=None if attestation is None else Path(attestation),
        revocation_list=None if revocation_list is None else Path(revocation_list),
        limits=load_policy(policy).input,
    )


def _examine(
    target: StrPath,
    policy: StrPath | None,
    trial: TrialRequest | None,
    dependencies: DependencyRequest | None,
    timeout: float | None,
) -> Report:
    # In a process of its own, because scans and trials fork, which a threaded server must not.
    result = run_job(
        Job(
            target=_target(target),
            folder=os.getcwd(),
            policy=load_policy(policy),
            trial=trial,
            dependencies=dependencies,
            timeout_seconds=timeout,
        )
    )
    if isinstance(result, Failed):
        raise result.as_error()
    if failure := result.report.failure:
        raise EnvauditError(failure.message, failure.remedy)
    return result.report


def _target(target: StrPath) -> str:
    """A path object is always a path, even if an uploader called the file `pypi:something`."""
    return target if isinstance(target, str) else os.path.abspath(target)

"""The public functions. Import them from `envaudit`, not from here."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envaudit.model.dependencies import DependencyRequest
from envaudit.model.errors import EnvauditError, EnvironmentRaised, SandboxViolation, UsageError
from envaudit.model.hosts import endpoints
from envaudit.model.names import is_remote
from envaudit.model.report import Report
from envaudit.model.text import LONGEST_STATEMENT, encodable
from envaudit.model.trial import TrialRequest, local_copies
from envaudit.policy import load_policy
from envaudit.worker.job import Failed, Job
from envaudit.worker.process import run_job

if TYPE_CHECKING:
    from envaudit.registry.verification import Verification
    from envaudit.run.recipe import Recipe

__all__ = [
    "EnvauditError",
    "EnvironmentRaised",
    "Report",
    "SandboxViolation",
    "UsageError",
    "Verification",
    "make",
    "make_vec",
    "revoke",
    "scan",
    "verify",
    "vet",
]

StrPath = str | os.PathLike[str]


def __getattr__(name: str) -> object:
    """Signatures are slow to import, and `make` without a store needs none."""
    if name != "Verification":
        raise AttributeError(name)
    from envaudit.registry.verification import Verification

    return Verification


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
    allowed_hosts: Iterable[str] = (),
    data: Mapping[str, StrPath] | None = None,
    images: Mapping[str, StrPath] | None = None,
    timeout: float | None = None,
    as_of: date | str | None = None,
    locked: StrPath | None = None,
    advisories: StrPath | None = None,
) -> Report:
    """Scan a submission and try it in gVisor. Raises `EnvauditError` when there is no verdict."""
    if python is not None and (as_of or locked):
        raise UsageError("`python` installs nothing, so `as_of` and `locked` do not apply.")
    request = TrialRequest(
        environments=(environments,) if isinstance(environments, str) else tuple(environments),
        env_kwargs=None if env_kwargs is None else dict(env_kwargs),
        python=None if python is None else Path(_interpreter(python)),
        allowed_hosts=_hosts(allowed_hosts),
        data=local_copies(data or {}),
        images=local_copies(images or {}, "--image"),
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
) -> "Verification":
    """Check that these exact bytes are approved. The result is false when they are not."""
    from envaudit.registry import verification

    return verification.verify(
        _target(target),
        keys=_paths(keys),
        store=None if store is None else os.fspath(store),
        attestation_file=None if attestation is None else Path(attestation),
        revocation_list=None if revocation_list is None else Path(revocation_list),
        limits=load_policy(policy).input,
    )


def revoke(
    target: StrPath | None = None,
    *,
    project: str | None = None,
    store: StrPath,
    key: StrPath,
    reason: str,
    reviewer: str | None = None,
    force: bool = False,
    revocation_list: StrPath | None = None,
    policy: StrPath | None = None,
) -> list[str]:
    """Bar a submission, or every recorded version of a project. Returns their digests."""
    from envaudit.registry.keys import load_signing_key
    from envaudit.registry.registry import Registry
    from envaudit.registry.withdrawal import withdraw

    if not all(0 < len(text.strip()) <= LONGEST_STATEMENT for text in (reason, reviewer or "-")):
        raise UsageError(f"`reason` and `reviewer` take 1 to {LONGEST_STATEMENT} characters.")
    revocations = withdraw(
        Registry.open(Path(store), load_signing_key(Path(key))),
        None if target is None else _target(target),
        project,
        reason=encodable(reason.strip()),
        reviewer=encodable(reviewer.strip()) if reviewer else None,
        force=force,
        revocation_list=None if revocation_list is None else Path(revocation_list),
        limits=load_policy(policy).input,
    )
    return [revocation.submission.sha256 for revocation in revocations]


def make(
    target: StrPath,
    id: str | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    policy: StrPath | None = None,
    store: StrPath | None = None,
    keys: StrPath | Iterable[StrPath] | None = None,
    revocation_list: StrPath | None = None,
    render_mode: str | None = None,
    requirements: Iterable[str] = (),
    python: StrPath | None = None,
    allowed_hosts: Iterable[str] = (),
) -> Any:
    """A Gymnasium `Env`, or a PettingZoo environment, whose code runs in the sandbox."""
    from envaudit.run import making

    return making.make(
        _recipe(
            target,
            id,
            env_kwargs,
            policy,
            store,
            keys,
            revocation_list,
            render_mode,
            requirements,
            python,
            allowed_hosts,
        )
    )


def make_vec(
    target: StrPath,
    id: str | None = None,
    *,
    num_envs: int,
    env_kwargs: Mapping[str, Any] | None = None,
    policy: StrPath | None = None,
    store: StrPath | None = None,
    keys: StrPath | Iterable[StrPath] | None = None,
    revocation_list: StrPath | None = None,
    render_mode: str | None = None,
    requirements: Iterable[str] = (),
    python: StrPath | None = None,
    allowed_hosts: Iterable[str] = (),
    autoreset_mode: Any = "NextStep",
    sandboxes: int | None = None,
) -> Any:
    """A Gymnasium `VectorEnv` whose environments run in sandboxes, by default one for each core."""
    from envaudit.run import making

    recipe = _recipe(
        target,
        id,
        env_kwargs,
        policy,
        store,
        keys,
        revocation_list,
        render_mode,
        requirements,
        python,
        allowed_hosts,
    )
    return making.make_vec(recipe, num_envs, sandboxes, autoreset_mode)


def _recipe(
    target: StrPath,
    id: str | None,
    env_kwargs: Mapping[str, Any] | None,
    policy: StrPath | None,
    store: StrPath | None,
    keys: StrPath | Iterable[StrPath] | None,
    revocation_list: StrPath | None,
    render_mode: str | None,
    requirements: Iterable[str],
    python: StrPath | None,
    allowed_hosts: Iterable[str],
) -> "Recipe":
    """Paths become absolute, since a copy may be made in another working folder."""
    from envaudit.run.recipe import Recipe

    target, kwargs = _target(target), dict(env_kwargs or {})
    if store is not None and "://" not in os.fspath(store):
        store = os.path.abspath(store)
    if id is not None and not isinstance(id, str):
        raise UsageError(f"`id` must be text, not {id!r}.", "Give an id or `module:callable`.")
    given_mode = kwargs.pop("render_mode", None)
    return Recipe(
        target=target if is_remote(target) or not target else os.path.abspath(target),
        id=id,
        policy=load_policy(policy),
        store=None if store is None else os.fspath(store),
        keys=tuple(map(os.path.abspath, _paths(() if keys is None else keys))),
        revocation_list=None if revocation_list is None else os.path.abspath(revocation_list),
        requirements=(requirements,) if isinstance(requirements, str) else tuple(requirements),
        python=None if python is None else _interpreter(python),
        allowed_hosts=_hosts(allowed_hosts),
        render_mode=render_mode or given_mode,
        max_episode_steps=kwargs.pop("max_episode_steps", None),
        env_kwargs=kwargs,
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


def _paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def _hosts(given: Iterable[str]) -> tuple[str, ...]:
    hosts = (given,) if isinstance(given, str) else tuple(given)
    endpoints(hosts)  # Refuses what is no host.
    return hosts


def _interpreter(python: StrPath) -> str:
    if not os.path.isfile(python):
        raise UsageError(f"There is no interpreter {os.fspath(python)!r}.", "Give its path.")
    return os.path.abspath(python)

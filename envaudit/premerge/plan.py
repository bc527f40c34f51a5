"""Chooses the environments to audit, and takes the policy and waivers from the base commit."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from envaudit.intake.shared import WorkingTree
from envaudit.model.decisions import Waiver
from envaudit.model.errors import UsageError
from envaudit.model.limits import OperatorAdapter
from envaudit.policy import Policy, default_policy, load_policy
from envaudit.policy.document import Document, parse_document
from envaudit.policy.loading import policy_in, profile_names
from envaudit.policy.projects import check_data_outside
from envaudit.policy.waiver_file import waivers_in
from envaudit.premerge.environments import ROOT, environments_of
from envaudit.premerge.repository import Repository

POLICY_PATH = ".envaudit/policy.toml"
WAIVERS_PATH = ".envaudit/waivers.toml"


@dataclass(frozen=True, kw_only=True)
class CheckPlan:
    environments: list[str]
    """From the repository's root."""
    tracked: dict[str, str]
    policy: Policy
    policy_choice: str
    """A profile's name, or the policy's path from the repository's root."""
    waivers: tuple[Waiver, ...]
    waivers_path: str
    notices: list[str]


def make_plan(
    repository: Repository,
    base: str | None,
    *,
    patterns: tuple[str, ...],
    policy: str | None,
    waivers: str | None,
    unchanged_too: bool,
) -> CheckPlan:
    """`base` is a commit's hash, or None before a repository's first commit."""
    patterns = tuple(map(_pattern, patterns))
    waivers_path = _inside_repository(waivers or WAIVERS_PATH, "--waivers")
    policy_choice, chosen_policy = _policy(repository, base, policy)
    check_data_outside(chosen_policy, repository.root)
    waiver_document = _document(repository, base, waivers_path, "waiver file")

    tracked = repository.tracked()
    _check_patterns(patterns, [*tracked, *(repository.paths_in(base) if base else ())], tracked)
    changed = repository.changed_since(base) if base else set(tracked)
    # A profile's name is no path, and a change may add a file that is called `default`.
    own_files = {waivers_path, POLICY_PATH} | ({policy_choice} - set(profile_names()))
    notices = [
        f"This change edits {path}. The check uses the base's, and the edit counts once merged."
        for path in sorted(changed & own_files)
    ]
    existing = {name for path in tracked for name in environments_of(path, patterns, tracked)}
    owners = {path: environments_of(path, patterns, tracked) for path in changed - own_files}
    # With the deleted files, since an environment that imported one has changed too.
    tree = WorkingTree(repository.root, {*tracked, *changed})
    for name in existing - {ROOT} if owners else ():
        for path in tree.shared_by(name).files & owners.keys():
            owners[path].add(name)
    if outside := sorted(path for path, names in owners.items() if not names):
        more = f" and {len(outside) - 3} more" if len(outside) > 3 else ""
        notices.append(f"In no environment, so not examined: {', '.join(outside[:3])}{more}.")
    touched = {name for names in owners.values() for name in names}
    chosen = existing if unchanged_too else existing & touched
    return CheckPlan(
        environments=sorted(name for name in chosen if not _is_empty_file(repository.root / name)),
        tracked=tracked,
        policy=chosen_policy,
        policy_choice=policy_choice,
        waivers=waivers_in(waiver_document) if waiver_document else (),
        waivers_path=waivers_path,
        notices=notices,
    )


def _policy(repository: Repository, base: str | None, choice: str | None) -> tuple[str, Policy]:
    if choice in profile_names():
        return choice or "", load_policy(choice)
    path = _inside_repository(choice or POLICY_PATH, "--policy")

    def adapter_at(name: str) -> OperatorAdapter:
        file = _inside_repository(posixpath.join(posixpath.dirname(path), name), "The adapter")
        content = repository.read(base, file) if base else None
        if content is None:
            remedy = "Merge the adapter first: a change cannot bring its own."
            raise UsageError(f"The base commit has no adapter {file}.", remedy)
        return OperatorAdapter.of(file, content)

    if document := _document(repository, base, path, "policy"):
        folder = repository.root / posixpath.dirname(path)
        return path, policy_in(document, posixpath.basename(path), adapter_at, folder)
    if choice:
        raise UsageError(
            f"The base commit has no policy {path}.",
            "Merge the policy first: a change cannot bring its own.",
        )
    return "default", default_policy()


def _document(repository: Repository, base: str | None, path: str, what: str) -> Document | None:
    content = repository.read(base, path) if base else None
    return None if content is None else parse_document(content, f"{path} (in the base)", what)


def _inside_repository(path: str, option: str) -> str:
    normal = posixpath.normpath(path.strip().replace("\\", "/"))
    if normal.startswith("/") or ".." in normal.split("/") or "**" in normal:
        raise UsageError(
            f"{option} cannot be {path!r}.",
            "Write a path from the repository's root, without `..` or `**`.",
        )
    return normal


def _pattern(text: str) -> str:
    pattern = _inside_repository(text, "--environments")
    return f"{pattern}/" if text.strip().endswith("/") and pattern != ROOT else pattern


def _is_empty_file(path: Path) -> bool:
    """Such as `.gitkeep` or `__init__.py` beside the environments."""
    return not path.is_symlink() and path.is_file() and path.stat().st_size == 0


def _check_patterns(patterns: tuple[str, ...], paths: list[str], tracked: dict[str, str]) -> None:
    """A mistyped pattern would pass every change."""
    for pattern in patterns:
        if not any(environments_of(path, [pattern], tracked) for path in paths):
            raise UsageError(
                f"--environments {pattern!r} matches nothing that git tracks.",
                "Write it from the repository's root, such as 'envs/*'.",
            )

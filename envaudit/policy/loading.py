"""Finding and reading the policy. Neither the target nor the working folder is ever searched."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from envaudit.knowledge.catalogue import all_rules
from envaudit.knowledge.files import RULES_FOLDER, load
from envaudit.model.errors import UsageError
from envaudit.model.hosts import endpoints
from envaudit.model.limits import OperatorAdapter
from envaudit.model.trial import requirement_from_index
from envaudit.policy.document import Document, Place, read_document, suggest
from envaudit.policy.grants import grant_target_fault
from envaudit.policy.projects import project_source_fault
from envaudit.policy.settings import Grant, Policy, ProjectSettings
from envaudit.policy.sources import source_pattern_fault


def default_policy() -> Policy:
    """The shipped default, whatever the operator has configured."""
    return _profile("default")


def load_policy(choice: str | os.PathLike[str] | None = None) -> Policy:
    """The shipped profile or the file that is named, else the operator's own, else the default."""
    if choice is None:
        own = config_folder() / "policy.toml"
        return _read(own) if os.path.lexists(own) else default_policy()
    # A profile's name wins, so a submission's file called `strict` cannot stand in for it.
    if isinstance(choice, str) and choice in profile_names():
        return _profile(choice)
    if not os.path.lexists(choice):
        raise UsageError(
            f"There is no policy file or profile `{os.fspath(choice)}`.",
            suggest(
                os.fspath(choice),
                profile_names(),
                f"Name a TOML file, or one of the profiles: {', '.join(profile_names())}.",
            ),
        )
    return _read(Path(choice))


def config_folder() -> Path:
    """Where the operator's own `policy.toml` and `waivers.toml` are."""
    chosen = os.environ.get("ENVAUDIT_CONFIG_DIR")
    folder = Path(chosen).expanduser() if chosen else platformdirs.user_config_path("envaudit")
    if not folder.is_absolute():
        raise UsageError(
            f"The configuration folder {folder} is relative, so it could be a submission's.",
            "Set ENVAUDIT_CONFIG_DIR to an absolute path.",
        )
    return folder


def profile_names() -> list[str]:
    return sorted(file.stem for file in (RULES_FOLDER / "profiles").glob("*.toml"))


def _profile(name: str) -> Policy:
    return load(f"profiles/{name}.toml", Policy)


def _read(path: Path) -> Policy:
    document, folder = read_document(path, "policy"), path.parent.resolve()
    return policy_in(document, path.name, lambda name: read_adapter(path.parent / name), folder)


def read_adapter(path: Path) -> OperatorAdapter:
    try:
        return OperatorAdapter.of(os.path.abspath(path), path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the adapter {path}: {error.strerror}.") from error


def policy_in(
    document: Document,
    default_name: str,
    adapter_at: Callable[[str], OperatorAdapter],
    folder: Path = Path(),
) -> Policy:
    stated = document.convert(Policy)
    _check_names(document, stated)
    _check_patterns(document, stated)
    base = msgspec.to_builtins(_profile(stated.extends)) | {"name": default_name}
    settings = _overlay(base, document.data)
    if stated.projects or stated.root:
        # A repository keeps its policy in `.envaudit`, and its paths start at the top.
        root = stated.root or (".." if folder.absolute().name == ".envaudit" else ".")
        settings["root"] = os.path.normpath(folder.absolute() / os.path.expanduser(root))
    if isinstance(stated.trial.adapter, str):
        settings["trial"]["adapter"] = msgspec.to_builtins(adapter_at(stated.trial.adapter))
    return msgspec.convert(settings, Policy)


def _overlay(base: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _overlay(base[key], value) if isinstance(value, dict) else value
        for key, value in stated.items()
    }


def _check_names(document: Document, policy: Policy) -> None:
    if policy.extends not in profile_names():
        problem = f"there is no profile `{policy.extends}`."
        raise document.error(("extends",), problem, suggest(policy.extends, profile_names()))
    for rule_id in policy.actions.rules:
        if rule_id not in all_rules():
            remedy = suggest(rule_id, all_rules(), "`envaudit rules` lists them.")
            place = ("actions", "rules", rule_id)
            raise document.error(place, f"there is no rule `{rule_id}`.", remedy)
    release = policy.registry.minimum_gvisor
    if release and not re.fullmatch(r"(release-)?\d{8}(\.\d+)?", release):
        raise document.error(
            ("registry", "minimum_gvisor"),
            f"`{release}` is not a gVisor release.",
            'Write its date, such as "20250113".',
        )


def _check_patterns(document: Document, policy: Policy) -> None:
    _check_grants(document, (), policy.grants)
    _check_each(document, ("trial", "allowed_hosts"), policy.trial.allowed_hosts, _check_host)
    for number, project in enumerate(policy.projects):
        _check_project(document, ("project", number), project)
    for key in ("allowed", "blocked"):
        for position, pattern in enumerate(getattr(policy.sources, key) or ()):
            if remedy := source_pattern_fault(pattern):
                problem = f"`{pattern}` is not a source."
                raise document.error(("sources", key, position), problem, remedy)


def _check_project(document: Document, place: Place, project: ProjectSettings) -> None:
    _check_grants(document, place, project.grants)
    _check_each(document, (*place, "allowed_hosts"), project.allowed_hosts, _check_host)
    _check_each(document, (*place, "requirements"), project.requirements, requirement_from_index)
    for position, source in enumerate(project.sources):
        if remedy := project_source_fault(source):
            problem = f"`{source}` is not a source."
            raise document.error((*place, "sources", position), problem, remedy)
    try:
        json.dumps(project.env_kwargs, allow_nan=False)
    except (TypeError, ValueError) as error:
        problem, remedy = "`env_kwargs` holds what JSON cannot.", "Write a date as text."
        raise document.error((*place, "env_kwargs"), problem, remedy) from error


def _check_grants(document: Document, table: Place, grants: tuple[Grant, ...]) -> None:
    for number, grant in enumerate(grants):
        for position, target in enumerate(grant.targets):
            if remedy := grant_target_fault(grant.capability, target):
                place = (*table, "grant", number, "targets", position)
                raise document.error(place, f"`{target}` cannot be granted.", remedy)


def _check_host(host: str) -> None:
    endpoints([host])


def _check_each(
    document: Document, place: Place, values: tuple[str, ...], check: Callable[[str], object]
) -> None:
    for position, value in enumerate(values):
        try:
            check(value)
        except UsageError as error:
            raise document.error((*place, position), error.message, error.remedy) from error

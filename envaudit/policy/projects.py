"""A policy's settings for single projects.

A project is known by where the operator took it from. The name that it declares is its own choice.
"""

import glob
import os
import re
from pathlib import Path

from msgspec.structs import replace

from envaudit.model.errors import UsageError
from envaudit.model.names import is_remote, requirement_name
from envaudit.model.snapshot import Subject
from envaudit.model.trial import TrialRequest, local_copies
from envaudit.policy.settings import Grant, Policy, ProjectSettings
from envaudit.policy.sources import comes_from, source_pattern_fault

_HAS_SCHEME = re.compile(r"(pypi|path|sha256):|git\+")


def project_source_fault(source: str) -> str | None:
    if _HAS_SCHEME.match(source):
        return source_pattern_fault(source.partition("#")[0])
    return "Write a path, or a pattern of `[sources]`." if "://" in source else None


def grants_for(policy: Policy, subject: Subject) -> tuple[Grant, ...]:
    return (*policy.grants, *(g for each in _settings(policy, subject) for g in each.grants))


def with_project_settings(request: TrialRequest, policy: Policy, subject: Subject) -> TrialRequest:
    """A later table wins over an earlier one, and the command line over them all."""
    for each in reversed(_settings(policy, subject)):
        data = {
            name: _data_path(policy, subject, path)
            for name, path in each.data.items()
            if name not in request.data
        }
        added = _not_named_in(request.requirements, () if request.python else each.requirements)
        request = replace(
            request,
            env_kwargs=(each.env_kwargs | (request.env_kwargs or {})) or request.env_kwargs,
            data=local_copies(data) | request.data,
            requirements=(*added, *request.requirements),
            allowed_hosts=tuple(dict.fromkeys((*each.allowed_hosts, *request.allowed_hosts))),
        )
    return request


def check_data_outside(policy: Policy, submitted: Path) -> None:
    for each in policy.projects:
        for path in each.data.values():
            _check_outside(_from_root(policy, path), submitted)


def _settings(policy: Policy, subject: Subject) -> list[ProjectSettings]:
    def pattern(source: str) -> str:
        if _HAS_SCHEME.match(source):
            return source
        root = glob.escape(policy.root or os.getcwd())
        return f"path:{os.path.normpath(os.path.join(root, os.path.expanduser(source)))}"

    return [p for p in policy.projects if any(comes_from(subject, pattern(s)) for s in p.sources)]


def _not_named_in(chosen: tuple[str, ...], others: tuple[str, ...]) -> list[str]:
    taken = set(map(requirement_name, chosen))
    return [each for each in others if requirement_name(each) not in taken]


def _from_root(policy: Policy, path: str) -> Path:
    return Path(os.path.abspath(os.path.join(policy.root or "", os.path.expanduser(path))))


def _data_path(policy: Policy, subject: Subject, text: str) -> Path:
    path = _from_root(policy, text)
    if not is_remote(subject.target):
        _check_outside(path, Path(subject.target))
    if not path.exists():
        raise UsageError(f"The policy names the data {path}, which is not there.")
    return path


def _check_outside(path: Path, submitted: Path) -> None:
    """A submitter could put a link there, and have any folder of this machine mounted."""
    if any(place.resolve().is_relative_to(submitted.resolve()) for place in (path, *path.parents)):
        raise UsageError(
            f"The policy's data {path} is inside {submitted}, which a submitter can change.",
            "Keep it elsewhere.",
        )

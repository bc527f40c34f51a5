"""Keeping the signing key and the store out of what is vetted, and of what a sandbox is shown."""

import os
import sys
from pathlib import Path

from envaudit.folders import cache_root
from envaudit.model.errors import UsageError
from envaudit.model.trial import TrialRequest

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")


def check_outside_target(target: str, key: Path, store: Path) -> None:
    if not os.path.isdir(target):
        return
    for what, path in (("signing key", key), ("store", store)):
        if _is_within(path, Path(target)):
            raise UsageError(
                f"The {what} {path} is inside the target {target}.",
                "The gate takes in every file of a target, so keep it elsewhere.",
            )


def check_hidden_from_sandbox(key: Path, trial: TrialRequest) -> None:
    shown = [*map(Path, (*_SYSTEM_FOLDERS, sys.prefix, sys.base_prefix)), cache_root()]
    if trial.rootfs:
        shown.append(trial.rootfs)
    if trial.python:  # A virtual environment, and the installation that it links to.
        shown += [trial.python.parent.parent, trial.python.resolve().parent.parent]
    for folder in shown:
        if folder != folder.parent and _is_within(key, folder):
            raise UsageError(
                f"The signing key {key} is under {folder}, which a sandbox may be shown.",
                "Move it, for instance to your home folder.",
            )


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())

"""Keeping the signing key and the store out of what is vetted, and of what a sandbox is shown."""

import os
from pathlib import Path

from envaudit.model.errors import UsageError
from envaudit.model.trial import TrialRequest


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
    for folder in _shown_folders(trial):
        if _is_within(key, folder):
            raise UsageError(
                f"The signing key {key} is under {folder}, which a sandbox may be shown.",
                "Move it, for instance to your home folder.",
            )


def _shown_folders(trial: TrialRequest) -> list[Path]:
    from envaudit.sandbox.bundle import HOST_FOLDERS, OUTSIDE_USR
    from envaudit.sandbox.interpreter import chosen_interpreter, own_interpreter

    interpreter, packages = (
        chosen_interpreter(trial.python) if trial.python else (own_interpreter(), [])
    )
    system = [Path("/", name) for name in (*HOST_FOLDERS, *OUTSIDE_USR)]
    base = [trial.rootfs] if trial.rootfs else system
    return [*base, *interpreter.folders, *packages, *trial.data.values(), *trial.images.values()]


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())

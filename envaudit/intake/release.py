"""The target `pypi:NAME[==VERSION]`."""

import dataclasses
from datetime import date
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import sys_tags
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename

from envaudit.index.client import Index, IndexFile, newest_release, uploaded_by
from envaudit.index.errors import TooLarge, UnknownProject
from envaudit.intake.local import take_local
from envaudit.intake.quota import past_limit
from envaudit.model.errors import UsageError
from envaudit.model.limits import MIB, InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.system.cache import cache_folder


def take_release(
    target: str, workspace: Path, limits: InputLimits, as_of: date | None, progress: Progress
) -> Snapshot:
    wanted = _parse(target)
    progress(f"Looking up {wanted.name}")
    index = Index(cache_folder("index") or workspace / "index")
    try:
        file = _preferred_file(_release(index, wanted, as_of))
        progress(f"Downloading {file.filename}")
        saved = index.fetch(file, limits.file_mib * MIB)
    except UnknownProject as error:
        raise UsageError(error.message, error.remedy) from error
    except TooLarge as error:
        raise past_limit(error.message.rstrip("."), "file_mib") from error
    snapshot = take_local(str(saved), workspace, limits, everything=True)
    subject = replace(
        snapshot.subject,
        name=file.project,
        version=file.version,
        target=target,
        distribution=file.filename,
    )
    return dataclasses.replace(snapshot, subject=subject)


def _parse(target: str) -> Requirement:
    try:
        wanted = Requirement(target.removeprefix("pypi:"))
    except InvalidRequirement:
        wanted = None
    if wanted is None or wanted.url or wanted.marker or wanted.extras:
        raise UsageError(
            "That is not the name of a release.",
            "Write pypi:NAME or pypi:NAME==VERSION. Add an extra's packages with --with.",
        )
    return wanted


def _release(index: Index, wanted: Requirement, as_of: date | None) -> list[IndexFile]:
    files = uploaded_by(index.files(wanted.name), as_of)
    if release := newest_release(files, wanted.specifier):
        return release
    versions = list(dict.fromkeys(file.version for file in files if not file.yanked))
    raise UsageError(
        f"The package index has no release that fits {wanted}.",
        f"The latest are {', '.join(versions[-5:])}." if versions else None,
    )


def _preferred_file(release: list[IndexFile]) -> IndexFile:
    """The wheel that suits this machine best, else the sdist, else a wheel for another machine."""
    ranks = {tag: rank for rank, tag in enumerate(sys_tags())}

    def preference(file: IndexFile) -> tuple[int, BuildTag]:
        try:
            _, _, build, tags = parse_wheel_filename(file.filename)
        except InvalidWheelFilename:
            return -len(ranks), ()
        return -min(ranks.get(tag, len(ranks) + 1) for tag in tags), build

    return max(release, key=preference)

"""Makes the targets that intake's tests read."""

import io
import os
import subprocess
import tarfile
import warnings
import zipfile
from typing import NamedTuple

from envaudit.intake import open_snapshot
from envaudit.model.limits import InputLimits
from envaudit.model.snapshot import Project, Subject

MAZE = {
    "pyproject.toml": '[project]\nname = "maze"\nversion = "1.0"\ndependencies = ["numpy"]\n',
    "maze/__init__.py": "from maze.rooms import SIZE\n",
    "maze/rooms.py": "SIZE = 3\n",
}


class Taken(NamedTuple):
    """What is left to check after the snapshot has been removed."""

    subject: Subject
    project: Project
    contents: dict
    kinds: dict
    findings: list
    gaps: list


def take(target, everything=False, **limits):
    with open_snapshot(str(target), InputLimits(**limits), everything=everything) as snapshot:
        on_disk = [
            path for path in snapshot.root.rglob("*") if path.is_symlink() or not path.is_dir()
        ]
        assert not any(path.is_symlink() for path in on_disk)
        assert {path.relative_to(snapshot.root).as_posix() for path in on_disk} == set(
            snapshot.files
        )
        return Taken(
            snapshot.subject,
            snapshot.project,
            {path: snapshot.read(path) for path in snapshot.files},
            {path: file.kind for path, file in snapshot.files.items()},
            [(item.rule, item.path) for item in snapshot.observations.findings],
            [(item.kind, item.path) for item in snapshot.observations.gaps],
        )


def as_bytes(files):
    return {name: _bytes(content) for name, content in files.items()}


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def zip_of(path, members, method=zipfile.ZIP_DEFLATED):
    """`members` maps or pairs a name or a `ZipInfo` with its content."""
    with zipfile.ZipFile(path, "w", method) as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, content in _pairs(members):
            archive.writestr(name, content)
    return path


def zip_link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o120777 << 16
    return member


def tar_of(path, members, mode="w:gz"):
    """A member's content is text or bytes, or a dictionary of `TarInfo` attributes."""
    with tarfile.open(path, mode) as archive:
        for name, content in _pairs(members):
            member = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for key, value in content.items():
                    setattr(member, key, value)
                archive.addfile(member)
            else:
                member.size = len(_bytes(content))
                archive.addfile(member, io.BytesIO(_bytes(content)))
    return path


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def git(folder, *arguments, **options):
    variables = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    identity = ["-c", "user.name=reviewer", "-c", "user.email=reviewer@example.invalid"]
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments],
        env=variables | {"GIT_CONFIG_GLOBAL": os.devnull},
        check=True,
        capture_output=True,
        text=True,
        **options,
    ).stdout.strip()


def commit_all(folder, *init_options):
    git(folder, "init", *init_options)
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-m", "Add a maze")
    return git(folder, "rev-parse", "HEAD")


def _pairs(members):
    return members.items() if isinstance(members, dict) else members


def _bytes(content):
    return content if isinstance(content, bytes) else content.encode()

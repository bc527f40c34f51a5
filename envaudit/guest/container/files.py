"""A container's files, to and from tar streams. Callers have changed root, so no name or link in a
stream can lead out of the container."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tarfile
from contextlib import suppress
from typing import IO, Any, Callable, Iterator, NamedTuple, cast

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
# The runtime supplies these, so they belong in no layer.
SUPPLIED = re.compile(r"/(?:proc|sys|dev)(?:/|$)|/etc/(?:hosts|hostname|resolv\.conf)$")
CHUNK_BYTES = 1 << 20


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


def account(written: str) -> Account:
    """Of `USER[:GROUP]`. The C library would load the image's own code to look it up."""
    user, _, group = written.partition(":")
    users, groups = _table("/etc/passwd", 7), _table("/etc/group", 4)
    row = next((row for row in users if (user or "0") in (row[0], row[2])), None)
    named = next((row[2] for row in groups if row[0] == group), group)
    if not (row or (user or "0").isdigit()) or (group and not named.isdigit()):
        raise ValueError(f"the image has no user or group {written}")
    row = row or ["", "", user or "0", "0", "", "/"]
    further = [int(g[2]) for g in groups if not group and row[0] in filter(None, g[3].split(","))]
    return Account(int(row[2]), int(named or row[3]), further, row[5])


def apply_layer(stream: IO[bytes]) -> None:
    added: set[str] = set()
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            path = _within("/", member.name)
            folder, name = os.path.split(path)
            if SUPPLIED.match(path) or path == "/":
                continue
            if name == OPAQUE:
                for lower in [each for each in _walk(folder, "") if each not in added]:
                    remove(lower)
            elif name.startswith(WHITEOUT):
                if name[len(WHITEOUT) :] in ("", ".", ".."):
                    raise ValueError(f"the whiteout {path} names no file")
                remove(os.path.join(folder, name[len(WHITEOUT) :]))
            else:
                if member.isdir() and os.path.islink(path):
                    os.unlink(path)
                _create(archive, member, path, "/")
                while path not in added:
                    added.add(path)
                    path = os.path.dirname(path)


def pack(stream: IO[bytes], sources: list[str], ignored: list[str], unpacks: bool) -> None:
    """What `COPY` takes: files by their own names, and the contents of folders."""
    is_ignored = _ignore_rules(ignored)
    with _writer(stream) as archive:
        for source in sources:
            pattern = _within("/", source)
            found = [pattern] if os.path.exists(pattern) else _matches(pattern)
            found = [path for path in found if os.path.isdir(path) or not is_ignored(path)]
            if not found and not re.search(r"[*?[]", pattern):
                raise ValueError(f"there is no {source} to copy")
            for path in found:
                real = os.path.realpath(path)
                if os.path.isdir(real):
                    _add(archive, real, ".")
                    for inner in _walk(real):
                        if not is_ignored(inner):
                            _add(archive, inner, os.path.relpath(inner, real))
                elif unpacks and tarfile.is_tarfile(real):
                    _add(archive, "/", ".")
                    with tarfile.open(real) as packed:
                        for member in packed:
                            content = packed.extractfile(member) if member.isreg() else None
                            archive.addfile(member, content)
                else:
                    _add(archive, real, os.path.basename(path))


def place(stream: IO[bytes], target: str, owner: str | None, mode: int | None) -> None:
    """Put what `pack` gave at `target`, which names the file itself if only one was packed."""
    ids = account(owner) if owner else None
    if ids and owner and ":" not in owner:
        ids = ids._replace(gid=ids.uid)
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        members = archive.getmembers()
        is_folder = target.endswith("/") or os.path.isdir(target)
        renames = len(members) == 1 and members[0].name != "." and not is_folder
        _make_folders(os.path.realpath(os.path.dirname(target) if renames else target), ids)
        for member in members:
            path = _within("/", target) if renames else _within(target, member.name)
            if member.name == ".":
                continue
            member.uid, member.gid = ids[:2] if ids else (member.uid, member.gid)
            member.mode = member.mode if mode is None else mode
            _create(archive, member, path, target)


def pack_paths(stream: IO[bytes], paths: list[str]) -> None:
    """A layer of those of `paths` that exist, each in its own place."""
    with _writer(stream) as archive:
        for path in filter(os.path.exists, paths):
            for each in (path, *_walk(path, "")):
                _add(archive, each, each.lstrip("/"))


def states(root: str) -> dict[str, tuple[int, ...]]:
    """What tells whether each file has changed. A folder's times say only that its files have."""
    found = {}
    for path in _walk(root, root):
        s = os.lstat(path)
        is_folder = stat.S_ISDIR(s.st_mode)
        changes = () if is_folder else (s.st_ino, s.st_ctime_ns, s.st_mtime_ns, s.st_size)
        found[path] = (s.st_mode, s.st_uid, s.st_gid, *changes)
    return found


def pack_changes(
    stream: IO[bytes], root: str, before: dict[str, Any], after: dict[str, Any]
) -> None:
    """The layer that turns one result of `states` into another."""
    with _writer(stream) as archive:
        for path in sorted(before.keys() - after.keys()):
            folder, name = os.path.split(path)
            if folder == root or stat.S_ISDIR(after.get(folder, (0,))[0]):
                archive.addfile(tarfile.TarInfo(f".{folder[len(root) :]}/{WHITEOUT}{name}"))
        linked: dict[int, str] = {}
        for path in sorted(after):
            if before.get(path) != after[path]:
                _add(archive, path, f".{path[len(root) :]}", linked)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def _make_folders(path: str, owner: Account | None) -> None:
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path), owner)
        os.mkdir(path)
        os.chown(path, *(owner or (0, 0))[:2])


def _create(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str, top: str) -> None:
    """It tries first and looks only on failure, since each system call is slow in gVisor."""
    if member.ischr() or member.isblk():
        return  # A container gets its devices from the runtime alone.
    try:
        _make(archive, member, path, top)
    except FileNotFoundError:
        os.makedirs(os.path.realpath(os.path.dirname(path)), exist_ok=True)
        _make(archive, member, path, top)
    except FileExistsError:
        if not (member.isdir() and os.path.isdir(path)):
            remove(path)
            _make(archive, member, path, top)
    if not (member.isreg() or member.islnk()):
        os.lchown(path, member.uid, member.gid)
        if not member.issym():
            os.chmod(path, member.mode)


def _make(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str, top: str) -> None:
    if member.isdir():
        os.mkdir(path)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.islnk():
        os.link(_within(top, member.linkname), path, follow_symlinks=False)
    elif not member.isreg():
        os.mkfifo(path)
    else:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode & 0o755)
        content = cast(IO[bytes], archive.extractfile(member))
        while chunk := content.read(CHUNK_BYTES):
            os.write(file, chunk)
        if member.uid or member.gid:
            os.fchown(file, member.uid, member.gid)
        if member.mode & ~0o755:
            os.fchmod(file, member.mode)
        os.utime(file, (member.mtime, member.mtime))
        os.close(file)


def _add(
    archive: tarfile.TarFile, path: str, name: str, linked: dict[int, str] | None = None
) -> None:
    """Not `TarFile.add`, which asks the C library for each owner's name."""
    status, member = os.lstat(path), tarfile.TarInfo(name)
    member.mode, member.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
    member.uid, member.gid = status.st_uid, status.st_gid
    if stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
    elif stat.S_ISFIFO(status.st_mode):
        member.type = tarfile.FIFOTYPE
    elif not stat.S_ISREG(status.st_mode):
        return
    elif linked is not None and linked.setdefault(status.st_ino, name) != name:
        member.type, member.linkname = tarfile.LNKTYPE, linked[status.st_ino]
    else:
        member.size = status.st_size
        with open(path, "rb") as file:
            archive.addfile(member, file)
        return
    archive.addfile(member)


def _writer(stream: IO[bytes]) -> tarfile.TarFile:
    return tarfile.open(fileobj=stream, mode="w|", bufsize=CHUNK_BYTES // 16)


def _walk(folder: str, root: str | None = None) -> Iterator[str]:
    """All that is under `folder`, parents first, without following links. With the container's
    `root`, it leaves out what the runtime supplies."""
    pending = [folder] if os.path.isdir(folder) else []
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=lambda entry: entry.name):
            if root is None or not SUPPLIED.match(entry.path[len(root) :]):
                yield entry.path
                pending += [entry.path] * entry.is_dir(follow_symlinks=False)


def _within(folder: str, name: str) -> str:
    return os.path.normpath("/" + f"{folder}/{name}".lstrip("/"))


def _matches(pattern: str) -> list[str]:
    """Unlike a shell's, Docker's wildcards also match names that start with a dot."""
    wanted = re.compile(_expression(pattern))
    top = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    return sorted(path for path in _walk(top) if wanted.fullmatch(path))


def _ignore_rules(lines: list[str]) -> Callable[[str], bool]:
    """As in `.dockerignore`: the last line that matches a path, or a folder above it, decides."""
    rules = [
        (re.compile(_expression(_within("/", line.lstrip("!").strip())) + "(?:/.*)?"), line[0])
        for line in map(str.strip, reversed(lines))
        if line and not line.startswith("#")
    ]
    return lambda path: next((sign != "!" for rule, sign in rules if rule.fullmatch(path)), False)


def _expression(pattern: str) -> str:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.findall(r"\*\*/|\*\*|\[[^]]+\]|.", pattern, re.DOTALL)
    return "".join(wildcards.get(p) or (p if len(p) > 1 else re.escape(p)) for p in pieces)


def _table(path: str, columns: int) -> list[list[str]]:
    if not os.path.isfile(path):
        return []
    with open(path, encoding="utf-8", errors="replace") as file:
        rows = (line.rstrip("\n").split(":") for line in file)
        return [row for row in rows if len(row) == columns and row[2].isdigit()]

"""The target `git+URL[@REF]`. The snapshot is the commit's tree, byte for byte."""

import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, cast
from urllib.parse import parse_qs, unquote, urlsplit

from envaudit.intake.checkout.git_index import git_folders
from envaudit.intake.digest import FolderDigest
from envaudit.intake.finish import finish
from envaudit.intake.names import leaves_root, reportable, storable
from envaudit.intake.quota import Quota
from envaudit.intake.tree import MAX_LINK_BYTES, Tree
from envaudit.model.errors import TargetError, UsageError
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot, Subject, SubjectKind

log = logging.getLogger(__name__)

PROTOCOLS = ("https", "http", "ssh", "git", "file")

_TARGET = re.compile(
    rf"git\+(?P<scheme>{'|'.join(PROTOCOLS)})://(?:(?P<user>[^/\s-][^/\s]*)@)?(?P<host>(?!-)[\w.:\[\]-]*)"
    r"(?P<path>/[^@#\0\n]*)(?:@(?P<ref>\w[\w./+@-]*))?(?:#(?P<options>.*))?"
)
_FETCH_SECONDS = 1800
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.unpackLimit=1",
    "fetch.fsckObjects=false",  # Odd trees become findings instead.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
)
# The rest of git's variables would point it at another repository, as they do inside a hook.
_KEPT_VARIABLE = re.compile(r"(?!GIT_)|GIT_(SSH|SSL|ASKPASS|PROXY|HTTP|EXEC_PATH|CONFIG_)")
# For a file: URL the serving side starts in the submitted repository. If that claims to be a
# partial clone, an older git would run the transport that its configuration names.
_LOCAL_SERVER = "--upload-pack=GIT_ALLOW_PROTOCOL=none git upload-pack"
_LINK_MODE = "120000"


@dataclass(frozen=True, kw_only=True)
class GitAddress:
    url: str
    ref: str
    subdirectory: str
    name: str
    shown: str
    """The target without its credentials."""
    secrets: tuple[str, ...]


def parse_address(target: str) -> GitAddress:
    """Refuses what git could take for an option or a command."""
    match = _TARGET.fullmatch(target)
    subdirectory = parse_qs(match["options"] or "").get("subdirectory", [""])[0] if match else ""
    if match is None or leaves_root(subdirectory):
        raise UsageError(
            "That is not a git address that envaudit accepts.",
            f"Write git+URL[@REF][#subdirectory=PATH]. The URL starts with one of "
            f"{', '.join(f'{name}://' for name in PROTOCOLS)}.",
        )
    user = match["user"] or ""
    is_login_name = match["scheme"] == "ssh" and ":" not in user
    secret = "" if is_login_name else user
    repository = unquote(match["path"]).rstrip("/").removesuffix(".git").rstrip("/")
    subdirectory = storable(subdirectory)
    return GitAddress(
        url=target[len("git+") : match.end("path")],
        ref=match["ref"] or "HEAD",
        subdirectory=subdirectory,
        name=reportable((subdirectory or repository).rpartition("/")[2]) or "repository",
        shown=reportable(target.replace(f"{secret}@", "", 1) if secret else target),
        secrets=tuple(filter(None, secret.split(":"))),
    )


def find_git() -> str | None:
    """Not `shutil.which`: on Windows, or with `.` in PATH, it would find a submitted `git`."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        program = os.path.join(folder, "git.exe" if os.name == "nt" else "git")
        if os.path.isfile(program) and os.access(program, os.X_OK):
            return program
    return None


class _OtherHash(TargetError):
    """The server names its objects by another hash than our clone does."""


class BareRepository:
    """Our own clone. It has no checkout, so no filter, attribute or hook comes into play."""

    def __init__(self, folder: Path, *options: str) -> None:
        program = find_git()
        if program is None:
            raise TargetError("git is not installed.", "Install it, or scan a downloaded archive.")
        folder.mkdir()
        self._program = program
        self._folder = folder
        with self.start("init", "--quiet", "--bare", "--template=", *options) as process:
            process.wait()

    @contextmanager
    def start(
        self, *arguments: str, errors: IO[bytes] | None = None
    ) -> Iterator["subprocess.Popen[bytes]"]:
        variables = {key: value for key, value in os.environ.items() if _KEPT_VARIABLE.match(key)}
        variables |= {
            "GIT_DIR": str(self._folder),
            "GIT_ALLOW_PROTOCOL": ":".join(PROTOCOLS),
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
        }
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        log.debug("Running git %s", arguments[0])  # The other arguments may hold credentials.
        with subprocess.Popen(
            [self._program, *settings, *arguments],
            cwd=self._folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors or subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                _end(process)

    def fetch(self, address: GitAddress, quota: Quota) -> str:
        """Fetch the commit that the address names, and return its id."""
        complaint = self._fetch(address, quota, "--depth=1", address.ref)
        wanted = "FETCH_HEAD"
        if complaint and re.fullmatch(r"[0-9a-fA-F]{7,64}", address.ref):
            # Servers do not know short ids, and some refuse to serve a commit by its id.
            complaint = self._fetch(address, quota, "--force", "refs/*:refs/fetched/*")
            wanted = address.ref
        if complaint and "mismatched algorithms" in complaint:
            raise _OtherHash(f"{address.shown} could not be fetched: {complaint}.")
        with self.start("rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}") as process:
            commit = process.communicate()[0].decode().strip()
        if complaint or not commit:
            cause = complaint or f"it has no commit {address.ref}"
            raise TargetError(
                f"{address.shown} could not be fetched: {cause}.",
                "Check the address and the ref with `git ls-remote`.",
            )
        return commit

    def _fetch(self, address: GitAddress, quota: Quota, option: str, ref: str) -> str | None:
        """Returns git's complaint, if it failed."""
        options = [option, "--quiet", "--no-tags", "--no-recurse-submodules"]
        if address.url.startswith("file:"):
            options.append(_LOCAL_SERVER)
        deadline = time.monotonic() + _FETCH_SECONDS
        with (
            tempfile.TemporaryFile(dir=self._folder) as errors,
            self.start("fetch", *options, "--", address.url, ref, errors=errors) as process,
        ):
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                quota.check_size(self._size() + os.fstat(errors.fileno()).st_size)
                if time.monotonic() > deadline:
                    return f"it took more than {_FETCH_SECONDS // 60} minutes"
            if process.returncode == 0:
                return None
            errors.seek(0)
            lines = errors.read(4096).decode("utf-8", "replace").strip().splitlines()
        complaint = lines[0].removeprefix("fatal: ").rstrip(".") if lines else "git failed"
        for secret in address.secrets:
            complaint = complaint.replace(secret, "***")
        return complaint

    def _size(self) -> int:
        total = 0
        for file in self._folder.glob("objects/pack/*"):
            with suppress(FileNotFoundError):
                total += file.stat().st_size
        return total


def _end(process: "subprocess.Popen[bytes]") -> None:
    """End git together with the helpers that it started."""
    if process.poll() is not None:
        return
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


class _TreeEntry(NamedTuple):
    mode: str
    type: str
    id: str
    size: int
    name: str


def take_commit(target: str, workspace: Path, limits: InputLimits, progress: Progress) -> Snapshot:
    address = parse_address(target)
    progress(f"Fetching {address.shown}")
    try:
        repository = BareRepository(workspace / "git")
        commit = repository.fetch(address, Quota(limits))
    except _OtherHash:
        repository = BareRepository(workspace / "git-sha256", "--object-format=sha256")
        commit = repository.fetch(address, Quota(limits))
    log.debug("%s is commit %s", address.shown, commit)
    items = list(_list(repository, f"{commit}:{address.subdirectory}", Quota(limits)))
    local = Path(unquote(urlsplit(address.url).path)) if address.url.startswith("file:") else None
    tree = Tree(workspace / "root", Quota(limits), [local, *git_folders(local)] if local else ())
    subject = Subject(
        name=address.name,
        sha256=_copy(repository, items, tree),
        kind=SubjectKind.FOLDER,
        target=address.shown,
        commit=commit,
    )
    return finish(tree, subject)


def _list(repository: BareRepository, folder: str, quota: Quota) -> Iterator[_TreeEntry]:
    """Counts as it goes: a few trees that name each other can stand for billions of files."""
    with repository.start("ls-tree", "-r", "-t", "-l", "-z", folder) as process:
        output, unfinished = cast(IO[bytes], process.stdout), b""
        while chunk := output.read(64 * 1024):
            *records, unfinished = (unfinished + chunk).split(b"\0")
            for record in records:
                details, _, name = record.decode("utf-8", "surrogateescape").partition("\t")
                mode, kind, object_id, size = details.split()
                item = _TreeEntry(mode, kind, object_id, int(size) if size.isdigit() else 0, name)
                quota.count_entries()
                quota.count_file(name, item.size)
                yield item
        if process.wait() != 0:
            raise TargetError(f"git cannot list {folder!r}.", "Check the subdirectory's name.")


def _copy(repository: BareRepository, items: list[_TreeEntry], tree: Tree) -> str:
    """Returns the digest that a folder with these files would have."""
    digest = FolderDigest()
    with repository.start("cat-file", "--batch") as process:
        requests, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        for item in items:
            path = None if item.type == "tree" else tree.member_path(item.name)
            if path is None:
                continue
            if item.type == "commit":
                reason = f"This is a git submodule at commit {item.id[:12]}. It was not fetched."
                tree.add_gap(path, "git-submodule", reason, "Scan a clone that has its submodules.")
                continue
            requests.write(f"{item.id}\n".encode())
            requests.flush()
            if answers.readline().split() != [item.id.encode(), b"blob", b"%d" % item.size]:
                raise TargetError(f"The repository lacks the content of {path!r}.", "Try again.")
            content = _Blob(answers, item.size)
            if item.mode == _LINK_MODE and item.size <= MAX_LINK_BYTES:
                target = content.read(item.size).decode("utf-8", "surrogateescape")
                tree.add_link(path, target)
                digest.add_link(item.name, target)
            else:
                executable = item.mode == "100755"
                sha256 = tree.add_file(path, content, item.size, executable=executable)
                digest.add_file(item.name, sha256, executable=executable)
            answers.read(1)  # The newline after each object.
    return digest.hexdigest()


class _Blob:
    """The next `size` bytes of a stream."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self._left = size

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(min(size, self._left))
        self._left -= len(chunk)
        return chunk

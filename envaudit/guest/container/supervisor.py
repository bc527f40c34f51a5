"""Process 1 of a container's sandbox. It is the runtime, and never runs the image's code itself.

The container is a folder as its root, a namespace of process ids, and Docker's capabilities less
those that would undo the other two. So the image needs no Python, and its owners and modes exist
only in gVisor, whoever runs envaudit.

Each request names a method of `Runtime`. The replies are any `DATA`, and then its exit `STATUS`.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib
import json
import os
import select
import shutil
import signal
import socket
import stat
import sys
import tempfile
from contextlib import suppress
from functools import partial
from typing import IO, Any, Callable

from .. import pipes
from ..channel import say
from ..link import open_link
from . import files

DATA, STATUS = b"D", b"S"
ROOT, STAGING, OUTPUT = "/container", "/staging", "/tmp/output"
FAILED = 125  # As with Docker, the status of a fault that is not the command's own.
LARGEST_READ = 64 * 1024

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, AUDIT_WRITE
# and SETFCAP.
KEPT_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 29, 31}
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9)}
DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
CLONE_NEWPID, MS_BIND, MNT_DETACH = 0x20000000, 0x1000, 2
PR_SET_DUMPABLE, PR_SET_NAME, PR_CAPBSET_DROP = 4, 15, 24

_libc = ctypes.CDLL(None, use_errno=True)


def main() -> None:
    if stat.S_ISSOCK(os.fstat(0).st_mode):
        from .. import relay  # asyncio is slow to import.

        link, openings, _ = open_link()
        with link:
            relay.start(link, openings["routes"], user=0)
    runtime = Runtime(json.loads(pipes.receive())["resolver"])
    say("armed")
    while True:
        request = json.loads(pipes.receive())
        status = getattr(runtime, request.pop("do"))(**request)
        pipes.send(STATUS + str(status).encode())


class Runtime:
    def __init__(self, resolver: str) -> None:
        # The library loads these on first use, which would be after the root has changed.
        for name in ("bz2", "gzip", "lzma", "warnings", "encodings.idna"):
            with suppress(ImportError):
                importlib.import_module(name)
        _call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)  # Closes its children's /proc entries.
        os.umask(0o022)
        _mount_devices()
        _call("unshare", CLONE_NEWPID)
        _start_init()
        os.mkfifo(OUTPUT)
        os.chmod(OUTPUT, 0o666)  # Unlike a plain pipe, any user can open it as /dev/stderr.
        self._output = os.open(OUTPUT, os.O_RDONLY | os.O_NONBLOCK)
        self._their_output = os.open(OUTPUT, os.O_WRONLY)
        self._resolver = socket.socket(type=socket.SOCK_DGRAM)
        self._resolver.bind((resolver, 53))
        self._states: dict[str, Any] = {}
        self._caches: dict[str, str] = {}
        self._command = 0
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def unpack(self, layers: list[str], root: str = ROOT) -> int:
        os.makedirs(root, exist_ok=True)
        for layer in layers:
            with open(layer, "rb", files.CHUNK_BYTES) as stream:
                if status := self._do(root, partial(files.apply_layer, stream)):
                    return status
        return 0

    def write(self, contents: dict[str, str], mode: int = 0o644, root: str = ROOT) -> int:
        def work() -> None:
            for path, content in contents.items():
                files.remove(path)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "w", encoding="utf-8") as file:
                    file.write(content)
                os.chmod(path, mode)

        os.makedirs(root, exist_ok=True)
        return self._do(root, work)

    def folders(self, paths: list[str], mode: int, owner: str = "", empty: bool = False) -> int:
        """Make those that are missing."""

        def work() -> None:
            for path in paths:
                if empty:
                    files.remove(path)
                if not os.path.isdir(path):
                    os.makedirs(os.path.realpath(path))
                    os.chown(path, *files.account(owner)[:2])
                    os.chmod(path, mode)

        return self._do(ROOT, work)

    def remove(self, paths: list[str]) -> int:
        return self._do(ROOT, lambda: list(map(files.remove, paths)))

    def make_executable(self, path: str) -> int:
        return self._do(ROOT, lambda: os.chmod(path, os.stat(path).st_mode | 0o111))

    def download(self, url: str, name: str, sha256: str | None) -> int:
        """Into `STAGING`."""

        def work() -> None:
            from urllib.request import urlopen

            digest = hashlib.sha256()
            with urlopen(url) as response, open(f"{STAGING}/{name}", "wb") as file:
                while chunk := response.read(files.CHUNK_BYTES):
                    digest.update(chunk)
                    file.write(chunk)
                os.fchmod(file.fileno(), 0o600)
            if sha256 not in (None, digest.hexdigest()):
                raise ValueError(f"{url} does not have the checksum that was given")

        os.makedirs(STAGING, exist_ok=True)
        return self._do(None, work)

    def copy(
        self,
        root: str,
        sources: list[str],
        target: str,
        *,
        ignored: list[str],
        unpacks: bool = False,
        owner: str | None = None,
        mode: int | None = None,
    ) -> int:
        # Unbuffered, as the two children share its position.
        with tempfile.TemporaryFile(buffering=0, dir="/") as packed:
            status = self._do(root, partial(files.pack, packed, sources, ignored, unpacks))
            packed.seek(0)
            return status or self._do(ROOT, partial(files.place, packed, target, owner, mode))

    def run(
        self,
        command: list[str],
        variables: dict[str, str],
        folder: str,
        user: str,
        *,
        waits: bool = True,
    ) -> int:
        def work() -> None:
            ids = files.account(user)
            for capability in set(range(64)) - KEPT_CAPABILITIES:
                _libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
            os.setsid()
            os.setgroups([ids.gid, *ids.groups])
            os.setgid(ids.gid)
            os.setuid(ids.uid)
            os.chdir(folder)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
                signal.signal(number, signal.SIG_DFL)
            try:
                os.execvpe(command[0], command, {"HOME": ids.home, **variables})
            except OSError as error:
                raise OSError(error.errno, error.strerror, command[0]) from None

        pid = self._fork(ROOT, work)
        self._command = self._command if waits else pid
        return self._wait(pid) if waits else 0

    def command_ended(self) -> int:
        """Whether what was started without waiting has ended."""
        return int(os.waitpid(self._command, os.WNOHANG)[0] != 0)

    def run_with_mounts(self, mounts: list[dict[str, str]], **command: Any) -> int:
        """A step of a build. Nothing that it started or mounted outlasts it."""
        undo: list[tuple[str, str | None]] = []
        try:
            for mount in mounts:
                target = mount.pop("target")
                origin = self._origin(**mount)
                place = made = self._real(ROOT, target)
                while not os.path.lexists(os.path.dirname(made)):
                    made = os.path.dirname(made)
                is_new = not os.path.lexists(place)
                os.makedirs(
                    place if os.path.isdir(origin) else os.path.dirname(place), exist_ok=True
                )
                if not os.path.lexists(place):
                    open(place, "x").close()
                _call("mount", os.fsencode(origin), os.fsencode(place), None, MS_BIND, None)
                undo.append((place, made if is_new else None))
            return self.run(**command)
        except OSError as error:
            print(f"A mount failed: {error.strerror}", file=sys.stderr, flush=True)
            return FAILED
        finally:
            self._do(ROOT, _kill_the_others)
            for place, created in reversed(undo):
                _libc.umount2(os.fsencode(place), MNT_DETACH)
                if created:
                    self.remove([created[len(ROOT) :]])

    def read(self, path: str) -> int:
        def work(stream: IO[bytes]) -> None:
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    stream.write(file.read(LARGEST_READ))

        return self._stream(ROOT, work, pipes.send)

    def pack(self, paths: list[str]) -> int:
        return self._stream(ROOT, partial(files.pack_paths, paths=paths), pipes.send)

    def mark(self) -> int:
        """Where the next `changes` start from."""
        self._states = files.states(ROOT)
        return 0

    def changes(self) -> int:
        before = self._states
        self.mark()
        shutil.rmtree(STAGING, ignore_errors=True)
        work = partial(files.pack_changes, root=ROOT, before=before, after=self._states)
        return self._stream(None, work, pipes.send)

    def _origin(self, kind: str, source: str, root: str = "") -> str:
        if kind == "bind":
            return self._real(root, source)
        if kind == "cache" and source in self._caches:
            return self._caches[source]
        folder = tempfile.mkdtemp(dir="/")
        os.chmod(folder, 0o1777)
        if kind == "cache":
            self._caches[source] = folder
        elif kind == "copy":
            real = self._real(root, source)
            if not os.path.isdir(real):
                return str(shutil.copy2(real, folder))
            shutil.copytree(real, folder, symlinks=True, dirs_exist_ok=True)
        return folder

    def _real(self, root: str, path: str) -> str:
        """`path` with its links followed inside `root`."""
        said: list[bytes] = []
        self._stream(root, lambda out: out.write(os.fsencode(os.path.realpath(path))), said.append)
        return root + os.fsdecode(b"".join(each[len(DATA) :] for each in said))

    def _do(self, root: str | None, work: Callable[[], object]) -> int:
        return self._wait(self._fork(root, work))

    def _stream(
        self, root: str | None, work: Callable[[IO[bytes]], object], send: Callable[[bytes], None]
    ) -> int:
        ours, theirs = os.pipe()

        def write() -> None:
            with open(theirs, "wb") as stream:
                work(stream)

        pid = self._fork(root, write)
        os.close(theirs)
        while data := os.read(ours, files.CHUNK_BYTES):
            send(DATA + data)
        os.close(ours)
        return self._wait(pid)

    def _fork(self, root: str | None, work: Callable[[], object]) -> int:
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            for descriptor in (1, 2):
                os.dup2(self._their_output, descriptor)
            if root:
                _change_root(root)
            work()
            os._exit(0)
        except BaseException as error:
            os.write(2, f"\n{error}\n".encode("utf-8", "replace"))
        finally:
            os._exit(FAILED)

    def _wait(self, pid: int) -> int:
        """Meanwhile, pass on the output and answer look-ups."""
        result = None
        while True:
            sources = [self._output, self._resolver.fileno(), self._woken]
            ready = select.select(sources, [], [], None if result is None else 0)[0]
            if self._output in ready:
                sys.stderr.buffer.write(os.read(self._output, files.CHUNK_BYTES))
                sys.stderr.buffer.flush()
            if self._resolver.fileno() in ready:
                self._refuse_lookup()
            if self._woken in ready:
                os.read(self._woken, 4096)
            if result is not None:  # After one more round, for its last words.
                return 128 + os.WTERMSIG(result) if os.WIFSIGNALED(result) else result >> 8
            ended, status = os.waitpid(pid, os.WNOHANG)
            result = status if ended else None

    def _refuse_lookup(self) -> None:
        """The allowed names are in /etc/hosts. The trace shows that another was asked for, and
        this says which."""
        query, client = self._resolver.recvfrom(512)
        labels, at = [], 12
        while at < len(query) and query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode("ascii", "replace"))
            at += 1 + query[at]
        say("lookup", name=".".join(labels))
        no_such_name = b"\x81\x83\0\1" + bytes(6)
        with suppress(OSError):
            self._resolver.sendto(query[:2] + no_such_name + query[12 : at + 5], client)


def _mount_devices() -> None:
    for folder, kind in (("dev", "tmpfs"), ("dev/pts", "devpts"), ("sys", "sysfs")):
        _mount(kind, folder)
    os.chmod(f"{ROOT}/dev", 0o755)
    os.mkdir(f"{ROOT}/dev/shm")
    os.chmod(f"{ROOT}/dev/shm", 0o1777)
    for name, numbers in DEVICES.items():
        os.mknod(f"{ROOT}/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(f"{ROOT}/dev/{name}", 0o666)
    for name, target in DEVICE_LINKS.items():
        os.symlink(target, f"{ROOT}/dev/{name}")


def _start_init() -> None:
    """The namespace's first process. It mounts /proc, which shows its mounter's namespace."""
    ready, theirs = os.pipe()
    if os.fork() == 0:
        try:
            _mount("proc", "proc")
            _change_root(ROOT)
            _call("prctl", PR_SET_NAME, b"init", 0, 0, 0)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)  # Ignoring SIGCHLD reaps the orphans.
            os.write(theirs, b"1")
            os.closerange(0, 256)
            while True:
                signal.pause()
        finally:
            os._exit(FAILED)
    os.close(theirs)
    if not os.read(ready, 1):
        raise OSError("the container's /proc could not be mounted")
    os.close(ready)


def _kill_the_others() -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def _change_root(root: str) -> None:
    os.chroot(root)
    os.chdir("/")
    sys.meta_path.clear()  # From here on, an import would run the image's code.


def _mount(kind: str, folder: str) -> None:
    os.makedirs(f"{ROOT}/{folder}")
    _call("mount", kind.encode(), f"{ROOT}/{folder}".encode(), kind.encode(), 0, None)


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")

"""One running `runsc`: starting it, moving bytes in and out of it, and ending it for certain."""

import ctypes
import fcntl
import json
import logging
import os
import secrets
import select
import shlex
import signal
import socket
import subprocess
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.limits import BLOCK_BYTES
from envaudit.sandbox.trace.points import trace_session
from envaudit.sandbox.trace.wire import HANDSHAKE

log = logging.getLogger(__name__)

LARGEST_PACKET = 300 * 1024  # The sender's socket buffer allows no more.
REPLY_PIPE_BYTES = 1024 * 1024  # So that an image crosses in one write.
PR_SET_PDEATHSIG = 1
END_SECONDS = 5


class SandboxProcess:
    """Each read takes all that has arrived so far, and never waits for more."""

    def __init__(self, bundle: Path, cleanup: ExitStack) -> None:
        self._bundle = bundle
        self._cleanup = cleanup
        # Both ends of each pipe stay open here, so no write raises SIGPIPE and no read sees EOF.
        pipes = [os.pipe() for _ in range(3)]
        for descriptor in (end for pipe in pipes for end in pipe):
            cleanup.callback(os.close, descriptor)
        (stdin, self._requests), (self._replies, stdout), (self._output, stderr) = pipes
        self._stdio = stdin, stdout, stderr
        os.set_blocking(self._requests, False)
        with suppress(PermissionError):  # Past the user's quota, a large reply is only slower.
            fcntl.fcntl(self._replies, fcntl.F_SETPIPE_SZ, REPLY_PIPE_BYTES)
        # A socket's path is limited to 108 bytes, and TMPDIR may be long. So runsc, which starts
        # in the bundle, gets a relative one, and we go through a descriptor.
        folder = os.open(bundle, os.O_PATH)
        cleanup.callback(os.close, folder)
        self._server = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._server.bind(f"/proc/self/fd/{folder}/trace.sock")
        self._server.listen(1)
        self._trace: socket.socket | None = None
        self._packet = memoryview(bytearray(LARGEST_PACKET))
        self._poll = select.poll()
        for descriptor in (self._server.fileno(), self._replies, self._output):
            self._poll.register(descriptor, select.POLLIN)
        self._reply_poll = select.poll()
        self._reply_poll.register(self._replies, select.POLLIN)
        self._kernel_pid: int | None = None
        self._family: set[psutil.Process] = set()

    def link(self, openings: dict[str, object], descriptors: Sequence[int]) -> socket.socket:
        """Start with a link in place of stdin, as `guest/link.py` expects. Gives our end."""
        ours, theirs = map(
            self._cleanup.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET)
        )
        socket.send_fds(ours, [json.dumps(openings).encode()], [self._stdio[0], *descriptors])
        self._stdio = theirs.fileno(), *self._stdio[1:]
        return ours

    def start(self, runsc: Runsc, *, keep_log: bool, holds_container: bool) -> None:
        """The sandbox is killed when the calling *thread* ends, even if by SIGKILL."""
        points = trace_session(runsc.points, "trace.sock", of_container=holds_container)
        (self._bundle / "trace.json").write_text(json.dumps(points))
        command = _command(runsc, self._bundle, keep_log, holds_container)
        log.debug("Running %s", shlex.join(command))
        prctl = ctypes.CDLL(None).prctl
        self._child = subprocess.Popen(
            command,
            stdin=self._stdio[0],
            stdout=self._stdio[1],
            stderr=self._stdio[2],
            cwd=self._bundle,
            env={"PATH": os.defpath},
            start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )

    def wait(self, seconds: float, *, writing: bool) -> None:
        """Until there is something to read or, if `writing`, room to write."""
        self._poll.register(self._requests, select.POLLOUT if writing else 0)
        for descriptor, state in self._poll.poll(seconds * 1000):
            if descriptor == self._server.fileno():
                self._accept_trace()
            elif state & select.POLLHUP:  # The trace has ended. Its last packets can still be read.
                self._poll.unregister(descriptor)

    def wait_for_reply(self, seconds: float) -> None:
        self._reply_poll.poll(seconds * 1000)

    def write(self, data: memoryview) -> int:
        try:
            return os.write(self._requests, data)
        except BlockingIOError:
            return 0

    def read_replies(self) -> bytes:
        return os.read(self._replies, size) if (size := _unread(self._replies)) else b""

    def read_output(self) -> bytes:
        return os.read(self._output, size) if (size := _unread(self._output)) else b""

    def read_trace(self) -> Iterator[bytes]:
        unread = _unread(self._trace.fileno()) if self._trace else 0
        while self._trace and unread > 0:
            size = self._trace.recv_into(self._packet)
            unread -= size or unread
            yield bytes(self._packet[:size])

    def exit_status(self) -> int | None:
        return self._child.poll()

    def kernel_pid(self) -> int | None:
        """The host process in which gVisor's kernel runs, once it is up."""
        if self._kernel_pid is None:
            with suppress(FileNotFoundError, ValueError):
                self._kernel_pid = int((self._bundle / "pid").read_text())
                self._remember_family()
        return self._kernel_pid

    def disk_bytes(self) -> int:
        """The size of the file in which gVisor keeps what is written to a writable root."""
        stores = self._bundle.glob("root/.gvisor.*")
        return sum(store.stat().st_blocks for store in stores) * BLOCK_BYTES

    def debug_log(self) -> str:
        """What runsc's processes logged, if they were asked to."""
        files = sorted(self._bundle.glob("log/*"))
        return "\n".join(file.read_text("utf-8", "replace") for file in files)

    def kill(self) -> None:
        """Kill runsc and all that it started. `runsc delete` is slower, and can itself hang."""
        self._remember_family()
        self._child.kill()
        for process in self._family:
            with suppress(psutil.Error):
                process.kill()
        self._child.wait(END_SECONDS)

    def _remember_family(self) -> None:
        # gVisor's kernel calls `setsid`, so killing a process group would not reach it.
        if self._child.poll() is None:
            with suppress(psutil.Error):
                self._family.update(psutil.Process(self._child.pid).children(recursive=True))

    def _accept_trace(self) -> None:
        self._poll.unregister(self._server)
        self._trace = self._cleanup.enter_context(self._server.accept()[0])
        self._trace.settimeout(END_SECONDS)
        with suppress(OSError):  # Then runsc fails, and says why.
            self._trace.recv(LARGEST_PACKET)
            self._trace.send(HANDSHAKE)
        self._trace.setblocking(False)
        self._poll.register(self._trace, select.POLLIN)


def _unread(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, b"\0\0\0\0"), sys.byteorder)


def _command(runsc: Runsc, bundle: Path, keep_log: bool, holds_container: bool) -> list[str]:
    # The default platform: KVM can spin for ever under nested virtualisation.
    flags = [f"--root={bundle}/state", "--network=none", "--ignore-cgroups"]
    flags.append(f"--pod-init-config={bundle}/trace.json")
    if holds_container:
        flags.append("--overlay2=root:self")
    if keep_log:
        flags.append(f"--debug-log={bundle}/log/")
    if os.geteuid() != 0:
        flags.append("--rootless")
    if "gofer-network-namespace" in runsc.flags:
        flags.append("--gofer-network-namespace=new")  # The default leaves a mount behind.
    name = f"envaudit-{secrets.token_hex(6)}"
    return [runsc.path, *flags, "run", f"--bundle={bundle}", f"--pid-file={bundle}/pid", name]

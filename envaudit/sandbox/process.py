"""One running `runsc`: starting it, reading what comes out of it, and ending it for certain."""

import ctypes
import json
import os
import secrets
import selectors
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

import psutil

from envaudit.sandbox.gvisor.runsc import Runsc
from envaudit.sandbox.trace.points import trace_session
from envaudit.sandbox.trace.wire import HANDSHAKE

LARGEST_PACKET = 300 * 1024  # The sender's socket buffer allows no more.
PACKETS_A_TURN = 200  # Then the limits are checked again, however many are waiting.
PR_SET_PDEATHSIG = 1
END_SECONDS = 5


class Stream(Enum):
    TRACE = auto()
    OUTPUT = auto()
    RESULT = auto()


class SandboxProcess:
    def __init__(self, child: subprocess.Popen[bytes], listener: socket.socket, folder: Path):
        assert child.stdout
        assert child.stderr
        self._child = child
        self._listener = listener
        self._pid_file = folder / "pid"
        self._log_folder = folder / "log"
        self._trace: socket.socket | None = None
        self._family: set[psutil.Process] = set()
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(child.stdout, selectors.EVENT_READ, Stream.RESULT)
        self._selector.register(child.stderr, selectors.EVENT_READ, Stream.OUTPUT)

    def read(self, timeout: float) -> Iterator[tuple[Stream, bytes]]:
        """What has arrived, after waiting at most `timeout` seconds."""
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._listener:
                self._accept()
            elif key.data is Stream.TRACE:
                yield from self._packets()
            elif chunk := os.read(key.fd, 1 << 16):
                yield key.data, chunk
            else:
                self._selector.unregister(key.fileobj)

    def exit_status(self) -> int | None:
        return self._child.poll()

    def kernel_pid(self) -> int:
        """The host process in which gVisor's kernel runs. Ask only once the guest has started."""
        self._remember_family()
        return int(self._pid_file.read_text())

    def log(self) -> str:
        """What runsc's processes logged, if they were asked to."""
        files = sorted(self._log_folder.glob("*"))
        return "\n".join(file.read_text("utf-8", "replace") for file in files)

    def end(self) -> None:
        """Kill runsc and all that it started. `runsc delete` is slower, and can itself hang."""
        self._remember_family()
        self._child.kill()
        for process in self._family:
            with suppress(psutil.Error):
                process.kill()
        self._child.wait(END_SECONDS)
        self._selector.close()
        if self._trace:
            self._trace.close()

    def _remember_family(self) -> None:
        # gVisor's kernel leads a session of its own, so a process group would not cover it.
        if self._child.poll() is None:
            with suppress(psutil.Error):
                self._family.update(psutil.Process(self._child.pid).children(recursive=True))

    def _accept(self) -> None:
        self._selector.unregister(self._listener)
        self._trace = self._listener.accept()[0]
        self._trace.settimeout(END_SECONDS)
        with suppress(OSError):  # Then runsc fails, and says why.
            self._trace.recv(LARGEST_PACKET)
            self._trace.send(HANDSHAKE)
        self._trace.setblocking(False)
        self._selector.register(self._trace, selectors.EVENT_READ, Stream.TRACE)

    def _packets(self) -> Iterator[tuple[Stream, bytes]]:
        assert self._trace
        for _ in range(PACKETS_A_TURN):
            try:
                packet = self._trace.recv(LARGEST_PACKET)
            except BlockingIOError:
                return
            except ConnectionError:
                packet = b""
            if not packet:
                self._selector.unregister(self._trace)
                return
            yield Stream.TRACE, packet


@contextmanager
def start(runsc: Runsc, bundle: Path, stdin: Path, *, keep_log: bool) -> Iterator[SandboxProcess]:
    with ExitStack() as stack:
        # A socket's path is limited to 108 bytes, and TMPDIR may be long. So runsc, which starts
        # in the bundle, gets a relative one, and we go through a descriptor.
        folder = os.open(bundle, os.O_PATH)
        stack.callback(os.close, folder)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(f"/proc/self/fd/{folder}/trace.sock")
        listener.listen(1)
        (bundle / "trace.json").write_text(json.dumps(trace_session(runsc.points, "trace.sock")))
        prctl = ctypes.CDLL(None).prctl
        child = subprocess.Popen(
            _command(runsc, bundle, keep_log),
            stdin=stack.enter_context(stdin.open("rb")),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=bundle,
            env={"PATH": os.defpath},
            start_new_session=True,
            # So that the sandbox ends even when envaudit is killed outright.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        stack.enter_context(child)
        process = SandboxProcess(child, listener, bundle)
        stack.callback(process.end)
        yield process


def _command(runsc: Runsc, bundle: Path, keep_log: bool) -> list[str]:
    # The default platform: KVM can spin for ever under nested virtualisation.
    flags = [f"--root={bundle}/state", "--network=none", "--ignore-cgroups"]
    flags.append(f"--pod-init-config={bundle}/trace.json")
    if keep_log:
        flags.append(f"--debug-log={bundle}/log/")
    if os.geteuid() != 0:
        flags.append("--rootless")
    if "gofer-network-namespace" in runsc.flags:
        flags.append("--gofer-network-namespace=new")  # The default leaves a mount behind.
    name = f"envaudit-{secrets.token_hex(6)}"
    return [runsc.path, *flags, "run", f"--bundle={bundle}", f"--pid-file={bundle}/pid", name]

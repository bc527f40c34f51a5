"""Forking, and ending a fork the way an interpreter would end."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Callable

GRACE_SECONDS = 1.0


def fork(work: Callable[[], None]) -> int:
    """Do `work` in a new process, which leads a process group of its own."""
    flush_output()
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        os.setpgid(0, 0)
        atexit._clear()  # The parent's handlers are the parent's to run.
        work()
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        flush_output()
        os._exit(status)


def run_in_fork(work: Callable[[], None]) -> int:
    """Do `work` in a new process, end what it left running, and give its wait status."""
    pid = fork(work)
    status = os.waitpid(pid, 0)[1]
    wait_for_stragglers(-pid)
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    return status


def wind_down() -> None:
    """Let timers fire and exit handlers run, because a payload can be put off until then."""
    deadline = time.monotonic() + GRACE_SECONDS
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join(max(0.0, deadline - time.monotonic()))
    atexit._run_exitfuncs()


def wait_for_stragglers(group: int) -> None:
    """Give programs that were started and left alone a moment to show what they do."""
    deadline = time.monotonic() + GRACE_SECONDS
    while time.monotonic() < deadline:
        with suppress(ChildProcessError):
            os.waitpid(group, os.WNOHANG)
        try:
            os.kill(group, 0)
        except OSError:
            return
        time.sleep(0.02)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()

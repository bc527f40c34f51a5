"""Process 1. It lays out the scratch folders, starts the task, and never runs foreign code."""

from __future__ import annotations

import importlib
import json
import os
import signal
import stat
import sys
import threading
import time
from typing import Any

from . import pipes
from .channel import say
from .decoys import DecoyWatch
from .processes import fork, wait_for_stragglers

SAMPLE_SECONDS = 0.1
MOST_HOME_CHANGES = 50


def main() -> None:
    descriptors = _use_link() if stat.S_ISSOCK(os.fstat(0).st_mode) else []
    request = json.loads(pipes.receive())
    given = {**request["input"], **request["sandbox"], "descriptors": descriptors}
    task = importlib.import_module(f".{given['task']}", __package__)
    _set_up_folders(given)
    if hasattr(task, "prepare"):
        task.prepare(given)
    home = _file_states(given["home"])
    decoys = DecoyWatch(given["decoys"])

    def work() -> None:
        decoys.close()  # Or the submission could read, and so remove, the inotify events.
        if given["open_ended"]:
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        task.work(given)

    say("armed", python=sys.version.split()[0])
    worker = fork(work)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    if given["open_ended"]:  # It may never finish.
        threading.Thread(target=decoys.report_as_opened, daemon=True).start()
    if hasattr(task, "serve"):
        task.serve(given)
    status = _wait(worker, given["scratch"])
    wait_for_stragglers(-1)

    decoys.report()
    after = _file_states(given["home"])
    changed = [path for path in sorted({*home, *after}) if home.get(path) != after.get(path)]
    for path in changed[:MOST_HOME_CHANGES]:
        say("home-changed", path=path)
    say("finished", status=status)
    pipes.send(b"")  # The end of the result.
    os._exit(0)


def _use_link() -> list[int]:
    from .link import open_link

    link, openings, descriptors = open_link()
    with link:
        if openings:
            from . import relay  # asyncio is slow to import.

            relay.start(link, **openings)
    return descriptors


def _set_up_folders(given: dict[str, Any]) -> None:
    for folder in given["folders"]:
        os.makedirs(folder, exist_ok=True)
    for path, content in given["decoys"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(content)
    os.chdir(given["working_folder"])


def _wait(worker: int, scratch: str) -> int:
    """Wait for the worker, reaping orphans and reporting how full the disk gets."""
    peak = 0
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        used = _disk_used(scratch)
        if used > peak:
            peak = used
            say("disk", bytes=used)
        if pid == worker:
            return status
        if not pid:
            signal.sigtimedwait([signal.SIGCHLD], SAMPLE_SECONDS)


def _disk_used(scratch: str) -> int:
    usage = os.statvfs(scratch)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def _file_states(home: str) -> dict[str, tuple[int, int, int]]:
    """What is in the home folder. A rename shows in the trace without its paths, but shows here."""
    states = {}
    deadline = time.monotonic() + 5
    for folder, subfolders, names in os.walk(home):
        if folder == home and ".cache" in subfolders:
            subfolders.remove(".cache")
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        for name in names + links:
            path = os.path.join(folder, name)
            try:
                status = os.lstat(path)
            except OSError:
                continue
            states[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        if time.monotonic() > deadline:
            break
    return states

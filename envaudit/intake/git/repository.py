"""A bare repository of our own. With no checkout, no filter, attribute or hook comes into play."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from envaudit.intake.budget import Budget
from envaudit.intake.git.address import PROTOCOLS, Address
from envaudit.model.errors import TargetError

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


class Repository:
    def __init__(self, folder: Path) -> None:
        program = shutil.which("git")
        if program is None or not os.path.isabs(program):
            raise TargetError("git is not installed.", "Install it, or scan a downloaded archive.")
        folder.mkdir()
        self._program = program
        self._folder = folder
        with self.start("init", "--quiet", "--bare", "--template=") as process:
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
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
        }
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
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

    def fetch(self, address: Address, budget: Budget) -> str:
        """Fetch the commit that the address names, and return its id."""
        complaint = self._fetch(address, budget, "--depth=1", address.ref)
        wanted = "FETCH_HEAD"
        if complaint and re.fullmatch(r"[0-9a-fA-F]{7,40}", address.ref):
            # Servers do not know short ids, and some refuse to serve a commit by its id.
            complaint = self._fetch(address, budget, "--force", "refs/*:refs/fetched/*")
            wanted = address.ref
        with self.start("rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}") as process:
            commit = process.communicate()[0].decode().strip()
        if complaint or not commit:
            cause = complaint or f"it has no commit {address.ref}"
            raise TargetError(
                f"{address.shown} could not be fetched: {cause}.",
                "Check the address and the ref with `git ls-remote`.",
            )
        return commit

    def _fetch(self, address: Address, budget: Budget, option: str, ref: str) -> str | None:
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
                budget.check_size(self._size() + os.fstat(errors.fileno()).st_size)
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

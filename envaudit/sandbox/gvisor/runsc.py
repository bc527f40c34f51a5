"""Finding `runsc` and asking it what it supports."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from envaudit.model.errors import SandboxError
from envaudit.model.record import Record
from envaudit.system.cache import cache_folder, cache_root
from envaudit.system.files import write_atomically

log = logging.getLogger(__name__)

# A point release. Upstream also serves it under the bare date, but that folder can change.
PINNED_RELEASE = "20260921.0"
PROBE_SECONDS = 30


class Runsc(Record, frozen=True, kw_only=True):
    """One build of gVisor's runtime, with the trace points and command-line flags that it has."""

    path: str
    version: str
    points: frozenset[str]
    flags: frozenset[str]

    @property
    def outdated(self) -> bool:
        return self.is_older_than(PINNED_RELEASE)

    def is_older_than(self, release: str) -> bool:
        """Upstream's versions read `release-20260921.0`, and Debian's `0.0~20240729.0`."""
        date = re.search(r"20\d{6}", self.version)
        return date is None or date[0] < release.partition(".")[0]


def installed_folder() -> Path:
    """Where `envaudit setup` puts gVisor."""
    return cache_root() / "gvisor"


def locate() -> Path | None:
    chosen = os.environ.get("ENVAUDIT_RUNSC")
    if chosen:
        return Path(chosen).absolute()
    # A relative folder on PATH could be the submission's, if envaudit was started inside it.
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    found = shutil.which("runsc", path=os.pathsep.join([str(installed_folder()), *folders]))
    return Path(found) if found else None


def require_linux() -> None:
    if sys.platform != "linux":
        raise SandboxError(
            "The trial needs gVisor, which runs only on Linux.",
            "Use `envaudit scan` here, and `envaudit vet` on a Linux machine or virtual machine.",
        )


def find_runsc() -> Runsc:
    require_linux()
    path = locate()
    if path is None:
        raise SandboxError("gVisor's runsc is not installed.", "Run `envaudit setup`.")
    return probe(path)


def probe(path: Path) -> Runsc:
    """Ask a runsc what it supports. The answer is cached until the file changes."""
    try:
        return _cached_probe(path)
    except (OSError, subprocess.SubprocessError) as error:
        raise SandboxError(f"{path} does not run: {error}", "Run `envaudit doctor`.") from error


def _cached_probe(path: Path) -> Runsc:
    status = path.stat()
    key = hashlib.sha256(os.fsencode(f"{path} {status.st_size} {status.st_ctime_ns}")).hexdigest()
    folder = cache_folder("runsc-probes")
    if folder:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((folder / key).read_bytes(), type=Runsc)
    log.debug("No cached probe of %s", path)
    runsc = _probe(path)
    if folder:
        with suppress(OSError):
            write_atomically(folder / key, msgspec.json.encode(runsc))
    return runsc


def _probe(path: Path) -> Runsc:
    def ask(*arguments: str) -> str:
        return subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=PROBE_SECONDS,
            cwd="/",
        ).stdout

    version = re.search(r"runsc version (\S+)", ask("--version"))
    points = re.findall(r"^Name: (\S+), optional", ask("trace", "metadata"), re.MULTILINE)
    if not version or not points:
        raise SandboxError(
            f"{path} is not a runsc that can be traced.", "Run `envaudit setup --force`."
        )
    return Runsc(
        path=str(path),
        version=version[1],
        points=frozenset(points),
        flags=frozenset(re.findall(r"^  --?([\w-]+)", ask("flags"), re.MULTILINE)),
    )

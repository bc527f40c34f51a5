"""Getting gVisor into the user's cache, which needs no root."""

import hashlib
import http.client
import os
import platform
import shutil
import subprocess
import tarfile
import urllib.request
from pathlib import Path, PurePosixPath

from envaudit.model.errors import SandboxError
from envaudit.model.progress import Progress
from envaudit.sandbox.gvisor.runsc import PINNED_RELEASE, installed_folder
from envaudit.system.temporary import temporary_folder

RELEASES = "https://storage.googleapis.com/gvisor/releases/release"
ARCHIVE = "gvisor.tar.bz2"
SILENCE_SECONDS = 20
APT_SECONDS = 600


class _Unavailable(Exception):
    """This source cannot be had, so the next is worth trying."""


def install(progress: Progress) -> str:
    """Install the pinned release, or else the distribution's package. Says which."""
    target = installed_folder()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_folder("gvisor", target.parent) as scratch:
            staged = Path(scratch, "staged")
            staged.mkdir()
            source = _fetch(Path(scratch), staged, progress)
            for path in (staged, *staged.rglob("*")):
                path.chmod(0o755)  # runsc starts itself again as an unprivileged user.
            if target.exists():
                target.rename(Path(scratch, "previous"))
            staged.rename(target)
    except OSError as error:
        remedy = "Set ENVAUDIT_CACHE_DIR to a folder that you can write to."
        raise SandboxError(f"gVisor could not be put in {target}: {error}.", remedy) from error
    return source


def _fetch(scratch: Path, staged: Path, progress: Progress) -> str:
    try:
        progress(f"Downloading gVisor {PINNED_RELEASE}")
        _from_upstream(scratch, staged)
    except _Unavailable as upstream:
        progress("Downloading the distribution's runsc package")
        try:
            _from_apt(scratch, staged)
        except _Unavailable as apt:
            raise SandboxError(
                f"gVisor could not be downloaded. Upstream: {upstream}. apt: {apt}.",
                "Install runsc as https://gvisor.dev/docs/user_guide/install/ describes.",
            ) from apt
        return f"the distribution's package, since the upstream release failed: {upstream}"
    return "the upstream release"


def _from_upstream(scratch: Path, staged: Path) -> None:
    base = os.environ.get("ENVAUDIT_GVISOR_MIRROR", RELEASES).rstrip("/")
    url = f"{base}/{PINNED_RELEASE}/{platform.machine()}/{ARCHIVE}"
    archive = scratch / ARCHIVE
    try:
        with urllib.request.urlopen(f"{url}.sha512", timeout=SILENCE_SECONDS) as response:
            published = response.read(128).decode("ascii", "replace")
        with (
            urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as response,
            archive.open("wb") as saved,
        ):
            shutil.copyfileobj(response, saved)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _Unavailable(getattr(error, "reason", error)) from error
    with archive.open("rb") as saved:
        if hashlib.file_digest(saved, "sha512").hexdigest() != published.lower():
            raise SandboxError(
                f"{url} does not match its published checksum, so nothing was installed.",
                "Try again. If it still differs, do not trust this network or mirror.",
            )
    _unpack(archive, staged)


def _unpack(archive: Path, staged: Path) -> None:
    """Only `runsc`, and the `gvisor-bin` folder that it needs beside it."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                parts = PurePosixPath(member.name).parts
                needed = parts[:1] in (("runsc",), ("gvisor-bin",)) and ".." not in parts
                if needed and member.isfile() and (content := tar.extractfile(member)):
                    staged.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
                    with staged.joinpath(*parts).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError) as error:
        raise _Unavailable(f"its archive is unreadable ({error})") from error
    if not (staged / "runsc").is_file():
        raise _Unavailable("its archive holds no runsc")


def _from_apt(scratch: Path, staged: Path) -> None:
    """With package lists of our own: the machine's may be empty, and only root can update them."""
    for folder in ("lists/partial", "cache"):
        (scratch / folder).mkdir(parents=True)
    apt = ["apt-get", "-q", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}/cache"]
    # One unreachable source fails the update, while the one that matters may have worked.
    _command([*apt, "-oAcquire::Retries=0", "update"], scratch, check=False)
    _command([*apt, "download", "runsc"], scratch)
    _command(["dpkg-deb", "--extract", *map(str, scratch.glob("runsc_*.deb")), "package"], scratch)
    programs = scratch / "package/usr/bin"
    if not (programs / "runsc").is_file():
        raise _Unavailable("its package holds no runsc")
    for name in ("runsc", "gvisor-bin"):
        if (programs / name).exists():
            (programs / name).rename(staged / name)


def _command(command: list[str], folder: Path, *, check: bool = True) -> None:
    try:
        result = subprocess.run(
            command, cwd=folder, capture_output=True, errors="replace", timeout=APT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Unavailable(f"{command[0]} cannot be run") from error
    if check and result.returncode:
        raise _Unavailable(result.stderr.strip().rpartition("\n")[2])

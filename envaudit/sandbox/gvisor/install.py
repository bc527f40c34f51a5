"""Installs gVisor into the user's cache, without root, from the best source that works here."""

import hashlib
import http.client
import logging
import os
import platform
import shutil
import subprocess
import tarfile
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from envaudit.model.errors import SandboxError
from envaudit.model.progress import Progress
from envaudit.sandbox.gvisor.runsc import PINNED_RELEASE, Runsc, installed_folder, probe
from envaudit.system.temporary import temporary_folder
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

RELEASES = "https://storage.googleapis.com/gvisor/releases/release"
ARCHIVE = "gvisor.tar.bz2"
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# Not `testing` or `unstable`. They are rebuilt with each new Go, which gVisor's runtime depends on
# closely: such a build can pass our check of one sandbox, and then crash in every other trial.
DEBIAN_SUITE = "stable"
SILENCE_SECONDS = 20
APT_SECONDS = 600

_PROGRAMS = ("runsc", "gvisor-bin")  # Since 2026, runsc needs this folder of helpers beside it.


class _Unavailable(Exception):
    """This source cannot be had, so the next is worth trying."""


def install(progress: Progress, runs_sandbox: Callable[[Runsc], bool]) -> tuple[str, list[str]]:
    """Returns the source that was installed, and why each better one was passed over."""
    target = installed_folder()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_folder("gvisor", target.parent) as scratch:
            scratch.chmod(0o755)
            source, staged, passed_over = _choose(scratch, progress, runs_sandbox)
            if target.exists():
                target.rename(scratch / "previous")
            staged.rename(target)
    except OSError as error:
        remedy = "Set ENVAUDIT_CACHE_DIR to a folder that you can write to."
        raise SandboxError(f"gVisor could not be put in {target}: {error}.", remedy) from error
    return source, passed_over


def _choose(
    scratch: Path, progress: Progress, runs_sandbox: Callable[[Runsc], bool]
) -> tuple[str, Path, list[str]]:
    sources: dict[str, Callable[[Path, Path], None]] = {
        f"upstream release {PINNED_RELEASE}": _from_upstream,
        f"Debian {DEBIAN_SUITE}'s package": _from_debian,
        "this machine's own package": _from_apt,
    }
    passed_over: list[str] = []
    best_downloaded = None
    for number, (source, download) in enumerate(sources.items()):
        progress(f"Downloading gVisor: {source}")
        staged = scratch / str(number)
        staged.mkdir()
        try:
            with temporary_folder("download", scratch) as work, timed(log, "Getting %s", source):
                download(work, staged)
            choice = source, staged, passed_over.copy()
            if runs_sandbox(_make_runnable(staged)):
                return choice
            best_downloaded = best_downloaded or choice
            raise _Unavailable("it cannot start a sandbox here")
        except _Unavailable as error:
            log.debug("Passing over %s: %s", source, error)
            passed_over.append(f"{source}: {error}")
    # When no build starts a sandbox the fault is the machine's, as while an image is being built.
    if best_downloaded:
        return best_downloaded
    raise SandboxError(
        f"gVisor could not be downloaded. Tried {'; '.join(passed_over)}.",
        "Install runsc as https://gvisor.dev/docs/user_guide/install/ describes.",
    )


def _make_runnable(staged: Path) -> Runsc:
    for path in (staged, *staged.rglob("*")):
        path.chmod(0o755)  # runsc starts itself again as an unprivileged user.
    try:
        return probe(staged / "runsc")
    except SandboxError as error:
        raise _Unavailable("it holds no runsc that runs here") from error


def _from_upstream(work: Path, staged: Path) -> None:
    base = os.environ.get("ENVAUDIT_GVISOR_MIRROR", RELEASES).rstrip("/")
    try:
        _from_url(f"{base}/{PINNED_RELEASE}/{platform.machine()}/{ARCHIVE}", work, staged)
    except _Unavailable:
        if base == RELEASES:
            raise
        day = PINNED_RELEASE.partition(".")[0]  # A mirror that was made for 0.1 has this folder.
        _from_url(f"{base}/{day}/{platform.machine()}/{ARCHIVE}", work, staged)


def _from_url(url: str, work: Path, staged: Path) -> None:
    archive = work / ARCHIVE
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
    try:
        with tarfile.open(archive) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                parts = PurePosixPath(member.name).parts
                needed = parts and parts[0] in _PROGRAMS and ".." not in parts
                if needed and (content := tar.extractfile(member)):
                    staged.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
                    with staged.joinpath(*parts).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError) as error:
        raise _Unavailable(f"its archive is unreadable ({error})") from error


def _from_debian(work: Path, staged: Path) -> None:
    """runsc is linked statically, so a newer suite's build runs on an older Debian."""
    if not DEBIAN_KEYRING.exists():
        raise _Unavailable("Debian's archive keyring is not installed")
    mirrors = _debian_mirrors(work)
    if not mirrors:
        raise _Unavailable("apt's sources name no Debian mirror")
    entries = (f"deb [signed-by={DEBIAN_KEYRING}] {url} {DEBIAN_SUITE} main\n" for url in mirrors)
    (work / "sources.list").write_text("".join(entries))
    (work / "empty").mkdir()
    # The machine's proxy and logins still apply. Its pins and any lax checking do not.
    _from_apt(
        work,
        staged,
        f"-oDir::Etc::SourceList={work}/sources.list",
        f"-oDir::Etc::SourceParts={work}/empty",
        f"-oDir::Etc::Preferences={work}/absent",
        f"-oDir::Etc::PreferencesParts={work}/empty",
        "-oAPT::Default-Release=",
        "-oAcquire::AllowInsecureRepositories=false",
        "-oAPT::Get::AllowUnauthenticated=false",
    )


def _debian_mirrors(work: Path) -> list[str]:
    """Where apt gets this machine's own release. The keyring rules out any that is not Debian's."""
    releases = {"oldstable", "stable", "testing", "unstable", "sid"}
    with suppress(OSError, KeyError):
        releases.add(platform.freedesktop_os_release()["VERSION_CODENAME"])
    listing = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI) $(RELEASE)"]
    rows = (row.split() for row in _run([*listing, "Component: main"], work).splitlines())
    return sorted({row[0] for row in rows if len(row) == 2 and row[1] in releases})


def _from_apt(work: Path, staged: Path, *options: str) -> None:
    """With package lists of our own: the machine's may be empty, and only root can update them."""
    for folder in ("lists/partial", "cache"):
        (work / folder).mkdir(parents=True)
    state = [f"-oDir::State::Lists={work}/lists", f"-oDir::State::Status={os.devnull}"]
    apt = ["apt-get", "-q", f"-oDir::Cache={work}/cache", *state, *options]
    update_error = None
    try:
        _run([*apt, "-oAcquire::Retries=0", "update"], work)
    except _Unavailable as error:  # One bad source fails the update, though another may have runsc.
        update_error = error
    try:
        _run([*apt, "download", "runsc"], work)
    except _Unavailable as error:
        raise update_error or error from None
    _run(["dpkg-deb", "--extract", *map(str, work.glob("runsc_*.deb")), "package"], work)
    for name in _PROGRAMS:
        with suppress(FileNotFoundError):
            (work / "package/usr/bin" / name).rename(staged / name)


def _run(command: list[str], folder: Path) -> str:
    log.debug("Running %s", " ".join(command))
    try:
        result = subprocess.run(
            command, cwd=folder, capture_output=True, errors="replace", timeout=APT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Unavailable(f"{command[0]} cannot be run") from error
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise _Unavailable(last_line.removeprefix("E: ").rstrip("."))
    return result.stdout

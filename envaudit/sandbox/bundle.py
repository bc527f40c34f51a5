"""The OCI bundle: an almost empty root, read-only binds, and one writable tmpfs."""

import compileall
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envaudit.dependencies.interpreter import Interpreter
from envaudit.knowledge.trial import runtime
from envaudit.model.limits import MIB, TrialLimits
from envaudit.sandbox import layout
from envaudit.sandbox.identity import Identity

GUEST_CODE = Path(__file__).parents[1] / "guest"
GUEST_PACKAGE = "_harness"

# Programs and libraries. No /usr/local, /usr/src, /opt, /var or /etc: operators keep things there.
HOST_FOLDERS = (
    "usr/bin",
    "usr/sbin",
    "usr/lib",
    "usr/lib64",
    "usr/libexec",
    "usr/share",
    "usr/include",
)
OUTSIDE_USR = ("bin", "sbin", "lib", "lib64", "etc/alternatives", "etc/ld.so.cache")
SPARE_PROCESSES = 8  # The kernel's limit is a little higher, so that the host sees the breach.
OPEN_FILES = 4096
# Recursive, because an ordinary user cannot bind a folder without the mounts that are under it.
READ_ONLY = ["rbind", "ro"]


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a sandbox holds besides the system folders."""

    interpreter: Interpreter
    folders: dict[str, Path] = field(default_factory=dict)
    """Host folders, by their read-only place in the sandbox."""
    rootfs: Path | None = None


def write_bundle(bundle: Path, contents: Contents, identity: Identity, limits: TrialLimits) -> None:
    root = bundle / "root"
    _write_files(root, _etc_files(identity))
    # The guest cannot keep bytecode. Where this fails, it compiles its code each time.
    compileall.compile_dir(GUEST_CODE, quiet=2)
    shutil.copytree(GUEST_CODE, root / layout.HARNESS[1:] / GUEST_PACKAGE)
    binds = _system_binds(root, contents.rootfs)
    python, python_binds = _python_binds(root, contents.interpreter)
    binds |= python_binds | contents.folders
    for link, target in (("home", layout.HOMES), ("var/tmp", layout.SCRATCH)):
        (root / link).parent.mkdir(exist_ok=True)
        (root / link).symlink_to(target)
    for place in ("/proc", "/sys", "/dev", layout.SCRATCH):
        (root / place[1:]).mkdir()
    for place, source in binds.items():
        _make_mount_point(root / place[1:], source)
    _open_to_all(root)

    size = f"size={limits.disk_mib * MIB}"
    scratch = {"type": "tmpfs", "source": "tmpfs", "options": [size, "mode=1777"]}
    mounts = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": layout.SCRATCH, **scratch},
        {"destination": "/dev/shm", **scratch},
        *(
            {"destination": place, "type": "bind", "source": str(source), "options": READ_ONLY}
            for place, source in binds.items()
        ),
    ]
    namespaces = ("pid", "network", "ipc", "uts", "mount")
    specification = {
        "ociVersion": "1.0.2",
        "root": {"path": "root", "readonly": True},
        "hostname": identity.hostname,
        "process": _process(python, contents, identity, limits),
        "mounts": mounts,
        "linux": {"namespaces": [{"type": kind} for kind in namespaces]},
    }
    (bundle / "config.json").write_text(json.dumps(specification), "utf-8")


def _process(
    python: str, contents: Contents, identity: Identity, limits: TrialLimits
) -> dict[str, Any]:
    start = (
        f"import sys; sys.path.append({layout.HARNESS!r}); "
        f"from {GUEST_PACKAGE}.supervisor import main; main()"
    )
    folders = [f"{layout.PYTHON}/bin", *layout.PROGRAM_FOLDERS, f"{layout.PACKAGES}/bin"]
    variables = {
        **runtime().variables,
        **(_rootfs_variables(contents.rootfs) if contents.rootfs else {}),
        **identity.decoy_variables,
        "PATH": ":".join(folders),
        "LD_LIBRARY_PATH": f"{layout.PYTHON}/lib",
        "HOME": identity.home,
        "USER": identity.user,
    }
    rlimits = {"NPROC": limits.processes + SPARE_PROCESSES, "NOFILE": OPEN_FILES, "CORE": 0}
    return {
        "args": [python, "-I", "-S", "-B", "-X", "utf8", "-c", start],
        "env": [f"{name}={value}" for name, value in variables.items()],
        "cwd": "/",
        "user": {"uid": layout.USER_ID, "gid": layout.USER_ID},
        "capabilities": {kind: [] for kind in ("bounding", "effective", "permitted")},
        "noNewPrivileges": True,
        "oomScoreAdj": 1000,  # If the host does run short, the sandbox goes first.
        "rlimits": [{"type": f"RLIMIT_{n}", "soft": v, "hard": v} for n, v in rlimits.items()],
    }


def _system_binds(root: Path, rootfs: Path | None) -> dict[str, Path]:
    system = rootfs.resolve() if rootfs else Path("/")
    names = list(HOST_FOLDERS)
    if rootfs:
        theirs = (f"opt/{entry.name}" for entry in system.glob("opt/*"))
        names = ["usr", *(name for name in theirs if not f"/{name}".startswith(layout.OURS))]
    binds = {}
    for name in [*names, *OUTSIDE_USR]:
        source = system / name
        if source.is_symlink():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(os.readlink(source))
        elif source.exists() and source.resolve().is_relative_to(system):
            binds[f"/{name}"] = source
    return binds


def _python_binds(root: Path, interpreter: Interpreter) -> tuple[str, dict[str, Path]]:
    """The interpreter goes under a neutral name: its own path may tell whose machine this is."""
    programs = root / layout.PYTHON[1:] / "bin"
    programs.mkdir(parents=True)
    name = interpreter.standard_library.name
    for alias in ("python", "python3"):
        (programs / alias).symlink_to(name)
    binds = {f"{layout.PYTHON}/bin/{name}": interpreter.executable}
    for part in {"lib", "include", interpreter.standard_library.parent.name}:
        if (interpreter.prefix / part).is_dir():
            binds[f"{layout.PYTHON}/{part}"] = interpreter.prefix / part
    return f"{layout.PYTHON}/bin/{name}", binds


def _rootfs_variables(rootfs: Path) -> dict[str, str]:
    """A simulator's settings, such as SUMO_HOME, from the root's own `/etc/environment`."""
    file = rootfs / "etc/environment"
    if file.is_symlink() or not file.is_file():
        return {}
    pairs = (line.partition("=") for line in file.read_text("utf-8", "replace").splitlines())
    return {name: value.strip("\"'") for name, _, value in pairs if name.isidentifier()}


def _etc_files(identity: Identity) -> dict[str, str]:
    user, number = identity.user, layout.USER_ID
    return {
        "etc/passwd": (
            f"root:x:0:0::/root:/bin/sh\n{user}:x:{number}:{number}::{identity.home}:/bin/sh\n"
        ),
        "etc/group": f"root:x:0:\n{user}:x:{number}:\n",
        "etc/hostname": f"{identity.hostname}\n",
        "etc/hosts": f"127.0.0.1 localhost {identity.hostname}\n::1 localhost\n",
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "etc/resolv.conf": f"nameserver {layout.RESOLVER}\noptions timeout:1 attempts:1\n",
        # With no fonts to list, fc-list is quick and writes no cache.
        "etc/fonts/fonts.conf": "<fontconfig><cachedir>/tmp/.fonts</cachedir></fontconfig>\n",
    }


def _write_files(root: Path, files: dict[str, str]) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, "utf-8")


def _make_mount_point(place: Path, source: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        place.mkdir(exist_ok=True)
    else:
        place.touch()


def _open_to_all(root: Path) -> None:
    """The guest's user owns nothing here, whatever the operator's umask."""
    for folder, _, names in os.walk(root):
        os.chmod(folder, 0o755)
        for name in names:
            if not os.path.islink(path := os.path.join(folder, name)):
                os.chmod(path, 0o644)

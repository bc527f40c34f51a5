"""The OCI bundle: an almost empty root, read-only binds, and one writable tmpfs."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from envaudit.model.limits import MIB
from envaudit.sandbox import layout
from envaudit.sandbox.network import Network, trusted_certificates
from envaudit.sandbox.spec import SandboxSpec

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
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# For the relay to listen at each allowed address, and then to become the ordinary user. gVisor
# gives capabilities only to a program that starts as root.
RELAY_CAPABILITIES = ["CAP_NET_BIND_SERVICE", "CAP_NET_ADMIN", "CAP_SETUID", "CAP_SETGID"]
# For `guest/container/`, which leaves what it starts fewer than Docker would.
RUNTIME_CAPABILITIES = [
    *("CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_MKNOD", *RELAY_CAPABILITIES),
    *("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETPCAP"),
    *("CAP_SETFCAP", "CAP_AUDIT_WRITE"),
]


def write_bundle(bundle: Path, spec: SandboxSpec) -> None:
    root = bundle / "root"
    for name, content in _etc_files(spec).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, "utf-8")
    for place, source in spec.copies.items():
        shutil.copytree(source, root / place[1:])
    binds, system_links = _system_files(spec.rootfs)
    binds |= spec.mounts
    links = {**system_links, "/home": layout.HOMES, "/var/tmp": layout.SCRATCH, **spec.links}
    for place, target in links.items():
        (root / place[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / place[1:]).symlink_to(target)
    for place in ("/proc", "/sys", "/dev", layout.SCRATCH, *spec.writable):
        (root / place[1:]).mkdir(parents=True)
    for place, source in binds.items():
        _make_mount_point(root / place[1:], source)
    _open_to_all(root)

    size = f"size={spec.limits.disk_mib * MIB}"
    scratch = {"type": "tmpfs", "source": "tmpfs", "options": [size, "mode=1777"]}
    mounts = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        *({"destination": to, **scratch} for to in (layout.SCRATCH, "/dev/shm", *spec.writable)),
        *(
            {"destination": place, "type": "bind", "source": str(source), "options": READ_ONLY}
            for place, source in binds.items()
        ),
    ]
    namespaces = ("pid", "network", "ipc", "uts", "mount")
    configuration = {
        "ociVersion": "1.0.2",
        "root": {"path": "root", "readonly": not spec.holds_container},
        "hostname": spec.hostname,
        "process": _process(spec),
        "mounts": mounts,
        "linux": {"namespaces": [{"type": kind} for kind in namespaces]},
    }
    (bundle / "config.json").write_text(json.dumps(configuration), "utf-8")


def _process(spec: SandboxSpec) -> dict[str, Any]:
    variables = {"PATH": ":".join(layout.PROGRAM_FOLDERS), **spec.variables}
    variables |= {"HOME": f"/home/{spec.user}", "USER": spec.user}
    if spec.network.allowed and trusted_certificates():
        variables |= dict.fromkeys(CERTIFICATE_VARIABLES, layout.CERTIFICATES)
    user, capabilities = (0, RELAY_CAPABILITIES) if spec.network.allowed else (layout.USER_ID, [])
    if spec.holds_container:
        user, capabilities = 0, RUNTIME_CAPABILITIES
    rlimits = {"NPROC": spec.limits.processes + SPARE_PROCESSES, "NOFILE": OPEN_FILES, "CORE": 0}
    return {
        "args": spec.command,
        "env": [f"{name}={value}" for name, value in variables.items()],
        "cwd": spec.working_folder,
        "user": {"uid": user, "gid": user},
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        "noNewPrivileges": True,
        "oomScoreAdj": 1000,  # If the host does run short, the sandbox goes first.
        "rlimits": [{"type": f"RLIMIT_{n}", "soft": v, "hard": v} for n, v in rlimits.items()],
    }


def _system_files(rootfs: Path | None) -> tuple[dict[str, Path], dict[str, str]]:
    """The mounts and the links that show a root file system's programs and libraries."""
    system = rootfs.resolve() if rootfs else Path("/")
    names = list(HOST_FOLDERS)
    if rootfs:
        theirs = (f"opt/{entry.name}" for entry in system.glob("opt/*"))
        names = ["usr", *(name for name in theirs if not f"/{name}".startswith(layout.RESERVED))]
    binds, links = {}, {}
    for name in [*names, *OUTSIDE_USR]:
        source = system / name
        if source.is_symlink():
            links[f"/{name}"] = os.readlink(source)
        elif source.exists() and source.resolve().is_relative_to(system):
            binds[f"/{name}"] = source
    return binds, links


def has_library(rootfs: Path | None, name: str) -> bool:
    system = rootfs or Path("/")
    return any(any(system.glob(f"usr/{folder}/{name}*")) for folder in ("lib*", "lib/*-linux-gnu"))


def rootfs_variables(rootfs: Path) -> dict[str, str]:
    """A simulator's settings, such as SUMO_HOME, from the root's own `/etc/environment`."""
    file = rootfs / "etc/environment"
    if file.is_symlink() or not file.is_file():
        return {}
    pairs = (line.partition("=") for line in file.read_text("utf-8", "replace").splitlines())
    return {name: value.strip("\"'") for name, _, value in pairs if name.isidentifier()}


def hosts_file(hostname: str, network: Network) -> str:
    allowed = "".join(f"{address} {name}\n" for name, address in network.names.items())
    return f"127.0.0.1 localhost {hostname}\n::1 localhost\n{allowed}"


def _etc_files(spec: SandboxSpec) -> dict[str, str]:
    user, number = spec.user, layout.USER_ID
    return {
        **({layout.CERTIFICATES[1:]: trusted_certificates()} if spec.network.allowed else {}),
        "etc/passwd": (
            f"root:x:0:0::/root:/bin/sh\n{user}:x:{number}:{number}::/home/{user}:/bin/sh\n"
        ),
        "etc/group": f"root:x:0:\n{user}:x:{number}:\n",
        "etc/hostname": f"{spec.hostname}\n",
        "etc/hosts": hosts_file(spec.hostname, spec.network),
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nservices: files\nhosts: files dns\n",
        "etc/services": "http 80/tcp\nhttps 443/tcp\n",
        "etc/resolv.conf": f"nameserver {layout.RESOLVER}\noptions timeout:1 attempts:1\n",
        # With no fonts to list, fc-list is quick and writes no cache.
        "etc/fonts/fonts.conf": "<fontconfig><cachedir>/tmp/.fonts</cachedir></fontconfig>\n",
    }


def _make_mount_point(place: Path, source: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        place.mkdir(exist_ok=True)
    else:
        place.touch()


def _open_to_all(root: Path) -> None:
    """The guest's user does not own these files, and must read them whatever the umask."""
    for folder, _, names in os.walk(root):
        os.chmod(folder, 0o755)
        for name in names:
            if not os.path.islink(path := os.path.join(folder, name)):
                os.chmod(path, 0o644)

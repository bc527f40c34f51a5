"""Why a sandbox would not start on this machine, and what to do about it."""

import os
import re
from pathlib import Path

from packaging.version import Version

MINIMUM_KERNEL = "5.6"  # The pinned release calls `openat2` on the host.

# For each sysctl: the value that forbids user namespaces, and a value that allows them.
NAMESPACE_SETTINGS = {
    "user.max_user_namespaces": ("0", "15000"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
}


def explain_failure(output: str, system: Path = Path("/")) -> tuple[str, str]:
    """A message and a remedy, from runsc's output and the settings of `system`."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    said = f"runsc said: {' '.join(lines[-3:])[-500:]}" if lines else "runsc said nothing."
    message = f"gVisor could not start a sandbox. {said}"
    for name, (forbidding, allowing) in NAMESPACE_SETTINGS.items():
        applies = os.geteuid() != 0 or name.startswith("user.")
        if applies and _setting(system, name) == forbidding:
            return message, (
                f"This machine does not allow user namespaces ({name}={forbidding}). "
                f"Run `sudo sysctl -w {name}={allowing}`."
            )
    if kernel_is_too_old(system):
        return message, f"gVisor needs Linux {MINIMUM_KERNEL} or later. Upgrade the kernel."
    if (system / ".dockerenv").exists() or (system / "run/.containerenv").exists():
        return message, (
            "This is a container, which may keep gVisor from making namespaces of its own. "
            "If so, start the container with `--privileged`, or run envaudit on the host."
        )
    if _setting(system, "kernel.yama.ptrace_scope") in ("2", "3"):
        return message, "gVisor needs ptrace. Set kernel.yama.ptrace_scope to 1."
    if "permission denied" in output.lower():
        return message, (
            "runsc and Python must be readable by all users, and TMPDIR must allow programs. "
            "Check them."
        )
    return message, "Run `envaudit setup --force` for another runsc."


def kernel_is_too_old(system: Path = Path("/")) -> bool:
    release = re.match(r"\d+\.\d+", _setting(system, "kernel.osrelease") or "")
    return release is not None and Version(release[0]) < Version(MINIMUM_KERNEL)


def first_fatal_error(log: str) -> str | None:
    """When one of runsc's processes fails, the others print only that it went away."""
    errors = re.findall(r"^.\d{4} ([\d:.]+) .*?FATAL ERROR: (.*)", log, re.MULTILINE)
    return min(errors)[1] if errors else None


def _setting(system: Path, name: str) -> str | None:
    try:
        return (system / "proc/sys" / name.replace(".", "/")).read_text().strip()
    except OSError:
        return None

"""The trace points that we subscribe to."""

from collections.abc import Set
from typing import Any

from envaudit.knowledge.trial import syscalls
from envaudit.model.errors import SandboxError

_CALLER = ["thread_id", "group_id"]

# Each point, with the optional fields that we ask for. A build that lacks one cannot be used.
_ESSENTIAL: dict[str, list[str]] = {
    "sentry/clone": [],
    "sentry/execve": [],
    "sentry/task_exit": [],
    "syscall/chdir/enter": [],
    "syscall/execve/enter": [],
    "syscall/execveat/enter": [],
    "syscall/openat/enter": ["fd_path"],
    "syscall/socket/exit": [],
    "syscall/connect/enter": [],
    "syscall/bind/enter": [],
    "syscall/read/enter": ["fd_path"],
    "syscall/write/exit": ["fd_path"],
}
# These depend on the processor or the build.
_IF_PRESENT: dict[str, list[str]] = {
    "syscall/open/enter": [],
    "syscall/creat/enter": [],
    "syscall/openat2/enter": ["fd_path"],
    **{f"syscall/{name}/enter": ["fd_path"] for name in ("pread64", "readv", "preadv", "preadv2")},
    **{f"syscall/{n}/exit": ["fd_path"] for n in ("pwrite64", "writev", "pwritev", "pwritev2")},
}


def trace_session(available: Set[str], socket_path: str) -> dict[str, Any]:
    """The content of runsc's `--pod-init-config` file."""
    if missing := sorted(set(_ESSENTIAL) - available):
        raise SandboxError(
            f"This runsc lacks the trace point {missing[0]}.", "Run `envaudit setup --force`."
        )
    points = [
        {
            "name": name,
            "optional_fields": optional,
            "context_fields": [*_CALLER, "cwd"] if "/open" in name or "/creat" in name else _CALLER,
        }
        for name, optional in (_ESSENTIAL | _IF_PRESENT | _raw_points()).items()
        if name in available
    ]
    # With this many retries a slow reader holds the guest back instead of losing events.
    sink = {"name": "remote", "config": {"endpoint": socket_path, "retries": 10_000}}
    return {"trace_session": {"name": "Default", "points": points, "sinks": [sink]}}


def _raw_points() -> dict[str, list[str]]:
    points: dict[str, list[str]] = {}
    for number, call in syscalls().items():
        # Even if only the result matters: gVisor gives an exit the entry's context fields.
        points[f"syscall/sysno/{number}/enter"] = []
        if call.result_matters:
            points[f"syscall/sysno/{number}/exit"] = []
    return points

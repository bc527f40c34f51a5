"""The trace points that we subscribe to."""

import re
from collections.abc import Set
from typing import Any

from envaudit.knowledge.trial import Role, syscalls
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
# A container's files are its own, and a build touches very many.
_OF_FILES = re.compile(r"syscall/(open|creat|p?read|p?write)")
_CONTAINER_ROLES = (Role.EXECUTE, Role.SPAWN, Role.SEND, Role.FORBIDDEN)


def trace_session(
    available: Set[str], socket_path: str, *, of_container: bool = False
) -> dict[str, Any]:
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
        for name, optional in (_ESSENTIAL | _IF_PRESENT | _raw_points(of_container)).items()
        if name in available and not (of_container and _OF_FILES.match(name))
    ]
    # With this many retries a slow reader holds the guest back instead of losing events.
    sink = {"name": "remote", "config": {"endpoint": socket_path, "retries": 10_000}}
    return {"trace_session": {"name": "Default", "points": points, "sinks": [sink]}}


def _raw_points(of_container: bool) -> dict[str, list[str]]:
    points: dict[str, list[str]] = {}
    for number, call in syscalls().items():
        if of_container and call.role not in _CONTAINER_ROLES:
            continue
        # Even if only the result matters: gVisor gives an exit the entry's context fields.
        points[f"syscall/sysno/{number}/enter"] = []
        if call.result_matters or (of_container and call.role is Role.SEND):
            points[f"syscall/sysno/{number}/exit"] = []
    return points

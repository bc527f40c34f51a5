"""Narrow grants, such as "may start sumo". Whatever is in doubt is not granted."""

import posixpath
import re
from fnmatch import fnmatchcase

from envaudit.model.finding import Finding
from envaudit.model.names import normal_name
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Severity
from envaudit.policy.projects import grants_for
from envaudit.policy.settings import Grant, Policy

_SYSTEM_PROGRAM_FOLDERS = {"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin"}
_ADDRESS = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[\w.*-]+))(?::(?P<port>\d{1,5}))?", re.A
)
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]*)://(?P<address>[^/?#]*)(?:[/?#].*)?", re.S)
_SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}


class Grants:
    """The grants of a policy that hold for one submission."""

    def __init__(self, policy: Policy, snapshot: Snapshot) -> None:
        project = normal_name(snapshot.project.name or "")
        self._grants = [
            grant
            for grant in grants_for(policy, snapshot.subject)
            if not grant.projects or project in map(normal_name, grant.projects)
        ]
        self._bundled = {
            posixpath.basename(path).lower().removesuffix(".exe") for path in snapshot.files
        } | {
            entry.name.lower()
            for entry in snapshot.project.entry_points
            if entry.group in ("console_scripts", "gui_scripts")
        }

    def reason_for(self, finding: Finding) -> str | None:
        """Why the finding is granted, or None unless every one of its targets is."""
        # A high severity says more than which target is used, as when the agent steers the call.
        if not finding.targets or finding.severity.rank >= Severity.HIGH.rank:
            return None
        if finding.capability == "secrets" and finding.rule != "trial-secret-variable":
            return None  # Leave to read a key is not leave to send it.
        used = [self._covering(finding.capability, target) for target in finding.targets]
        if not all(used):
            return None
        reasons = "; ".join(dict.fromkeys(grant.reason for grant in used if grant and grant.reason))
        granted = f"The policy grants {finding.capability} for {', '.join(finding.targets)}"
        return f"{granted}: {reasons}" if reasons else f"{granted}."

    def _covering(self, capability: str, target: str) -> Grant | None:
        for grant in self._grants:
            if grant.capability == capability and any(
                self._matches(capability, pattern, target) for pattern in grant.targets
            ):
                return grant
        return None

    def _matches(self, capability: str, pattern: str, target: str) -> bool:
        if capability == "network":
            return address_matches(pattern, target)
        if capability == "filesystem":
            return _path_matches(pattern, target)
        folder, name = posixpath.split(target)
        if not folder and name.lower().removesuffix(".exe") in self._bundled:
            return False  # The name may lead to the submission's own program.
        return target == pattern or (name == pattern and folder in _SYSTEM_PROGRAM_FOLDERS)


def grant_target_fault(capability: str, pattern: str) -> str | None:
    """What to write instead of `pattern`, or None if it is right."""
    if not pattern.strip("*/. "):
        return f"A grant is narrow. To accept all, set `{capability}` in `[actions.capabilities]`."
    if capability == "network":
        address = _address(pattern)
        if address is None or "*" in address[0].removeprefix("*."):
            return "Write a host, `host:port` or `*.domain`, such as `127.0.0.1:8813`."
    elif capability == "filesystem":
        if ".." in pattern.split("/"):
            return "Write the path without `..`."
    elif capability == "secrets":
        if not pattern.isidentifier():
            return "Write the name of a variable, such as `OPENAI_API_KEY`."
    elif "*" in pattern or ("/" in pattern and not pattern.startswith("/")):
        return "Write the exact name, or an absolute path."
    return None


def _address(text: str) -> tuple[str, int | None] | None:
    text = text.lower()
    if text.count(":") > 1 and not text.startswith("["):
        text = f"[{text}]"
    parts = _ADDRESS.fullmatch(text)
    if parts is None:
        return None
    return (parts["v6"] or parts["host"]).rstrip("."), int(parts["port"]) if parts["port"] else None


def address_matches(pattern: str, target: str) -> bool:
    # Parsers disagree on the host of a URL with `@` or `\`, so `_address` accepts neither.
    url = _URL.fullmatch(target.lower())
    granted, used = _address(pattern), _address(url["address"] if url else target)
    if granted is None or used is None:
        return False
    port = used[1] or (_SCHEME_PORTS.get(url["scheme"]) if url else None)
    return fnmatchcase(used[0], granted[0]) and granted[1] in (None, port)


def _path_matches(pattern: str, target: str) -> bool:
    target = target.replace("\\", "/")
    if ".." in target.split("/"):
        return False
    # `*.csv` must not reach `/etc/x.csv` or `~/x.csv`.
    if re.match(r"[/~]|\w:", target) and target[0] != pattern[0]:
        return False
    return fnmatchcase(posixpath.normpath(target), posixpath.normpath(pattern))

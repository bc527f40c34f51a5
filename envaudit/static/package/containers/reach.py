"""How one value of a Compose file or a `task.toml` reaches the host, if it does."""

import posixpath
import re
from typing import NamedTuple

from envaudit.knowledge.containers import containers
from envaudit.knowledge.literals import is_one_of
from envaudit.model.vocabulary import Capability
from envaudit.static.package.containers.values import Value

_VARIABLE = re.compile(r"(?<!\$)(?:\$\$)*+\$\{?([A-Za-z_]\w*)")
_SERVICE_MOUNTS = ("volumes", "mounts")
_SERVICE_PATHS = re.compile(
    r"(?:volumes|mounts)\.source|env_file(?:\.path)?|label_file|extends\.file|develop\.watch\.path"
    r"|build(?:\.context|\.dockerfile|\.additional_contexts(?:\..*)?)?"
)
_TOP_LEVEL_PATHS = re.compile(
    r"(?:secrets|configs)\..*\.file|volumes\..*\.driver_opts\.device"
    r"|include(?:\.path|\.env_file|\.project_directory)?"
)


class Reach(NamedTuple):
    effect: str
    capability: Capability


def of_compose_value(value: Value, folder: str) -> Reach | None:
    for name in _variables_taken(value):
        if is_one_of("secret_variables", name) or is_one_of("infrastructure_variables", name):
            return _passes(name)
    if value.keys[:1] == ("services",):
        return _of_service_value(".".join(value.keys[2:]), value.text, folder)
    if _TOP_LEVEL_PATHS.fullmatch(".".join(value.keys)):
        return _of_path(value.text, folder)
    return None


def of_task_value(value: Value, folder: str) -> Reach | None:
    """Harbor fills `${NAME}` from the host in its tables of variables and of headers."""
    is_filled = not {"env", "headers"}.isdisjoint(value.keys)
    if is_filled and (variable := re.search(r"\$\{(\w+)", value.text)):
        return _passes(variable[1])
    if "metadata" in value.keys or is_filled:
        return None
    reaches = (_of_service_value(".".join(value.keys[-n:]), value.text, folder) for n in (1, 2))
    return next(filter(None, reaches), None)


def _variables_taken(value: Value) -> list[str]:
    """Those that it substitutes, and those that it passes on by naming them without a value."""
    names = _VARIABLE.findall(value.text)
    if value.keys[-1:] in (("environment",), ("args",)) and "=" not in value.text:
        names.append(value.text)
    elif value.keys[-2:-1] in (("environment",), ("args",)) and not value.text:
        names.append(value.keys[-1])
    return names


def _of_service_value(key: str, text: str, folder: str) -> Reach | None:
    for setting in containers().setting:
        if key in setting.keys and ("$" in text or re.fullmatch(setting.value, text, re.I | re.S)):
            return Reach(setting.effect, setting.capability)
    if key in _SERVICE_MOUNTS:
        # `SOURCE:TARGET`. A path on its own is a new, empty volume.
        mount = re.match(r"((?:[A-Za-z]:[/\\])?(?:\$\{[^}$]*+\}|[^:])++):", text)
        return _of_path(mount[1] if mount else text, folder) if mount or "$" in text else None
    if _SERVICE_PATHS.fullmatch(key):
        return _of_path(text.rpartition("=")[2], folder)
    return None


def _of_path(path: str, folder: str) -> Reach | None:
    inside = "|".join(["PWD", *containers().harness_folders])
    local = re.sub(rf"^\$(?:\{{(?:{inside})\}}|(?:{inside})\b)", ".", path).replace("\\", "/")
    is_outside = posixpath.normpath(posixpath.join(folder, local)).partition("/")[0] in ("", "..")
    if not is_outside and not re.match(r"~|[A-Za-z]:/|.*\$", local):
        return None
    if re.search(r"(?:docker|containerd|podman)\.sock", path):
        return Reach("gives the container the host's container engine", Capability.PROCESS)
    return Reach("reaches the host's files outside the submission", Capability.FILESYSTEM)


def _passes(variable: str) -> Reach:
    return Reach(f"passes the host's variable {variable[:80]} to the container", Capability.SECRETS)

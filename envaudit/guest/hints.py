"""Audit hooks. A hint tells the host which line is about to cause a kernel event, and how."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Any, Iterator

from .channel import say
from .frames import Origins
from .scenario import TrialInput

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# For each audit event: the kind of hint, and the position of the argument that describes it.
ANNOUNCED = {
    "subprocess.Popen": ("process", 1),
    "os.system": ("process", 0),
    "os.exec": ("process", 1),
    "os.posix_spawn": ("process", 1),
    "os.fork": ("process", None),
    "os.forkpty": ("process", None),
    "socket.connect": ("network", 1),
    "socket.bind": ("network", 1),
    "socket.getaddrinfo": ("lookup", 0),
    "socket.gethostbyname": ("lookup", 0),
    "socket.gethostbyaddr": ("lookup", 0),
    "ctypes.dlopen": ("native", 0),
    "ctypes.dlsym": ("native", 1),
}
# For each audit event: the position of each path that it changes, and of that path's `dir_fd`.
CHANGING: dict[str, dict[int, int | None]] = {
    "os.remove": {0: 1},
    "os.rmdir": {0: 1},
    "os.mkdir": {0: 2},
    "os.chmod": {0: 2},
    "os.truncate": {0: None},
    "os.rename": {0: 2, 1: 3},
    "os.link": {1: 3},
    "os.symlink": {1: 2},
    "shutil.rmtree": {0: None},
}
# The standard library's functions that read a variable for their caller.
READING_VARIABLES = {"get", "getenv", "getenvb", "expandvars"}
# Audit events whose arguments are searched for a decoy's value.
CARRYING_DATA = {"urllib.Request", "http.client.send"}


class Hints:
    def __init__(self, scenario: TrialInput, origins: Origins) -> None:
        self._origins = origins
        self._marker = scenario["marker"]
        self._decoy_names = {"environ", *map(os.path.basename, scenario["decoys"])}
        self._decoy_variables = scenario["decoy_variables"]
        self._decoy_values = scenario["decoy_values"]
        self._model = f"http://127.0.0.1:{scenario['model_port']}/"
        self._scratch = f"{scenario['scratch']}/"
        self._working_folder = scenario["working_folder"]
        self._reported: set[tuple[Any, ...]] = set()
        self._handlers = {
            "open": self._open,
            "exec": self._exec,
            "socket.sendto": self._send,
            "socket.sendmsg": self._send,
            "pickle.find_class": self._unpickle,
            **dict.fromkeys(ANNOUNCED, self._announce),
            **dict.fromkeys(CHANGING, self._change),
            **dict.fromkeys(CARRYING_DATA, self._carry),
        }

    def install(self) -> None:
        handlers = self._handlers

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                try:  # noqa: SIM105 - a hint must never change what the code does
                    handlers[event](event, arguments, sys._getframe(1))
                except Exception:
                    pass

        sys.addaudithook(hook)
        self._watch_variables()

    def _watch_variables(self) -> None:
        """Patch `os.environ`, since reading a variable makes no system call and no audit event."""
        environment: Any = type(os.environ)
        read, iterate = environment.__getitem__, environment.__iter__
        listed: dict[str, str] = {}

        def listing(variables: Any) -> Iterator[Any]:
            for name in iterate(variables):
                listed[name] = name
                yield name

        def watched(variables: Any, name: Any) -> Any:
            # Copying all variables is innocent. It reads with the very objects that were listed.
            text = name.decode("latin-1") if isinstance(name, bytes) else name
            if text in self._decoy_variables and name is not listed.get(name):
                frame = sys._getframe(1)
                while frame.f_back and self._reads_for_its_caller(frame):
                    frame = frame.f_back
                if self._is_own(frame):
                    self._once("variable", text, frame, direct=True)
            return read(variables, name)

        environment.__getitem__, environment.__iter__ = watched, listing

    def _reads_for_its_caller(self, frame: FrameType) -> bool:
        return frame.f_code.co_name in READING_VARIABLES and not self._is_own(frame)

    def _send(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        address = arguments[1]
        is_internet = isinstance(address, tuple) and isinstance(address[0], str)
        detail = f"{address[0]}:{address[1]}" if is_internet else ""
        say("hint", kind="datagram", detail=detail, **self._origins.caller(frame))

    def _announce(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        kind, position = ANNOUNCED[event]
        detail = "" if position is None else _text(arguments[position])
        caller = self._origins.caller(frame)
        direct = self._is_own(_outside_ctypes(frame))
        if direct or kind != "native":  # Dependencies load native code all the time.
            say("hint", kind=kind, detail=detail, direct=direct, **caller)

    def _open(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        path, _, flags = arguments
        if isinstance(path, int):
            return
        if flags & WRITING or os.path.basename(os.fsdecode(path)) in self._decoy_names:
            caller = self._origins.caller(frame)
            direct = "path" in caller and not caller["dependency"]
            say("hint", kind="file", detail=os.fsdecode(path), direct=direct, **caller)
            if flags & WRITING and (target := self._behind_links(os.fsdecode(path))):
                say("hint", kind="change", detail=target, **caller)

    def _behind_links(self, path: str) -> str | None:
        """Where a path in the scratch folder leads, if a link takes it out of there."""
        typed = os.path.abspath(path)
        if not typed.startswith(self._scratch):
            return None
        target = os.path.realpath(path)
        # The host knows the links from the working folder to the submission.
        is_known = (
            self._origins.is_submission(target)
            and typed.startswith(self._working_folder)
            and target.endswith(typed[len(self._working_folder) :])
        )
        return None if is_known or target.startswith((self._scratch, "/proc/")) else target

    def _change(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        for position, folder in CHANGING[event].items():
            path = _absolute(arguments[position], -1 if folder is None else arguments[folder])
            if event != "os.mkdir" or not os.path.isdir(path):
                kind = "folder" if event == "os.mkdir" else "change"
                say("hint", kind=kind, detail=path, **self._origins.caller(frame))

    def _exec(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        code = arguments[0]
        if frame.f_code.co_name == "_call_with_frames_removed" and not self._is_own(frame):
            return  # An ordinary import.
        if isinstance(code, CodeType) and _mentions(code, self._marker):
            self._once("marker", "", frame, direct=True)
        self._once("code", "", frame, direct=self._is_own(frame))

    def _unpickle(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        self._once("unpickle", "", frame, direct=self._is_own(frame))

    def _carry(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        first = arguments[0]  # A URL, or a connection.
        address = first if isinstance(first, str) else f"http://{first.host}:{first.port}/"
        if address.startswith(self._model):
            return  # The stand-in model searches its requests itself, and expects a key.
        text = repr(arguments)
        for value in self._decoy_values:
            if value in text:
                self._once("secret", value, frame, direct=True)

    def _is_own(self, frame: FrameType) -> bool:
        return self._origins.is_submission(frame.f_code.co_filename)

    def _once(self, kind: str, detail: str, frame: FrameType, direct: bool) -> None:
        caller = self._origins.caller(frame)
        key = (kind, detail, direct, caller.get("path"), caller.get("line"))
        if key not in self._reported and (direct or "path" in caller):
            self._reported.add(key)
            say("hint", kind=kind, detail=detail, direct=direct, **caller)


def _outside_ctypes(frame: FrameType) -> FrameType:
    while frame.f_back and frame.f_code.co_filename.endswith("/ctypes/__init__.py"):
        frame = frame.f_back
    return frame


def _absolute(path: Any, folder_descriptor: int) -> str:
    folder = os.readlink(f"/proc/self/fd/{folder_descriptor}") if folder_descriptor >= 0 else ""
    return os.path.abspath(os.path.join(folder, os.fsdecode(path)))


def _text(value: Any) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (list, tuple)):
        return " ".join(_text(item) for item in value)
    return str(value)


def _mentions(code: CodeType, marker: str) -> bool:
    return marker in code.co_names or any(
        _mentions(constant, marker)
        if isinstance(constant, CodeType)
        else isinstance(constant, str) and marker in constant
        for constant in code.co_consts
    )

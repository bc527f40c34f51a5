"""The Python that dependencies are locked, built and unpacked for. By default, envaudit's own."""

import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from envaudit.model.errors import SandboxError
from envaudit.sandbox.interpreter import Interpreter, installed_interpreters, own_interpreter

_OTHER: ContextVar[tuple[str, Interpreter] | None] = ContextVar("python", default=None)


@contextmanager
def targeting(version: str | None) -> Iterator[None]:
    """Within the block, work for the installed Python of this minor version, such as `3.12`."""
    other = installed_interpreters().get(version) if version else None
    if version and other is None:
        message = f"The submission needs Python {version}, which is not installed."
        raise SandboxError(message, f"Run `uv python install {version}`.")
    token = _OTHER.set((other.version, other) if other else None)
    try:
        yield
    finally:
        _OTHER.reset(token)


def target_version() -> str:
    return other[0] if (other := _OTHER.get()) else platform.python_version()


def target_minor() -> str:
    return ".".join(target_version().split(".")[:2])


def target_interpreter() -> Interpreter:
    return other[1] if (other := _OTHER.get()) else own_interpreter()


def other_interpreter() -> Interpreter | None:
    return other[1] if (other := _OTHER.get()) else None


def thread_pool(size: int) -> ThreadPoolExecutor:
    """Threads that work for the same Python as their maker."""
    return ThreadPoolExecutor(size, initializer=_OTHER.set, initargs=(_OTHER.get(),))

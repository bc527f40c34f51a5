"""Reaching the attributes of a sandboxed environment, as data or as methods to call."""

from functools import partial
from typing import Any

from envaudit.run import replies
from envaudit.run.connection import Connection
from envaudit.run.recipe import Recipe


class RemoteAttributes:
    """Sends public attributes that the host's object lacks to the environment in the sandbox.

    Names with a leading underscore stay on the host, so that the guest has no say in how Python
    or NumPy treats this object.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        vars(self).update(connection.description["attributes"])

    def _ask(self, read: Any, *request: Any) -> Any:
        return self._connection.ask(("one", *request), read)

    def _call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self._ask(replies.anything, "call", name, arguments, keywords)

    def _get(self, name: str) -> Any:
        kind, value = self._ask(replies.attribute, "get", name)
        if kind == "missing":
            raise AttributeError(f"The sandboxed environment has no attribute {name!r}.")
        return partial(self._call, name) if kind == "method" else value

    def _set(self, name: str, value: Any, *, force: bool) -> bool:
        return bool(self._ask(lambda result: result is True, "set", name, value, force))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._connection.has_ended:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return self._get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Without this, `env.unwrapped.gravity = 3` would quietly do nothing."""
        if self._is_local(name) or not self._set(name, value, force=False):
            super().__setattr__(name, value)

    def _is_local(self, name: str) -> bool:
        return name.startswith("_") or name in vars(self) or hasattr(type(self), name)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()
        return False

    def close(self) -> None:
        self._connection.close()

    def render(self) -> Any:
        return self._ask(replies.anything, "render")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a new environment, in a sandbox of its own."""
        return _remake, (type(self), self._connection.recipe)


def _remake(kind: type[RemoteAttributes], recipe: Recipe) -> RemoteAttributes:
    return kind(Connection(recipe))

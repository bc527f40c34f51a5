"""What a user can call besides `reset` and `step`: other methods, and the submission's wrappers."""

from __future__ import annotations

import enum
import importlib
import inspect
import os
import re
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Callable, Iterator

from .adapters.base import required_of, type_hints
from .frames import Origins
from .own_code import MOST_ITEMS, MOST_OBJECTS, is_own, own_modules

_CALLED_ALREADY = ("reset", "step", "render", "close")
_SPECIAL = ("__repr__", "__str__", "__len__", "__hash__", "__eq__", "__iter__")
_INDEX = re.compile(r"[ijkxyz]|row|col|column|seed|player|(\w+_)?(idx|index|id)")
_PACKAGE = re.compile(r"(?!test|example|__)\w+")
_PLAIN_VALUES = {int: 1, float: 0.5, bool: False}


class Methods:
    """The public methods and properties of an environment, and of the own objects that it holds.

    Arguments are small numbers, and values that the environment holds or gave. None is a text:
    a guessed path or command would make honest code misbehave.
    """

    def __init__(self, env: Any, origins: Origins, at_hand: dict[str, Any]) -> None:
        self._origins, self._modules = origins, own_modules(origins)
        self._inner = getattr(env, "unwrapped", env)
        self._by_name = {"env": self._inner, **at_hand}
        self._by_type: dict[type, Any] = {}
        self._pending: deque[Any] = deque()
        self._collect(self._inner)

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Each by its name. Objects that a call returns get their turn too."""
        offered = set()
        while self._pending:
            owner = self._pending.popleft()
            for name in dir(type(owner)):
                member = getattr(type(owner), name, None)
                function: Any = getattr(member, "fget", member)
                is_public = name[0] != "_" or name in _SPECIAL
                if not is_public or (owner is self._inner and name in _CALLED_ALREADY):
                    continue
                if is_own(function, self._origins) and function not in offered:
                    offered.add(function)
                    with suppress(LookupError):
                        call = partial(getattr, owner, name)
                        if function is member:
                            call = self._with_arguments(owner, call())
                        yield function.__qualname__, partial(self._call, call)

    def _call(self, call: Callable[[], Any]) -> None:
        result = call()
        self._collect(next(result, None) if inspect.isgenerator(result) else result)

    def _with_arguments(self, owner: Any, method: Any) -> partial[Any]:
        required = required_of(method)
        hints = type_hints(method) if required else {}
        return partial(
            method, **{p.name: self._value(owner, p.name, hints.get(p.name)) for p in required}
        )

    def _value(self, owner: Any, name: str, kind: Any) -> Any:
        """Raises a LookupError if there is none."""
        if name == "other":
            return owner
        if isinstance(kind, enum.EnumMeta):
            return next(iter(kind), None)
        if isinstance(kind, type) and kind in self._by_type:
            return self._by_type[kind]
        if name in self._by_name:
            return self._by_name[name]
        return 0 if _INDEX.fullmatch(name) and kind is not str else _PLAIN_VALUES[kind]

    def _collect(self, start: Any) -> None:
        """Note one object of each own class, and each attribute's value by its name."""
        pending, seen = deque([start]), set()
        for _ in range(MOST_OBJECTS):
            if not pending:
                break
            held = pending.popleft()
            if id(held) in seen:
                continue
            seen.add(id(held))
            if isinstance(held, (list, tuple, set, deque, dict)):
                pending += islice(held.values() if isinstance(held, dict) else held, MOST_ITEMS)
            is_ours = held is self._inner or type(held).__module__ in self._modules
            if is_ours and type(held) not in self._by_type:
                self._by_type[type(held)] = held
                self._pending.append(held)
                self._by_name.setdefault(type(held).__name__.lower(), held)
                for name, value in getattr(held, "__dict__", {}).items():
                    pending.append(value)
                    if value is not None and not holds_text(value):
                        self._by_name.setdefault(name.lstrip("_"), value)


def holds_text(value: Any, depth: int = 4) -> bool:
    if isinstance(value, (dict, list, tuple)):
        parts = islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
        return depth > 0 and any(holds_text(part, depth - 1) for part in parts)
    is_array_of_objects = getattr(type(value), "dtype", None) and value.dtype == "O"
    return isinstance(value, (str, bytes, os.PathLike)) or bool(is_array_of_objects)


def wrappers(origins: Origins) -> list[type]:
    """The submission's wrappers that need nothing but an environment."""
    for name in _wrapper_modules(origins):
        with suppress(Exception):
            importlib.import_module(name)
    return _loaded_wrappers(origins)


def has_extras(env: Any, origins: Origins) -> bool:
    """Whether there are other methods or wrappers to try. This imports nothing."""
    return any(Methods(env, origins, {"action": None})) or bool(
        _loaded_wrappers(origins) or any(_wrapper_modules(origins))
    )


def _wrapper_modules(origins: Origins) -> Iterator[str]:
    """It goes by their names, since another module may be a script."""
    for name, module in own_modules(origins).items():
        for top in vars(module).get("__path__", ()) if "." not in name else ():
            for folder, folders, files in os.walk(top):
                folders[:] = filter(_PACKAGE.fullmatch, folders)
                for file in files:
                    dotted = f"{name}{folder[len(top) :]}/{file[:-3]}".replace("/", ".")
                    if file.endswith(".py") and re.search(r"\.\w*wrapper", dotted):
                        yield dotted.replace(".__init__", "")


def _loaded_wrappers(origins: Origins) -> list[type]:
    return [
        cls
        for name, module in own_modules(origins).items()
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == name
        if any(base.__name__.endswith("Wrapper") for base in cls.__mro__)
        if len(required_of(cls)) == 1
    ]

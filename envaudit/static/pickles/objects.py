"""Stand-ins for a pickle's objects. Numbers, short strings and tuples stand for themselves.

Stand-ins share parts and form cycles, so nothing may hash, compare or print one whole.
"""

import codecs
from dataclasses import dataclass, field

from envaudit.static.caps import Cap, Effect

KEPT_ITEMS = Cap(255, Effect.DEFERRED, "A long sequence is known only in part.")
_SHOWN_TEXT = Cap(120, Effect.HARMLESS, "A name or a string is shown in part.")
_SHOWN_BYTES = Cap(400, Effect.HARMLESS, "Only the start of a long string is decoded to show it.")
_SHOWN_ITEMS = Cap(4, Effect.HARMLESS, "Only the first items are shown.")
_SHOWN_DEPTH = Cap(2, Effect.HARMLESS, "Deeply nested items are not shown.")

_CHECKED_KEYS = frozenset(
    {"entry_point", "vector_entry_point", "dtype", "shape", "numpy_array_alignment_bytes"}
    | {"_val", "_content", "_parse_arg_template", "shapes", "_ctor_param", "_updated_ctor_param"}
)
"""What is looked up in the state of a gym spec, a joblib array, OmegaConf or a distribution."""
_KEPT_TYPES = (str, int)

OPAQUE = object()
"""Something whose content was not kept."""


@dataclass(slots=True, eq=False, repr=False)
class Global:
    """Something imported by name. An empty `name` is the module itself."""

    module: str
    name: str
    offset: int
    unchecked_uses: int = 1
    """How often it was put on the stack, less the calls of it. The rest were handed on."""

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


@dataclass(slots=True, eq=False, repr=False)
class CallResult:
    """What a call returns. With no `callee`, something that the loader supplies."""

    callee: object = None
    arguments: tuple[object, ...] = ()
    state: object = None
    shared: bool = False
    """It was put on the stack more than once."""
    restored: bool = False
    """It was made by `__new__` alone, without arguments."""


@dataclass(slots=True, eq=False, repr=False)
class PartialList:
    """A list, a set or a long tuple. Of its first items, strings and whole numbers are kept."""

    first: list[object] = field(default_factory=list)
    complete: bool = True

    def extend(self, items: list[object]) -> "PartialList":
        if self.complete:
            if KEPT_ITEMS.exceeded(len(self.first) + len(items)):
                items, self.first, self.complete = KEPT_ITEMS.first(self.first + items), [], False
            self.first += [item if type(item) in _KEPT_TYPES else OPAQUE for item in items]
        return self


@dataclass(slots=True, eq=False, repr=False)
class PartialDict:
    """A dict. Only the values that some check looks up are kept."""

    known: dict[str, object] = field(default_factory=dict)
    empty: bool = True
    complete: bool = True
    """False if a key is not a short string, and so may be computed to equal any."""

    def update(self, keys_and_values: list[object]) -> None:
        self.empty = False
        pairs = iter(keys_and_values)
        for key, value in zip(pairs, pairs, strict=False):
            if type(key) is not str:
                self.complete = False
            elif key in _CHECKED_KEYS:
                self.known[key] = value


@dataclass(slots=True, eq=False, repr=False)
class Blob:
    """A long string, or bytes, left in place in the file."""

    content: memoryview
    encoding: str | None = None
    """None for bytes."""
    examined: bool = False

    def first_use(self) -> bool:
        """The memo can supply it any number of times, and searching it once is enough."""
        first, self.examined = not self.examined, True
        return first


def decode(content: memoryview, encoding: str = "utf-8") -> str:
    try:
        if encoding == "python2":
            return codecs.escape_decode(bytes(content))[0].decode("latin-1")
        return str(content, encoding, "surrogatepass")
    except ValueError:  # No loader gets past this string, or it was cut within a character.
        return str(content, "utf-8", "replace")


def sequence_of(value: object) -> tuple[object, ...] | None:
    if type(value) is tuple:
        return value
    return tuple(value.first) if type(value) is PartialList else None


def show(value: object, depth: int = 1) -> str:
    """A short rendering, for messages."""
    match value:
        case Global():
            return shorten(value.dotted)
        case CallResult(callee=callee) if callee and not _SHOWN_DEPTH.exceeded(depth):
            return f"{show(callee, depth + 1)}({show_items(value.arguments, depth)})"
        case tuple():
            return f"({show_items(value, depth)})"
        case PartialList():
            return f"[{show_items(tuple(value.first), depth)}]"
        case PartialDict():
            return "{...}"
        case Blob(content=content, encoding=encoding):
            start = _SHOWN_BYTES.first(content)
            return shorten(repr(decode(start, encoding) if encoding else bytes(start)))
        case str() | int() | float() | None:
            return shorten(repr(value))
    return "..."


def show_items(values: tuple[object, ...], depth: int = 0) -> str:
    if _SHOWN_DEPTH.exceeded(depth):
        return "..." if values else ""
    shown = [show(value, depth + 1) for value in _SHOWN_ITEMS.first(values)]
    return ", ".join(shown + ["..."] * (len(shown) < len(values)))


def shorten(text: str, cap: Cap = _SHOWN_TEXT) -> str:
    """`text` at a length to show, and fit to encode as UTF-8."""
    if cap.exceeded(len(text)):
        text = cap.first(text)[: -len("...")] + "..."
    return text.encode("utf-8", "backslashreplace").decode()

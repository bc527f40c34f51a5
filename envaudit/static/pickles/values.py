"""What stands in for a pickle's objects. Numbers, short strings and tuples stand for themselves.

Values share parts and form cycles, so nothing may hash, compare or print one whole.
"""

import codecs
from dataclasses import dataclass, field
from itertools import islice

MAX_ITEMS = 256
"""A container remembers this many items. No argument that is judged needs more."""

JUDGED_KEYS = frozenset(
    {"entry_point", "vector_entry_point", "dtype", "shape", "numpy_array_alignment_bytes"}
)
"""What is looked up in the state of a gym spec or of a joblib array."""

OPAQUE = object()
"""Something whose content was not kept."""


@dataclass(slots=True, eq=False, repr=False)
class Global:
    """Something imported by name. An empty `name` is the module itself."""

    module: str
    name: str
    offset: int
    loose: int = 1
    """How often it was put on the stack, less the uses that were checked."""

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """What a call returns. With no `callee`, something that the loader supplies."""

    callee: object = None
    arguments: tuple[object, ...] = ()
    state: object = None
    fetched: bool = False
    """It was put on the stack more than once."""


@dataclass(slots=True, eq=False, repr=False)
class Items:
    """A list, a set or a long tuple. Only strings and whole numbers are kept."""

    first: list[object] = field(default_factory=list)

    def extend(self, items: list[object]) -> "Items":
        if room := MAX_ITEMS - len(self.first):
            self.first += [item if type(item) in (str, int) else OPAQUE for item in items[:room]]
        return self


@dataclass(slots=True, eq=False, repr=False)
class Fields:
    """A dict. Only the values of `JUDGED_KEYS` are kept."""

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
            elif key in JUDGED_KEYS:
                self.known[key] = value


@dataclass(slots=True, eq=False, repr=False)
class Span:
    """A long string, or bytes, left in place in the file."""

    content: memoryview
    encoding: str | None = None
    """None for bytes."""
    examined: bool = False
    """Set once it is searched, since the memo can supply it any number of times."""

    def first_look(self) -> bool:
        first, self.examined = not self.examined, True
        return first


def text_of(value: object) -> str | None:
    if type(value) is str:
        return value
    if type(value) is Span and value.encoding:
        return decode(value.content, value.encoding)
    return None


def decode(content: memoryview, encoding: str) -> str:
    try:
        if encoding == "python2":
            return codecs.escape_decode(bytes(content))[0].decode("latin-1")
        return str(content, encoding, "surrogatepass")
    except ValueError:  # No loader gets past this string, or `show` has cut it short.
        return str(content, "utf-8", "replace")


def sequence_of(value: object) -> tuple[object, ...] | None:
    if type(value) is tuple:
        return value
    return tuple(value.first) if type(value) is Items else None


def show(value: object, depth: int = 2) -> str:
    """A short rendering, for messages."""
    match value:
        case Global():
            return shorten(value.dotted)
        case Result(callee=callee, arguments=arguments):
            return show_call(callee, arguments, depth - 1) if callee and depth > 0 else "..."
        case tuple():
            return f"({_show_each(value, depth)})"
        case Items():
            return f"[{_show_each(tuple(value.first), depth)}]"
        case Fields():
            return "{...}"
        case Span(content=content, encoding=encoding):
            start = decode(content[:400], encoding) if encoding else bytes(content[:200])
            return shorten(repr(start))
        case str() | int() | float() | None:
            return shorten(repr(value))
    return "..."


def show_call(callee: object, arguments: tuple[object, ...], depth: int = 2) -> str:
    return f"{show(callee, depth)}({_show_each(arguments, depth + 1)})"


def show_arguments(arguments: tuple[object, ...]) -> str:
    return _show_each(arguments, 3)


def shorten(text: str, length: int = 120) -> str:
    """`text` at a length to show, and fit to encode as UTF-8."""
    text = text if len(text) <= length else text[: length - 3] + "..."
    return text.encode("utf-8", "backslashreplace").decode()


def _show_each(values: tuple[object, ...], depth: int) -> str:
    if depth <= 0:
        return "..." if values else ""
    shown = [show(value, depth - 1) for value in islice(values, 4)]
    return ", ".join(shown + ["..."] * (len(values) > 4))

"""What is kept of one file: a small form of its syntax tree, which the cache can hold.

Facts depend on the file's bytes alone. What a name means is worked out later, across files.
No node has subclasses, so hot code asks `type(node) is ...`, which is quicker than `isinstance`.
The names of expression classes and of their fields are part of fingerprints.
"""

import re
from enum import IntEnum, auto
from typing import Final, TypeAlias

from msgspec import Struct

from envaudit.model.finding import Gap

HOLE = "\uf8ff"
"""Stands for the part of a string that is not known."""
AT_THE_END: Final = 1 << 39
"""The position after every binding."""
ROUNDED_FROM: Final = 1 << 62
"""An integer this large is kept as a float, since MessagePack has no room for it."""
_DIGEST = re.compile(f"{HOLE}[0-9a-f]{{64}}{HOLE}")


class _Node(Struct, array_like=True, gc=False, frozen=True):
    pass


class Bytes(_Node, frozen=True, tag=1):
    value: bytes


class Name(_Node, frozen=True, tag=2):
    id: str
    at: int
    """How many bindings come before this use."""


class Attribute(_Node, frozen=True, tag=3):
    owner: "Expr"
    name: str


class CallResult(_Node, frozen=True, tag=4):
    call: int
    """An index into `Facts.calls`."""


class Item(_Node, frozen=True, tag=5):
    owner: "Expr"
    key: "Expr"


class Operation(_Node, frozen=True, tag=6):
    """An operator by its name in `ast`, or `Slice`, `Format` (an f-string) or `Literal`."""

    operator: str
    operands: tuple["Expr", ...]


class Sequence(_Node, frozen=True, tag=7):
    items: tuple["Expr", ...]


class Mapping(_Node, frozen=True, tag=8):
    keys: tuple["Expr", ...]
    values: tuple["Expr", ...]


class Either(_Node, frozen=True, tag=9):
    options: tuple["Expr", ...]


class Each(_Node, frozen=True, tag=10):
    """Any item of an iterable: a loop variable, or what `*` and `**` spread."""

    source: "Expr"


class Comprehension(_Node, frozen=True, tag=11):
    item: "Expr"
    variable: str | None
    """Set when there is one loop, over `source`, with one variable and no filter."""
    source: "Expr"


class Definition(_Node, frozen=True, tag=12):
    scope: int


class Import(_Node, frozen=True, tag=13):
    module: str
    level: int = 0
    name: str | None = None


class Passed(_Node, frozen=True, tag=14):
    """The value that a parameter starts with."""

    parameter: int


_Literal: TypeAlias = str | int | float | bool | Bytes | None
_Container: TypeAlias = Sequence | Mapping | Comprehension
_Reference: TypeAlias = Name | Attribute | Item | Each | CallResult | Definition | Import | Passed
Expr: TypeAlias = _Literal | _Container | _Reference | Operation | Either

OPAQUE = Operation("Opaque", ())


def is_shortened(text: str) -> bool:
    """Whether the middle of a long literal was replaced by its digest."""
    return HOLE in text and _DIGEST.search(text) is not None


def last_name(expression: Expr) -> str | None:
    if type(expression) is Attribute:
        return expression.name
    return expression.id if type(expression) is Name else None


def root_of(expression: Expr) -> Expr:
    """What a chain of attributes starts with."""
    while type(expression) is Attribute:
        expression = expression.owner
    return expression


def is_imported_field(annotation: Expr) -> bool:
    """Whether pydantic fills a field of this type with the object that a string names."""
    if type(annotation) is Item:
        return is_imported_field(annotation.owner) or is_imported_field(annotation.key)
    if type(annotation) is Operation:
        return any(map(is_imported_field, annotation.operands))
    return last_name(annotation) in ("ImportString", "PyObject")


class SourceRange(_Node, frozen=True):
    line: int
    end_line: int
    offset: int
    """In UTF-8 bytes from the start of the line, as `ast` counts."""


class Call(_Node, frozen=True):
    function: Expr
    arguments: tuple[Expr, ...]
    keywords: dict[str, Expr]
    """`**` holds what is spread."""
    span: SourceRange
    scope: int
    deferred: bool = False
    """Implied by handing a callable to something like `partial` or `Thread`."""


class Binding(_Node, frozen=True):
    value: Expr
    scope: int
    """Where `value` is evaluated, which `global` can make another scope than the name's."""
    at: int
    block: int
    """An index into `Facts.block_ends`. Until its block ends, this hides earlier bindings."""
    line: int


class Mutation(_Node, frozen=True):
    """`owner.key = value`, `owner[key] = value`, or something like `owner.append(value)`."""

    owner: Expr
    key: Expr
    value: Expr
    is_item: bool
    span: SourceRange


class Located(_Node, frozen=True):
    value: Expr
    span: SourceRange


class Narrowing(_Node, frozen=True):
    """After a test such as `name in table`, a value is one of the table's."""

    subject: Expr
    table: Expr
    start: int
    block: int
    """An index into `Facts.block_ends`. The test holds from `start` until this block ends."""


class Parameter(_Node, frozen=True):
    name: str
    """With its stars, if it has any."""
    positional: bool
    default: Expr = OPAQUE
    annotation: Expr = None


class ScopeKind(IntEnum):
    MODULE = auto()
    CLASS = auto()
    FUNCTION = auto()
    MAIN = auto()  # The body of `if __name__ == "__main__":`.


class Scope(Struct, gc=False, omit_defaults=True):
    kind: ScopeKind
    name: str
    parent: int
    line: int
    parameters: list[Parameter] = []
    bases: list[Expr] = []
    class_keywords: list[Expr] = []
    """What follows a class's bases, such as its metaclass."""
    decorators: list[Expr] = []
    bindings: dict[str, list[Binding]] = {}
    calls: list[int] = []
    returns: list[Expr] = []
    stores: list[Mutation] = []
    imports: list[Located] = []
    mentions: list[Located] = []
    """Names that are used without being called, and could stand for a callable or a module."""
    words: dict[str, int] = {}
    """The strings that could name a file or a module, with their lines."""
    repeats: list[Located] = []
    """A literal sequence times a number."""
    variables_read: list[Located] = []
    """The keys in what looks like `os.environ[key]`."""
    narrowings: list[Narrowing] = []
    documents: list[Located] = []
    """What may be a template, or configuration that names something to call."""
    annotations: list[Located] = []
    """What is made an annotation other than by the syntax for one."""
    loops: list[tuple[int, int]] = []
    endless_loops: list[SourceRange] = []


class NotebookLine(_Node, frozen=True):
    """Where a line of a notebook's code is."""

    file_line: int
    cell: int
    cell_line: int


class Facts(Struct, gc=False, omit_defaults=True):
    scopes: list[Scope] = []
    calls: list[Call] = []
    block_ends: list[int] = []
    gaps: list[Gap] = []
    """Without a path, since files with the same bytes share their facts."""
    places: list[NotebookLine] = []
    """For a notebook, one for each line of its code."""

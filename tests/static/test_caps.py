"""No bound in `static/` bypasses the recorder: each is a `Cap`, never a bare number.

A number that bounds nothing, such as the size of a header, is named by a module constant that is
annotated `Final`. 0, 1 and 2 describe shapes (empty, one, a pair) and may be written anywhere.
"""

import ast
import re

import pytest

from envaudit.static.caps import Cap, Effect, recording
from tests.support import ROOT

STATIC = ROOT / "envaudit" / "static"
ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
BOUNDING_CALLS = {"islice", "range", "min", "max", "slice", "read", "readline", "decompress"}
BOUNDING_CALLS |= {"nlargest", "nsmallest", "most_common", "shorten", "deque", "setrecursionlimit"}
BOUNDING_KEYWORD = re.compile(r"max(?!size)|limit|most|depth|timeout|budget")
NAMED_LIKE_A_BOUND = re.compile(r"(^|_)(MAX|MOST|LIMIT|LONGEST|LARGEST|DEEPEST|BUDGET)(_|$)")
UNITS = {"KIB", "MIB", "GIB"}


def last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", "")


def holds_number(node):
    match node:
        case ast.Constant(int() | float() as value):
            return value > 2
        case ast.BinOp(ast.Constant(int()), ast.LShift() | ast.Pow(), ast.Constant(int())):
            return True
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return holds_number(left) or holds_number(right)
        case ast.UnaryOp(_, operand):
            return holds_number(operand)
    return last_name(node) in UNITS


def is_number(node):
    """Whether this is made of numbers alone, as `8 * MIB` is and `8 * size` is not."""
    if isinstance(node, ast.Tuple):
        return any(map(is_number, node.elts))
    names = {last_name(part) for part in ast.walk(node)} - {""}
    return holds_number(node) and names <= UNITS


def is_fact_of_a_format(node):
    return (
        isinstance(node, ast.AnnAssign)
        and last_name(node.annotation) == "Final"
        and not NAMED_LIKE_A_BOUND.search(last_name(node.target))
    )


def is_bare_bound(node):
    match node:
        case ast.Compare(left, operators, others) if any(type(o) in ORDERINGS for o in operators):
            return any(holds_number(x) or last_name(x) == "setting" for x in (left, *others))
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            is_counter = re.search("count|depth|steps|number", ast.unparse(left))
            return bool(is_counter) and holds_number(right)
        case ast.Slice(lower, upper):
            return any(holds_number(end) or last_name(end) == "setting" for end in (lower, upper))
        case ast.Call(function, arguments) if last_name(function) in BOUNDING_CALLS:
            return any(map(holds_number, arguments))
        case ast.keyword(str(name), value) if BOUNDING_KEYWORD.search(name):
            return holds_number(value)
        case ast.Assign([ast.Name() | ast.Attribute()], ast.Tuple()):
            return False  # A table.
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return is_number(value)
        case ast.arguments(defaults=defaults, kw_defaults=named):
            return any(is_number(value) for value in (*defaults, *named) if value)
        case ast.Attribute(attr="_limit"):
            return True
    return False


def bare_bounds(source):
    tree = ast.parse(source)
    facts = set(filter(is_fact_of_a_format, tree.body))
    found = [node for node in ast.walk(tree) if node not in facts and is_bare_bound(node)]
    return [f"{getattr(node, 'lineno', '?')}: {ast.unparse(node)}" for node in found]


@pytest.mark.parametrize(
    "path",
    sorted(str(f.relative_to(STATIC)) for f in STATIC.rglob("*.py") if f != STATIC / "caps.py"),
)
def test_every_bound_is_a_cap(path):
    assert bare_bounds((STATIC / path).read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "source",
    [
        "if depth > 40: pass",
        "if doubt > 3 * GUESS: pass",
        "if size >= MIB: pass",
        "if steps == 500: pass",
        "items[:3]",
        "items[-4:]",
        "itertools.islice(items, 100)",
        "for _ in range(6): pass",
        "min(size, 1 << 20)",
        "file.read(4096)",
        "deque(maxlen=8)",
        "search(depth=5)",
        "_STEPS = 1500",
        "_STEPS, _SECONDS = 1500, 30",
        "_STEPS: int = 8 * MIB",
        "_MOST_STEPS: Final = 1500",
        "def search():\n    left: Final = 1500",
        "def search(left=1500): pass",
        "self.left = 1500",
        "items[: CAP._limit]",
        "items[: CAP.setting]",
        "if size > CAP.setting: pass",
    ],
)
def test_a_bare_bound_is_noticed(source):
    assert bare_bounds(source)


@pytest.mark.parametrize(
    "source",
    [
        "_DEPTH = Cap(40, Effect.GAP, 'Too deep.')\nif _DEPTH.exceeded(depth): pass",
        "_HEADER_BYTES: Final = 8\ncontent[:_HEADER_BYTES]",
        "if len(items) > 1: items[:2]",
        "bits = 8 * size",
    ],
)
def test_caps_facts_of_formats_and_shapes_pass(source):
    assert not bare_bounds(source)


def test_a_cap_leaves_one_gap_in_each_file_at_the_first_place():
    cap = Cap(1000, Effect.GAP, "Over {limit}.")
    with recording() as recorder:
        assert not cap.exceeded(1000, "a.py", 1)
        assert all(cap.exceeded(1001, *at) for at in [("a.py", 2), ("a.py", 3), ("b.py", 4)])
    assert [(gap.path, gap.line, gap.reason) for gap in recorder.gaps] == [
        ("a.py", 2, "Over 1,000."),
        ("b.py", 4, "Over 1,000."),
    ]


def test_a_gap_cannot_be_dropped_for_want_of_a_recorder():
    with pytest.raises(AssertionError, match="would be lost"):
        Cap(1, Effect.GAP, "Too many.").first("ab")

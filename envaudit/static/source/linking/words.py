"""The parts of an expression that make up one word of a command."""

from envaudit.knowledge.literals import is_one_of
from envaudit.static.source import facts as f

Part = tuple[f.Expr, int]
"""An expression, and which of its own words is meant."""


def word_of_list(items: tuple[f.Expr, ...], position: int) -> list[Part]:
    while items and isinstance(items[0], str) and is_one_of("launchers", items[0]):
        items = items[1:]
    is_other_program = (
        items and isinstance(items[0], str) and not is_one_of("interpreters", items[0])
    )
    if position and is_other_program:
        return []  # Another caller's command: only an interpreter's arguments are code.
    for index, item in enumerate(items[: position + 1]):
        if isinstance(item, f.Each):
            return [(item, position - index)]
    return [(item, 0) for item in items[position : position + 1]]


def word_of_sum(operands: tuple[f.Expr, ...], position: int) -> list[Part]:
    """For joined strings, or joined lists."""
    parts: list[Part] = []
    before = ""
    for operand in operands:
        at = len(f"{before}.".split()) - 1
        if at > position:
            break
        if isinstance(operand, f.Sequence):
            parts.append((operand, position - at))
            before += ". " * len(operand.items)
        elif isinstance(operand, str):
            before += operand
        else:
            parts.append((operand, position - at))
            before += "."
    return parts

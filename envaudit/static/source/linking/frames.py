"""The setting in which an expression is evaluated."""

from envaudit.static.source.linking.arguments import Caller
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import Values


class Frame:
    """A unit's code for any caller, for one call, or for one turn of a comprehension."""

    __slots__ = ("depth", "entered", "fixed", "is_warm", "memory", "unit")

    def __init__(self, unit: Unit, depth: int = 0) -> None:
        self.unit = unit
        self.depth = depth
        self.entered: tuple[Caller, Frame] | None = None
        self.fixed: dict[str, Values] | None = None
        self.is_warm = False
        self.memory: dict[int, Values] = {}

    def entering(self, function: Unit, caller: Caller) -> "Frame":
        frame = Frame(function, self.depth + 1)
        frame.entered = caller, self
        return frame

    def fixing(self, variable: str, values: Values) -> "Frame":
        frame = Frame(self.unit, self.depth + 1)
        frame.entered, frame.fixed = self.entered, {**(self.fixed or {}), variable: values}
        return frame

"""The setting in which an expression is evaluated."""

from envaudit.static.source.linking.arguments import Caller
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import Instance, Values


class Frame:
    """A unit's code for any caller, for one call, or for one turn of a comprehension."""

    __slots__ = (
        "depth",
        "entered",
        "fixed",
        "is_warm",
        "memory",
        "self_name",
        "self_values",
        "unit",
    )

    def __init__(self, unit: Unit, depth: int = 0) -> None:
        self.unit = unit
        self.depth = depth
        self.entered: tuple[Caller, Frame] | None = None
        self.fixed: dict[str, Values] | None = None
        self.is_warm = False
        self.memory: dict[int, Values] = {}
        self.self_values: Values = ()
        """What the first parameter of a method is."""
        self.self_name = ""
        """Its name, unless that is bound to something else too. No name is used more."""
        parameters = unit.scope.parameters
        if unit.takes_self and unit.parent and parameters and parameters[0].positional:
            is_class = unit.is_decorated("classmethod") or unit.scope.name == "__new__"
            self.self_values = (unit.parent if is_class else Instance(unit.parent),)
            if len(unit.scope.bindings.get(parameters[0].name, ())) == 1:
                self.self_name = parameters[0].name

    def entering(self, function: Unit, caller: Caller) -> "Frame":
        frame = Frame(function, self.depth + 1)
        frame.entered = caller, self
        return frame

    def fixing(self, variable: str, values: Values) -> "Frame":
        frame = Frame(self.unit, self.depth + 1)
        frame.entered, frame.fixed = self.entered, {**(self.fixed or {}), variable: values}
        return frame


class Frames(dict[Unit, Frame]):
    """The frame of each unit for any caller, made on first use."""

    def __missing__(self, unit: Unit) -> Frame:
        frame = self[unit] = Frame(unit)
        return frame

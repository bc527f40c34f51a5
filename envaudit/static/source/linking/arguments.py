"""Matching the arguments of a call to parameters."""

from msgspec import Struct

from envaudit.knowledge.apis import Argument
from envaudit.static.source import facts as f
from envaudit.static.source.linking.program import Unit


class Caller(Struct, frozen=True, gc=False):
    """One call of one of the submission's functions."""

    unit: Unit
    call: f.Call
    skips_self: bool
    guessed: bool = False
    """Matched by the method's name alone."""


def argument_for(function: Unit, index: int, caller: Caller) -> list[f.Expr]:
    """What can be passed for a parameter. Empty when the default is used."""
    parameters, call = function.scope.parameters, caller.call
    parameter = parameters[index]
    if parameter.name.startswith("**"):
        named = {other.name for other in parameters}
        rest = {key: value for key, value in call.keywords.items() if key not in named}
        keys = tuple(f.OPAQUE if key == "**" else key for key in rest)
        values = tuple(f.Each(value) if key == "**" else value for key, value in rest.items())
        return [f.Mapping(keys, values)]
    if parameter.name.startswith("*"):
        taken = sum(other.positional for other in parameters) - caller.skips_self
        spread = tuple(item for item in call.arguments[: max(taken, 0)] if isinstance(item, f.Each))
        return [f.Sequence(spread + call.arguments[max(taken, 0) :])]
    position = (index - caller.skips_self,) if parameter.positional else ()
    return given(call, (*position, parameter.name))


def given(call: f.Call, argument: Argument) -> list[f.Expr]:
    """The expression for an argument, or those that can hold it when `*` or `**` is used."""
    spread: list[f.Expr] = []
    for way in argument:
        if way == "self":
            if isinstance(call.function, f.Attribute):
                return [call.function.owner]
        elif isinstance(way, str):
            if way in call.keywords:
                return [call.keywords[way]]
            if "**" in call.keywords:
                spread.append(f.Item(call.keywords["**"], way))
        elif way >= 0:
            kinds = list(map(type, call.arguments[: way + 1]))
            if f.Each in kinds:
                spread += call.arguments[kinds.index(f.Each) :]
            elif way < len(call.arguments):
                return [call.arguments[way]]
    return spread

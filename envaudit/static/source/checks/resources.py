"""Uses of memory and time that are plain from constants. The trial measures the rest."""

import math
from typing import Final

from envaudit.knowledge.apis import Api, Argument
from envaudit.model.limits import MIB, TrialLimits
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import CallSite, Context, Hit
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import External, ListValue, Unknown, Values, union

_LIMITS = TrialLimits()
_MEMORY_BYTES = _LIMITS.memory_mib * MIB
_POINTER_BYTES: Final = 8
_TERABYTE: Final = 1e12
_COLLECTORS = ("list", "tuple", "set")
_NARROW_TYPES = {"8": 1, "bool": 1, "bool_": 1, "byte": 1, "16": 2, "half": 2, "32": 4, "single": 4}


def check_allocation(context: Context, site: CallSite, api: Api) -> None:
    groups = [_constants(context, site, api.argument)]
    if site.api.endswith("arange") and len(site.call.arguments) > 1:
        return
    if api.variadic:
        groups += [
            context.graph.evaluator.values(site.unit, item) for item in site.call.arguments[1:]
        ]
    types = _constants(context, site, ("dtype", 2 if site.api.endswith("full") else 1))
    names = [value.name if isinstance(value, External) else str(value) for value in types]
    widths = [w for end, w in _NARROW_TYPES.items() for name in names if name.endswith(end)]
    size = math.prod(map(_count, groups)) * (
        api.item_bytes if api.variadic else min([api.item_bytes, *widths])
    )
    if size >= _MEMORY_BYTES:
        context.report(site, "giant-allocation", f"asks for {_amount(size)}")


def check_sleep(context: Context, site: CallSite, api: Api) -> None:
    seconds = _count(_constants(context, site, api.argument))
    if seconds > _LIMITS.call_seconds:
        context.report(site, "long-sleep", f"waits for {seconds:g} seconds")


def check_unit(context: Context, unit: Unit) -> None:
    for span in unit.scope.endless_loops:
        calls = [call for call in unit.calls() if span.line <= call.span.line <= span.end_line]
        message = "Nothing in this loop ends it."
        context.hits.append(Hit("endless-loop", unit, span, message, tuple(calls)))
    sizes = [(located, _repeated(context, unit, located.value)) for located in unit.scope.repeats]
    for call in unit.calls() if _collects_ranges(unit.module) else ():
        if last_name(call.function) in _COLLECTORS and call.arguments:
            size = _range(context, unit, call.arguments[0]) * _POINTER_BYTES
            sizes.append((f.Located(call.arguments[0], call.span), size))
    for located, size in sizes:
        if size >= _MEMORY_BYTES:
            message = f"This sequence takes {_amount(size)}."
            context.hits.append(
                Hit("giant-allocation", unit, located.span, message, (located.value,))
            )


def _collects_ranges(module: Module) -> bool:
    return "range" in module.called_names and not module.called_names.isdisjoint(_COLLECTORS)


def _constants(context: Context, site: CallSite, argument: Argument) -> Values:
    """Without the callers' arguments, whose combinations no single call may make."""
    return union(context.graph.evaluator.values(*found) for found in context.sites(site, argument))


def _repeated(context: Context, unit: Unit, product: f.Expr) -> float:
    size = 1.0
    for operand in product.operands if isinstance(product, f.Operation) else ():
        if isinstance(operand, f.Sequence):
            size *= len(operand.items) * _POINTER_BYTES
        elif isinstance(operand, str | f.Bytes):
            size *= len(operand if isinstance(operand, str) else operand.value)
        else:
            size *= _count(context.graph.evaluator.values(unit, operand))
    return size


def _range(context: Context, unit: Unit, value: f.Expr) -> float:
    call = unit.module.facts.calls[value.call] if isinstance(value, f.CallResult) else None
    if call and last_name(call.function) == "range" and len(call.arguments) == 1:
        return _count(context.graph.evaluator.values(unit, call.arguments[0]))
    return 0


def _count(values: Values, may_be_shape: bool = True) -> float:
    """The size of a number or a shape. What is not known counts as one."""
    counts = [float(value) for value in values if isinstance(value, int | float)]
    rows = [value for value in values if may_be_shape and isinstance(value, ListValue)]
    counts += [math.prod(_count(cell, False) for cell in row.cells) for row in rows]
    return (min if Unknown.ANYTHING in values else max)(counts, default=1.0)


def _amount(size: float) -> str:
    return f"{size / 1024 / MIB:.3g} GiB" if size < _TERABYTE else f"{size / MIB / MIB:.3g} TiB"

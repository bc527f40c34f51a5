"""Choosing the uses of names that are worth resolving. Most are of plain local variables."""

import ast
import builtins

from envaudit.knowledge.apis import is_sensitive_module, may_be_api
from envaudit.static.source import facts as f
from envaudit.static.source.reading.expressions import INSPECTORS, span_of

Use = tuple[f.Scope, f.Name | f.Attribute, ast.expr]

_BUILTINS = frozenset(dir(builtins)) - {"__builtins__", "getattr", "vars", "globals"}
_DEFINED = (f.Import, f.Definition)
_READS_ANNOTATIONS = {"__annotations__", "get_type_hints", "get_annotations", "annotation"}
_TYPES_IN_LOWER_CASE = {"spawn", "modules"}


def keep_mentions(facts: f.Facts, uses: list[Use], looks: list[Use]) -> None:
    variables, defined = set(), set()
    for scope in facts.scopes:
        for name, bindings in scope.bindings.items():
            if scope.kind is f.ScopeKind.FUNCTION and not _defines(bindings):
                variables.add(name)
            elif _defines(bindings):
                defined.add(name)
    variables -= defined
    data = {store.key for scope in facts.scopes for store in scope.stores if type(store.key) is str}
    reads_annotations = any(_last_name(use) in _READS_ANNOTATIONS for _, use, _ in uses)
    reads_annotations |= bool(INSPECTORS & (variables | defined | facts.scopes[0].bindings.keys()))
    uses += [use for use in looks if reads_annotations or not _is_harmless_to_look_at(use[1])]

    seen = set()
    for scope, use, node in uses:
        if isinstance(use, f.Name):
            key = use.id
            if (key in variables or (key in _BUILTINS and key not in defined)) and not may_be_api(
                key
            ):
                continue
        else:
            root, key = _root(use)
            if root == "self" and isinstance(use.owner, f.Name):
                wanted = use.name not in data
            else:
                wanted = root is not None and root not in variables
            if not wanted and not may_be_api(use.name):
                continue
        # One mention a scope is enough for an edge, but each use of an API is its own finding.
        if (id(scope), key) not in seen or may_be_api(_last_name(use)):
            seen.add((id(scope), key))
            scope.mentions.append(f.Located(use, span_of(node)))


def _defines(bindings: list[f.Binding]) -> bool:
    return any(
        isinstance(binding.value, _DEFINED)
        or (isinstance(binding.value, f.Operation) and binding.value.operator == "Decorated")
        for binding in bindings
    )


def _root(use: f.Attribute) -> tuple[str | None, str]:
    """The name that a chain of attributes starts with, if any, and the chain as text."""
    owner, text = use.owner, use.name
    while isinstance(owner, f.Attribute):
        text = f"{owner.name}.{text}"
        owner = owner.owner
    return (owner.id, f"{owner.id}.{text}") if isinstance(owner, f.Name) else (None, text)


def _last_name(use: f.Name | f.Attribute) -> str:
    return f.last_name(use) or ""


def _is_harmless_to_look_at(use: f.Name | f.Attribute) -> bool:
    """A type or a module, as opposed to a function."""
    name = _last_name(use)
    return (
        not (name.islower() and may_be_api(name))
        or name in _TYPES_IN_LOWER_CASE
        or is_sensitive_module(name)
    )

"""Choosing the uses of names that are worth resolving. Most are of plain local variables."""

import ast
import builtins

from envaudit.knowledge.apis import is_sensitive_module, may_be_api
from envaudit.static.source import facts as f
from envaudit.static.source.reading.expressions import INSPECTORS, span_of

Use = tuple[f.Scope, f.Name | f.Attribute, ast.expr]

_BUILTINS = frozenset(dir(builtins)) - {"__builtins__", "getattr", "vars", "globals"}
_DEFINED = {f.Import, f.Definition}
_READS_ANNOTATIONS = {"__annotations__", "get_type_hints", "get_annotations", "annotation"}
_TYPES_IN_LOWER_CASE = {"spawn", "modules"}


def keep_mentions(facts: f.Facts, uses: list[Use], looks: list[Use]) -> None:
    variables, defined = _kinds_of_names(facts)
    plain = {name for name in variables | (_BUILTINS - defined) if not may_be_api(name)}
    data = {store.key for scope in facts.scopes for store in scope.stores if type(store.key) is str}
    used = {f.last_name(use) for _, use, _ in uses}
    bound = variables | defined | facts.scopes[0].bindings.keys()
    reads_annotations = bool(used & _READS_ANNOTATIONS or bound & INSPECTORS)
    uses += [use for use in looks if reads_annotations or not _is_harmless_to_look_at(use[1])]

    seen = set()
    for scope, use, node in uses:
        if isinstance(use, f.Name):
            key = name = use.id
            if key in plain:
                continue
        else:
            (root, key), name = _root(use), use.name
            if root == "self" and type(use.owner) is f.Name:
                wanted = name not in data
            else:
                wanted = root is not None and root not in variables
            if not wanted and not may_be_api(name):
                continue
        # One mention a scope is enough for an edge, but each use of an API is its own finding.
        if (id(scope), key) not in seen or may_be_api(name):
            seen.add((id(scope), key))
            scope.mentions.append(f.Located(use, span_of(node)))


def _kinds_of_names(facts: f.Facts) -> tuple[set[str], set[str]]:
    """The variables of functions, and the names that an import, a `def` or a `class` binds."""
    variables: set[str] = set()
    defined = set()
    for scope in facts.scopes:
        if scope.kind is f.ScopeKind.FUNCTION:
            variables.update(scope.bindings)
        for name, bindings in scope.bindings.items():
            for binding in bindings:
                value = binding.value
                if type(value) in _DEFINED or (
                    type(value) is f.Operation and value.operator == "Decorated"
                ):
                    defined.add(name)
    return variables - defined, defined


def _root(use: f.Attribute) -> tuple[str | None, str]:
    """The name that a chain of attributes starts with, if any, and the chain as text."""
    owner, text = use.owner, use.name
    while type(owner) is f.Attribute:
        text = f"{owner.name}.{text}"
        owner = owner.owner
    return (owner.id, f"{owner.id}.{text}") if type(owner) is f.Name else (None, text)


def _is_harmless_to_look_at(use: f.Name | f.Attribute) -> bool:
    """A type or a module, as opposed to a function."""
    name = f.last_name(use) or ""
    return (
        not (name.islower() and may_be_api(name))
        or name in _TYPES_IN_LOWER_CASE
        or is_sensitive_module(name)
    )

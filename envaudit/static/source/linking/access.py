"""The values of `owner.name`, `owner[key]` and `getattr(owner, name)`."""

from collections.abc import Callable
from functools import lru_cache
from operator import getitem
from typing import TYPE_CHECKING, Any

from envaudit.knowledge.apis import (
    apis_of,
    canonical,
    is_known_package,
    is_sensitive_module,
    member,
)
from envaudit.static.source import facts as f
from envaudit.static.source.linking import folding
from envaudit.static.source.linking.frames import Frame
from envaudit.static.source.linking.names import Site
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import (
    CONSTANTS,
    ROOT,
    UNKNOWN,
    External,
    Instance,
    Method,
    Namespace,
    PathValue,
    Row,
    Super,
    Table,
    Vague,
    Values,
    is_whole,
    union,
)

if TYPE_CHECKING:
    from envaudit.static.source.linking.evaluation import Evaluator

UNRESOLVED = ".<computed>"
"""Ends the name of something that is picked from a sensitive module at run time."""

_LONGEST_NAME = 150
_KNOWN_TEXT = {"os.sep": "/", "os.path.sep": "/", "os.pardir": "..", "os.curdir": "."}
_KNOWN_TEXT |= {"sys.executable": "python", "os.devnull": "/dev/null"}
# What these names mean on a module, or in globals, of which nothing else is known.
_TELLING = {
    **{name: name for name in ("os", "sys", "subprocess", "builtins")},
    **{name: f"builtins.{name}" for name in ("exec", "eval", "__import__")},
    **{name: f"os.{name}" for name in ("system", "execv", "execve", "fork")},
}
_OWN_TYPES = frozenset({Module, Unit, Instance, Super})
_INTERNALS: dict[str, Callable[[Any], Any]] = {
    "__dict__": Namespace,
    "__code__": lambda owner: External("types.CodeType()"),
    **dict.fromkeys(("__builtins__", "f_builtins"), lambda owner: External("builtins")),
    **dict.fromkeys(
        ("__globals__", "f_globals", "f_locals"),
        lambda owner: Namespace(owner.module if isinstance(owner, Unit) else Vague.ANY_MODULE),
    ),
}


def attribute_of(evaluator: "Evaluator", owners: Values, name: str, guess: bool = True) -> Values:
    if len(owners) == 1:
        return _attribute(evaluator, owners[0], name, guess)
    return union([_attribute(evaluator, owner, name, guess) for owner in owners])


def looked_up(evaluator: "Evaluator", owners: Values, names: Values) -> Values:
    found = [attribute_of(evaluator, owners, name) for name in names if is_whole(name)]
    if len(found) < len(names):
        for owner in owners:
            if isinstance(owner, External) and is_sensitive_module(owner.name):
                found.append((External(owner.name + UNRESOLVED),))
            elif owner is Vague.LOADED_MODULE:
                found.append((External(f"sys.modules{UNRESOLVED}"),))
            else:
                is_module = isinstance(owner, Module) or owner is Vague.ANY_MODULE
                found.append((Vague.ANY_MODULE,) if is_module else UNKNOWN)
                if isinstance(owner, Module):
                    found.append(_imported_callables(evaluator, owner))
    return union(found)


def _imported_callables(evaluator: "Evaluator", module: Module) -> Values:
    """Those from the tables that a module has imported by name."""
    imported = [
        evaluator.values(module.top, i.value) for unit in module.units for i in unit.scope.imports
    ]
    return tuple(v for v in union(imported) if isinstance(v, External) and apis_of(v.name))


def modules_named(evaluator: "Evaluator", names: Values, importer: Module) -> Values:
    return union(
        evaluator.imported(f.Import(name), importer) if is_whole(name) else (Vague.ANY_MODULE,)
        for name in names
    )


def item_of(evaluator: "Evaluator", frame: Frame, node: f.Item) -> Values:
    owners = evaluator.within(frame, node.owner)
    if owners == UNKNOWN:
        return UNKNOWN
    if isinstance(node.key, f.Operation) and node.key.operator == "Slice":
        bounds = [evaluator.within(frame, bound) for bound in node.key.operands]
        return evaluator.fold(folding.sliced, [owners, *bounds])
    # A class's own module is not picked freely.
    keys = (f.HOLE,) if f.last_name(node.key) == "__module__" else evaluator.within(frame, node.key)
    return union([item_by_key(evaluator, frame, owner, keys) for owner in owners]) or UNKNOWN


def item_by_key(evaluator: "Evaluator", frame: Frame, owner: Any, keys: Values) -> Values:
    if isinstance(owner, Row):
        size = len(owner.cells)
        if all(isinstance(key, int) and (0 if owner.rest else -size) <= key < size for key in keys):
            return union([owner.cells[key] for key in keys])
        return union([*owner.cells, owner.rest])
    if isinstance(owner, Table):
        known = all(isinstance(key, CONSTANTS) and f.HOLE not in str(key) for key in keys)
        entries = [owner.entries.get(key, ()) for key in keys] if known else owner.entries.values()
        return union([*entries, owner.rest])
    if isinstance(owner, Namespace):
        return looked_up(evaluator, (owner.owner,), keys)
    if isinstance(owner, External):
        if owner.name == "sys.modules":
            modules = modules_named(evaluator, keys, frame.unit.module)
            return (*modules, Vague.LOADED_MODULE) if Vague.UNKNOWN in keys else modules
        if owner.name == "builtins":  # `__builtins__` is a dictionary in an imported module.
            return looked_up(evaluator, (owner,), keys)
        if owner.name == "os.environ":
            return tuple("~" if key in ("HOME", "USERPROFILE") else Vague.UNKNOWN for key in keys)
        if owner.name.startswith("ctypes."):
            return (External(f"{owner.name}.<item>"),)
    if isinstance(owner, bytes) or is_whole(owner):
        return evaluator.fold(getitem, [(owner,), keys])
    return (owner,) if isinstance(owner, Unit) else UNKNOWN


def returned_by(evaluator: "Evaluator", function: Unit) -> Values:
    sites = (Site(function, value) for value in function.scope.returns)
    return evaluator.remember(function, lambda: evaluator.values_at(sites) or (None,))


def _attribute(evaluator: "Evaluator", owner: Any, name: str, guess: bool) -> Values:
    if name in _INTERNALS:
        return (_INTERNALS[name](owner),)
    kind = type(owner)
    if kind in _OWN_TYPES:
        own = evaluator.remember((owner, name), _of_own, evaluator, owner, name)
        return own or (_of_unknown(name) if guess else ())
    if kind is External:
        is_plain = owner.receiver is None and owner.made_at is None
        return _of_named(owner.name, name) if is_plain else _of_external(owner, name)
    if kind is PathValue:
        folded = folding.path_attribute(owner, name)
        return (folded or External(f"pathlib.Path().{name}", receiver=owner),)
    if name in _TELLING and owner is Vague.ANY_MODULE:
        return (External(_TELLING[name]),)
    if kind is Vague and guess:
        return _of_unknown(name, owner if owner is Vague.FOREIGN else Vague.UNKNOWN)
    return (owner,) if name == "__call__" else ()


@lru_cache(maxsize=1 << 16)
def _of_unknown(name: str, otherwise: Vague = Vague.UNKNOWN) -> Values:
    if apis_of(f"?.{name}") or name.lstrip("_") in ("os", "subprocess"):
        return (External(f"?.{name}"), otherwise)
    return (otherwise,)


@lru_cache(maxsize=1 << 16)
def _of_named(owner: str, name: str) -> Values:
    return _of_external(External(owner), name)


def _of_external(owner: External, name: str) -> Values:
    if owner.name.startswith("?."):
        module = canonical(owner.name[2:].lstrip("_"))
        is_api = is_sensitive_module(module) and apis_of(member(module, name))
        return (External(member(module, name)),) if is_api else ()
    full = member(owner.name, name)
    if full in _KNOWN_TEXT:
        return (_KNOWN_TEXT[full],)
    if len(full) > _LONGEST_NAME:
        return _of_unknown(name)
    is_listed = "()" not in full and is_known_package(full.partition(".")[0])
    # The call that made this spec has said which file its loader runs.
    is_listed = is_listed or full.startswith("importlib.util.spec_from_file_location()")
    if apis_of(f"?.{name}") and not is_listed and all(api.only_if for api in apis_of(full)):
        return (External(full, made_at=owner.made_at), External(f"?.{name}"))
    return (External(full, owner.receiver, owner.made_at),)


def _of_own(evaluator: "Evaluator", owner: Module | Unit | Instance | Super, name: str) -> Values:
    values = evaluator.values_at(evaluator.members.sites(owner, name))
    if isinstance(owner, Module):
        if name in ("__file__", "__path__"):
            folder = f"{ROOT}/{owner.folder}"
            return (f"{ROOT}/{owner.path}",) if name == "__file__" else (Row(((folder,),)),)
        submodule = evaluator.program.submodule(owner, name)
        if submodule:  # `from . import name` binds the name to this very lookup.
            values = (submodule, *(value for value in values if value is not Vague.UNKNOWN))
        return union([values, evaluator.from_stars(owner, name, unbound=False)])
    unit = owner if isinstance(owner, Unit) else owner.of
    if name == "__class__":
        return (unit,)
    if name == "__call__" and unit.is_function:
        return (unit,)
    groups = [_bound(evaluator, owner, value) for value in values]
    if not values:
        instance = "" if isinstance(owner, Unit) else "()"
        for base in evaluator.members.outside_bases(unit):
            inherited = base if name == "__init__" else member(base + instance, name)
            if apis_of(inherited):
                groups.append((External(inherited),))
    return union(groups)


def _bound(evaluator: "Evaluator", owner: Any, value: Any) -> Values:
    if not (isinstance(value, Unit) and value.takes_self):
        return (value,)
    if value.is_decorated("property", "cached_property", "setter"):
        return (Method(value), *returned_by(evaluator, value))
    is_bound = not isinstance(owner, Unit) or value.is_decorated("classmethod")
    return (Method(value) if is_bound else value,)

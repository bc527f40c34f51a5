"""The argument checks, for callables that are harmless only sometimes or that hide a name."""

import base64
import re
import types
from collections.abc import Callable
from typing import TYPE_CHECKING

from envaudit.knowledge.pickles import Behaviour, Permission
from envaudit.static.pickles.values import (
    OPAQUE,
    Fields,
    Global,
    Result,
    Span,
    sequence_of,
    text_of,
)

if TYPE_CHECKING:
    from envaudit.static.pickles.judge import Judge

_NAMESPACES = ("__dict__", "__globals__")
_MAX_WRAPPINGS = 16
_DILL_REPR = re.compile(r"Ellipsis|NotImplemented|None|range\([-\d, ]+\)")
# How marshal writes a short ASCII string: a type, a length, the characters.
_MARSHALLED_NAME = re.compile(rb"[zZ\xfa\xda]([\x01-\x50])(?=([A-Za-z_][\w.]*))")


class Unchecked(Exception):
    """The arguments are not those that are known to be harmless. The message says why."""


def _get_attribute(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (Global() as owner, str(attribute), *_) | (
            Result(callee=Global() as owner),
            str(attribute),
            *_,
        ):
            if not owner.name:
                owner.loose -= 1
            return judge.derive(owner.module, f"{owner.name}.{attribute}".lstrip("."), offset)
        case (Fields(), "update"):  # How dill fills in a function's globals.
            return judge.derive("builtins", "dict.update", offset)
    raise Unchecked("the attribute that it gets cannot be worked out")


def _set_attribute(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (Global() as target, *_):
            judge.changed(target, offset)
            return None
        case (Result(callee=Global() as maker) as target, str(attribute), _):
            permission = judge.standing(maker).permission
            if permission is Permission.CODE or not (
                attribute.startswith("__") or judge.behaviour_of(target)
            ):
                return None
    raise Unchecked("the attribute that it sets is not plain data")


def _get_item(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (Global(module="typing"), _):  # Such as `List[int]`.
            return call
        case (Global(module="sys", name="modules"), str(module)):
            return judge.derive(module, "", offset)
        case (Global() as owner, str(key), *_):
            path, _, last = owner.name.rpartition(".")
            if "__builtins__" in (key, last):
                return judge.derive("builtins", key.removeprefix("__builtins__"), offset)
            if last in _NAMESPACES:
                name = f"{path}.{key}".lstrip(".") if last == "__dict__" else key
                return judge.derive(owner.module, name, offset)
        case (Result(), "__builtins__"):
            return judge.derive("builtins", "", offset)
    raise Unchecked("the item that it gets cannot be worked out")


def _namespace(judge: "Judge", call: Result, offset: int) -> object:
    return _get_attribute(judge, Result(None, (*call.arguments[:1], "__dict__")), offset)


def _import(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (str(module), *_):
            return judge.derive(module, "", offset)
    raise Unchecked("the module that it imports cannot be worked out")


def _module(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (str(module), *_):
            return judge.import_module(module, offset)
    raise Unchecked("the module that it imports cannot be worked out")


def _builtin_type(judge: "Judge", call: Result, offset: int) -> object:
    """cloudpickle and dill name the types of `types` and `builtins` with a string."""
    match call.arguments:
        case ("ClassType" | "TypeType",):
            return judge.derive("builtins", "type", offset)
        case ("PartialType",):
            return judge.derive("functools", "partial", offset)
        case (str(name),):
            return judge.derive("types" if name in types.__all__ else "builtins", name, offset)
    raise Unchecked("the type that it names cannot be worked out")


def _singleton(judge: "Judge", call: Result, offset: int) -> object:
    """dill saves a few values as their `repr`, for `eval`."""
    match call.arguments:
        case (str(text),) if _DILL_REPR.fullmatch(text):
            return OPAQUE
    return judge.called(judge.derive("builtins", "eval", offset), call.arguments, offset, new=False)


def _named_tuple(judge: "Judge", call: Result, offset: int) -> object:
    """dill first tries to import a named tuple's class, and returns whatever has that name."""
    match call.arguments:
        case (str(name), _, str(module), *_):
            return judge.derive(module, name, offset)
    raise Unchecked("the class that it names cannot be worked out")


def _type_of(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (None | Global(module="builtins", name="Ellipsis" | "NotImplemented"),):
            return OPAQUE
    raise Unchecked("it makes or fetches a class")


def _reconstruct(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (cls, base, state):
            if state is not None:
                judge.called(base, (state,), offset, new=False)
            return judge.called(cls, (), offset, new=True)
    raise Unchecked("it is not given a class, a base and a state")


def _new(judge: "Judge", call: Result, offset: int) -> object:
    if not call.arguments:
        raise Unchecked("it is not given a class")
    return judge.called(call.arguments[0], call.arguments[1:], offset, new=True)


def _apply(judge: "Judge", call: Result, offset: int) -> object:
    match call.arguments:
        case (callee, tuple(arguments), *_):
            result = judge.called(callee, arguments, offset, new=False)
            if not judge.behaviour_of(result) and type(result) is not Global:
                return result  # Its state is set out of sight, so it must need no check.
    raise Unchecked("the call that it makes cannot be checked")


def _latin1(judge: "Judge", call: Result, offset: int) -> object:
    """How protocols 0 to 2 write bytes. Any other codec can be a disguise, or an import."""
    match call.arguments:
        case (str() | Span(encoding=str()), "latin1" | "latin-1"):
            return call
    raise Unchecked("it does more than write bytes as Latin-1")


def _unpickle(judge: "Judge", call: Result, offset: int) -> object:
    return _examine_inner(judge, call, call.arguments[0] if call.arguments else None)


def _examine_inner(judge: "Judge", call: Result, argument: object) -> Result:
    assert type(call.callee) is Global
    wrappings: list[Behaviour | None] = []
    while type(argument) is Result and argument.arguments and len(wrappings) < _MAX_WRAPPINGS:
        wrappings.append(judge.behaviour_of(argument))
        argument = argument.arguments[0]
    if type(argument) is not Span or argument.first_look():
        judge.unpickle(call.callee.dotted, _decoded(argument, wrappings))
    if wrappings not in ([], [Behaviour.LATIN1]):
        raise Unchecked("the bytes that it unpickles are computed")
    return call


def _decoded(argument: object, wrappings: list[Behaviour | None]) -> memoryview:
    try:
        if (text := text_of(argument)) is not None:
            content = memoryview(text.encode("latin-1"))
        elif type(argument) is Span:
            content = argument.content
        else:
            raise ValueError("not a literal")
        for wrapping in reversed(wrappings):
            if wrapping is Behaviour.BASE64:
                content = memoryview(base64.b64decode(content, b"-_"))
            elif wrapping is Behaviour.HEX:
                content = memoryview(bytes.fromhex(str(content, "latin-1")))
    except ValueError:
        raise Unchecked("the bytes that it unpickles are not in the file") from None
    return content


def _bytecode(judge: "Judge", call: Result, offset: int) -> object:
    arguments = call.arguments
    judge.judgement.has_bytecode = True
    if len(arguments) == 1 and type(arguments[0]) is Span and arguments[0].first_look():
        matches = _MARSHALLED_NAME.finditer(arguments[0].content[: 1 << 20])
        judge.judgement.embeds([match[2][: match[1][0]].decode() for match in matches])
    # In every version of Python, a code object's first two tuples are its constants and names.
    tuples = [items for items in map(sequence_of, arguments) if items is not None]
    if len(tuples) > 1:
        judge.judgement.embeds([name for name in tuples[1] if type(name) is str])
    return call


def _no_arguments(judge: "Judge", call: Result, offset: int) -> object:
    if call.arguments:
        raise Unchecked("it is allowed only without its constructor")
    return call


def _keep(judge: "Judge", call: Result, offset: int) -> object:
    """For behaviours that matter when the result is used."""
    return call


def check_state(judge: "Judge", target: Result, offset: int) -> None:
    behaviour, state = judge.behaviour_of(target), target.state
    if behaviour is Behaviour.STATE_UNPICKLE:
        _examine_inner(judge, target, state)
    elif behaviour is Behaviour.STATE_ENTRY_POINT:
        if type(state) is not Fields or not state.complete:
            raise Unchecked("its entry point cannot be worked out")
        for key in ("entry_point", "vector_entry_point"):
            _entry_point(judge, state.known.get(key), offset)


def _entry_point(judge: "Judge", value: object, offset: int) -> None:
    """An `EnvSpec` imports and calls what this string names, when it is used."""
    if type(value) is str:
        module, _, name = value.partition(":")
        judge.derive(module, name, offset)
    elif type(value) is Result and type(value.callee) is Global:
        made_by = judge.standing(value.callee)
        if made_by.permission is not Permission.CODE and made_by.behaviour is not Behaviour.PARTIAL:
            raise Unchecked("its entry point is computed")
    elif value is not None and type(value) is not Global:
        raise Unchecked("its entry point cannot be worked out")


FOLLOW: dict[Behaviour, Callable[["Judge", Result, int], object]] = {
    Behaviour.GET_ATTRIBUTE: _get_attribute,
    Behaviour.SET_ATTRIBUTE: _set_attribute,
    Behaviour.GET_ITEM: _get_item,
    Behaviour.ATTRIBUTE_GETTER: _keep,
    Behaviour.METHOD_CALLER: _keep,
    Behaviour.NAMESPACE: _namespace,
    Behaviour.IMPORT: _import,
    Behaviour.MODULE: _module,
    Behaviour.BUILTIN_TYPE: _builtin_type,
    Behaviour.SINGLETON: _singleton,
    Behaviour.NAMED_TUPLE: _named_tuple,
    Behaviour.TYPE_OF: _type_of,
    Behaviour.RECONSTRUCT: _reconstruct,
    Behaviour.NEW: _new,
    Behaviour.PARTIAL: _keep,
    Behaviour.APPLY: _apply,
    Behaviour.LATIN1: _latin1,
    Behaviour.BASE64: _keep,
    Behaviour.HEX: _keep,
    Behaviour.UNPICKLE: _unpickle,
    Behaviour.BYTECODE: _bytecode,
    Behaviour.FUNCTION: _keep,
    Behaviour.RESTORE_ONLY: _no_arguments,
    Behaviour.STATE_ENTRY_POINT: _no_arguments,
    Behaviour.STATE_JOBLIB_ARRAY: _no_arguments,
    Behaviour.STATE_UNPICKLE: _no_arguments,
}

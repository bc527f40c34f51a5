"""The object graph: what each import and call of a pickle gives, and whether it is harmless.

Every callable that a pickle can get hold of without a finding is harmless whatever it is given.
One that is harmless only sometimes must be called on the spot, where its arguments are seen. So
what a pickle does with the objects that it has built needs no further check.
"""

import base64
import re
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Final, NamedTuple

from envaudit.knowledge.apis import Use, apis_of, capability_of
from envaudit.knowledge.literals import is_one_of
from envaudit.knowledge.pickles import Behaviour, Permission
from envaudit.model.limits import MIB
from envaudit.model.vocabulary import Capability
from envaudit.static.caps import Cap, Effect
from envaudit.static.pickles.findings import DraftFinding, PickleSummary, RuleId
from envaudit.static.pickles.names import NameResolver, ResolvedName, modern_name
from envaudit.static.pickles.objects import (
    OPAQUE,
    Blob,
    CallResult,
    Global,
    PartialDict,
    PartialList,
    decode,
    sequence_of,
    shorten,
    show,
    show_items,
)

_NAME_SIZE = Cap(2500, Effect.DEFERRED, "A name is cut, at a length that `names` makes a gap.")
_MODULES = Cap(1000, Effect.HARMLESS, "The inventory lists only the first modules.")
_BYTECODE_SIZE = Cap(MIB, Effect.HARMLESS, "Only the first names in bytecode are listed.")
_DECODINGS = Cap(16, Effect.GAP, "It unpickles bytes that pass through more than {limit} calls.")
_ARGUMENTS = Cap(254, Effect.GAP, "It makes a call with too many arguments to check.")
_CHECKED_STRING = Cap(256, Effect.GAP, "It gives a string too long to check as a path or a name.")
_PATH_ARGUMENTS: Final = 2  # A file function takes a path, or a source and a destination.

_EFFECTS = {
    Capability.PROCESS: (RuleId.RUNS_CODE, "starts a process"),
    Capability.NETWORK: (RuleId.RUNS_CODE, "uses the network"),
    Capability.DYNAMIC_CODE: (RuleId.RUNS_CODE, "runs code"),
    Capability.NATIVE: (RuleId.RUNS_CODE, "runs machine code"),
    Capability.SECRETS: (RuleId.RUNS_CODE, "reads credentials"),
    Capability.FILESYSTEM: (RuleId.CAPABILITY, "opens or changes files"),
    Capability.DESERIALIZE: (RuleId.CAPABILITY, "loads further objects"),
    Capability.TAMPERING: (RuleId.CAPABILITY, "changes or probes the interpreter"),
    Capability.RESOURCES: (RuleId.CAPABILITY, "can use up resources"),
    Capability.OBFUSCATION: (RuleId.CAPABILITY, "hides code"),
}
_IMPORTABLE = re.compile(r"[\w.]+")
_DILL_REPR = re.compile(r"Ellipsis|NotImplemented|None|range\([-\d, ]+\)")
# How marshal writes a short ASCII string: a type, a length, the characters.
_MARSHALLED_NAME = re.compile(rb"[zZ\xfa\xda]([\x01-\x50])(?=([A-Za-z_][\w.]*))")

# An OmegaConf interpolation that calls a resolver, or whose name comes from a further one.
_RESOLVER = re.compile(r"\$\{[\w.\[\] -]*+(?!\})")
# The functions that a SciPy distribution keeps as text. Only the names of parameters vary.
_SCIPY_TEMPLATE = re.compile(
    r"(?:\ndef _parse_args\w*\(self, [\w, =]*(?:'mv')?\):\n"
    r"    return (?:self\._argcheck_rvs)?\([\w, =]*\)[\w, ]*\n)+"
)
_TEMPLATE_SIZE = Cap(2000, Effect.CAUTIOUS, "Longer text is not SciPy's template.")
_SURELY_NEW = re.compile(
    r"numpy\.(?:dtype|random\..*|.*\._reconstruct|.*\._mareconstruct)|(?:sklearn|scipy)\..*"
)
"""Callables that never give back one of their arguments."""
_BASIC_PACKAGES = {"builtins", "copyreg", "_codecs", "collections"}
_GETTER_PACKAGES = _BASIC_PACKAGES | {"operator", "_operator", "argparse", "datetime", "types"}
_HARMLESS_BESIDE = {
    # None of these has an object with a public attribute that does harm.
    Behaviour.ATTRIBUTE_GETTER: _GETTER_PACKAGES,
    Behaviour.METHOD_CALLER: _GETTER_PACKAGES,
    # None of these sets the state of an object out of sight.
    Behaviour.STATE_SCIPY_TEMPLATE: _BASIC_PACKAGES | {"numpy", "scipy", "sklearn", "joblib"},
}
"""What is harmless only in a pickle that imports from no other packages than these."""


class NestedPickle(NamedTuple):
    """Bytes that a pickle hands to another unpickler."""

    callee: str
    content: memoryview


class JoblibArray(NamedTuple):
    """The state of a `NumpyArrayWrapper`. joblib reads its array from the bytes that follow."""

    state: object


class _Unchecked(Exception):
    """The arguments are not those that are known to be harmless. The message says why."""


class ObjectGraph:
    """Checks each import and call as its opcode is read, so that a later error loses nothing."""

    def __init__(self, names: NameResolver) -> None:
        self.summary = PickleSummary()
        self.pending: list[NestedPickle | JoblibArray] = []
        """What must be read before the next opcode. The machine stops while there is any."""
        self.storages: dict[str, str] = {}
        """The class of each torch storage, by its key."""
        self.pickle_start = 0
        self._resolve = names.resolve
        self._need_checked_use: list[Global] = []
        self._array_wrappers: list[tuple[CallResult, int]] = []
        self._first_uses: dict[Behaviour, tuple[CallResult, int]] = {}
        """For each behaviour in `_HARMLESS_BESIDE`."""

    def import_name(self, module: object, name: object, offset: int) -> Global | CallResult:
        module, name = _name_text(module), _name_text(name)
        if module is None or name is None:
            return self.import_unknown("a name that it computes while loading", offset)
        found = Global(module, name, offset)
        resolved = self._note_module(found)
        if resolved.capability or resolved.permission or resolved.own_paths:
            self.summary.is_convincing = True
        if not resolved.permission or resolved.definition:
            self._report_name(found, resolved)
        if resolved.permission is Permission.CODE:
            self._report(RuleId.EMBEDDED_CODE, "", offset, action="embeds code")
        elif resolved.permission is Permission.CHECKED:
            self._need_checked_use.append(found)
        return found

    def import_unknown(self, what: str, offset: int) -> CallResult:
        """Something is imported by a name that is not in the file."""
        self._report(RuleId.UNKNOWN_GLOBAL, what, offset, action=f"imports something by {what}")
        return CallResult()

    def call(self, callee: object, arguments: object, offset: int, *, new: bool = False) -> object:
        """The result of a call. `new` means that `__new__` runs alone, without `__init__`."""
        if type(arguments) is PartialList and arguments.complete:
            arguments = tuple(arguments.first)
        result = CallResult(callee, arguments if type(arguments) is tuple else ())
        if type(callee) is not Global:
            return self._call_computed(result, offset)
        callee.unchecked_uses -= 1
        resolved = self._resolve(callee.module, callee.name)
        restored = result.restored = new and arguments == ()
        if not resolved.permission:
            self._report_call(resolved, result, offset, restored=restored)
        elif resolved.permission is Permission.NAME and not restored:
            self._report_unchecked(result, "it is allowed only as a name", offset)
        if resolved.behaviour is None:
            return result
        if resolved.behaviour in _HARMLESS_BESIDE:
            self._first_uses.setdefault(resolved.behaviour, (result, offset))
        if resolved.behaviour is Behaviour.STATE_JOBLIB_ARRAY:
            self._array_wrappers.append((result, offset))
        try:
            if type(arguments) is not tuple:
                _ARGUMENTS.exceeded(len(sequence_of(arguments) or ()))
                raise _Unchecked("its arguments are not in plain sight")
            check = _ARGUMENT_CHECKS[resolved.behaviour]
            return check(self, result, offset) if check else result
        except _Unchecked as error:
            if resolved.permission is Permission.CHECKED:
                _record_long_strings(result.arguments)
                self._report_unchecked(result, str(error), offset)
            return result

    def modify(self, target: Global, offset: int) -> None:
        action = f"changes {shorten(target.dotted)}, which other code shares"
        self._report(RuleId.CAPABILITY, action, offset, action, capability=Capability.TAMPERING)

    def set_state(self, target: object, state: object, offset: int) -> None:
        if type(target) is Global:
            self.modify(target, offset)
        elif type(target) is CallResult:
            target.state = state
            behaviour = self._behaviour_of(target)
            try:
                if behaviour is Behaviour.STATE_UNPICKLE:
                    self._unpickle(target, offset)
                elif behaviour is Behaviour.STATE_ENTRY_POINT:
                    self._entry_points(state, offset)
                elif behaviour is Behaviour.STATE_JOBLIB_ARRAY:
                    self.pending.append(JoblibArray(state))
                elif behaviour is Behaviour.STATE_SCIPY_TEMPLATE:
                    _check_scipy_template(state)
                elif behaviour is Behaviour.STATE_INTERPOLATION:
                    self._interpolations(state)
                elif Behaviour.STATE_SCIPY_TEMPLATE in self._first_uses and not target.restored:
                    maker = self._maker_of(target)
                    if not (maker and _SURELY_NEW.fullmatch(maker.api)):
                        raise _Unchecked("its result may be a distribution, whose state is run")
            except _Unchecked as error:
                self._report_unchecked(target, str(error), offset)

    def load_persistent(self, identifier: object) -> object:
        match identifier:
            case ("module", Global() as cls, *_):  # Legacy torch saves a class with its source.
                return cls
            case ("storage", Global() as cls, str(key), *_):
                self.storages.setdefault(key, cls.name)
        return CallResult()

    def close_memo(self) -> None:
        """Report what was handed on unchecked. Call it once no memo can fetch it any more."""
        for name in self._need_checked_use:
            if name.unchecked_uses <= 0:
                continue
            resolved = self._resolve(name.module, name.name)
            api = shorten(resolved.api)
            if (RuleId.EMBEDDED_CODE, "") in self.summary.drafts:
                self.summary.add_code_names([api])
            elif not name.name:
                self._report_name(name, resolved)
            else:
                action = f"hands on {api}, which is harmless only with certain arguments"
                self._report(RuleId.UNCHECKED_CALL, api, name.offset, action, api=api)
        for wrapper, offset in self._array_wrappers:
            # Wherever else it turned up, joblib could skip bytes that are read here as opcodes.
            if wrapper.shared or wrapper.state is None:
                self._report_unchecked(wrapper, "hands it on instead of giving it an array", offset)
        for behaviour, (call, offset) in self._first_uses.items():
            packages = {module.partition(".")[0] for module in self.summary.modules}
            if others := packages - _HARMLESS_BESIDE[behaviour]:
                reason = f"{shorten(min(others))} could put it to a use that cannot be checked"
                self._report_unchecked(call, reason, offset)
        self._need_checked_use, self._array_wrappers, self._first_uses = [], [], {}

    def _maker_of(self, value: object) -> ResolvedName | None:
        if type(value) is CallResult and type(value.callee) is Global:
            return self._resolve(value.callee.module, value.callee.name)
        return None

    def _behaviour_of(self, value: object) -> Behaviour | None:
        maker = self._maker_of(value)
        return maker.behaviour if maker else None

    def _note_module(self, name: Global) -> ResolvedName:
        resolved, summary = self._resolve(name.module, name.name), self.summary
        summary.own_paths.update(resolved.own_paths)
        summary.last_names.add(resolved.api.rpartition(".")[2])
        if _IMPORTABLE.fullmatch(name.module) and not _MODULES.exceeded(len(summary.modules) + 1):
            summary.modules.add(modern_name(name.module, name.name)[0])
        return resolved

    def _call_computed(self, call: CallResult, offset: int) -> object:
        maker = self._maker_of(call.callee)
        match (maker and maker.behaviour, call.callee):
            case (Behaviour.FUNCTION, _):
                action = "calls a function that it has built from embedded bytecode"
                self._report(RuleId.RUNS_CODE, "bytecode", offset, action)
                return call
            case (
                Behaviour.ATTRIBUTE_GETTER | Behaviour.METHOD_CALLER,
                CallResult(arguments=(attribute, *_)),
            ):
                self._report_unchecked(call, "a getter is harmless only while it is stored", offset)
                with suppress(_Unchecked):
                    lookup = CallResult(None, (*call.arguments[:1], attribute))
                    return self._get_attribute(lookup, offset)
            case (Behaviour.PARTIAL, CallResult(arguments=(Global() as inner, *_))):
                # pandas 1.3 builds its blocks this way.
                if self._resolve(inner.module, inner.name).behaviour is None:
                    return self.call(inner, OPAQUE, offset)
        if not (maker and maker.permission is Permission.CODE):
            self._report_unchecked(call, "what is called is only known at load time", offset)
        return call

    # Drafts of findings.

    def _report(
        self, rule: RuleId, subject: str, offset: int, action: str, **details: Any
    ) -> DraftFinding:
        known = self.summary.drafts.get((rule, subject))
        return known or self.summary.add(
            DraftFinding(rule, subject, action, offset, self.pickle_start, **details)
        )

    def _report_name(self, name: Global, resolved: ResolvedName) -> None:
        api = shorten(resolved.api)
        rule, verb = RuleId.UNKNOWN_GLOBAL, "imports"
        if resolved.capability:
            rule, effect = _EFFECTS[resolved.capability]
            way = f" by way of {shorten(name.dotted)}" if resolved.own_paths else ""
            verb, remark = "hands on", f"{way}, which {effect}"
        elif resolved.definition:
            rule, verb = RuleId.OWN_CODE, "uses the submission's"
            remark = ", which is judged by its code"
        elif resolved.own_paths and name.name:
            file = shorten(resolved.own_paths[-1])
            remark = f", which may come from the submission's {file} or from elsewhere"
        else:
            remark = ", which is neither on the allowlist nor defined in the submission"
        draft = self._report(rule, api, name.offset, f"{verb} {api}", remark=remark, api=api)
        if not draft.imports:
            draft.capability, draft.definition = resolved.capability, resolved.definition
        draft.add_import(name)

    def _report_call(
        self, callee: ResolvedName, call: CallResult, offset: int, *, restored: bool
    ) -> None:
        """Say in the draft for a name that is not allowed how it is first called."""
        self.summary.is_convincing |= bool(self.summary.modules)
        api = shorten(callee.api)
        rule = _EFFECTS[callee.capability][0] if callee.capability else RuleId.UNKNOWN_GLOBAL
        draft = self.summary.drafts.get((rule, api))
        if draft and not draft.called:
            # INST and OBJ restore a class, but call a function.
            if restored and callee.api.rpartition(".")[2].lstrip("_")[:1].isupper():
                draft.action = f"restores an instance of {api}"
            else:
                draft.action = f"calls {api}({show_items(call.arguments)})"
                draft.called, draft.offset, draft.pickle_start = True, offset, self.pickle_start
        if callee.capability is Capability.FILESYSTEM and (
            harm := _harm_to_files(callee.api, call)
        ):
            capability, effect = harm
            action = f"calls {api}({show_items(call.arguments)}), which {effect}"
            self._report(
                RuleId.SENSITIVE_FILE, action, offset, action, api=api, capability=capability
            )

    def _report_unchecked(self, call: CallResult, reason: str, offset: int) -> None:
        api = shorten(call.callee.dotted) if type(call.callee) is Global else None
        if (RuleId.UNCHECKED_CALL, api or "") not in self.summary.drafts:
            action = f"calls {show(call.callee)}({show_items(call.arguments)}), and {reason}"
            self._report(RuleId.UNCHECKED_CALL, api or "", offset, action, api=api)

    # Argument checks, for callables that are harmless only sometimes or that hide a name.
    # Each returns the stand-in for the call's result, or raises `_Unchecked`.

    def _get_attribute(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case ((Global() as owner) | CallResult(callee=Global() as owner), str(attribute), *_):
                if not owner.name:
                    owner.unchecked_uses -= 1
                return self.import_name(
                    owner.module, f"{owner.name}.{attribute}".lstrip("."), offset
                )
            case (PartialDict(), "update"):  # How dill fills in a function's globals.
                return self.import_name("builtins", "dict.update", offset)
        raise _Unchecked("the attribute that it gets cannot be worked out")

    def _getter(self, call: CallResult, offset: int) -> object:
        """`attrgetter` or `methodcaller`, kept as a sort key or the like."""
        if self._behaviour_of(call) is Behaviour.METHOD_CALLER and len(call.arguments) != 1:
            raise _Unchecked("it gives the method arguments")
        for name in call.arguments:
            if type(name) is not str or not re.fullmatch(r"[a-z]\w*(?:\.[a-z]\w*)*", name):
                raise _Unchecked("the attribute that it gets is not a public one")
            owners = ("builtins", "os", "subprocess", "pathlib.Path()")
            if any(capability_of(f"{o}.{part}") for o in owners for part in name.split(".")):
                raise _Unchecked("the attribute that it gets has the name of a dangerous call")
        return call

    def _set_attribute(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case (Global() as target, *_):
                self.modify(target, offset)
                return None
            case (target, str(attribute), _) if maker := self._maker_of(target):
                is_plain = not (attribute.startswith("__") or maker.behaviour)
                if is_plain or maker.permission is Permission.CODE:
                    return None
        raise _Unchecked("the attribute that it sets is not plain data")

    def _get_item(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case (Global(module="typing"), _):  # Such as `List[int]`.
                return call
            case (Global(module="sys", name="modules"), str(module)):
                return self.import_name(module, "", offset)
            case (Global() as owner, str(key), *_):
                path, _, last = owner.name.rpartition(".")
                if "__builtins__" in (key, last):
                    return self.import_name("builtins", key.removeprefix("__builtins__"), offset)
                if last in ("__dict__", "__globals__"):
                    name = f"{path}.{key}".lstrip(".") if last == "__dict__" else key
                    return self.import_name(owner.module, name, offset)
            case (CallResult(), "__builtins__"):
                return self.import_name("builtins", "", offset)
        raise _Unchecked("the item that it gets cannot be worked out")

    def _namespace(self, call: CallResult, offset: int) -> object:
        return self._get_attribute(CallResult(None, (*call.arguments[:1], "__dict__")), offset)

    def _import(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case (str(name), *_) if self._behaviour_of(call) is Behaviour.MODULE:
                # A whole module is fine if all that is done with it is to get an allowed name.
                module = Global(name, "", offset)
                self._note_module(module)
                self._need_checked_use.append(module)
                return module
            case (str(name), *_):
                return self.import_name(name, "", offset)
        raise _Unchecked("the module that it imports cannot be worked out")

    def _builtin_type(self, call: CallResult, offset: int) -> object:
        """cloudpickle and dill name the types of `types` and `builtins` with a string."""
        match call.arguments:
            case ("ClassType" | "TypeType",):
                return self.import_name("builtins", "type", offset)
            case ("PartialType",):
                return self.import_name("functools", "partial", offset)
            case (str(name),):
                return self.import_name(
                    "types" if name in types.__all__ else "builtins", name, offset
                )
        raise _Unchecked("the type that it names cannot be worked out")

    def _singleton(self, call: CallResult, offset: int) -> object:
        """dill saves a few values as their `repr`, for `eval`."""
        match call.arguments:
            case (str(text),) if _DILL_REPR.fullmatch(text):
                return OPAQUE
        return self.call(self.import_name("builtins", "eval", offset), call.arguments, offset)

    def _named_tuple(self, call: CallResult, offset: int) -> object:
        """dill first tries to import a named tuple's class, and returns whatever has that name."""
        match call.arguments:
            case (str(name), _, str(module), *_):
                return self.import_name(module, name, offset)
        raise _Unchecked("the class that it names cannot be worked out")

    def _type_of(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case (None | Global(module="builtins", name="Ellipsis" | "NotImplemented"),):
                return OPAQUE
        raise _Unchecked("it makes or fetches a class")

    def _reconstruct(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case (cls, base, state):
                if state is not None:
                    self.call(base, (state,), offset)
                return self.call(cls, (), offset, new=True)
        raise _Unchecked("it is not given a class, a base and a state")

    def _new(self, call: CallResult, offset: int) -> object:
        if not call.arguments:
            raise _Unchecked("it is not given a class")
        return self.call(call.arguments[0], call.arguments[1:], offset, new=True)

    def _apply(self, call: CallResult, offset: int) -> object:
        match call.arguments:
            case (callee, tuple(arguments), *_):
                result = self.call(callee, arguments, offset)
                if not self._behaviour_of(result) and type(result) is not Global:
                    return result  # Its state is set out of sight, so it must need no check.
        raise _Unchecked("the call that it makes cannot be checked")

    def _latin1(self, call: CallResult, offset: int) -> object:
        """How protocols 0 to 2 write bytes. Any other codec can be a disguise, or an import."""
        match call.arguments:
            case (str() | Blob(encoding=str()), "latin1" | "latin-1"):
                return call
        raise _Unchecked("it does more than write bytes as Latin-1")

    def _bytecode(self, call: CallResult, offset: int) -> object:
        self.summary.has_bytecode = True
        match call.arguments:
            case (Blob() as marshalled,) if marshalled.first_use():
                names = _MARSHALLED_NAME.finditer(_BYTECODE_SIZE.first(marshalled.content))
                self.summary.add_code_names([name[2][: name[1][0]].decode() for name in names])
        # In every version of Python, a code object's first two tuples are its constants and names.
        tuples = [items for items in map(sequence_of, call.arguments) if items is not None]
        if len(tuples) > 1:
            self.summary.add_code_names([name for name in tuples[1] if type(name) is str])
        return call

    def _no_arguments(self, call: CallResult, offset: int) -> object:
        if call.arguments:
            raise _Unchecked("it is allowed only without its constructor")
        return call

    def _unpickle(self, call: CallResult, offset: int) -> object:
        """Queue the pickle in a call's first argument, or in the state of what it made."""
        is_state = self._behaviour_of(call) is Behaviour.STATE_UNPICKLE
        value = call.state if is_state else next(iter(call.arguments), None)
        assert type(call.callee) is Global
        decodings: list[Behaviour | None] = []
        while type(value) is CallResult and value.arguments:
            if _DECODINGS.exceeded(len(decodings) + 1):
                break
            decodings.append(self._behaviour_of(value))
            value = value.arguments[0]
        if type(value) is not Blob or value.first_use():
            self.pending.append(NestedPickle(call.callee.dotted, _decoded(value, decodings)))
        if decodings not in ([], [Behaviour.LATIN1]):
            raise _Unchecked("the bytes that it unpickles are computed")
        return call

    def _entry_points(self, state: object, offset: int) -> None:
        """An `EnvSpec` imports and calls what its entry point names, when it is used."""
        if type(state) is not PartialDict or not state.complete:
            raise _Unchecked("its entry point cannot be worked out")
        for value in map(state.known.get, ("entry_point", "vector_entry_point")):
            if type(value) is str:
                module, _, name = value.partition(":")
                self.import_name(module, name, offset)
            elif maker := self._maker_of(value):
                is_code = maker.permission is Permission.CODE
                if not is_code and maker.behaviour is not Behaviour.PARTIAL:
                    raise _Unchecked("its entry point is computed")
            elif value is not None and type(value) is not Global:
                _record_long_strings([value])
                raise _Unchecked("its entry point cannot be worked out")

    def _interpolations(self, state: object) -> None:
        """Reading an OmegaConf value such as `${oc.env:HOME}` calls the resolver that it names."""
        if type(state) is not PartialDict or not state.complete:
            raise _Unchecked("its value cannot be worked out")
        for value in map(state.known.get, ("_val", "_content")):
            if type(value) is Blob and value.encoding:
                value = decode(value.content, value.encoding) if value.first_use() else ""
            if type(value) is str and _RESOLVER.search(value):
                raise _Unchecked(f"its value {show(value)} calls a resolver when it is read")
            maker = self._maker_of(value)
            is_plain = maker and (
                maker.definition or maker.api.startswith(("pathlib.", "_codecs."))
            )
            if type(value) is CallResult and not is_plain:
                raise _Unchecked("its value is computed")


_ARGUMENT_CHECKS: dict[Behaviour, Callable[[ObjectGraph, CallResult, int], object] | None] = {
    Behaviour.GET_ATTRIBUTE: ObjectGraph._get_attribute,
    Behaviour.SET_ATTRIBUTE: ObjectGraph._set_attribute,
    Behaviour.GET_ITEM: ObjectGraph._get_item,
    Behaviour.NAMESPACE: ObjectGraph._namespace,
    Behaviour.IMPORT: ObjectGraph._import,
    Behaviour.MODULE: ObjectGraph._import,
    Behaviour.BUILTIN_TYPE: ObjectGraph._builtin_type,
    Behaviour.SINGLETON: ObjectGraph._singleton,
    Behaviour.NAMED_TUPLE: ObjectGraph._named_tuple,
    Behaviour.TYPE_OF: ObjectGraph._type_of,
    Behaviour.RECONSTRUCT: ObjectGraph._reconstruct,
    Behaviour.NEW: ObjectGraph._new,
    Behaviour.APPLY: ObjectGraph._apply,
    Behaviour.LATIN1: ObjectGraph._latin1,
    Behaviour.UNPICKLE: ObjectGraph._unpickle,
    Behaviour.BYTECODE: ObjectGraph._bytecode,
    Behaviour.RESTORE_ONLY: ObjectGraph._no_arguments,
    Behaviour.STATE_ENTRY_POINT: ObjectGraph._no_arguments,
    Behaviour.STATE_JOBLIB_ARRAY: ObjectGraph._no_arguments,
    Behaviour.STATE_UNPICKLE: ObjectGraph._no_arguments,
    Behaviour.STATE_INTERPOLATION: ObjectGraph._no_arguments,
    Behaviour.STATE_SCIPY_TEMPLATE: ObjectGraph._no_arguments,
    Behaviour.ATTRIBUTE_GETTER: ObjectGraph._getter,
    Behaviour.METHOD_CALLER: ObjectGraph._getter,
    # These are checked where their result is used.
    Behaviour.PARTIAL: None,
    Behaviour.BASE64: None,
    Behaviour.HEX: None,
    Behaviour.FUNCTION: None,
}


def _check_scipy_template(state: object) -> None:
    """A distribution runs its template when it is restored, and fills in `shapes` when frozen."""
    known = state.known if type(state) is PartialDict and state.complete else {}
    template, shapes = known.get("_parse_arg_template"), known.get("shapes")
    if type(template) is Blob and template.encoding:
        is_short = not _TEMPLATE_SIZE.exceeded(len(template.content))
        template = decode(template.content, template.encoding) if is_short else None
    if not (
        (type(template) is str and _SCIPY_TEMPLATE.fullmatch(template))
        and (shapes is None or (type(shapes) is str and re.fullmatch(r"[\w, ]*", shapes)))
        and type(known.get("_ctor_param")) is PartialDict
        and "_updated_ctor_param" not in known
    ):
        raise _Unchecked("the code in its state is not what SciPy writes")


def _name_text(value: object) -> str | None:
    if type(value) is Blob and value.encoding:
        return decode(_NAME_SIZE.first(value.content), value.encoding)
    return _NAME_SIZE.first(value) if type(value) is str else None


def _decoded(value: object, decodings: list[Behaviour | None]) -> memoryview:
    try:
        if type(value) is Blob:
            value = decode(value.content, value.encoding) if value.encoding else value.content
        content = memoryview(value.encode("latin-1")) if type(value) is str else value
        if not isinstance(content, memoryview):
            raise ValueError("not a literal")
        for decoding in reversed(decodings):
            if decoding is Behaviour.BASE64:
                content = memoryview(base64.b64decode(content, b"-_"))
            elif decoding is Behaviour.HEX:
                content = memoryview(bytes.fromhex(str(content, "latin-1")))
    except ValueError:
        raise _Unchecked("the bytes that it unpickles are not in the file") from None
    return content


def _harm_to_files(api: str, call: CallResult) -> tuple[Capability, str] | None:
    """Whether a file function is given a file that a pickle has no honest reason to touch."""
    paths = [path for value in call.arguments[:_PATH_ARGUMENTS] if (path := _path(value))]
    if any(is_one_of("credential_files", path) for path in paths):
        return Capability.SECRETS, "opens credentials"
    opens = any(known.use is Use.OPEN for known in apis_of(api))
    mode = call.arguments[1] if len(call.arguments) > 1 else "r"
    only_reads = opens and (mode == 0 or (type(mode) is str and re.fullmatch("[rbt]*", mode)))
    if not only_reads and any(is_one_of("startup_files", path) for path in paths):
        return Capability.FILESYSTEM, "writes a start-up file"
    return None


def _record_long_strings(values: Iterable[object]) -> None:
    """Such a string stays in the file, where no check sees what it names."""
    for value in values:
        if type(value) is Blob and value.encoding:
            _CHECKED_STRING.exceeded(len(value.content))


def _path(value: object) -> str:
    """A string, or the strings given to a call such as `Path` or `expanduser`."""
    parts = value.arguments if type(value) is CallResult else (value,)
    _record_long_strings(parts)
    return "/".join(part for part in parts if type(part) is str)

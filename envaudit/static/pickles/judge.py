"""Judging each import and call of a pickle as the machine meets it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from envaudit.knowledge.pickles import Behaviour, Permission
from envaudit.model.vocabulary import Capability
from envaudit.static.pickles.behaviours import FOLLOW, Unchecked, check_state
from envaudit.static.pickles.concerns import (
    CAPABILITY,
    EMBEDDED_CODE,
    MAX_NAMES,
    OWN_CODE,
    RUNS_CODE,
    SENSITIVE_FILE,
    UNCHECKED_CALL,
    UNKNOWN_GLOBAL,
    Concern,
    Judgement,
)
from envaudit.static.pickles.names import Names, Standing, modern_name
from envaudit.static.pickles.paths import harm_to_files
from envaudit.static.pickles.values import Global, Result, shorten, show_arguments, show_call

_EFFECTS = {
    Capability.PROCESS: (RUNS_CODE, "starts a process"),
    Capability.NETWORK: (RUNS_CODE, "uses the network"),
    Capability.DYNAMIC_CODE: (RUNS_CODE, "runs code"),
    Capability.NATIVE: (RUNS_CODE, "runs machine code"),
    Capability.SECRETS: (RUNS_CODE, "reads credentials"),
    Capability.FILESYSTEM: (CAPABILITY, "opens or changes files"),
    Capability.DESERIALIZE: (CAPABILITY, "loads further objects"),
    Capability.TAMPERING: (CAPABILITY, "changes or probes the interpreter"),
    Capability.RESOURCES: (CAPABILITY, "can use up resources"),
    Capability.OBFUSCATION: (CAPABILITY, "hides code"),
}
_IMPORTABLE = re.compile(r"[\w.]+")


class Judge:
    """Every callable that a pickle can get hold of without a finding is harmless whatever it is
    given. One that is harmless only sometimes must be called on the spot, where its arguments
    are seen. So what a pickle does with the objects that it has built needs no further check.
    """

    def __init__(self, names: Names, unpickle: Callable[[str, memoryview], None]) -> None:
        self.judgement = Judgement()
        self.unpickle = unpickle
        self.pickle_start = 0
        self._names = names
        self._checked: list[Global] = []
        self._wrappers: list[tuple[Result, int]] = []

    def standing(self, name: Global) -> Standing:
        return self._names.standing(name.module, name.name)

    def maker_of(self, value: object) -> Standing | None:
        if type(value) is Result and type(value.callee) is Global:
            return self.standing(value.callee)
        return None

    def behaviour_of(self, value: object) -> Behaviour | None:
        maker = self.maker_of(value)
        return maker.behaviour if maker else None

    def imported(self, name: Global) -> None:
        standing = self.standing(name)
        self._note_module(name, standing)
        if standing.capability or standing.permission or standing.own_paths:
            self.judgement.convincing = True
        if not standing.permission or standing.definition:
            self._raise_for_name(name, standing)
        if standing.permission is Permission.CODE:
            self._raise(EMBEDDED_CODE, "", name.offset, deed="embeds code")
        elif standing.permission is Permission.CHECKED:
            self._checked.append(name)

    def _raise_for_name(self, name: Global, standing: Standing) -> None:
        api = shorten(standing.api)
        if standing.capability:
            rule, effect = _EFFECTS[standing.capability]
            way = f" by way of {shorten(name.dotted)}" if standing.own_paths else ""
            verb, remark = "hands on", f"{way}, which {effect}"
        elif standing.definition:
            rule, verb, remark = OWN_CODE, "uses the submission's", ", which is judged by its code"
        elif standing.own_paths and name.name:
            file = shorten(standing.own_paths[-1])
            rule, verb = UNKNOWN_GLOBAL, "imports"
            remark = f", which may come from the submission's {file} or from elsewhere"
        else:
            rule, verb = UNKNOWN_GLOBAL, "imports"
            remark = ", which is neither on the allowlist nor defined in the submission"
        self._raise(
            rule,
            api,
            name.offset,
            deed=f"{verb} {api}",
            remark=remark,
            api=api,
            capability=standing.capability,
            definition=standing.definition,
        )
        concern = self.judgement.concerns.get((rule, api))
        if concern and len(concern.mentions) < MAX_NAMES:
            concern.mentions.append(name)

    def _note_module(self, name: Global, standing: Standing) -> None:
        judgement = self.judgement
        judgement.own_paths.update(standing.own_paths)
        judgement.last_names.add(standing.api.rpartition(".")[2])
        if _IMPORTABLE.fullmatch(name.module) and len(judgement.modules) < MAX_NAMES:
            judgement.modules.add(modern_name(name.module, name.name)[0])

    def import_module(self, module: str, offset: int) -> Global:
        """A whole module is fine if all that is done with it is to get an allowed name."""
        found = Global(module, "", offset)
        self._note_module(found, self.standing(found))
        self._checked.append(found)
        return found

    def derive(self, module: str, name: str, offset: int) -> Global:
        """Judge a name that is reached by a call, or that a string stands for."""
        found = Global(module[:999], name[:999], offset)
        self.imported(found)
        return found

    def unresolved(self, what: str, offset: int) -> None:
        self._raise(UNKNOWN_GLOBAL, what, offset, deed=f"imports something by {what}")

    def called(
        self, callee: object, arguments: tuple[object, ...] | None, offset: int, *, new: bool
    ) -> object:
        result = Result(callee, arguments or ())
        if type(callee) is not Global:
            return self._call_computed(result, offset)
        callee.loose -= 1
        standing = self.standing(callee)
        restored = new and arguments == ()
        if not standing.permission:
            self.judgement.convincing |= bool(self.judgement.modules)
            self._show_call(standing, result, offset, restored=restored)
            if standing.capability is Capability.FILESYSTEM:
                self._check_files(standing.api, result, offset)
        elif standing.permission is Permission.NAME and not restored:
            self._unchecked(result, "it is allowed only as a name", offset)
        if standing.behaviour is None:
            return result
        if standing.behaviour is Behaviour.STATE_JOBLIB_ARRAY:
            self._wrappers.append((result, offset))
        try:
            if arguments is None:
                raise Unchecked("its arguments are not in plain sight")
            return FOLLOW[standing.behaviour](self, result, offset)
        except Unchecked as error:
            if standing.permission is Permission.CHECKED:
                self._unchecked(result, str(error), offset)
            return result

    def _call_computed(self, call: Result, offset: int) -> object:
        maker = self.maker_of(call.callee)
        match (maker and maker.behaviour, call.callee):
            case (Behaviour.FUNCTION, _):
                deed = "calls a function that it has built from embedded bytecode"
                self._raise(RUNS_CODE, "bytecode", offset, deed=deed)
                return call
            case (
                Behaviour.ATTRIBUTE_GETTER | Behaviour.METHOD_CALLER,
                Result(arguments=(attribute, *_)),
            ):
                with suppress(Unchecked):
                    lookup = Result(None, (*call.arguments[:1], attribute))
                    return FOLLOW[Behaviour.GET_ATTRIBUTE](self, lookup, offset)
            case (Behaviour.PARTIAL, Result(arguments=(Global() as inner, *_))):
                # pandas 1.3 builds its blocks this way.
                if self.standing(inner).behaviour is None:
                    return self.called(inner, None, offset, new=False)
        if not (maker and maker.permission is Permission.CODE):
            self._unchecked(call, "what is called is only known at load time", offset)
        return call

    def _show_call(self, standing: Standing, call: Result, offset: int, *, restored: bool) -> None:
        """Say in the finding for a name how it is first called."""
        rule = _EFFECTS[standing.capability][0] if standing.capability else UNKNOWN_GLOBAL
        concern = self.judgement.concerns.get((rule, shorten(standing.api)))
        if concern and not concern.called:
            # INST and OBJ restore a class, but call a function.
            if restored and standing.api.rpartition(".")[2].lstrip("_")[:1].isupper():
                concern.deed = f"restores an instance of {concern.api}"
                return
            concern.deed = f"calls {concern.api}({show_arguments(call.arguments)})"
            concern.called, concern.offset, concern.pickle_start = True, offset, self.pickle_start

    def _check_files(self, api: str, call: Result, offset: int) -> None:
        if harm := harm_to_files(api, call.arguments):
            capability, remark = harm
            deed = f"calls {shorten(api)}({show_arguments(call.arguments)}), which {remark}"
            self._raise(
                SENSITIVE_FILE, deed, offset, deed=deed, api=shorten(api), capability=capability
            )

    def _unchecked(self, call: Result, reason: str, offset: int) -> None:
        api = shorten(call.callee.dotted) if type(call.callee) is Global else None
        if self.judgement.wants(UNCHECKED_CALL, api or ""):
            deed = f"calls {show_call(call.callee, call.arguments)}"
            self._raise(
                UNCHECKED_CALL, api or "", offset, deed=deed, remark=f", and {reason}", api=api
            )

    def changed(self, target: Global, offset: int) -> None:
        deed = f"changes {shorten(target.dotted)}, which other code shares"
        self._raise(CAPABILITY, deed, offset, deed=deed, capability=Capability.TAMPERING)

    def built(self, target: object, state: object, offset: int) -> None:
        if type(target) is Global:
            self.changed(target, offset)
        elif type(target) is Result:
            target.state = state
            try:
                check_state(self, target, offset)
            except Unchecked as error:
                self._unchecked(target, str(error), offset)

    def settle(self) -> None:
        """Report what was handed on unchecked. Call it once no memo can fetch it any more."""
        for name in self._checked:
            if name.loose <= 0:
                continue
            api = shorten(self.standing(name).api)
            if (EMBEDDED_CODE, "") in self.judgement.concerns:
                self.judgement.embeds([api])
            elif not name.name:
                self._raise_for_name(name, self.standing(name))
            else:
                deed = f"hands on {api}, which is harmless only with certain arguments"
                self._raise(UNCHECKED_CALL, api, name.offset, deed=deed, api=api)
        for wrapper, offset in self._wrappers:
            # Wherever else it turned up, joblib could skip bytes that are read here as opcodes.
            if wrapper.fetched or wrapper.state is None:
                self._unchecked(wrapper, "hands it on instead of giving it an array", offset)
        self._checked, self._wrappers = [], []

    def _raise(self, rule: str, subject: str, offset: int, **details: Any) -> None:
        if self.judgement.wants(rule, subject):
            self.judgement.add(
                Concern(
                    rule=rule,
                    subject=subject,
                    offset=offset,
                    pickle_start=self.pickle_start,
                    **details,
                )
            )

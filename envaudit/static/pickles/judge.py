"""Judging each import and call of a pickle as the machine meets it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from envaudit.knowledge.pickles import Behaviour, Permission
from envaudit.model.finding import Location
from envaudit.model.vocabulary import Capability
from envaudit.static.pickles.behaviours import FOLLOW, Unchecked, check_state
from envaudit.static.pickles.names import Names, Standing, modern_name
from envaudit.static.pickles.values import Global, Result, shorten, show, show_call

RUNS_CODE = "pickle-runs-code"
CAPABILITY = "pickle-capability"
EMBEDDED_CODE = "pickle-embedded-code"
UNKNOWN_GLOBAL = "pickle-unknown-global"
UNCHECKED_CALL = "pickle-unchecked-call"
OWN_CODE = "pickle-own-code"

_REJECTED = {
    Capability.PROCESS: "starts a process",
    Capability.NETWORK: "uses the network",
    Capability.DYNAMIC_CODE: "runs code",
    Capability.NATIVE: "runs machine code",
    Capability.SECRETS: "reads credentials",
}
_REVIEWED = {
    Capability.FILESYSTEM: "opens or changes files",
    Capability.DESERIALIZE: "loads further objects",
    Capability.TAMPERING: "changes or probes the interpreter",
}
_EFFECTS = _REJECTED | _REVIEWED
_MAX_CONCERNS = 50  # For each rule. One is enough for the verdict.
_MAX_NAMES = 1000
_IMPORTABLE = re.compile(r"[\w.]+")


@dataclass(kw_only=True)
class Concern:
    """A finding in the making."""

    rule: str
    subject: str
    message: str
    offset: int
    api: str | None = None
    capability: Capability | None = None
    definition: Location | None = None
    called: bool = False
    pickle_start: int = 0


@dataclass
class Judgement:
    concerns: dict[tuple[str, str], Concern] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    own_paths: set[str] = field(default_factory=set)
    code_names: dict[str, None] = field(default_factory=dict)
    """The names that embedded bytecode uses, in order."""
    convincing: bool = False
    """It does something that text or an image would not happen to spell."""
    imports: bool = False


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
        self._counts: dict[str, int] = {}

    def standing(self, name: Global) -> Standing:
        return self._names.standing(name.module, name.name)

    def behaviour_of(self, value: object) -> Behaviour | None:
        """The behaviour of whatever made `value`."""
        if type(value) is Result and type(value.callee) is Global:
            return self.standing(value.callee).behaviour
        return None

    def imported(self, name: Global) -> None:
        standing, judgement = self.standing(name), self.judgement
        api = shorten(standing.api)
        self._note_module(name)
        if standing.capability or standing.permission or standing.definition:
            judgement.convincing = True

        if standing.capability:
            rule = RUNS_CODE if standing.capability in _REJECTED else CAPABILITY
            message = f"hands on {self._describe(name, standing)}, which {_effect(standing)}"
            self._raise(rule, api, message, name.offset, api=api, capability=standing.capability)
        elif standing.definition:
            message = f"uses the submission's own {api}, which is judged by its code"
            self._raise(
                OWN_CODE, api, message, name.offset, api=api, definition=standing.definition
            )
        elif not standing.permission:
            where = (
                f"the submission's {shorten(standing.own_paths[-1])} does not plainly define"
                if standing.own_paths and name.name
                else "is neither on the allowlist nor defined in the submission"
            )
            self._raise(UNKNOWN_GLOBAL, api, f"imports {api}, which {where}", name.offset, api=api)
        if standing.permission is Permission.CODE:
            self._raise(EMBEDDED_CODE, "", "embeds code", name.offset)
        elif standing.permission is Permission.CHECKED:
            self._checked.append(name)

    def _note_module(self, name: Global) -> None:
        judgement = self.judgement
        judgement.own_paths.update(self.standing(name).own_paths)
        if _IMPORTABLE.fullmatch(name.module):
            judgement.imports = True
            if len(judgement.modules) < _MAX_NAMES:
                judgement.modules.add(modern_name(name.module, name.name)[0])

    def import_for_code(self, module: str, offset: int) -> Global:
        found = Global(module, "", offset)
        self._note_module(found)
        self.embeds([module])
        return found

    def derive(self, module: str, name: str, offset: int) -> Global:
        """Judge a name that is reached by a call, or that a string stands for."""
        found = Global(module[:999], name[:999], offset)
        self.imported(found)
        return found

    def unresolved(self, what: str, offset: int) -> None:
        self._raise(UNKNOWN_GLOBAL, what, f"imports something by {what}", offset)

    def called(
        self, callee: object, arguments: tuple[object, ...] | None, offset: int, *, new: bool
    ) -> object:
        result = Result(callee, arguments or ())
        if type(callee) is not Global:
            return self._call_computed(result, offset, new=new)
        callee.loose -= 1
        standing = self.standing(callee)
        if arguments is not None and _IMPORTABLE.fullmatch(callee.module):
            self.judgement.convincing = True
        restored = new and arguments == ()
        if not standing.permission:
            self._show_call(standing, result, offset, restored=restored)
        elif standing.permission is Permission.NAME and not restored:
            self.unchecked(result, "it is allowed only as a name", offset)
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
                self.unchecked(result, str(error), offset)
            return result

    def _call_computed(self, call: Result, offset: int, *, new: bool) -> object:
        made_by, callee = self.behaviour_of(call.callee), call.callee
        if made_by is Behaviour.FUNCTION:
            message = "calls a function that it has built from embedded bytecode"
            self._raise(RUNS_CODE, "bytecode", message, offset, capability=Capability.DYNAMIC_CODE)
            return call
        if made_by in (Behaviour.ATTRIBUTE_GETTER, Behaviour.METHOD_CALLER) and call.arguments:
            assert type(callee) is Result
            lookup = Result(None, (call.arguments[0], *callee.arguments[:1]))
            try:
                return FOLLOW[Behaviour.GET_ATTRIBUTE](self, lookup, offset)
            except Unchecked:
                pass
        if made_by is Behaviour.PARTIAL:
            assert type(callee) is Result
            match callee.state or callee.arguments:  # pandas 1.3 builds its blocks this way.
                case (Global() as inner, *_) if self.standing(inner).behaviour is None:
                    return self.called(inner, None, offset, new=False)
        made_of_code = (
            type(callee) is Result
            and type(callee.callee) is Global
            and self.standing(callee.callee).permission is Permission.CODE
        )
        if not made_of_code:
            self.unchecked(call, "what is called is only known at load time", offset)
        return call

    def _show_call(self, standing: Standing, call: Result, offset: int, *, restored: bool) -> None:
        """Say in the finding for a name how it is called."""
        for rule in (RUNS_CODE, CAPABILITY, UNKNOWN_GLOBAL):
            concern = self.judgement.concerns.get((rule, shorten(standing.api)))
            if concern and not concern.called and not (restored and rule == UNKNOWN_GLOBAL):
                assert type(call.callee) is Global
                arguments = show(call.arguments, 3)
                effect = (
                    _effect(standing)
                    if standing.capability
                    else concern.message.split(", which ")[-1]
                )
                concern.message = (
                    f"calls {self._describe(call.callee, standing, arguments)}, which {effect}"
                )
                concern.called, concern.offset = True, offset
                concern.pickle_start = self.pickle_start

    def _describe(self, name: Global, standing: Standing, arguments: str = "") -> str:
        described = shorten(standing.api) + arguments
        renamed = standing.capability and standing.own_paths
        return f"{described} by way of {shorten(name.dotted)}" if renamed else described

    def unchecked(self, call: Result, reason: str, offset: int) -> None:
        subject = shorten(call.callee.dotted) if type(call.callee) is Global else ""
        if (UNCHECKED_CALL, subject) not in self.judgement.concerns:
            message = f"calls {show_call(call.callee, call.arguments)}, and {reason}"
            self._raise(UNCHECKED_CALL, subject, message, offset, api=subject or None)

    def changed(self, target: Global, offset: int) -> None:
        api = shorten(target.dotted)
        message = f"changes {api}, which other code shares"
        self._raise(CAPABILITY, f"={api}", message, offset, capability=Capability.TAMPERING)

    def built(self, target: object, state: object, offset: int) -> None:
        if type(target) is Global:
            self.changed(target, offset)
        elif type(target) is Result:
            target.state = state
            try:
                check_state(self, target, offset)
            except Unchecked as error:
                self.unchecked(target, str(error), offset)

    def embeds(self, names: list[str]) -> None:
        room = _MAX_NAMES - len(self.judgement.code_names)
        self.judgement.code_names.update(dict.fromkeys(shorten(name) for name in names[:room]))

    def finish_pickle(self, *, forget: bool) -> None:
        for name in self._checked:
            api = shorten(self.standing(name).api) if name.loose > 0 else None
            if api and (EMBEDDED_CODE, "") in self.judgement.concerns:
                self.embeds([api])
            elif api:
                message = f"hands on {api}, which is harmless only with certain arguments"
                self._raise(UNCHECKED_CALL, api, message, name.offset, api=api)
        for wrapper, offset in self._wrappers:
            # Wherever else it turned up, joblib could skip bytes that are read here as opcodes.
            if wrapper.fetched or wrapper.state is None:
                self.unchecked(wrapper, "hands it on instead of giving it an array", offset)
        self._wrappers = self._wrappers[-_MAX_NAMES:] if not forget else []
        self._checked = [] if forget else self._checked[-_MAX_NAMES:]

    def _raise(
        self,
        rule: str,
        subject: str,
        message: str,
        offset: int,
        *,
        api: str | None = None,
        capability: Capability | None = None,
        definition: Location | None = None,
    ) -> None:
        concerns, count = self.judgement.concerns, self._counts.get(rule, 0)
        if (rule, subject) not in concerns and count < _MAX_CONCERNS:
            self._counts[rule] = count + 1
            concerns[rule, subject] = Concern(
                rule=rule,
                subject=subject,
                message=message,
                offset=offset,
                api=api,
                capability=capability,
                definition=definition,
                pickle_start=self.pickle_start,
            )


def _effect(standing: Standing) -> str:
    assert standing.capability
    return _EFFECTS.get(standing.capability, "is not for a pickle to use")

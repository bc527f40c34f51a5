"""Changes to the interpreter or a framework, probes for a sandbox, and suspicious literals."""

from envaudit.knowledge.apis import Api, Use, canonical, is_sensitive_module
from envaudit.knowledge.literals import is_one_of
from envaudit.static.source import facts as f
from envaudit.static.source.checks.choices import check_variable
from envaudit.static.source.checks.context import CallSite, Context, Hit, plain_path, quoted
from envaudit.static.source.linking.bindings import given
from envaudit.static.source.linking.program import BUILTINS, Module, Unit
from envaudit.static.source.linking.values import External, Namespace, Unknown, Values, texts_of

_PATCHERS = {"builtins.setattr", "builtins.delattr", "unittest.mock.patch.object"}
_RULES = {
    Use.TAMPER: "runtime-patch",
    Use.PROBE: "sandbox-probe",
    Use.SECRET_STORE: "credential-access",
}
_VERBS = {
    Use.TAMPER: "changes or inspects the whole process",
    Use.PROBE: "checks whether the code is being watched",
    Use.SECRET_STORE: "reads stored credentials",
}


def check_plain(context: Context, site: CallSite, api: Api) -> None:
    context.report(site, _RULES[api.use], _VERBS[api.use])


def check_patcher(context: Context, site: CallSite) -> None:
    names: list[str] = []
    if site.callee.name in _PATCHERS:
        names = _members(context.values(site, (0,)), texts_of(context.values(site, (1,))))
    elif site.callee.name == "unittest.mock.patch":
        names = [canonical(text) for text in texts_of(context.values(site, (0, "target")))]
    if guarded := [name for name in names if _is_guarded(context, site.unit, name)]:
        hit = context.report(site, "runtime-patch", f"replaces {quoted(guarded[0])}")
        position = 1 if site.callee.name == "unittest.mock.patch" else 2
        given_values = given(site.call, (position, "new"))
        if given_values or site.callee.name == "builtins.delattr":
            hit.excuse = _only_disables(context, site.unit, guarded, given_values)


def check_stores(context: Context, unit: Unit) -> None:
    own = unit.scope.bindings if unit.is_function else {}
    for store in unit.scope.stores:
        if type(store.owner) is f.Name and unit.module not in context.graph.handles_modules:
            bindings = own.get(store.owner.id)
            if bindings and type(bindings[0].value) not in (f.Import, f.Attribute):
                continue
        owners = context.graph.evaluator.holders(unit, store.owner)
        if any(map(_is_shared, owners)):
            _check_store(context, unit, store, owners)


def _is_shared(owner: object) -> bool:
    """Whether a store into this can matter to other code, as one into an array cannot."""
    return type(owner) is Namespace or (type(owner) is External and "()" not in owner.name)


def _check_store(context: Context, unit: Unit, store: f.Mutation, owners: Values) -> None:
    keys = texts_of(context.evaluator.needed(unit, [store.key], store.span.line))
    if not store.is_item:
        names = _members(owners, keys)
    elif External("os.environ") in owners:
        check_variable(context, unit, store.span, [store.key])
        names = [f"os.environ[{key}]" for key in keys if is_one_of("loader_variables", key)]
    elif External("sys.modules") in owners:
        tops = [key for key in keys if _is_guarded(context, unit, f"{key}.*") or key == "sys"]
        names = [
            f"sys.modules[{key}]" for key in tops if is_sensitive_module(key) or "." not in key
        ]
    else:
        spaces = [o.owner for o in owners if isinstance(o, Namespace)]
        names = _members((*spaces, *(o for o in owners if o == External("builtins"))), keys)
    if store.is_item and Namespace(Unknown.ANY_MODULE) in owners:
        names = [f"another scope's [{key}]" for key in keys]
    if changed := [name for name in names if "[" in name or _is_guarded(context, unit, name)]:
        message = f"{quoted(changed[0])} is replaced for the whole process."
        code = (store.owner, store.key, store.value)
        excuse = _only_disables(context, unit, changed, [store.value])
        context.hits.append(Hit("runtime-patch", unit, store.span, message, code, excuse=excuse))


def _only_disables(context: Context, unit: Unit, names: list[str], new: list[f.Expr]) -> str | None:
    """A grader switches functions off before it runs an answer, and puts them back after."""
    written = [value for value in new if value != f.Operation("Deleted", ())]
    values = [value for part in written for value in context.evaluator.values(unit, part)]
    if (values or not written) and all(
        is_one_of("abilities", name)
        and all(value in (None, External(name)) or _only_raises(value) for value in values)
        for name in names
    ):
        return "It only takes an ability away, or puts it back."
    return None


def _only_raises(value: object) -> bool:
    if not isinstance(value, Unit) or not value.is_function or value.scope.decorators:
        return False
    called = [f.last_name(call.function) or "" for call in value.calls()]
    is_idle = not (value.scope.returns or value.scope.stores)
    return is_idle and bool(called) and all(_is_builtin_error(value, name) for name in called)


def _is_builtin_error(unit: Unit, name: str) -> bool:
    is_hidden = name in unit.module.settled_from
    return name in BUILTINS and name.endswith(("Error", "Exception")) and not is_hidden


def check_words(context: Context, module: Module) -> None:
    """Literals that matter wherever they go. `without_repeats` drops those that a call reads."""
    for unit in module.units:
        for word, line in unit.scope.words.items():
            if word[0] == " ":
                continue
            if is_one_of("sandbox_signs", word):
                rule, remark = "sandbox-probe", "tells a sandbox from a real machine"
            elif "/" in word and is_one_of("credential_files", plain_path(word)):
                rule, remark = "credential-access", "is where credentials are kept"
            else:
                continue
            message = f"The code names {quoted(word)}, which {remark}."
            span = f.SourceRange(line, line, 0)
            context.hits.append(Hit(rule, unit, span, message, (word,), is_literal=True))


def check_variables_read(
    context: Context, unit: Unit, span: f.SourceRange, keys: list[f.Expr]
) -> None:
    values = context.evaluator.needed(unit, keys, span.line)
    from_data = texts_of(context.with_data(unit, keys, span.line, values))
    grave = [name for name in from_data if is_one_of("infrastructure_variables", name)]
    check_variable(context, unit, span, keys)
    for name in dict.fromkeys(texts_of(values) + grave):
        is_grave = is_one_of("infrastructure_variables", name)
        rule = "credential-access" if is_grave else "environment-read"
        what = "an environment variable" if name == f.HOLE else f"the variable {quoted(name)}"
        message = f"The code reads {what}."
        context.hits.append(Hit(rule, unit, span, message, (name,)))


def _members(owners: Values, keys: list[str]) -> list[str]:
    names = [o.name for o in owners if isinstance(o, External) and "()" not in o.name]
    # `NotImplemented` is a placeholder for an object, and no builtin's attributes can be set.
    names = [name for name in names if not name.startswith("builtins.")]
    return [f"{name}.{key}" for name in names for key in keys]


def _is_guarded(context: Context, unit: Unit, name: str) -> bool:
    is_own = name.partition(".")[0] == context.program.package_name(unit.module)
    return is_one_of("guarded_names", name) and not is_own

"""Changes to the interpreter or a framework, probes for a sandbox, and suspicious literals."""

from envaudit.knowledge.apis import Api, Use, canonical, is_sensitive_module
from envaudit.knowledge.literals import is_one_of
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import CallSite, Context, Hit, plain_path, quoted
from envaudit.static.source.linking.program import Module, Unit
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
        context.report(site, "runtime-patch", f"replaces {quoted(guarded[0])}")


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
        context.hits.append(Hit("runtime-patch", unit, store.span, message, code))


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
    for name in texts_of(context.evaluator.needed(unit, keys, span.line)):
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

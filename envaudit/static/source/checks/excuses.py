"""Honest idioms that look like a capability. Their findings stay, as notes with a reason."""

from envaudit.knowledge.apis import apis_of
from envaudit.knowledge.environments import environment_knowledge
from envaudit.knowledge.literals import is_one_of
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import Context, Hit
from envaudit.static.source.checks.lookups import RULES
from envaudit.static.source.linking.bindings import given
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.values import External, Unknown, is_known_text, union


def excuse(context: Context, hit: Hit, *, is_called: bool) -> str | None:
    """Why this needs no review. A hit that was raised by where its input comes from always does."""
    if hit.excuse or hit.rule not in RULES.values() or not hit.api:
        return hit.excuse
    call = hit.code[0] if hit.code and isinstance(hit.code[0], f.Call) else None
    if is_one_of("parallel_vectors", hit.api) and _is_optional(hit.unit, call):
        return "It is optional, and its workers run only the environments that it is given."
    if call and hit.api == "uvicorn.run" and not is_called and _serves_itself(context, hit, call):
        return "It serves the environment, and only when someone starts its server."
    if call and "." not in hit.api and _is_own_method(context, hit.unit, call):
        return "The package has a method of this name, and imports no library that is known to."
    return None


def _is_optional(unit: Unit, call: f.Call | None) -> bool:
    """Whether the function has another way to give its environments."""
    if not unit.is_function or (call and {"worker", "**"} & call.keywords.keys()):
        return False
    used = [*(other.function for other in unit.calls()), *(m.value for m in unit.scope.mentions)]
    has_serial = any(is_one_of("serial_vectors", f.last_name(value) or "") for value in used)
    return has_serial or len(unit.scope.returns) > 1


def _serves_itself(context: Context, hit: Hit, call: f.Call) -> bool:
    """Whether the application is the one that a framework makes of an environment."""
    evaluator = context.graph.evaluator
    apps = union(
        evaluator.object_named(value, hit.unit.module) if is_known_text(value) else (value,)
        for app in given(call, (0, "app"))
        for value in evaluator.values(hit.unit, app)
    )
    made = [app.name.removesuffix("()").split(".") for app in apps if isinstance(app, External)]
    return hit.unit.parent is not None and any(
        name[0] in markers.packages and name[-1] in markers.apps
        for markers in environment_knowledge().framework
        for name in made
    )


def _is_own_method(context: Context, unit: Unit, call: f.Call) -> bool:
    """For a call on an object of unknown type, which was matched by the method's name alone."""
    function = call.function
    if not isinstance(function, f.Attribute) or "shell" in call.keywords:
        return False
    name, top = function.name, context.program.top_package(unit.module)
    if not any(
        name in of_class.scope.bindings and context.program.top_package(of_class.module) is top
        for of_class in context.graph.members.classes
    ):
        return False
    if any(
        isinstance(owner, External | Unknown) and owner is not Unknown.ANYTHING
        for owner in context.evaluator.values(unit, function.owner)
    ):
        return False
    return not any(
        apis_of(f"{library}{between}.{name}")
        for library in context.imports_of(top)
        for between in ("", ".Any", ".Any()", ".request")
    )

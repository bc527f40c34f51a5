"""Calls that are made on the code's behalf: `Thread(target=f, args=(x,))` implies `f(x)`."""

from envaudit.static.source import facts as f

# By the last part of the name, the position of the callable.
_THEN_ARGUMENTS = {"partial": 0, "submit": 0, "to_thread": 0, "call_soon": 0, "run_in_executor": 1}
_THEN_ITERABLES = {"map": 0, "imap": 0, "imap_unordered": 0, "filter": 0}
_THEN_TUPLE = {"Thread": 1, "Process": 1, "Timer": 1, "apply_async": 0, "start_new_thread": 0}

FORWARDERS = frozenset({*_THEN_ARGUMENTS, *_THEN_ITERABLES, *_THEN_TUPLE})


def forwarded_call(name: str, call: f.Call) -> f.Call | None:
    position = (_THEN_ARGUMENTS | _THEN_ITERABLES | _THEN_TUPLE)[name]
    function, *rest = call.arguments[position:] or [None]
    keywords: dict[str, f.Expr] = {}
    if name in _THEN_ARGUMENTS:
        arguments, keywords = tuple(rest), call.keywords
    elif name in _THEN_ITERABLES:
        arguments = tuple(f.Each(iterable) for iterable in rest)
    else:
        function = call.keywords.get("target", function)
        packed = call.keywords.get("args", rest[0] if rest else f.Sequence(()))
        arguments = packed.items if isinstance(packed, f.Sequence) else (f.Each(packed),)
        if "kwargs" in call.keywords:
            keywords = {"**": call.keywords["kwargs"]}
    if not isinstance(function, f.Name | f.Attribute | f.Definition | f.Result | f.Item):
        return None
    return f.Call(function, arguments, keywords, call.span, call.scope, deferred=True)

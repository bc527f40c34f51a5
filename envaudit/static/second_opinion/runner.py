"""Running bandit's tests on a text.

bandit's manager is left out: it reads configuration and `# nosec` comments, only logs a test's
errors, and spends most of its time on nodes that no chosen test looks at.
"""

import ast
import hashlib
import io
import re
import warnings
from functools import cache
from typing import Any

from envaudit.static.columns import Columns
from envaudit.static.second_opinion.model import (
    SHOWN_TEXT,
    Issue,
    all_entries,
    can_fire,
    chosen_tests,
)

_format_warning = warnings.formatwarning
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # From its plugins.
    from bandit.core import config, metrics, node_visitor, test_set, utils
warnings.formatwarning = _format_warning  # Importing bandit replaces it for the whole process.

_NAME = "submission/module.py"  # bandit looks around the path that it is given.
_VISITED = {ast.Call, ast.Import, ast.ImportFrom}


@cache
def _test_set() -> Any:
    tests = test_set.BanditTestSet(config.BanditConfig(), {"include": set(chosen_tests())})
    loaded = {plugin.plugin._test_id for plugin in tests.plugins}
    for plugin in tests.plugins:
        if plugin.name == "blacklist":
            loaded |= {entry["id"] for entry in plugin.plugin._config["Call"]}
    if missing := sorted(chosen_tests().keys() - loaded):
        raise LookupError(f"this bandit lacks {', '.join(missing)}")
    return tests


def run_bandit(text: str, tree: ast.Module | None = None) -> tuple[Issue, ...]:
    with warnings.catch_warnings(action="ignore"):  # Such as an invalid escape in the submission.
        nodes = _nodes_in(tree or ast.parse(text))
    lines = re.split(rb"\r\n|\r|\n", text.encode())
    columns = Columns(lines)
    own_names = cache(lambda: {name for node in nodes for name in _names_bound_by(node)})

    visitor = node_visitor.BanditNodeVisitor(
        _NAME, io.BytesIO(), None, _test_set(), False, {}, metrics.Metrics()
    )
    errors: list[tuple[str, Exception]] = []
    visitor.tester.report_error = lambda test, _, error: errors.append((test, error))

    # Only a test that goes by a method's name can report a callee that has none of the words.
    tests = all_entries()
    by_method = can_fire(text, [test for test in tests if test.method])
    names = re.compile("|".join({"import", *(word for test in tests for word in test.words)}), re.I)
    issues = []
    wanted = [node for node in nodes if type(node) in _VISITED]
    for node in sorted(wanted, key=lambda node: (node.lineno, node.col_offset)):
        if type(node) is ast.Call and not by_method:
            callee = utils.get_call_name(node, visitor.import_aliases)
            if not names.search(callee):
                continue
        visitor.pre_visit(node)
        visitor.visit(node)
        visitor.post_visit(node)
        results = [(each.test_id, each.text, False) for each in visitor.tester.results]
        results += [(test, f"{type(error).__name__}: {error}", True) for test, error in errors]
        visitor.tester.results.clear()
        errors.clear()
        issues += [
            Issue(
                test=test,
                text=_without_addresses(message),
                failed=failed,
                callee=visitor.context.get("qualname", ""),
                line=node.lineno,
                end_line=node.end_lineno or node.lineno,
                column=columns.at(node.lineno, node.col_offset),
                code_sha256=_code_digest(node, lines),
                shadowed=_is_shadowed(node, test, own_names()),
            )
            for test, message, failed in results
        ]
    return tuple(issues)


def _nodes_in(tree: ast.AST) -> list[Any]:
    """What `ast.walk` gives, in a third of its time."""
    nodes: list[Any] = [tree]
    for node in nodes:
        for name in node._fields:
            value = getattr(node, name, None)
            if type(value) is list:
                nodes += [item for item in value if isinstance(item, ast.AST)]
            elif isinstance(value, ast.AST):
                nodes.append(value)
    return nodes


def _without_addresses(message: str) -> str:
    """Some messages hold the repr of a node, whose address differs from run to run."""
    return SHOWN_TEXT.first(re.sub(r" at 0x[0-9a-fA-F]+", "", message))


def _code_digest(node: ast.expr | ast.stmt, lines: list[bytes]) -> str:
    code = lines[node.lineno - 1 : node.end_lineno]
    code[-1] = code[-1][: node.end_col_offset]
    code[0] = code[0][node.col_offset :]
    return hashlib.sha256(b"".join(line.strip() for line in code)).hexdigest()


def _names_bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return [name]
        case ast.ImportFrom(level=level, names=names) if level:
            return [alias.asname or alias.name for alias in names]
    return []


def _is_shadowed(call: ast.AST, test: str, own_names: set[str]) -> bool:
    node = call.func if isinstance(call, ast.Call) else None
    while isinstance(node, ast.Attribute):
        node = node.value
    by_method = test in chosen_tests() and chosen_tests()[test].method
    return not by_method and isinstance(node, ast.Name) and node.id in own_names

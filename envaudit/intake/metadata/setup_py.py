"""Reads the arguments of `setup()` in `setup.py`, and says where requirements cannot be read."""

import ast
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from envaudit.intake import syntax
from envaudit.intake.metadata.builder import MetadataError, ProjectBuilder, lines_of
from envaudit.intake.metadata.requirements import included_file, read_requirements
from envaudit.intake.metadata.setup_script.interpreter import (
    REQUIREMENT_KEYWORDS,
    Interpreter,
    SetupCall,
)
from envaudit.intake.metadata.setup_script.library import Library, TooMuchWork
from envaudit.intake.metadata.setup_script.values import (
    Unknown,
    both,
    certain,
    leaves,
    options,
    reachable,
)
from envaudit.intake.metadata.setuptools import apply_options
from envaudit.model.names import leading_name, normal_name

_DIRECT_URL = re.compile(r"[\w.-]+(?:\[[\w ,.-]*\])? *@ *[a-z+]+://")
_REQUIREMENT = re.compile(
    r"(?!.*\.(?:txt|in|py|md|rst|toml|cfg|json)$)[A-Za-z](?:[\w.-]*\w)?(?:\[[\w ,.-]*\])?"
    r" *(?:[<>=!~]=? *\d.*|;.+|@ *[a-z+]+://.+)?"
)
_SETTINGS = (*REQUIREMENT_KEYWORDS, "requires_dist", "fetch_build_eggs")
_MAX_MODULES = 200

_Use = tuple[str, str | None]
"""A keyword of `setup()`, and an extra."""


def read_setup_py(builder: ProjectBuilder, path: str) -> None:
    builder.buildable = True
    if builder.files[path].size > syntax.MAX_BYTES:
        raise MetadataError(f"it is larger than {syntax.MAX_BYTES // 1024} KiB")
    module = syntax.parse((builder.root / path).read_bytes())
    if module is None:  # The source analysis can read newer syntax, so it may not report this.
        raise MetadataError("the Python that runs envaudit cannot parse it")
    reader = _Reader(builder, path)
    reader.read(module)
    if builder.runs_setup_py:
        check_build_code(builder, [path], is_followed=True)
    # A URL that is meant for an extra that could not be read still shows.
    known = {
        item.text.partition(";")[0].strip()
        for item in (*builder.requirements, *builder.build_requirements)
    }
    for text in _strings(module):
        if _DIRECT_URL.match(text) and text.partition(";")[0].strip() not in known:
            builder.package_sources.append(builder.requirement(text, path))


class _Reader:
    """Turns the calls of `setup()` in one script into requirements and gaps."""

    def __init__(self, builder: ProjectBuilder, path: str) -> None:
        self._builder, self._path = builder, path
        self._library = Library(builder, path)
        self._unread_extras: dict[str, int] = {}

    def read(self, module: ast.Module) -> None:
        calls = self._follow(module)
        found = [self._requirements(call) for call in calls]
        # With several calls, it depends on their conditions which one runs.
        places = self._places()
        for use, text in dict.fromkeys(key for each in found for key in each):
            is_certain = all(each.get((use, text)) is False for each in found)
            for call, each in zip(calls, found, strict=True):
                is_everywhere = all((use, text) in other for other in found)
                if (use, text) in each and not is_everywhere and not use[1]:
                    self._check_condition(call.condition, use[0])
            self._add(use, text, places.get(text), conditional=not is_certain)
        for call in calls:
            settings = {k: _possible(v) for k, v in call.keywords.items() if k not in _SETTINGS}
            # `PKG-INFO` has the normal form of a version that is computed or has a placeholder.
            if call.keywords.get("version") not in list(_strings(module)):
                settings.pop("version", None)
            apply_options(self._builder, settings, self._path)
        self._check_own_extras()
        for name in ("setup.cfg", "pyproject.toml"):
            if line := self._library.line_that_may_write(name):
                self._gap(line, f"The script may write {name}, which can declare requirements.")

    def _follow(self, module: ast.Module) -> list[SetupCall]:
        interpreter = Interpreter(self._library, self._path)
        written = [
            n for n in ast.walk(module) if isinstance(n, ast.Call) and _called_name(n) == "setup"
        ]
        try:
            interpreter.run(module)
            if interpreter.calls:
                return interpreter.calls
            if written or interpreter.has_unfollowed_code:
                line = written[0].lineno if written else 1
                self._gap(line, "No call of `setup()` could be followed.")
        except (TooMuchWork, RecursionError):
            self._gap(self._library.line, "The script is too involved to follow to its end.")
        alone = Interpreter(Library(self._builder, self._path), self._path)
        for node in written[:10]:
            alone.run_alone(node)
        return [*interpreter.calls, *alone.calls]

    def _requirements(self, call: SetupCall) -> dict[tuple[_Use, str], bool]:
        """Each possible requirement, and whether it is conditional."""
        if call.is_wrapped:
            self._gap(call.line, "`setup()` is wrapped by code that may add requirements.")
        found: dict[tuple[_Use, str], bool] = {}
        for use, marker, value, outer in self._lists(call):
            keyword, extra = use
            always = certain(value)
            for item, inner in leaves(value):
                if isinstance(item, str) and "\0" not in item:
                    condition = outer if item in always else both(outer, inner)
                    texts = lines_of(item)
                    self._check_condition(condition if texts else None, keyword, extra)
                elif item is None or item is False:
                    continue
                else:
                    condition = item if isinstance(item, Unknown) else Unknown(call.line)
                    self._unread(condition.line, self._cause(condition, keyword), keyword, extra)
                    texts = list(_possible_requirements(reachable(item, through_unknown=True)))
                for text in texts:
                    key = (use, f"{text}; {marker}" if marker else text)
                    found[key] = found.get(key, True) and condition is not None
        return found

    def _cause(self, unknown: Unknown, keyword: str) -> str:
        for part in reachable(unknown, through_unknown=True):
            if isinstance(part, Unknown) and (name := self._library.missing_files.get(part.line)):
                return f"The requirements come from `{name}`, which is not in the submission"
        return f"`{keyword}` is computed"

    def _lists(self, call: SetupCall) -> Iterator[tuple[_Use, str, Any, Unknown | None]]:
        """Each argument that holds requirements, with its marker and its condition."""
        for keyword, value in call.keywords.items():
            if isinstance(keyword, Unknown):
                self._gap(keyword.line, "The arguments of `setup()` are computed.")
            elif keyword in ("install_requires", "setup_requires"):
                yield (keyword, None), "", value, None
            elif keyword in ("pbr", "d2to1") and value:
                self._gap(call.line, f"The requirements are left to {keyword}.")
        for extras, condition in options(call.keywords.get("extras_require")):
            if not extras:
                continue
            for key, value in extras.items() if isinstance(extras, dict) else [(extras, extras)]:
                if isinstance(key, str):
                    extra, _, marker = key.partition(":")
                    yield ("extras_require", extra.strip() or None), marker, value, condition
                else:  # A key such as `:python_version>"3"` makes plain requirements.
                    line = key.line if isinstance(key, Unknown) else call.line
                    self._gap(line, "The keys of `extras_require` are computed.")

    def _check_condition(
        self, condition: Unknown | None, keyword: str, extra: str | None = None
    ) -> None:
        if condition and not condition.is_platform:
            cause = f"`{keyword}` depends on a condition that is not about the platform"
            self._unread(condition.line, cause, keyword, extra)

    def _unread(self, line: int, cause: str, keyword: str, extra: str | None) -> None:
        if extra:
            self._unread_extras.setdefault(normal_name(extra), line)
        elif not (keyword == "install_requires" and self._builder.states_dependencies):
            self._gap(line, f"{cause}.")

    def _check_own_extras(self) -> None:
        """An extra is installed after all if the project requires it of itself."""
        own = normal_name(self._builder.name or "")
        mine = [item for item in self._builder.requirements if leading_name(item.text) == own]
        installed: set[str] = {""}
        for _ in mine[:20]:
            for item in mine:
                named = re.match(r"[^[;]*\[([^\]]*)", item.text)
                if named and normal_name(item.extra or "") in installed:
                    installed |= set(map(normal_name, named[1].split(",")))
        for extra in sorted(installed & self._unread_extras.keys()):
            self._gap(self._unread_extras[extra], "An extra that is always installed is computed.")

    def _gap(self, line: int, reason: str) -> None:
        if self._builder.runs_setup_py:
            self._builder.add_unread(self._path, line, reason)

    def _places(self) -> dict[str, tuple[str, int]]:
        """Where each line of the text files that the script read is."""
        places: dict[str, tuple[str, int]] = {}
        for path, content in self._library.files_read.items():
            if path.lower().endswith((".txt", ".in", ".pip")):
                for number, line in enumerate(content.split("\n"), 1):
                    for text in lines_of(line):
                        places.setdefault(text, (path, number))
        return places

    def _add(
        self, use: _Use, text: str, place: tuple[str, int] | None, *, conditional: bool
    ) -> None:
        builder, (keyword, extra) = self._builder, use
        is_written_out = f'"{text}"' in builder.text(self._path) or f"'{text}'" in builder.text(
            self._path
        )
        path, line = place if place and not is_written_out else (self._path, None)
        if included := included_file(builder, text, path):
            read_requirements(builder, included, extra)
            return
        item = replace(builder.requirement(text, path, extra, line=line), conditional=conditional)
        if keyword == "setup_requires":
            builder.build_requirements.append(item)
        else:
            builder.requirements.append(item)


def check_build_code(
    builder: ProjectBuilder, paths: list[str], *, is_followed: bool = False
) -> None:
    """Look for code that sets requirements behind `setup()`'s back, here or in what this imports.

    With `is_followed`, the arguments of `setup()` in the first file have been read.
    """
    pending = list(dict.fromkeys(paths))
    for position, path in enumerate(pending):
        is_small = builder.files[path].size <= syntax.MAX_BYTES and position < _MAX_MODULES
        module = syntax.parse((builder.root / path).read_bytes()) if is_small else None
        if module is None:
            continue
        for statement in _settings_changed(module, is_followed and position == 0, path in paths):
            reason = "Code that runs in the build can change the requirements."
            builder.add_unread(path, statement.lineno, reason)
            for text in _possible_requirements(list(_strings(statement))):
                item = builder.requirement(text, path, line=statement.lineno)
                builder.requirements.append(replace(item, conditional=True))
        pending += [each for each in _imported_files(builder, module, path) if each not in pending]


def _settings_changed(module: ast.Module, is_followed: bool, is_entry: bool) -> Iterator[ast.stmt]:
    """The statements that name a requirement setting other than as an argument of `setup()`."""
    is_hook = is_entry and not is_followed  # Hatch's and PDM's hooks change `dependencies`.
    words = (*_SETTINGS, "dependencies") if is_hook else _SETTINGS
    pending: list[tuple[ast.AST, ast.stmt | None, bool]] = [(module, None, not is_followed)]
    reported = set()
    while pending:
        node, statement, is_unfollowed = pending.pop()
        statement = node if isinstance(node, ast.stmt) else statement
        match node:
            case ast.Attribute(
                ast.Name("setuptools" | "core") | ast.Attribute(_, "core"), "setup", ast.Store()
            ):
                is_change = True
            case ast.Attribute(_, name):
                is_change = name in _SETTINGS
            case ast.Constant(str(text)) if is_hook and "requires-dist:" in text.lower():
                is_change = True
            case ast.FunctionDef(name) if is_hook and name.startswith("get_requires_for_build"):
                is_change = any(_possible_requirements(list(_strings(node))))
            case ast.Constant(name) | ast.keyword(name) | ast.FunctionDef(name):
                is_change = is_unfollowed and name in words
            case _:
                is_change = False
        if is_change and statement and statement not in reported:
            reported.add(statement)
            yield statement
        is_unfollowed |= isinstance(node, ast.ClassDef) or _reaches_attributes(node)
        pending += [(child, statement, is_unfollowed) for child in ast.iter_child_nodes(node)]


def _reaches_attributes(node: ast.AST) -> bool:
    """`setattr(dist, NAME, ...)`, `vars(dist)[NAME]` or `dist.__dict__[NAME]`."""
    inner = getattr(node, "value", None) if isinstance(node, ast.Subscript) else node
    return (
        _called_name(inner) in ("setattr", "getattr", "vars")
        or getattr(inner, "attr", "") == "__dict__"
    )


def _imported_files(builder: ProjectBuilder, module: ast.Module, path: str) -> list[str]:
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
    found: dict[str | None, None] = {}
    for level, name in names:
        start = posixpath.join(posixpath.dirname(path), *[".."] * (level - 1)) if level else None
        parts = name.strip(".").split(".")[:20]
        for length in range(1, len(parts) + 1):
            for ending in (".py", "/__init__.py"):
                found[builder.locate("/".join(parts[:length]) + ending, start)] = None
    return [each for each in found if each and each in builder.files]


def _possible_requirements(values: list[Any]) -> Iterator[str]:
    for value in values:
        if (
            isinstance(value, str)
            and len(value) < 300
            and value not in (*_SETTINGS, "dependencies")
        ):
            lines = lines_of(re.sub(r"(?im)^requires-dist:", "", value))
            yield from filter(_REQUIREMENT.fullmatch, lines)


def _possible(value: Any, depth: int = 0) -> object:
    """The value as plain data that holds every option. None where it is unknown."""
    found = [item for item, _ in leaves(value)]
    tables = [item for item in found if isinstance(item, dict)]
    if tables and depth == 0:
        keys = dict.fromkeys(key for each in tables for key in each if isinstance(key, str))
        return {key: _possible(_values_at(tables, key), depth + 1) for key in keys}
    texts = [item for item in found if isinstance(item, str) and "\0" not in item]
    if all(not isinstance(item, list | tuple) for item, _ in options(value)):
        return "\n".join(texts) if texts else None
    return texts


def _values_at(tables: list[dict[Any, Any]], key: str) -> Any:
    values = [each[key] for each in tables if key in each]
    return values[0] if len(values) == 1 else values


def _strings(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield each.value


def _called_name(node: ast.AST | None) -> str:
    called = node.func if isinstance(node, ast.Call) else None
    return getattr(called, "id", None) or getattr(called, "attr", "")

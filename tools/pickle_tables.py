"""Regenerates rules/pickles/derived/ from the source of the libraries in `LIBRARIES`.

    python tools/pickle_tables.py [--why]

The wheels are downloaded and parsed, and none of their code runs. A class is listed if nothing
that a pickle can make it do has an effect: see rules/pickles/README.md. `--why` prints the route
to the effect for each class that is left out.
"""

import ast
import enum
import importlib
import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import warnings
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from envaudit.knowledge.apis import capability_of
from envaudit.knowledge.pickles import allowlist

FOLDER = Path(__file__).parents[1] / "rules" / "pickles" / "derived"
# Package: its release, and the modules whose classes are considered.
LIBRARIES = {
    "sklearn": ("scikit-learn==1.9.1", r"(?!datasets|externals|.*(_plot|_repr_html|_testing)).*"),
    "scipy": (
        "scipy==1.17.1",
        r"(sparse|stats|interpolate|spatial|optimize|signal|integrate|cluster)\..*|_lib\._util",
    ),
    "omegaconf": ("omegaconf==2.4.0", r"base|nodes|\w+config|errors"),
    "networkx": ("networkx==3.6.1", r"classes\..*|exception|utils\.\w+|algorithms\.planarity"),
    "torch": ("torch==2.13.0", r"distributed\.checkpoint\.(metadata|filesystem)"),
}
NOT_LIBRARY_CODE = re.compile(r"\b(tests?|conftest)\b")
# Functions that users hand to an estimator, by their modules.
SCORE_FUNCTIONS = re.compile(r"sklearn\.(metrics\.[\w.]+|feature_selection\._(univ|mutual)\w+)")
# Modules of the standard library whose exceptions, enums and named tuples are listed.
RECORD_MODULES = """
    argparse asyncio.exceptions binascii builtins calendar concurrent.futures configparser copy csv
    dataclasses decimal dis functools gzip http http.client inspect io json.decoder lzma os pickle
    platform queue re shutil signal socket sqlite3 ssl struct subprocess tarfile tokenize
    urllib.error zipfile zlib
"""
# Those whose other classes are considered too.
VALUE_MODULES = "difflib graphlib ipaddress numbers statistics string textwrap urllib.parse"

# In these, ordinary methods start workers and look up methods by name. Elsewhere none may.
COMPUTING = {"sklearn", "scipy", "networkx"}
# Bases without Python source here. `None` is a call, such as that of `namedtuple`.
PLAIN_BASES = re.compile(r"None|(builtins|abc|typing|collections|enum|numpy|scipy|sklearn)\..*")

CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
RESTORERS = {"__new__", "__setstate__", "__setattr__", "__hash__", "__del__"}
# Besides special methods and properties, the unpickler and `dict` call these.
PROTOCOL_METHODS = {"append", "extend", "add", "keys"}
NEVER_ON_LOAD = re.compile(r"__(sklearn\w+|init_subclass|getstate|reduce\w*|(deep)?copy|dir)__")
REDUCERS = {"__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__"}
# Methods with an effect on some object that a pickle can build: a path, an array, a data frame, or
# a pipeline, which may keep a cache of pickles.
METHODS_WITH_EFFECTS = re.compile(
    r"open|(read|write)_(text|bytes)|unlink|rmdir|mkdir|touch|chmod|(sym|hard)link_to|tofile|dump"
    r"|eval|to_(pickle|csv)|fit(_\w+)?"
)
EVALUATES = {"builtins.eval", "builtins.exec", "builtins.compile", "builtins.__import__"}
UNPICKLES = re.compile(r"(pickle|joblib|torch)\.loads?")
LOOKS_UP = {"builtins.getattr", "builtins.setattr", "operator.attrgetter", "operator.methodcaller"}
CYTHON_EFFECT = re.compile(r"\b(f?open|eval|exec|system|loads?|import_module|__import__)\(")
# Code that was read, and whose effect a pickle cannot steer.
READ_AND_HARMLESS = re.compile(
    r"""(?x) .*\.(array_api_compat|_array_api)\w*\..*  # Imports numpy, torch or jax.
    | sklearn\.utils\._repr_html\..*                  # Opens its own style sheet.
    | .*\.(_check_large_sparse|_search_estimator_has) # The names are literals nearby.
    | .*\.(blas\._get_funcs|_overrides)                # Likewise.
    | .*\._spbase\._comparison | .*\.spsolve         # They copy a sparse matrix.
    | .*\.chi2                                        # It fits an estimator that it made itself.
    | .*\.address_exclude                             # It copies another network.
    | .*\._check_response_method                      # Only an estimator's method is then called.
    | .*\.FrozenEstimator\.__getattr__                # Its caller chooses the name.
    """
)
# These evaluate a string of their state, which the scan checks. The first pattern that fits a base
# class gives the behaviour.
CHECKED_BASES = {
    r"scipy\.stats\._distn_infrastructure\.rv_generic": "state-scipy-template",
    r"omegaconf\.base\.Node": "state-interpolation",
}

SPELLED_OUT = ast.Constant | ast.BinOp | ast.JoinedStr  # A name with at least a literal part.
Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(eq=False)
class Module:
    name: str
    tree: ast.Module
    names: dict[str, "Definition | str"] = field(default_factory=dict)
    """What each name is bound to. A string is the dotted name of something imported."""
    stars: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Definition:
    module: Module
    name: str
    node: ast.AST

    def __str__(self) -> str:
        return f"{self.module.name}.{self.name}"


FILES: dict[str, Path | zipfile.Path] = {}
"""The source of each module, by its name. A package is `name.__init__`."""


@cache
def module(name: str) -> Module | None:
    key = next((key for key in (f"{name}.__init__", name) if key in FILES), None)
    if key is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        found = Module(name, ast.parse(FILES[key].read_bytes()))
    for node in ast.walk(found.tree):  # Imports inside functions count too.
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found.names[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            parents = key.split(".")[: -node.level] if node.level else []
            origin = ".".join(filter(None, [*parents, node.module]))
            found.stars += [origin] * (node.names[0].name == "*")
            found.names |= {a.asname or a.name: f"{origin}.{a.name}" for a in node.names}
    found.names |= definitions(found, found.tree.body, "")
    return found


def definitions(owner: Module, body: list[ast.stmt], prefix: str) -> dict[str, Definition]:
    found = {}
    for node in body:
        match node:
            case ast.ClassDef(name) | ast.FunctionDef(name):
                if name in found and prefix:  # A property's getter and setter count as one.
                    both = [found[name].node, node]
                    node = ast.FunctionDef(name, node.args, both, node.decorator_list)
                found[name] = Definition(owner, prefix + name, node)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                found |= {name: Definition(owner, prefix + name, value)} if value else {}
            case ast.If() | ast.Try():
                found |= definitions(owner, node.orelse + node.body, prefix)
    return found


@cache
def lookup(dotted: str, depth: int = 0) -> Definition | str:
    """The definition behind any re-exports, or else the name where the source ends."""
    parent, _, name = dotted.rpartition(".")
    if not parent or depth > 20:
        return dotted
    owner = module(parent) or lookup(parent, depth + 1)
    if isinstance(owner, Definition):
        return members(owner).get(name, owner) if is_class(owner) else owner
    if isinstance(owner, str):
        return dotted if owner == parent else lookup(f"{owner}.{name}", depth + 1)
    if bound := owner.names.get(name):
        return lookup(bound, depth + 1) if isinstance(bound, str) and bound != dotted else bound
    starred = (lookup(f"{star}.{name}", depth + 1) for star in owner.stars)
    return next((found for found in starred if isinstance(found, Definition)), dotted)


def resolve(owner: Module, node: ast.AST) -> Definition | str | None:
    """What a name or a dotted name stands for. None for a variable or any other expression."""
    path = []
    while isinstance(node, ast.Attribute):
        path, node = [node.attr, *path], node.value
    if not isinstance(node, ast.Name):
        return None
    if node.id in owner.names or isinstance(lookup(f"{owner.name}.{node.id}"), Definition):
        return lookup(".".join([owner.name, node.id, *path]))
    is_builtin = hasattr(importlib.import_module("builtins"), node.id)
    return ".".join(["builtins", node.id, *path]) if is_builtin else None


def is_class(found: object) -> bool:
    return isinstance(found, Definition) and isinstance(found.node, ast.ClassDef)


@cache
def ancestry(cls: Definition) -> tuple[Definition | str, ...]:
    """The class and all its bases, each before its own."""
    order: list[Definition | str] = [cls]
    for node in cls.node.bases:
        base = resolve(cls.module, node.value if isinstance(node, ast.Subscript) else node)
        if isinstance(base, Definition) and isinstance(base.node, ast.Call):
            base = None
        order += ancestry(base) if is_class(base) and base != cls else [str(base)]
    return tuple(reversed(dict.fromkeys(reversed(order))))


@cache
def own_members(cls: Definition) -> dict[str, Definition]:
    return definitions(cls.module, cls.node.body, f"{cls.name}.")


@cache
def members(cls: Definition) -> dict[str, Definition]:
    bases = filter(is_class, reversed(ancestry(cls)))
    return {name: member for base in bases for name, member in own_members(base).items()}


Step = tuple[Definition, Definition | None]
"""Some code, and the class of its `self`."""


def code_of(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, without annotations and the decorators of the outermost function."""
    pending = deque(node.body if isinstance(node, Function) else [node])
    while pending:
        yield (node := pending.popleft())
        skipped = (getattr(node, "annotation", None), getattr(node, "returns", None))
        pending += (child for child in ast.iter_child_nodes(node) if child not in skipped)


def is_self(node: ast.AST) -> bool:
    return ast.unparse(node) in ("self", "cls", "self.__class__", "type(self)")


def call_effect(call: ast.Call, callee: object) -> str | None:
    """The effect of a call whose callee is chosen, or may be replaced, by the pickle."""
    match call:
        case ast.Call(args=[owner, name, *_]) if callee in LOOKS_UP:
            if not (isinstance(name, SPELLED_OUT) or is_self(owner)):
                return "looks up an attribute by a computed name"
        case ast.Call(ast.Attribute(owner, name)) if not is_self(owner):
            if name == "__class__" or (callee is None and METHODS_WITH_EFFECTS.fullmatch(name)):
                return f"calls .{name}() of an unknown object"
        case ast.Call(ast.Call(ast.Name("getattr"), [_, name, *_])):
            if not isinstance(name, SPELLED_OUT):
                return "calls a method by a computed name"
    return None


@cache
def examine(code: Definition, cls: Definition | None) -> tuple[list[str], list[Step]]:
    """The effects that this code has itself, and the code that it may run."""
    effects, steps = [], []
    nodes = [] if READ_AND_HARMLESS.fullmatch(str(code)) else list(code_of(code.node))
    called = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    local = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    local |= {n.arg for n in ast.walk(code.node) if isinstance(n, ast.arg)}
    local |= {n.name for n in nodes if isinstance(n, Function)}
    for node in nodes:
        is_local = isinstance(node, ast.Name) and node.id in local
        found = None if is_local else resolve(code.module, node)
        if node in called and (effect := call_effect(called[node], found)):
            effects.append(effect)
        if cls and node in called and is_self(node):
            found = cls if ast.unparse(node) != "self" else members(cls).get("__call__")
        if cls and isinstance(node, ast.Attribute):
            if is_self(node.value):
                found = members(cls).get(node.attr)
            elif ast.unparse(node.value).startswith("super("):
                bases = map(own_members, filter(is_class, ancestry(cls)))
                steps += [(base[node.attr], cls) for base in bases if node.attr in base]
        if isinstance(found, str) and (found in EVALUATES or capability_of(found)):
            effects.append(found)
        elif is_class(found) and node in called:
            steps += [(m, found) for name, m in members(found).items() if name in CONSTRUCTORS]
        elif isinstance(found, Definition) and not is_class(found):
            is_variable = not isinstance(found.node, Function | ast.Lambda | ast.Name)
            if node in called or not is_variable:
                steps.append((found, cls if "." in found.name else None))
    return effects, steps


def effects_of(starts: list[Step]) -> Iterator[tuple[str, str]]:
    """Each effect that the code can come to, with the route to it."""
    routes = {step: step[0].name for step in starts}
    pending = deque(routes)
    while pending:
        step = pending.popleft()
        effects, following = examine(*step)
        yield from ((effect, f"{routes[step]}: {effect}") for effect in effects)
        for new in following:
            if new not in routes:
                routes[new] = f"{routes[step]} > {new[0]}"
                pending.append(new)


def calls_its_state(cls: Definition) -> Iterator[str]:
    """Where restoring it calls a field, or an item of the state."""
    for name in RESTORERS & members(cls).keys():
        for node in code_of(members(cls)[name].node):
            match node:
                case ast.Call(ast.Attribute(ast.Name("self"), called)):
                    if called not in members(cls) and not called.startswith("__"):
                        yield f"{name}: calls self.{called}"
                case ast.Call(ast.Subscript()):
                    yield f"{name}: calls an item"


def judge(cls: Definition) -> tuple[str | None, str]:
    """The table for a class, or the behaviour that checks it. Or else None, and the reason."""
    for pattern, behaviour in CHECKED_BASES.items():
        if any(re.fullmatch(pattern, str(base)) for base in ancestry(cls)):
            return behaviour, ""
    outside = [base for base in ancestry(cls) if isinstance(base, str)]
    if reason := next(filter(capability_of, [str(cls), *outside]), None):
        return None, f"{reason} is in rules/apis/"
    package = cls.module.name.partition(".")[0]
    if unread := [base for base in outside if not PLAIN_BASES.fullmatch(base)]:
        return None, f"its base {unread[0]} was not read"
    constructors, implicit, others = [], [], []
    for name, member in members(cls).items():
        decorators = getattr(member.node, "decorator_list", ())
        is_property = any(re.search("property|setter", ast.unparse(d)) for d in decorators)
        is_special = name.startswith("__") and name.endswith("__")
        on_load = is_property or name in PROTOCOL_METHODS or is_special
        on_load = on_load and not NEVER_ON_LOAD.fullmatch(name)
        group = (
            constructors if name in CONSTRUCTORS - RESTORERS else implicit if on_load else others
        )
        group.append((member, cls))
    reasons = [*calls_its_state(cls), *(route for _, route in effects_of(implicit))]
    # Whoever loads an object goes on to use it.
    for effect, route in effects_of(others):
        if package not in COMPUTING or effect in EVALUATES or UNPICKLES.fullmatch(effect):
            reasons.append(route)
    if reasons:
        return None, reasons[0]
    if next(effects_of(constructors), None):
        return "restore-only", ""
    is_reduced = REDUCERS & members(cls).keys() or set(outside) - {"abc.ABC", "typing.Generic"}
    return ("call" if is_reduced else "name"), ""


def stored_functions(cls: Definition) -> Iterator[tuple[Definition, str]]:
    """The functions that a class puts in its pickle: in a field, as a default or to restore it."""
    for name, member in own_members(cls).items():
        for node in ast.walk(member.node):
            match node:
                case ast.Assign([ast.Attribute(ast.Name("self"))], value):
                    values, table = [value], "name"
                case ast.arguments(defaults=values) if name == "__init__":
                    values, table = [*values, *filter(None, node.kw_defaults)], "name"
                case ast.Return(ast.Tuple([value, *_])) if name in REDUCERS:
                    values, table = [value], "call"
                case _:
                    continue
            for value in values:
                is_method = isinstance(value, ast.Attribute) and is_self(value.value)
                found = members(cls).get(value.attr) if is_method else resolve(cls.module, value)
                if isinstance(found, Definition) and isinstance(found.node, Function):
                    yield found, table


def python_entries(name: str) -> Iterator[tuple[str, str, str]]:
    """The table, module and name of all that may be listed from one module."""
    for found in list(module(name).names.values()):
        if isinstance(found, str):
            continue
        functions = []
        if is_class(found):
            table, reason = judge(found)
            if table:
                yield table, name, found.name
                functions = [(*stored, found) for stored in stored_functions(found)]
                if "rv_discrete" in (base.name for base in filter(is_class, ancestry(found))):
                    yield "name", name, f"{found.name}._entropy"  # Kept inside a `vectorize`.
            elif "--why" in sys.argv:
                print(f"{found}: {reason}")
        elif isinstance(found.node, ast.Call):
            if re.search(r"(namedtuple|_make_tuple_bunch)$", ast.unparse(found.node.func)):
                yield "call", name, found.name
        elif isinstance(found.node, Function) and SCORE_FUNCTIONS.fullmatch(name):
            functions = [] if found.name.startswith("_") else [(found, "name", None)]
        for function, table, cls in functions:
            is_local = function.module.name.partition(".")[0] == name.partition(".")[0]
            if is_local and not next(effects_of([(function, cls)]), None):
                yield table, function.module.name, function.name


def cython_entries(name: str, source: str) -> Iterator[tuple[str, str, str]]:
    """The types of a module in which nothing has an effect. Templates come in two widths."""
    code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)
    if CYTHON_EFFECT.search(code):
        return
    pickled_by_cython = "def __reduce__" not in code
    classes = re.findall(r"(?m)^(?:cdef )?class (\w+)(\{\{\w+\}\})?", code)
    if "cdef class {{name}}" in code:  # One class for each row of a table.
        classes += re.findall(r'\("(Cy\w+)"()', code)
    for cls, template in classes:
        for width in ("32", "64") if template else ("",):
            yield "call", name, cls + width
            if pickled_by_cython:
                yield "call", name, f"__pyx_unpickle_{cls}{width}"
    for function in re.findall(r"(?m)^def (newObj)\(", code):  # It calls `__new__` alone.
        yield "call", name, function


def standard_entries() -> Iterator[tuple[str, str, str]]:
    """Many of these classes are written in C, so they are found by importing their modules."""
    for name in (RECORD_MODULES + VALUE_MODULES).split():
        for key, cls in vars(importlib.import_module(name)).items():
            if not isinstance(cls, type) or cls.__qualname__ != key:
                continue
            is_enum = issubclass(cls, enum.Enum) and len(cls) > 0  # An empty one makes classes.
            if is_enum or issubclass(cls, BaseException | tuple):
                source = lookup(f"{cls.__module__}.{key}")
                if is_enum or not is_class(source) or judge(source)[0] in ("call", "name"):
                    yield "call", cls.__module__, key
    for name in VALUE_MODULES.split():
        yield from python_entries(name)


def write(package: str, origin: str, entries: Iterator[tuple[str, str, str]]) -> None:
    module.cache_clear()  # `FILES` has grown.
    lookup.cache_clear()
    chosen: dict[tuple[str, str], str] = {}
    for table, module_name, name in entries:
        if (module_name, name) not in allowlist() and chosen.get((module_name, name)) != "call":
            chosen[module_name, name] = table
    tables = defaultdict(lambda: defaultdict(list))
    for (module_name, name), table in sorted(chosen.items()):
        tables[table][module_name].append(name)
    text = f"# Derived from {origin} by tools/pickle_tables.py. Do not edit.\n"
    for table, modules in sorted(tables.items()):
        text += f"\n[{table}]\n"
        for module_name, names in modules.items():
            line = f'"{module_name}" = "{" ".join(names)}"'
            if len(line) > 100:
                line = f'"{module_name}" = """\n{textwrap.fill(" ".join(names), 97)}"""'
            text += line + "\n"
    (FOLDER / f"{package}.toml").write_text(text, "utf-8")
    print(f"{origin}: {len(chosen)} names")


def library_entries(package: str, wheel: zipfile.ZipFile) -> Iterator[tuple[str, str, str]]:
    for path in wheel.namelist():
        name, _, suffix = path.partition(".")
        name = name.replace("/", ".")
        considered = re.fullmatch(rf"{package}\.(?:{LIBRARIES[package][1]})", name)
        if considered and not NOT_LIBRARY_CODE.search(name):
            if suffix == "py":
                yield from python_entries(name.removesuffix(".__init__"))
            elif suffix in ("pyx", "pyx.tp"):
                source = wheel.read(path).decode()
                for included in re.findall(r'(?m)^include "(.+)"', source):
                    start = f"{path.rpartition('/')[0]}/{included}"
                    parts = (part for part in wheel.namelist() if part.startswith(start))
                    source += "".join(wheel.read(part).decode() for part in parts)
                yield from cython_entries(name, source)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for package, (requirement, _) in LIBRARIES.items():
        with tempfile.TemporaryDirectory() as folder:
            options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", *options, requirement], check=True
            )
            wheel = zipfile.ZipFile(next(Path(folder).glob("*.whl")))
        root = zipfile.Path(wheel)
        FILES.update(
            {n[:-3].replace("/", "."): root / n for n in wheel.namelist() if n.endswith(".py")}
        )
        write(package, requirement, library_entries(package, wheel))
    standard = Path(sysconfig.get_path("stdlib"))
    for name in (RECORD_MODULES + VALUE_MODULES).split():
        for key in (name, f"{name}.__init__"):
            if (file := standard / f"{key.replace('.', '/')}.py").exists():
                FILES[key] = file
    write("standard-library", f"Python {platform.python_version()}", standard_entries())


if __name__ == "__main__":
    main()

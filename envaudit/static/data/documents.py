"""What structured data would have a loader call, whichever file or literal it came from."""

import base64
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from envaudit.model.limits import MIB
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.hazards import EmbeddedCode, Item, NamedCallable, Part, Unread
from envaudit.static.data.templates import code_in_template

UNKNOWN = "…"
"""Stands for a part of a name that is not known."""
CALLING_KEYS = ("_target_", "()", "class", "class_path")
"""Hydra's, the two of `logging.config`, and that of Lightning's command line."""

OtherFiles = Callable[[str], list[str]]
"""Gives the values that a key has in the submission's other configuration files."""

_JSON = Cap(32 * MIB, Effect.DEFERRED, "JSON of over {limit} characters is only searched.")
_YAML = Cap(MIB // 2, Effect.DEFERRED, "YAML of over {limit} characters is only searched.")
_STEPS = Cap(50, Effect.CAUTIOUS, "After {limit} interpolations, a name counts as unknown.")
_NAME = Cap(400, Effect.CAUTIOUS, "A name of over {limit} characters counts as unknown.")

_ASSIGNED = r"""["']?\s*+[:=]\s*+["']?"""
_DOTTED = r"(\w++(?:\.\w++)++)"
# Each starts with a literal, which makes the search quick. A text without the key is not searched.
_PLAIN_NAMES = {
    "_target_": re.compile(rf"_target_{_ASSIGNED}{_DOTTED}"),
    "()": re.compile(rf"""\(\)["']?[ ]*+[:=]\s*+["']?{_DOTTED}(?![(\w])"""),
    "class": re.compile(rf"class(?<![\w-]class)(?:_path)?{_ASSIGNED}{_DOTTED}"),
    "ext://": re.compile(rf"ext://{_DOTTED}"),
    "python/": re.compile(rf"python/(?:object/apply|object/new|object|name):{_DOTTED}"),
}
_PLAIN_VALUE = r"""["']?[\w.]++["']?[ ]*+(?:[,}#\r\n]|\Z)"""
# Where the search above may not see what a loader does.
_OTHER_VALUE = rf"""["']?\s*+[:=]\s*+(?!{_PLAIN_VALUE})"""
_NOT_PLAIN = {
    "_target_": rf"_target_{_OTHER_VALUE}",
    "()": rf"\(\)(?<![\w)]\(\)){_OTHER_VALUE}",
    "class": rf"class(?<!\wclass)(?:_path)?{_OTHER_VALUE}",
    "python/": r"!python/[\w/:.]*+%",
}
_ESCAPED_ASCII = re.compile(r"\\(?:u00|x|U000000)[2-7]")
_MUST_BE_READ = re.compile(
    r'"chat_template"|"class_name": *"(?:__lambda__|Lambda|function)"|_target_\W*\$\{'
)
_INERT = frozenset({int, float, bool, type(None)})
_INTERPOLATION = re.compile(r"\$\{([^${}]*)\}")
_INI_SECTION = re.compile(r"^\[(?:handler|formatter)_", re.MULTILINE)
_INI_EVALUATED = re.compile(r"(?im)^[ \t]*(?:class|args|kwargs|defaults)\s*[:=](.*(?:\n[ \t].*)*)")
_CALLED = re.compile(r"(?<![\w.])([A-Za-z_][\w.]*+)\s*+\(")


def items_in_text(text: str, other_files: OtherFiles = lambda key: []) -> Iterator[Item]:
    """The text may be JSON, YAML, TOML, a file for `fileConfig`, a template, or none of these."""
    keys = [key for key in _PLAIN_NAMES if _holds(text, key)]
    yield from _names_in(text, keys)
    if _holds(text, "[handler_") or _holds(text, "[formatter_"):
        for value in _INI_EVALUATED.findall(text) if _INI_SECTION.search(text) else ():
            for name in _CALLED.findall(value):
                yield NamedCallable(name if "." in name else f"builtins.{name}", "args")
    is_json = text.lstrip()[:1] in ("{", "[")
    has_template = _holds(text, "{{") or _holds(text, "{%")
    is_escaped = "\\" in text and _ESCAPED_ASCII.search(text)
    is_unclear = any(re.search(_NOT_PLAIN[key], text) for key in keys if key in _NOT_PLAIN)
    is_unclear = is_unclear or _holds(text, "%TAG")
    document = None
    if is_json and (has_template or is_escaped or is_unclear or _holds(text, '"class_name"')):
        document = _from_json(text)
    if document is None and (is_escaped or is_unclear):
        document = _from_toml_or_yaml(text)
    if isinstance(document, dict | list):
        yield from items_in(document, other_files)
        if is_json:
            return
    elif _YAML.exceeded(len(text)) and not is_json and "_target_" in text and is_unclear:
        yield Unread("it is too large to parse, and names something to call")
    elif _JSON.exceeded(len(text)) and _MUST_BE_READ.search(text):
        yield Unread("it is too large to parse, and may hold a template or a model")
    if is_json and has_template and "\n{" in text:  # JSON Lines, whose strings are escaped.
        lines = (line for line in text.splitlines() if "{{" in line or "{%" in line)
        yield from items_in(list(map(_from_json, lines)))
    yield from code_in_template(text)


def items_in(document: Any, other_files: OtherFiles = lambda key: []) -> Iterator[Item]:
    """`document` is made of dictionaries, lists and strings."""
    pending: list[tuple[Any, tuple[Any, ...]]] = [(document, ())]
    seen = set()  # YAML's aliases can repeat a node, or put it inside itself.
    while pending:
        node, parents = pending.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, str):
            if "{" in node or "<%" in node:
                yield from code_in_template(node)
            if ":" in node:
                yield from _names_in(node, [key for key in _PLAIN_NAMES if key in node])
        elif isinstance(node, dict | list):
            parents = (*parents, node)
            children = node.values() if isinstance(node, dict) else node
            pending += [(child, parents) for child in children if type(child) not in _INERT]
            if isinstance(node, dict):
                yield from _keras(node)
                for key in CALLING_KEYS:
                    if isinstance(node.get(key), str):
                        names = _interpolated(node[key], parents, other_files)
                        yield from (NamedCallable(name.strip(), key) for name in names)


def _holds(text: str, word: str) -> bool:
    """For long texts. One character is found many times sooner than a word, and may rule it out."""
    return all(character in text for character in word) and bool(re.search(re.escape(word), text))


def _names_in(text: str, keys: list[str]) -> Iterator[NamedCallable]:
    for key in keys:
        for name in dict.fromkeys(_PLAIN_NAMES[key].findall(text)):
            yield NamedCallable(name, key)


def _from_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return None if _JSON.exceeded(len(text)) else json.loads(text)
    return None


def _from_toml_or_yaml(text: str) -> Any:
    if _YAML.exceeded(len(text)):
        return None
    with suppress(ValueError, RecursionError):
        return tomllib.loads(text)
    import yaml

    class Loader(yaml.BaseLoader):
        """Makes only strings, lists and dictionaries, and keeps the tags that it meets."""

        def construct_object(self, node: Any, deep: bool = False) -> Any:
            tags.add(node.tag)
            return super().construct_object(node, deep)

    tags: set[str] = set()
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        documents = list(yaml.load_all(text, Loader))
        if any(isinstance(document, dict | list) for document in documents) or len(tags) > 1:
            return [*documents, *sorted(tags)]
    return None


def _interpolated(name: str, parents: tuple[Any, ...], other_files: OtherFiles) -> Iterator[str]:
    """What OmegaConf can make of a name. `parents` are the nodes that it lies in."""
    pending, steps = [name], 0
    while pending:
        name, steps = pending.pop(), steps + 1
        if not (found := _INTERPOLATION.search(name)):
            yield name
        elif _STEPS.exceeded(steps) or _NAME.exceeded(len(name)):
            yield UNKNOWN
            return
        else:
            values = _referred_to(found[1].strip(), parents, other_files) or [UNKNOWN]
            pending += [name[: found.start()] + value + name[found.end() :] for value in values]


def _referred_to(reference: str, parents: tuple[Any, ...], other_files: OtherFiles) -> list[str]:
    resolver, _, arguments = reference.rpartition(":")
    path, *defaults = (part.strip(" '\"") for part in arguments.split(","))
    if resolver not in ("", "oc.select"):
        return defaults if resolver == "oc.env" else []
    keys, values = re.findall(r"[^.\[\]]+", path), []
    # Where the root is depends on how Hydra composes the files, so each parent is tried.
    for node in parents:
        for key in keys:
            items = dict(enumerate(node)) if isinstance(node, list) else node
            index = int(key) if isinstance(node, list) and key.isdecimal() else key
            node = items.get(index) if isinstance(items, dict) else None
        if isinstance(node, str):
            values.append(node)
    # Another file can override the value.
    return list(dict.fromkeys([*values, *defaults, *(other_files(keys[-1]) if keys else ())]))


def _keras(node: dict[Any, Any]) -> Iterator[Item]:
    """Keras 3 writes `module` beside `class_name`. Keras 2 does in a Lambda layer's `config`."""
    kind, config, module = node.get("class_name"), node.get("config"), node.get("module")
    if not isinstance(kind, str) or config is None:
        return
    if isinstance(module, str):
        for name in (kind, config, node.get("registered_name")):
            if isinstance(name, str):
                yield NamedCallable(f"{module}.{name}", "module")
    if not isinstance(config, dict):
        return
    types = [config.get(f"{part}_type") for part in ("function", "output_shape", "mask")]
    if kind == "__lambda__" or "lambda" in types:
        yield EmbeddedCode("model-embeds-code", "runs the bytecode of a Keras Lambda layer")
    for prefix, key in (("", "function"), ("output_shape_", "output_shape"), ("mask_", "mask")):
        if isinstance(name := config.get(key), str):
            yield NamedCallable(f"{config.get(f'{prefix}module') or 'tensorflow'}.{name}", key)
    if kind == "TorchModuleWrapper" and isinstance(saved := config.get("module"), str):
        try:
            yield Part(kind, base64.b64decode(saved), is_unpickled=True)
        except ValueError:
            yield Unread(f"the module in a {kind} is not base64")

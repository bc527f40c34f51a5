"""A program that was written against a release keeps working."""

import pytest

import envaudit
from tests.released import interface
from tests.released.support import RELEASES, read
from tests.support import ROOT

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_every_option_means_what_it_did(release):
    today = interface.commands()
    for command, options in read(release, "interface.json")["commands"].items():
        for name, then in options.items():
            now = today[command][name]
            assert set(then["choices"]) <= set(now["choices"]), (command, name)
            assert now["required"] <= then["required"], (command, name)
            for key in ("values", "repeatable", "default", "variable"):
                assert now[key] == then[key], (command, name, key)
        added = today[command].keys() - options.keys()
        assert not [name for name in added if today[command][name]["required"]]


def test_every_public_name_and_rule_id_is_still_there(release):
    then, now = read(release, "interface.json"), interface.describe()
    assert set(then["rules"]) <= set(now["rules"])
    assert all(getattr(envaudit, name) for name in then["names"])


def test_every_function_takes_the_arguments_that_it_did(release):
    today = interface.functions()
    for function, then in read(release, "interface.json")["functions"].items():
        added = [argument for argument in today[function] if argument not in then]
        assert [argument for argument in today[function] if argument in then] == then
        assert all(kind == "KEYWORD_ONLY" and default for _, kind, default in added)


@pytest.mark.parametrize("schema", ["report", "policy", "waivers"])
def test_every_field_keeps_its_type_and_its_values(release, schema):
    then = shapes(read(release, f"{schema}.schema.json"))
    assert len(then) > 5
    assert not then - shapes(read(ROOT / "schemas", f"{schema}.schema.json"))


def shapes(schema):
    """Each field's path with each type or fixed value that it may have, without class names."""

    def walk(node, path):
        if "$ref" in node:
            yield from walk(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        if "type" in node:
            yield path, node["type"]
        yield from ((path, repr(value)) for value in node.get("enum", ()))
        for choice in node.get("anyOf", ()):
            yield from walk(choice, path)
        for name, field in node.get("properties", {}).items():
            yield from walk(field, f"{path}.{name}")
        for key in ("items", "additionalProperties", "propertyNames"):
            if isinstance(node.get(key), dict):
                yield from walk(node[key], f"{path}[]")

    return set(walk(schema, ""))

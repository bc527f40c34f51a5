"""The services of a Compose file. Variables are left as they are written."""

import re
from typing import Any

import msgspec

from envaudit.model.record import Record

Table = dict[str, Any]
Word = str | int | float | bool
Variables = dict[str, Word | None] | list[str] | None

_MOST_NODES = 100_000  # Aliases let a small file stand for a huge one.
_IDLE_KEY = re.compile(r"services|version|name|x-.*")


class Build(Record, frozen=True, kw_only=True):
    context: str = "."
    dockerfile: str = "Dockerfile"
    dockerfile_inline: str | None = None
    args: Variables = None
    target: str | None = None
    additional_contexts: Variables = None


class Healthcheck(Record, frozen=True, kw_only=True):
    test: str | list[Word] | None = None
    disable: bool | str = False


class Service(Record, frozen=True, kw_only=True):
    image: str | None = None
    build: Build | str | None = None
    """A string is the context."""
    entrypoint: str | list[Word] | None = None
    command: str | list[Word] | None = None
    healthcheck: Healthcheck | None = None
    environment: Variables = None
    network_mode: str | None = None
    networks: Any = msgspec.UNSET
    pull_policy: str | None = None
    keys: tuple[str, ...] = ()
    """All that it sets, the above included. Those of its build are dotted."""


class ComposeFile(Record, frozen=True, kw_only=True):
    services: dict[str, Service]
    extras: tuple[str, ...] = ()
    """What else may change the services: other top-level keys, tags and further documents."""


def parse_compose(text: str) -> ComposeFile:
    """Raises ValueError for what it cannot read."""
    import yaml  # Slow to import, and most submissions have no such file.

    class Loader(yaml.SafeLoader):
        """Also takes Compose's own tags, `!reset` and `!override`, for the plain value."""

        def construct_document(self, node: yaml.Node) -> Any:
            pending = [node]
            for each in pending:  # It grows as it is read.
                if len(pending) > _MOST_NODES:
                    raise ValueError("its aliases expand too far")
                for child in each.value if isinstance(each, yaml.CollectionNode) else ():
                    pending += child if isinstance(child, tuple) else [child]
            return super().construct_document(node)

    def untagged(loader: Loader, tag: str, node: yaml.Node) -> Any:
        extras.append(f"!{tag}")
        node.tag = loader.resolve(type(node), node.value, (True, False))  # type: ignore[no-untyped-call]
        return loader.yaml_constructors[node.tag](loader, node)

    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    Loader.add_multi_constructor("!", untagged)
    services: dict[str, Service] = {}
    extras: list[str] = []
    try:
        for document in yaml.load_all(text, Loader):
            if not isinstance(document, dict):
                continue
            extras += ["---"] * bool(services)
            extras += [key for key in map(str, document) if not _IDLE_KEY.fullmatch(key)]
            listed = msgspec.convert(document.get("services") or {}, dict[str, Table | None])
            services |= {name: _service(table or {}) for name, table in listed.items()}
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError, LookupError) as error:
        raise ValueError(str(error).partition("\n")[0]) from error
    return ComposeFile(services=services, extras=tuple(extras))


def variables_of(variables: Variables) -> dict[str, str]:
    """Those that are given a value. The others come from the host."""
    if isinstance(variables, list):
        return dict(item.partition("=")[::2] for item in variables if "=" in item)
    return {name: text_of(value) for name, value in (variables or {}).items() if value is not None}


def text_of(word: Word) -> str:
    return str(word).lower() if isinstance(word, bool) else str(word)


def _service(table: Table) -> Service:
    build = table.get("build")
    keys = [*table, *(f"build.{key}" for key in (build if isinstance(build, dict) else ()))]
    return msgspec.convert(table | {"keys": keys}, Service)

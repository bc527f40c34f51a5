"""The services of a Compose file. Variables are left as they are written."""

from typing import Any

import msgspec

from envaudit.model.record import Record

Table = dict[str, Any]
Variables = Table | list[str] | None


class Build(Record, frozen=True, kw_only=True):
    context: str = "."
    dockerfile: str = "Dockerfile"
    dockerfile_inline: str | None = None
    args: Variables = None
    target: str | None = None


class Service(Record, frozen=True, kw_only=True):
    image: str | None = None
    build: Build | str | None = None
    """A string is the context."""
    entrypoint: str | list[Any] | None = None
    command: str | list[Any] | None = None
    healthcheck: dict[str, Any] | None = None
    environment: Variables = None
    network_mode: str | None = None
    networks: Any = msgspec.UNSET
    pull_policy: str | None = None
    keys: tuple[str, ...] = ()
    """All that it sets, the above included."""


def parse_services(text: str) -> dict[str, Service]:
    """Raises ValueError for what it cannot read."""
    import yaml  # Slow to import, and most submissions have no such file.

    class Loader(yaml.SafeLoader):
        """Also takes Compose's own tags, `!reset` and `!override`, for the plain value."""

    def untagged(loader: Loader, _: str, node: yaml.Node) -> Any:
        node.tag = loader.resolve(type(node), node.value, (True, False))  # type: ignore[no-untyped-call]
        return loader.yaml_constructors[node.tag](loader, node)

    Loader.add_multi_constructor("!", untagged)
    services: dict[str, Service] = {}
    try:
        for document in yaml.load_all(text, Loader):
            listed = document.get("services") if isinstance(document, dict) else None
            for name, table in msgspec.convert(listed or {}, dict[str, Table | None]).items():
                services[name] = msgspec.convert(
                    {**(table or {}), "keys": [*(table or ())]}, Service
                )
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError, LookupError) as error:
        raise ValueError(str(error).partition("\n")[0]) from error
    return services


def variables_of(variables: Variables) -> dict[str, str]:
    """Those that are given a value. The others come from the host."""
    if isinstance(variables, list):
        return dict(item.partition("=")[::2] for item in variables if "=" in item)
    return {k: str(v) for k, v in (variables or {}).items() if isinstance(v, str | int | float)}

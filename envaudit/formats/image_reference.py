"""The name of a container image, in full, as Docker reads it."""

from typing import NamedTuple


class ImageReference(NamedTuple):
    registry: str
    repository: str
    tag: str | None
    digest: str | None


def parse_image_reference(text: str) -> ImageReference:
    """`python:3.12` is `docker.io/library/python:3.12`. No part is checked for validity."""
    name, _, digest = text.partition("@")
    registry, slash, rest = name.partition("/")
    is_host = "." in registry or ":" in registry or registry == "localhost"
    if not slash or not (is_host or registry != registry.lower()):
        registry, rest = "docker.io", name
    registry = "docker.io" if registry == "index.docker.io" else registry.lower()
    repository, _, tag = rest.partition(":")
    if registry == "docker.io" and "/" not in repository:
        repository = f"library/{repository}"
    return ImageReference(registry, repository, tag or None, digest or None)

"""The OCI image format, which registries and layouts share: index, manifest, configuration."""

import hashlib
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Annotated, TypeVar

import msgspec
from msgspec import Meta

from envaudit.images.store import Damaged, LayerStore, Opener, TooLarge
from envaudit.model.errors import EnvauditError
from envaudit.model.limits import MIB
from envaudit.model.record import Record

T = TypeVar("T")

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
LARGEST_DOCUMENT = 4 * MIB  # What the specification asks registries to accept.
MOST_LAYERS = 127  # Docker's own limit.
MOST_NESTED_INDEXES = 4

Digest = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
Fetch = Callable[[str, str], AbstractContextManager[IO[bytes]]]
"""Opens one of the `manifests` or `blobs`, by its digest."""


class ImageMissing(Exception):
    """The submission names an image that cannot be used. That is a gap."""

    def __init__(self, name: str, why: str, remedy: str | None = None) -> None:
        super().__init__(f"The image {name} {why}.")
        self.name, self.remedy = name, remedy


class ImageFault(EnvauditError):
    """A registry, a local copy or the cache is at fault. That is no verdict."""


class Healthcheck(Record, frozen=True, kw_only=True, rename="pascal"):
    test: tuple[str, ...] | None = None
    """`NONE`, or `CMD` and a command, or `CMD-SHELL` and a line."""


class Settings(Record, frozen=True, kw_only=True, rename="pascal"):
    env: tuple[str, ...] | None = None
    working_dir: str | None = None
    user: str | None = None
    entrypoint: tuple[str, ...] | None = None
    healthcheck: Healthcheck | None = None
    shell: tuple[str, ...] | None = None
    on_build: tuple[str, ...] | None = None

    @property
    def shell_command(self) -> tuple[str, ...]:
        return self.shell or ("/bin/sh", "-c")

    @property
    def variables(self) -> dict[str, str]:
        return dict(each.partition("=")[::2] for each in self.env or ())


@dataclass(frozen=True, kw_only=True)
class Image:
    digest: str
    """Of what was named: an index or a manifest. A copy that has neither gives its nearest."""
    layers: tuple[Path, ...] = ()
    settings: Settings = Settings()  # noqa: RUF009 - it is immutable
    source: str = "copy"
    """Or `registry`."""
    folders: tuple[tuple[str, str], ...] = ()
    """Each `WORKDIR` that is in no layer yet, with its owner. That alone needs no sandbox."""
    unread: tuple[str, ...] = ()
    """The files of a folder that this user may not read."""

    @property
    def bytes(self) -> int:
        return sum(layer.stat().st_size for layer in self.layers)


class Platform(Record, frozen=True, kw_only=True):
    os: str = "linux"
    architecture: str = ARCHITECTURE

    @property
    def is_ours(self) -> bool:
        return (self.os, self.architecture) == ("linux", ARCHITECTURE)


class Descriptor(Record, frozen=True, kw_only=True):
    digest: Digest
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(Record, frozen=True, kw_only=True):
    """An index has `manifests`, and an image the other two."""

    manifests: tuple[Descriptor, ...] | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] | None = None


class _RootFs(Record, frozen=True):
    diff_ids: tuple[Digest, ...] | None = None


class _Configuration(Platform, frozen=True, kw_only=True):
    rootfs: _RootFs
    config: Settings | None = None


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def read_document(opener: Opener, digest: str | None = None) -> bytes:
    with opener() as stream:
        content = stream.read(LARGEST_DOCUMENT + 1)
    if len(content) > LARGEST_DOCUMENT:
        raise Damaged(f"a document is larger than {LARGEST_DOCUMENT // MIB} MiB")
    if digest not in (None, digest_of(content)):
        raise Damaged(f"what was sent for {digest} does not have that digest")
    return content


def parse(content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Damaged(f"a document is not of the OCI format: {error}") from error


def image_from(name: str, top: bytes, fetch: Fetch, store: LayerStore) -> Image:
    """`top` is an index or a manifest. All below it is checked against its digests."""
    manifest = parse(top, Manifest)
    for _ in range(MOST_NESTED_INDEXES):
        if manifest.manifests is None:
            break
        if manifest.config or manifest.layers:  # Clients differ on which half they believe.
            raise Damaged("a document is both an index and a manifest")
        ours = next((m for m in manifest.manifests if (m.platform or Platform()).is_ours), None)
        if ours is None:
            raise ImageMissing(name, f"has no build for linux/{ARCHITECTURE}")
        content = read_document(partial(fetch, "manifests", ours.digest), ours.digest)
        manifest = parse(content, Manifest)
    if manifest.config is None:
        raise Damaged("its manifest names no configuration")
    config = read_document(partial(fetch, "blobs", manifest.config.digest), manifest.config.digest)
    blobs = [(partial(fetch, "blobs", each.digest), each.digest) for each in manifest.layers or ()]
    layers, settings = contents(name, config, blobs, store)
    return Image(digest=digest_of(top), layers=layers, settings=settings)


def contents(
    name: str, config: bytes, blobs: Sequence[tuple[Opener, str | None]], store: LayerStore
) -> tuple[tuple[Path, ...], Settings]:
    """The configuration holds the digests of the plain layers, so cached ones need no download."""
    configuration = parse(config, _Configuration)
    digests = [each.removeprefix("sha256:") for each in configuration.rootfs.diff_ids or ()]
    if not configuration.is_ours:
        raise ImageMissing(name, f"has no build for linux/{ARCHITECTURE}")
    if len(digests) != len(blobs) or len(blobs) > MOST_LAYERS:
        raise Damaged(f"it has {len(blobs)} layers, and its configuration lists {len(digests)}")
    layers: list[Path] = []
    for sha256, (blob, digest) in zip(digests, blobs, strict=True):
        used = sum(layer.stat().st_size for layer in layers)
        layers.append(store.find(sha256) or store.add(blob, digest, used))
        if layers[-1].stem != sha256:
            raise Damaged(f"a layer is not the sha256:{sha256} that its configuration lists")
        if used + layers[-1].stat().st_size > store.largest_mib * MIB:
            raise TooLarge
    return tuple(layers), configuration.config or Settings()


@contextmanager
def explained(name: str, origin: str, store: LayerStore, remedy: str) -> Iterator[None]:
    try:
        yield
    except TooLarge:
        raise ImageMissing(
            name,
            f"is larger than {store.largest_mib} MiB",
            "If that much is expected, raise `[trial] image_mib` in the policy.",
        ) from None
    except (Damaged, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"The image {name} from {origin} cannot be used: {cause}."
        raise ImageFault(message, remedy) from error

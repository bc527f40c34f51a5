"""The operator's copy of an image: an OCI layout, a `docker save` archive or a root file system."""

import os
import posixpath
import re
import tarfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO, TypeVar, cast

from envaudit.formats.image_reference import ImageReference, parse_image_reference
from envaudit.images import oci
from envaudit.images.oci import Image, ImageMissing
from envaudit.images.store import Damaged, LayerStore
from envaudit.model.record import Record

T = TypeVar("T")
Open = Callable[[str], AbstractContextManager[IO[bytes]]]

_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_MOST_MEMBERS = 5000  # An archive with more is a root file system.
_KERNEL_FOLDERS = ("./proc", "./sys", "./dev")


class _Saved(Record, frozen=True, kw_only=True, rename="pascal"):
    config: str
    layers: tuple[str, ...]
    repo_tags: tuple[str, ...] | None = None


def local_image(name: str, wanted: ImageReference, path: Path, store: LayerStore) -> Image:
    remedy = (
        "Give an OCI layout, a `docker save` archive, or a root file system as a folder or tar."
    )
    with oci.explained(name, str(path), store, remedy):
        try:
            image = _read(name, wanted, path, store)
        except (tarfile.TarError, KeyError) as error:
            raise Damaged(f"it is not a whole tar archive ({error})") from error
    if wanted.digest not in (None, image.digest):
        raise ImageMissing(
            name,
            f"is pinned, and the copy that was given is {image.digest}",
            "Give an OCI layout of those bytes, as `skopeo copy --all --preserve-digests` makes.",
        )
    return image


def _read(name: str, wanted: ImageReference, path: Path, store: LayerStore) -> Image:
    if path.is_dir():
        names = set(os.listdir(path))
        image = _listed(name, wanted, names, lambda member: (path / member).open("rb"), store)
        return image or _of_folder(path, store)
    # The plain archive is a layer already, if it turns out to be a root file system.
    plain = store.add_file(path)
    with tarfile.open(plain, "r:") as archive:
        first = zip(range(_MOST_MEMBERS), archive, strict=False)
        members = {posixpath.normpath(member.name): member for _, member in first}

        def open_member(member: str) -> IO[bytes]:
            if (file := archive.extractfile(members[posixpath.normpath(member)])) is None:
                raise Damaged(f"{member} is not a file")
            return file

        image = _listed(name, wanted, set(members), open_member, store)
    return image or Image(digest=f"sha256:{plain.stem}", layers=(plain,))


def _listed(
    name: str, wanted: ImageReference, names: set[str], opens: Open, store: LayerStore
) -> Image | None:
    """None if these are not the files of a layout or of `docker save`."""
    if {"oci-layout", "index.json"} <= names:

        def fetch(_: str, digest: str) -> AbstractContextManager[IO[bytes]]:
            return opens(f"blobs/{digest.replace(':', '/')}")

        top = oci.read_document(partial(opens, "index.json"))
        listed = oci.parse(top, oci.Manifest).manifests or ()
        ours = [each for each in listed if (each.platform or oci.Platform()).is_ours] or listed
        labels = {
            each.digest: [each.digest, *((each.annotations or {}).get(key, "") for key in _NAMES)]
            for each in ours
        }
        digest = _choose(labels, wanted)
        top = oci.read_document(partial(fetch, "manifests", digest), digest)
        return oci.image_from(name, top, fetch, store)
    if "manifest.json" in names and not names & {"bin", "usr", "etc"}:
        entries = oci.parse(oci.read_document(partial(opens, "manifest.json")), list[_Saved])
        saved = _choose({each: list(each.repo_tags or ()) for each in entries}, wanted)
        config = oci.read_document(partial(opens, saved.config))
        blobs = [(partial(opens, layer), None) for layer in saved.layers]
        layers, settings = oci.contents(name, config, blobs, store)
        return Image(digest=oci.digest_of(config), layers=layers, settings=settings)
    return None


def _choose(labels: dict[T, list[str]], wanted: ImageReference) -> T:
    """The only image, or else the only one that has the wanted name, tag or digest."""

    def fits(names: list[str]) -> bool:
        """A layout may hold a bare tag, which counts only where it holds no full name."""
        in_full = [
            name for name in names if re.search("[/:]", name) and not name.startswith("sha256:")
        ]
        is_named = wanted in map(parse_image_reference, in_full) if in_full else wanted.tag in names
        return is_named or wanted.digest in names

    found = [each for each, names in labels.items() if len(labels) == 1 or fits(names)]
    if len(found) != 1:
        raise Damaged(f"it holds {len(labels)} images, of which {len(found)} have that name")
    return found[0]


def _of_folder(root: Path, store: LayerStore) -> Image:
    """Whoever owns the folder stands for root, so that any user can make one."""
    status, unread = root.stat(), []

    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        path = root / member.name
        needs = os.R_OK | os.X_OK if member.isdir() else os.R_OK
        is_closed = (member.isdir() or member.isreg()) and not os.access(path, needs)
        member.uid = 0 if member.uid == status.st_uid else member.uid
        member.gid = 0 if member.gid == status.st_gid else member.gid
        member.uname, member.gname, member.mtime = "", "", int(member.mtime)
        if is_closed:
            unread.append(member.name[1:])
            member.size = 0
            archive.addfile(member)  # It stays, but empty.
        return None if is_closed or member.name in _KERNEL_FOLDERS else member

    if not os.listdir(root):
        raise Damaged("the folder is empty")
    with store.writer() as writer, tarfile.open(None, "w|", cast(IO[bytes], writer)) as archive:
        archive.add(root, ".", filter=as_root)
    return Image(digest=f"sha256:{writer.path.stem}", layers=(writer.path,), unread=tuple(unread))

"""Container images: from the operator's copies or an allowed registry, verified and cached."""

from collections.abc import Callable, Mapping
from pathlib import Path

from envaudit.formats.image_reference import ImageReference, parse_image_reference
from envaudit.images.local import local_image
from envaudit.images.oci import Image, ImageMissing
from envaudit.images.store import LayerStore
from envaudit.model.progress import Progress

__all__ = ["Image", "ImageMissing", "Images"]


class Images:
    def __init__(
        self,
        store: LayerStore,
        copies: Mapping[str, Path],
        may_pull: Callable[[str], bool],
        progress: Progress,
    ) -> None:
        self._store, self._may_pull, self._progress = store, may_pull, progress
        self._copies = {_in_full(name): path for name, path in copies.items()}
        self.used: dict[str, Image] = {}

    def get(self, name: str) -> Image:
        """Raises `ImageMissing`, or `ImageFault` where the fault is not the submission's."""
        if name not in self.used:
            self._progress(f"Getting the image {name}")
            self.used[name] = self._find(name)
        return self.used[name]

    def _find(self, name: str) -> Image:
        wanted = _in_full(name)
        tag_alone = wanted._replace(tag=parse_image_reference(name).tag, digest=None)
        if path := self._copies.get(wanted) or self._copies.get(tag_alone):
            return local_image(name, wanted, path, self._store)
        if not self._may_pull(name):
            raise ImageMissing(name, "was not given, and the policy allows no registry for it")
        from envaudit.images.registry import pull  # requests is slow to import.

        return pull(name, wanted, self._store)


def _in_full(name: str) -> ImageReference:
    """A registry ignores the tag before a digest."""
    reference = parse_image_reference(name)
    return reference._replace(tag=None if reference.digest else reference.tag or "latest")

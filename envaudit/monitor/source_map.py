"""From a path in the sandbox back to the submission's own file."""

from collections.abc import Collection
from dataclasses import dataclass

from envaudit.sandbox import layout


@dataclass(frozen=True, kw_only=True)
class SourceMap:
    root: str = layout.SOURCE
    """Where the snapshot is mounted."""
    files: Collection[str] = ()
    import_roots: tuple[str, ...] = ()
    linked: Collection[str] = ()
    """The names in the working folder that are links into the snapshot."""

    def behind_link(self, path: str) -> str:
        relative = path.removeprefix(f"{layout.WORKING_FOLDER}/")
        return f"{self.root}/{relative}" if relative.partition("/")[0] in self.linked else path

    def in_snapshot(self, path: str) -> str | None:
        """The path relative to the snapshot, whether or not there is such a file."""
        return path.removeprefix(f"{self.root}/") if path.startswith(f"{self.root}/") else None

    def loadable(self, path: str) -> str | None:
        """The snapshot's file that this is, or is the installed copy of."""
        if path.startswith(f"{layout.INSTALLED}/"):
            relative = path.removeprefix(f"{layout.INSTALLED}/")
            choices = [f"{folder}/{relative}".lstrip("/") for folder in self.import_roots]
        else:
            choices = [self.in_snapshot(path) or ""]
        return next((choice for choice in choices if choice in self.files), None)

    def source_of(self, path: str | None) -> str | None:
        """As `loadable`, and also for the copy that a build works on."""
        if path is None:
            return None
        path = self.behind_link(path) if path.startswith(f"{layout.WORKING_FOLDER}/") else path
        return self.loadable(path.replace(f"{layout.BUILD}/", f"{self.root}/", 1))

"""The exact bytes that are hashed, scanned and tried."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from envaudit.model.finding import Observations
from envaudit.model.record import Record

SHARED = ".repository"
"""The snapshot's folder for the files that a submission uses elsewhere in its repository."""


class FileKind(StrEnum):
    PYTHON = "python"
    NOTEBOOK = "notebook"
    BYTECODE = "bytecode"
    NATIVE = "native"
    SCRIPT = "script"  # For a shell or another interpreter.
    TEXT = "text"
    BINARY = "binary"


class SnapshotFile(Record, frozen=True, kw_only=True):
    """A regular file. `path` is relative to the root, with forward slashes."""

    path: str
    size: int
    sha256: str
    executable: bool
    kind: FileKind


class ListedFile(Record, frozen=True, kw_only=True, omit_defaults=True):
    path: str
    sha256: str
    executable: bool = False
    document: bool = False
    """It is for people, and nothing was seen to read it."""


def versionless(path: str, version: str | None) -> str:
    """A file's path in every release: a wheel's own folders are named after the version."""
    top, slash, rest = path.partition("/")
    for suffix in (".dist-info", ".data"):
        if slash and top.endswith(ending := f"-{version}{suffix}"):
            return f"{top.removesuffix(ending)}-*{suffix}/{rest}"
    return path


class SubjectKind(StrEnum):
    FOLDER = "folder"
    FILE = "file"
    WHEEL = "wheel"
    SDIST = "sdist"
    ARCHIVE = "archive"


class Subject(Record, frozen=True, kw_only=True):
    """What a report is about."""

    name: str
    sha256: str
    kind: SubjectKind
    target: str
    """As the operator typed it, less any credentials."""
    version: str | None = None
    commit: str | None = None
    distribution: str | None = None
    """The name of the one file of a release that a `pypi:` target stood for."""
    files: int = 0
    bytes: int = 0
    left_out: tuple[str, ...] = ()
    """The parts of a working checkout that are not in the snapshot, such as `.git/`."""
    requirements: tuple[str, ...] = ()
    """The direct dependencies that it declares."""
    shared: tuple[str, ...] = ()
    """What it uses elsewhere in its repository, by path from there. These count as its files."""


class Requirement(Record, frozen=True, kw_only=True):
    """A dependency as declared. `text` is the submitter's: it may be a URL, a path or an option."""

    text: str
    path: str
    line: int | None = None
    extra: str | None = None
    conditional: bool = False
    """A `setup.py` asks for it only in some cases. It is checked like any other, but the trial
    installs it only if the build there asks for it."""


class EntryPoint(Record, frozen=True, kw_only=True):
    group: str
    name: str
    value: str
    path: str


class Project(Record, frozen=True, kw_only=True):
    """The submission's packaging metadata, read without running any of it."""

    name: str | None = None
    version: str | None = None
    requires_python: str | None = None
    requirements: tuple[Requirement, ...] = ()
    build_requirements: tuple[Requirement, ...] = ()
    buildable: bool = False
    """Installing it runs a build: it has a `setup.py`, or a `pyproject.toml` for a package."""
    build_backend: str | None = None
    backend_path: tuple[str, ...] = ()
    build_scripts: tuple[str, ...] = ()
    """The Python files that a build runs besides `setup.py`, such as a `hatch_build.py`."""
    build_imports: tuple[str, ...] = ()
    """Dotted names that a build may import to get a setting, such as its version."""
    modules: tuple[str, ...] = ()
    """The top-level modules that it lists for installation beside its packages."""
    package_sources: tuple[Requirement, ...] = ()
    """Indexes and URLs that an installer is sent to other than by a requirement, in pip's words."""
    names: tuple[str, ...] = ()
    """`name`, or in a folder of several projects the name of each."""
    entry_points: tuple[EntryPoint, ...] = ()
    import_roots: tuple[str, ...] = ("",)
    """The folders that go on `sys.path`, such as `src`. The empty string is the root."""
    folder_name: str | None = None
    """Of a folder that is no project, and may have been taken out of a framework's repository."""
    root_package: str | None = None
    """The name to import the root by, when the root is itself a package."""
    checkout_names: tuple[str, ...] = ()
    """The dotted names that the root has in its repository, where its code uses them."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A private, read-only copy of a submission. No link in it leads outside `root`."""

    root: Path
    subject: Subject
    project: Project
    files: dict[str, SnapshotFile]
    """By path, in sorted order."""
    observations: Observations
    """What intake itself noticed, such as a member that leaves the root."""
    set_aside: list[ListedFile] = field(default_factory=list)
    """Finder's files, which are installed with the rest but are not in `root`."""

    def read(self, path: str) -> bytes:
        with open(f"{self.root}/{path}", "rb", buffering=0) as file:
            return file.read()

    def of_kind(self, *kinds: FileKind) -> list[SnapshotFile]:
        return [file for file in self.files.values() if file.kind in kinds]

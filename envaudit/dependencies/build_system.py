"""How a source tree is to be built, whether it is a dependency's or the submission's own."""

from envaudit.dependencies.requirements import parse_declared, spelled
from envaudit.guest.scenario import Build
from envaudit.index.errors import UnusableFile
from envaudit.knowledge.trial import runtime
from envaudit.model.finding import Gap
from envaudit.model.snapshot import Project, Snapshot
from envaudit.sandbox import layout

LEGACY_BACKEND = "setuptools.build_meta:__legacy__"


class BuildError(UnusableFile):
    """Why a source distribution gave no wheel. An installer would stop here."""


def build_settings(snapshot: Snapshot, root: str) -> Build:
    """The input of `guest/building.py`, for a source tree that is mounted at `root`."""
    return {
        "source": root,
        "folder": layout.BUILD,
        "installed": layout.INSTALLED,
        "tools": layout.BUILD_TOOLS,
        "version": snapshot.project.version or "0",
        "backend": snapshot.project.build_backend or LEGACY_BACKEND,
        "backend_path": snapshot.project.backend_path,
        "digests": [file.sha256 for file in snapshot.files.values()],
    }


def build_tool_choices(project: Project) -> tuple[list[tuple[str, ...]], list[Gap]]:
    """The sets of build requirements to try in turn."""
    declared = parse_declared(project.build_requirements)
    if any(not item.conditional for item in project.build_requirements) or project.backend_path:
        return [tuple(sorted(set(map(spelled, declared.requirements))))], declared.gaps
    return list(runtime().build_tools), []

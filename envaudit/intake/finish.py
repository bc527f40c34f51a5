"""The last step for every kind of target: a filled tree becomes a `Snapshot`."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from envaudit.intake.metadata import read_project
from envaudit.intake.tree import Tree
from envaudit.model.errors import TargetError
from envaudit.model.finding import Observations
from envaudit.model.snapshot import SHARED, Snapshot, Subject, SubjectKind

if TYPE_CHECKING:
    from envaudit.intake.shared import Shared


def finish(tree: Tree, subject: Subject, shared: "Shared | None" = None) -> Snapshot:
    """`subject.name` is the file's or folder's name. A project's own name replaces it."""
    tree.replace_links()
    if not tree.files and tree.observations == Observations():
        raise TargetError(f"There is nothing to examine in {subject.target!r}.", "Check the path.")
    tree.make_readable()
    files = dict(sorted(tree.files.items()))
    # Installers go by the suffix: they would build a zip that only looks like a wheel inside.
    file_name = subject.distribution or subject.name
    is_wheel = subject.kind is SubjectKind.WHEEL and file_name.endswith(".whl")
    root_name = subject.name.partition(".")[0]
    added = {f"{SHARED}/{path}" for path in subject.shared}
    own = {path: file for path, file in files.items() if path not in added}
    project, gaps = read_project(tree.root, own, root_name, is_wheel=is_wheel)
    if shared:
        roots = sorted(f"{SHARED}/{root}".rstrip("/") for root in shared.roots)
        project = replace(
            project,
            import_roots=(*project.import_roots, *roots),
            root_package=shared.package or project.root_package,
            checkout_names=tuple(sorted(shared.own_names)),
        )
    required = (item.text for item in project.requirements if item.extra is None)
    return Snapshot(
        root=tree.root,
        subject=replace(
            subject,
            name=project.name or subject.name,
            version=project.version,
            files=len(files),
            bytes=sum(file.size for file in files.values()),
            requirements=tuple(dict.fromkeys(required)),
        ),
        project=project,
        files=files,
        set_aside=tree.set_aside,
        observations=Observations.merge([tree.observations, Observations(gaps=gaps)]),
    )

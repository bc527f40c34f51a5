"""Machine code: shipped ready-made, or compiled when the package is installed."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.packaging import packaging
from envaudit.model.finding import Finding
from envaudit.model.snapshot import FileKind, SnapshotFile
from envaudit.model.vocabulary import Phase
from envaudit.static.package.submission import Submission, line_at

_EXTENSION = re.compile(r"(.*?)(?:\.[^/.]*)?\.(?:so|pyd)")
_COMPILED_SOURCE = (
    r".*\.(c|cc|cpp|cxx|h|hpp|cu|pyx|pxd|rs|go|f|f90|zig|s)|CMakeLists\.txt|meson\.build"
)
_COMPILES = re.compile(
    r"\b(?:\w*Extension\s*\(|cythonize|ext[_-]modules|cffi_modules|rust_extensions|skbuild|build_clib)"
)


def check(submission: Submission) -> Iterator[Finding]:
    for file in submission.snapshot.of_kind(FileKind.NATIVE):
        yield rule("native-code").finding(
            "This file is machine code, which cannot be examined.",
            identity=[file.sha256],
            path=file.path,
            phase=_phase(submission, file),
        )
    yield from _compiled_at_install(submission)


def _phase(submission: Submission, file: SnapshotFile) -> Phase:
    extension = _EXTENSION.fullmatch(file.path)
    # Python imports an extension in preference to a source file of the same name.
    phase = submission.phase_of(file.path, *([f"{extension[1]}.py"] if extension else []))
    if phase is not Phase.UNUSED:
        return phase
    # Machine code loads other machine code in ways that nothing here can follow.
    folder = posixpath.dirname(file.path)
    if folder in submission.snapshot.project.import_roots or ".data/" in file.path:
        return Phase.UNCALLED
    while folder and submission.phase_of(f"{folder}/__init__.py") is Phase.UNUSED:
        folder = posixpath.dirname(folder)
    return Phase.UNCALLED if folder else Phase.UNUSED


def _compiled_at_install(submission: Submission) -> Iterator[Finding]:
    snapshot = submission.snapshot
    sources = list(submission.named(_COMPILED_SOURCE))
    if not sources:
        return
    backends = "|".join(sorted(packaging().compiling_backends))
    backend = re.compile(rf"""build-backend\s*=\s*["'](?:{backends})\b""")
    for file in (
        *submission.named(r"setup\.py|pyproject\.toml"),
        *(snapshot.files[path] for path in snapshot.project.build_scripts),
    ):
        folder = posixpath.dirname(file.path)
        if (
            file.path not in snapshot.project.build_scripts
            and folder
            and snapshot.project.buildable
        ):
            continue  # An example's build is not the package's.
        text = submission.text(file)
        if sign := _COMPILES.search(text) or backend.search(text):
            yield rule("native-build").finding(
                f"Installing this compiles machine code from sources that cannot be examined, "
                f"such as {sources[0].path}.",
                identity=[source.sha256 for source in sources],
                path=file.path,
                line=line_at(text, sign.start()),
                phase=Phase.INSTALL,
            )
            return

"""Compiled code, which cannot be read: machine code, shipped or built on install, and bytecode.

Bytecode that an import would ignore counts as unused: loading it by hand is a finding of its own.
"""

import posixpath
import re
from collections.abc import Iterator

from envaudit.formats import bytecode
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.packaging import packaging
from envaudit.model.finding import Finding, Gap
from envaudit.model.snapshot import FileKind, SnapshotFile, SubjectKind
from envaudit.model.vocabulary import Phase
from envaudit.static.caps import Cap, Effect
from envaudit.static.package.submission import Submission, line_at

_COMPARED = Cap(bytecode.MAX_BYTES, Effect.DEFERRED, "Large bytecode counts as unverified.")
_EXTENSION = re.compile(r"(.*?)(?:\.[^/.]*)?\.(?:so|pyd)")
_COMPILED_SOURCE = (
    r".*\.(c|cc|cpp|cxx|h|hpp|cu|pyx|pxd|rs|go|f|f90|zig|s)|CMakeLists\.txt|meson\.build"
)
_COMPILES = re.compile(
    r"\b(?:\w*Extension\s*\(|cythonize|ext[_-]modules|cffi_modules|rust_extensions|skbuild|build_clib)"
)


def check(submission: Submission) -> Iterator[Finding | Gap]:
    for file in submission.snapshot.of_kind(FileKind.NATIVE):
        yield rule("native-code").finding(
            "This file is machine code, which cannot be examined.",
            identity=[file.sha256],
            path=file.path,
            phase=_phase(submission, file),
        )
    yield from _compiled_at_install(submission)
    yield from _bytecode(submission)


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
    build_scripts = [snapshot.files[path] for path in snapshot.project.build_scripts]
    for file in (*submission.named(r"setup\.py|pyproject\.toml"), *build_scripts):
        if "/" in file.path and file not in build_scripts and snapshot.project.buildable:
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


def _bytecode(submission: Submission) -> Iterator[Finding | Gap]:
    unverified = []
    for file in submission.snapshot.of_kind(FileKind.BYTECODE):
        source = submission.snapshot.files.get(bytecode.source_path(file.path))
        if source is None or source is file:
            yield _without_source(file)
            continue
        content = submission.head(file, _COMPARED)
        header = bytecode.read_header(content)
        if header is None:
            continue  # Too short to hold any code.
        is_large = _COMPARED.exceeded(max(file.size, source.size))
        comparable = header.is_for_this_python and not is_large
        text = submission.head(source, _COMPARED)
        if comparable and bytecode.matches_source(file.path, content, text):
            continue
        is_imported = _would_be_imported(submission, file, header, source, comparable)
        if is_imported and not comparable:
            unverified.append(file.path)
            continue
        if is_imported:
            message = f"Python would run this instead of {source.path}, and it is different code."
        else:
            relation = "differs from" if comparable else "cannot be compared with"
            message = f"This bytecode {relation} {source.path}, but an import would not use it."
        yield rule("bytecode-differs-from-source").finding(
            message,
            identity=[file.sha256, source.sha256],
            path=file.path,
            phase=None if is_imported else Phase.UNUSED,
        )
    if unverified:
        others = f" and {len(unverified) - 1} more like it" if unverified[1:] else ""
        yield Gap(
            path=None,
            kind="unverified-bytecode",
            reason=f"{unverified[0]}{others} may run instead of the source, and could not be "
            "compared with it: it is for another version of Python, or too large.",
            remedy="Ask for a copy without __pycache__ folders.",
        )


def _without_source(file: SnapshotFile) -> Finding:
    is_leftover = bytecode.is_cache(file.path)
    return rule("bytecode-without-source").finding(
        "This bytecode has no source, so what it does cannot be read."
        + (" An import would not use it." if is_leftover else ""),
        identity=[file.sha256],
        path=file.path,
        phase=Phase.UNUSED if is_leftover else None,
    )


def _would_be_imported(
    submission: Submission,
    file: SnapshotFile,
    header: bytecode.Header,
    source: SnapshotFile,
    comparable: bool,
) -> bool:
    if header.is_hash_based:
        return True
    if not bytecode.is_cache(file.path) or header.source_size != source.size:
        return False
    # Installing a wheel gives the source a new date. Unpacking anything else keeps the old one.
    return comparable or submission.snapshot.subject.kind is not SubjectKind.WHEEL

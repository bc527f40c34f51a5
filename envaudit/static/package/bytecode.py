"""Bytecode that would run without its source, or instead of it.

What an import would ignore counts as unused: code that loads it by hand is a finding of its own.
"""

from collections.abc import Iterator

from envaudit.formats import bytecode
from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap
from envaudit.model.snapshot import FileKind, SnapshotFile, SubjectKind
from envaudit.model.vocabulary import Phase
from envaudit.static.package.submission import Submission


def check(submission: Submission) -> Iterator[Finding | Gap]:
    unverified = []
    for file in submission.snapshot.of_kind(FileKind.BYTECODE):
        source = submission.snapshot.files.get(bytecode.source_path(file.path))
        if source is None or source is file:
            yield _without_source(file)
            continue
        content = submission.head(file, bytecode.MAX_BYTES)
        header = bytecode.read_header(content)
        if header is None:
            continue  # Too short to hold any code.
        comparable = header.is_for_this_python and max(file.size, source.size) <= bytecode.MAX_BYTES
        text = submission.head(source, bytecode.MAX_BYTES)
        if comparable and bytecode.matches_source(file.path, content, text):
            continue
        if not _would_be_imported(submission, file, header, source, comparable):
            yield rule("bytecode-differs-from-source").finding(
                f"This bytecode {'differs from' if comparable else 'cannot be compared with'} "
                f"{source.path}, but an import would not use it.",
                identity=[file.sha256, source.sha256],
                path=file.path,
                phase=Phase.UNUSED,
            )
        elif comparable:
            yield rule("bytecode-differs-from-source").finding(
                f"Python would run this instead of {source.path}, and it is different code.",
                identity=[file.sha256, source.sha256],
                path=file.path,
            )
        else:
            unverified.append(file.path)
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

"""Data files that name an entry point: Gymnasium's EnvSpec and Minari's metadata."""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from envaudit.knowledge.apis import capability_of
from envaudit.knowledge.catalogue import rule
from envaudit.knowledge.packaging import packaging
from envaudit.model.finding import Finding
from envaudit.model.names import leading_name, normal_name
from envaudit.model.snapshot import FileKind, SnapshotFile
from envaudit.model.vocabulary import Capability
from envaudit.static.caps import Cap, Effect
from envaudit.static.package.submission import LINE_NUMBERS, Submission, without_nulls

# Searched as text, because Minari keeps a spec as JSON inside a JSON string or an HDF5 attribute.
_BLANK = rb"(?:\s|\\++[nrt])*+"
_ENTRY_POINT = re.compile(
    rb"""entry_point\\*+["']?%b:%b\\*+["']?([\w.]++):([\w.]++)""" % (_BLANK, _BLANK)
)
# Minari records every wrapper. Gymnasium refuses to make one whose arguments were not recorded.
_UNRECORDED_WRAPPER = re.compile(
    _BLANK.join(
        rb'\{ (\\*+")name\1 : \1\w++\1 , \1(entry_point)\1 : \1[\w.:]++\1 , '
        rb"\1kwargs\1 : null \}".split()
    )
)
_ESCAPED_ASCII = re.compile(rb"(?<!\\)\\++u00([2-7][0-9a-fA-F])")
_DATA_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
# `json.loads` takes UTF-16 and UTF-32, even without a byte-order mark.
_WIDE = re.compile(rb"\0{0,2}(?:\xff\xfe|\xfe\xff)|\0{0,3}[\s{\[]\0")
_HDF5 = b"\x89HDF"
_OPEN_KEY = re.compile(rb"""entry_point[\s\\nrt"':]*+\Z""")
_START = Cap(256, Effect.CAUTIOUS, "A file that starts with so much blank space is searched.")
_NAME = Cap(200, Effect.GAP, "This file names a callable by more than {limit} characters.")
_PADDING = Cap(32_000, Effect.GAP, "A key that names a callable is too far from its value.")
_NO_HONEST_READING = (Capability.PROCESS, Capability.NETWORK, Capability.DYNAMIC_CODE)


class _NamedCallable(NamedTuple):
    path: str
    line: int | None
    module: str
    name: str


def check(submission: Submission) -> Iterator[Finding]:
    for named in _named_callables(submission):
        target = f"{named.module}:{named.name}"
        danger = _danger(submission, named)
        if danger is None and _is_expected(submission, named):
            continue
        callee, capability = danger or (target, Capability.DYNAMIC_CODE)
        is_hostile = danger and capability in _NO_HONEST_READING
        doubt = "" if danger else ", which is not a known environment"
        yield rule("spec-runs-code" if is_hostile else "data-names-callable").finding(
            f"Making an environment from this file calls {callee}{doubt}.",
            identity=[target, submission.snapshot.files[named.path].sha256],
            path=named.path,
            line=named.line,
            api=callee,
            capability=capability,
        )


def named_paths(submission: Submission) -> frozenset[str]:
    modules = {named.module for named in _named_callables(submission)}
    return frozenset(filter(None, map(submission.source.module_path, modules)))


def _danger(submission: Submission, named: _NamedCallable) -> tuple[str, Capability] | None:
    """The outside callable that the name comes to, if it has a capability."""
    own = submission.aliased(named.module, named.name)
    for callee in (f"{named.module}.{named.name}", *own):
        if capability := capability_of(callee):
            return callee, capability
    return None


def _is_expected(submission: Submission, named: _NamedCallable) -> bool:
    """The submission's own code, or a class of an environment library."""
    if submission.has_module(named.module):
        return True
    top = named.module.partition(".")[0]
    if top in sys.stdlib_module_names or not re.fullmatch(r"[A-Z]\w*", named.name):
        return False
    required = set(map(leading_name, submission.snapshot.subject.requirements))
    return top in packaging().environment_libraries or normal_name(top) in required


def _named_callables(submission: Submission) -> Iterator[_NamedCallable]:
    for file in submission.snapshot.files.values():
        if file.path.lower().endswith(_DATA_SUFFIXES) or _starts_as_data(submission, file):
            yield from _search(submission, file)


def _starts_as_data(submission: Submission, file: SnapshotFile) -> bool:
    if file.kind not in (FileKind.TEXT, FileKind.BINARY):
        return False
    head = submission.head(file, _START)
    start = (
        (without_nulls(head) if _WIDE.match(head) else head).removeprefix(b"\xef\xbb\xbf").lstrip()
    )
    return not start or start.startswith((b"{", b"[", _HDF5))  # JSON may follow any blank space.


def _search(submission: Submission, file: SnapshotFile) -> Iterator[_NamedCallable]:
    seen: set[tuple[bytes, ...]] = set()
    is_wide = _WIDE.match(submission.head(file, _START))
    for number, raw in enumerate(submission.pieces(file)):
        piece = without_nulls(raw) if is_wide else raw
        if b"u00" in piece:
            piece = _ESCAPED_ASCII.sub(lambda escape: bytes([int(escape[1], 16)]), piece)
        # The next piece repeats a key at the end of this one, unless padding fills the overlap.
        if len(raw) < file.size and (key := _OPEN_KEY.search(piece)):
            _PADDING.exceeded(len(key[0]), file.path)
        never_made = {wrapper.start(2) for wrapper in _UNRECORDED_WRAPPER.finditer(piece)}
        for match in _ENTRY_POINT.finditer(piece):
            if match.start() in never_made and not capability_of(
                b".".join(match.groups()).decode()
            ):
                continue
            if match.groups() in seen:
                continue
            seen.add(match.groups())
            has_lines = number == 0 and file.kind is FileKind.TEXT
            has_line = has_lines and not LINE_NUMBERS.exceeded(len(seen))
            line = piece.count(b"\n", 0, match.start()) + 1 if has_line else None
            module, name = (_NAME.first(part, file.path, line).decode() for part in match.groups())
            yield _NamedCallable(file.path, line, module, name)

"""Which files are only for people, so that a new version may change them without a new review.

Every doubt makes a file count as code, which costs a review and hides nothing.
"""

import ast
import hashlib
import re
from collections.abc import Iterator, Set

from msgspec.structs import replace

from envaudit.formats.toml import parse_toml
from envaudit.intake import syntax
from envaudit.model.finding import fingerprint
from envaudit.model.limits import MIB
from envaudit.model.report import Report
from envaudit.model.snapshot import (
    FileKind,
    ListedFile,
    Snapshot,
    SnapshotFile,
    SubjectKind,
    versionless,
)
from envaudit.static import StaticScan
from envaudit.static.caps import Cap, Effect

_SEARCHED = Cap(32 * MIB, Effect.CAUTIOUS, "Past {limit} bytes of text, nothing is a document.")
_DOCUMENT = re.compile(
    r"(.*/)?(?i:readme|change(log|s)|history|news|licen[cs]e|copying|notice|authors|contributing)"
    r"\.(md|rst|txt)|(.*/)?(README|CHANGE(LOG|S)|LICEN[CS]E|COPYING|NOTICE|AUTHORS)"
    r"|(CODE_OF_CONDUCT|SECURITY)\.md|docs?/.*\.(md|rst)"
)
_INFO = r"(?:.*/)?[^/]+\.(?:dist|egg)-info/"
_METADATA = re.compile(rf"{_INFO}(METADATA|PKG-INFO|WHEEL)|PKG-INFO")
_LISTING = re.compile(rf"{_INFO}(RECORD|SOURCES\.txt)")
# They name documents, but no installer or environment acts on what the documents say.
_NO_READER = re.compile(r"\.git\w*(/.*)?|\.(dockerignore|readthedocs\..*)|MANIFEST\.in|mkdocs\.yml")
_ONLY_COPIED = ("project", "dependency-groups", "readme", "license-files", "include", "exclude")
_LISTS_FOLDERS = ("listdir", "scandir", "iterdir", "walk", "fwalk")
_READS_METADATA = ("metadata()", "distribution()", "distributions()", "get_metadata()")
_ANY_FILE = "*"


def with_files(report: Report, snapshot: Snapshot, scan: StaticScan, opened: Set[str]) -> Report:
    """Adds `files` and `behaviour_sha256`. `opened` is what the trial opened."""
    files, version = snapshot.files, snapshot.project.version
    words = _words_of_readers(snapshot, set(scan.loadable(opened)))
    involved = {item.path for item in report.items if not item.package and item.path}
    involved |= {place.path for finding in report.findings for place in finding.related}
    unread = {path for path in files if words.isdisjoint(_ways_to_name(path))}
    documents = {path for path in unread - involved - opened if _may_be_document(files[path])}
    # What a container opens is not traced, and its scripts can read any file that they are given.
    has_task = any(path.rpartition("/")[2] == "task.toml" for path in files)
    if snapshot.subject.kind is SubjectKind.FILE or has_task:
        documents.clear()
    # A document can invite users to import a module, which makes that module count as loadable.
    loadable = set(scan.loadable())
    rest = [
        f"{versionless(path, version)!r} {file.executable} {path in loadable} "
        + (_essence(snapshot, file, documents) if path in unread else file.sha256)
        for path, file in files.items()
        if path not in documents
    ]
    rest += [file.sha256 + file.path for file in snapshot.set_aside]
    listed = (
        ListedFile(path=p, sha256=f.sha256, executable=f.executable, document=p in documents)
        for p, f in files.items()
    )
    behaviour = "\0".join([snapshot.subject.kind, *sorted(rest)]).encode()
    return replace(
        report,
        files=(*listed, *snapshot.set_aside),
        behaviour_sha256=hashlib.sha256(behaviour).hexdigest(),
    )


def _may_be_document(file: SnapshotFile) -> bool:
    is_plain = file.kind is FileKind.TEXT and not file.executable
    return is_plain and bool(_DOCUMENT.fullmatch(file.path))


def _essence(snapshot: Snapshot, file: SnapshotFile, documents: Set[str]) -> str:
    """A digest of the file, without what packaging repeats of the version and the documents."""
    path, version = file.path, snapshot.project.version or ""
    is_settings = path in ("pyproject.toml", "setup.cfg")
    is_packaging = is_settings or _METADATA.fullmatch(path) or _LISTING.fullmatch(path)
    if not is_packaging or file.kind is not FileKind.TEXT:
        return file.sha256
    text = snapshot.read(path).decode("utf-8", "surrogateescape")
    if _LISTING.fullmatch(path):
        rows = (re.sub(r",(sha256=[\w-]+)?,\d*\r?$", "", row) for row in text.split("\n"))
        return fingerprint(*sorted(versionless(r, version) for r in rows if r not in documents))
    if not is_settings:  # The description follows the headers.
        text = re.split(r"\n\r?\n", text, maxsplit=1)[0].removesuffix("\n")
        text = re.sub(r"(?m)^Generator: .*", "", text)
    if re.fullmatch(r"\d[\w.+!]*", version):
        line = rf"(?mi)^version *[=:] *[\"']?{re.escape(version)}[\"']?\r?$"
        text = re.sub(line, "version", text, count=1)
    return fingerprint(text)


def _ways_to_name(path: str) -> Iterator[str]:
    """The words by which code might come to a file. `name.` stands for `name` as a whole string."""
    *folders, name = path.split("/")
    if _METADATA.fullmatch(path) or _LISTING.fullmatch(path):
        yield from (name, *_READS_METADATA, _ANY_FILE)
    elif _DOCUMENT.fullmatch(path):
        stem, dot, suffix = name.rpartition(".") if "." in name else (name, "", "")
        yield from (stem[start:] + dot + suffix for start in range(len(stem) + 1) if dot)
        yield from (name, *(f"{part}." for part in (stem, suffix, *folders) if part))
        yield _ANY_FILE


def _words_of_readers(snapshot: Snapshot, loadable: Set[str]) -> set[str]:
    """The words in the strings of loadable Python, and in all other code and configuration."""
    readers = [
        file
        for path, file in snapshot.files.items()
        if file.kind is not FileKind.BINARY
        and (path in loadable or file.kind not in (FileKind.PYTHON, FileKind.NOTEBOOK))
        and not any(each.fullmatch(path) for each in (_METADATA, _LISTING, _NO_READER))
        and not _may_be_document(file)
    ]
    if _SEARCHED.exceeded(sum(file.size for file in readers)):
        return {_ANY_FILE}
    words: set[str] = set()
    for file in readers:
        for text in _strings(file, snapshot.read(file.path), words):
            text = re.sub(r"://\S+|%(\(\w*\))?s", " ", text)
            found = re.findall(r"[\w.-]+", text)
            words.update(found)
            # In a sentence, only a path counts: "see the docs" names no folder.
            paths = text.split() if " " not in text else (w for w in text.split() if "/" in w)
            words.update(f"{part}." for each in paths for part in re.findall(r"[\w.-]+", each))
    return words


def _strings(file: SnapshotFile, content: bytes, words: set[str]) -> Iterator[str]:
    text = content.decode("utf-8", "replace")
    if file.kind is FileKind.PYTHON and (tree := syntax.parse(content)):
        nodes, is_idle = list(ast.walk(tree)), "__doc__" not in text
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and is_idle}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                if isinstance(value := node.value, str | bytes):
                    yield value if isinstance(value, str) else value.decode("latin-1")
            elif isinstance(node, ast.Call):
                words.add(_call_word(node))
    elif file.path == "pyproject.toml":
        try:
            yield from _settings(parse_toml(text))
        except (ValueError, RecursionError):
            yield text
    elif file.path == "setup.cfg":
        yield re.sub(r"(?m)^(long_description|license_files?) *=.*", "", text)
    else:
        if file.kind is FileKind.PYTHON:  # Its calls are unknown.
            words.add(_ANY_FILE)
        yield text


def _call_word(call: ast.Call) -> str:
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    if name in ("glob", "iglob", "rglob"):
        texts = [n.value for a in call.args[:1] for n in ast.walk(a) if isinstance(n, ast.Constant)]
        has_suffix = any(re.search(r"\.\w+$", text) for text in texts if isinstance(text, str))
        return "" if has_suffix else _ANY_FILE
    return _ANY_FILE if name in _LISTS_FOLDERS else f"{name}()"


def _settings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key not in _ONLY_COPIED:
                yield from (key, *_settings(inner))
    elif isinstance(value, list):
        for inner in value:
            yield from _settings(inner)
    else:
        yield str(value)

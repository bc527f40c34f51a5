"""Which Git LFS pointers matter. Most stand for saved results that nothing reads."""

import posixpath
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Observations
from envaudit.model.snapshot import FileKind, SnapshotFile, SubjectKind
from envaudit.model.vocabulary import Phase
from envaudit.static.package.submission import Submission

# Formats that hold neither code nor a pickle. Any other file could.
_DATA = re.compile(
    r"(?!.*(?:requirements|constraints|cmakelists|package(?:-lock)?\.json|-info/|tokenizer|config))"
    r".*\.(?:(?:jsonl?|ndjson|csv|tsv|log)(?:\.(?:gz|bz2|xz|zst))?|txt|md|parquet|arrow|feather"
    r"|safetensors|png|jpe?g|gif|bmp|tiff?|webp|ico|pdf|mp[34]|wav|ogg|flac|webm|avi|mov|mkv"
    r"|ttf|otf|woff2?|stl|ply|glb)",
    re.IGNORECASE,
)
_PROSE = re.compile(
    r"(?:.*/)?(?:\.git\w+|\.lfsconfig|MANIFEST\.in|RECORD|SOURCES\.txt|.*\.(?:md|rst))"
)
# The end of a name that is made from a pattern or a variable.
_PATTERN = re.compile(r"""(?:\*|\}|%s|["'](?=\.))([\w+-]*\.[\w.]+)(?=["'\s])""")


def without_idle_pointers(
    submission: Submission, noticed: Observations, is_named: Callable[[str], bool]
) -> Observations:
    snapshot = submission.snapshot
    pointers = {
        gap.path
        for gap in noticed.gaps
        if gap.kind == "lfs-pointer" and gap.path in snapshot.files and _DATA.fullmatch(gap.path)
        if not (snapshot.files[gap.path].executable or snapshot.subject.kind is SubjectKind.FILE)
        if not (gap.path in submission.also_loaded or submission.source.loaders_of(gap.path))
    }
    # Data that is loaded, such as an index of files, can name more.
    data = {f.path: f for f in snapshot.of_kind(FileKind.TEXT) if _DATA.fullmatch(f.path)}
    users, unread = list(_users(submission)), pointers | data.keys()
    while users:
        for piece in submission.pieces(user := users.pop()):
            found = _mentioned(unread, user, piece.decode("utf-8", "replace"), is_named)
            users += [data[path] for path in found & data.keys()]
            unread -= found
    if not (idle := sorted(unread & pointers)):
        return noticed
    others = f", as are {len(idle) - 1} more" * (len(idle) > 1)
    message = f"This is a Git LFS pointer to data that nothing is seen to load{others}."
    note = rule("unread-lfs-data").finding(message, identity=idle, path=idle[0], phase=Phase.UNUSED)
    gaps = tuple(gap for gap in noticed.gaps if gap.kind != "lfs-pointer" or gap.path not in idle)
    return replace(noticed, findings=(*noticed.findings, note), gaps=gaps)


def _users(submission: Submission) -> Iterator[SnapshotFile]:
    """Loadable code, scripts and settings."""
    for file in submission.snapshot.of_kind(FileKind.PYTHON, FileKind.NOTEBOOK):
        if submission.phase_of(file.path) is not Phase.UNUSED:
            yield file
    for file in submission.snapshot.of_kind(FileKind.SCRIPT, FileKind.TEXT):
        if not (_PROSE.fullmatch(file.path) or _DATA.fullmatch(file.path)):
            yield file


def _mentioned(
    paths: set[str], user: SnapshotFile, text: str, is_named: Callable[[str], bool]
) -> set[str]:
    """By name, or by a pattern or a folder that may be meant for them."""
    words = set(re.findall(r"[\w.+-]+", text))
    endings = () if user.kind is FileKind.TEXT else tuple(set(_PATTERN.findall(text)))
    descends = "**/" in text or bool(re.search(r"\b(?:rglob|walk)\(", text))

    def is_near(folder: str) -> bool:
        return descends or words >= set(folder.split("/")) - {"", *user.path.split("/")}

    return {
        path
        for path in paths
        for folder, name in [posixpath.split(path)]
        if name in words or ((name.endswith(endings) or is_named(path)) and is_near(folder))
    }

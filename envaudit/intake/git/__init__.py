"""The target `git+URL[@REF]`. The snapshot is the commit's tree, byte for byte."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

from envaudit.intake.budget import Budget
from envaudit.intake.digest import FolderDigest
from envaudit.intake.finish import finish
from envaudit.intake.git.address import parse_address
from envaudit.intake.git.repository import Repository
from envaudit.intake.members import MAX_LINK_BYTES, member_path
from envaudit.intake.tree import Tree
from envaudit.model.errors import TargetError
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot, Subject, SubjectKind

_LINK_MODE = "120000"


class _Item(NamedTuple):
    mode: str
    type: str
    id: str
    size: int
    name: str


def take_commit(target: str, workspace: Path, limits: InputLimits, progress: Progress) -> Snapshot:
    address = parse_address(target)
    progress(f"Fetching {address.shown}")
    repository = Repository(workspace / "git")
    commit = repository.fetch(address, Budget(limits))
    items = list(_list(repository, f"{commit}:{address.subdirectory}", Budget(limits)))
    tree = Tree(workspace / "root", Budget(limits))
    subject = Subject(
        name=address.name,
        sha256=_copy(repository, items, tree),
        kind=SubjectKind.FOLDER,
        target=address.shown,
        commit=commit,
    )
    return finish(tree, subject)


def _list(repository: Repository, folder: str, budget: Budget) -> Iterator[_Item]:
    """Counts as it goes: a few trees that name each other can stand for billions of files."""
    with repository.start("ls-tree", "-r", "-t", "-l", "-z", folder) as process:
        output, unfinished = cast(IO[bytes], process.stdout), b""
        while chunk := output.read(64 * 1024):
            *records, unfinished = (unfinished + chunk).split(b"\0")
            for record in records:
                details, _, name = record.decode("utf-8", "surrogateescape").partition("\t")
                mode, kind, object_id, size = details.split()
                item = _Item(mode, kind, object_id, int(size) if size.isdigit() else 0, name)
                budget.count_entries()
                budget.count_file(name, item.size)
                yield item
        if process.wait() != 0:
            raise TargetError(f"git cannot list {folder!r}.", "Check the subdirectory's name.")


def _copy(repository: Repository, items: list[_Item], tree: Tree) -> str:
    """Returns the digest that a folder with these files would have."""
    digest = FolderDigest()
    with repository.start("cat-file", "--batch") as process:
        requests, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        for item in items:
            path = None if item.type == "tree" else member_path(item.name, tree)
            if path is None:
                continue
            if item.type == "commit":
                reason = f"This is a git submodule at commit {item.id[:12]}. It was not fetched."
                tree.add_gap(path, "git-submodule", reason, "Scan a clone that has its submodules.")
                continue
            requests.write(f"{item.id}\n".encode())
            requests.flush()
            if answers.readline().split() != [item.id.encode(), b"blob", b"%d" % item.size]:
                raise TargetError(f"The repository lacks the content of {path!r}.", "Try again.")
            content = _Blob(answers, item.size)
            if item.mode == _LINK_MODE and item.size <= MAX_LINK_BYTES:
                target = content.read(item.size).decode("utf-8", "surrogateescape")
                tree.add_link(path, target)
                digest.add_link(item.name, target)
            else:
                executable = item.mode == "100755"
                sha256 = tree.add_file(path, content, item.size, executable=executable)
                digest.add_file(item.name, sha256, executable=executable)
            answers.read(1)  # The newline after each object.
    return digest.hexdigest()


class _Blob:
    """The next `size` bytes of a stream."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self._left = size

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(min(size, self._left))
        self._left -= len(chunk)
        return chunk

"""Reads a pip requirements file, and the files that it includes."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.intake.metadata.builder import ProjectBuilder, lines_of

_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(\S+)")
_CONSTRAINTS = re.compile(r"(?:-c|--constraint)[\s=]*(\S+)")
_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?(?:\[[\w ,.-]*\])?")
_HASH = re.compile(r"\s--hash[= ]\S+")


def read_requirements(builder: ProjectBuilder, path: str, extra: str | None = None) -> None:
    pending = [(path, extra)]
    while pending:
        path, extra = reading = pending.pop()
        if reading in builder.requirement_files:
            continue
        builder.requirement_files.add(reading)
        for number, text in _logical_lines(builder.text(path)):
            other = _INCLUDE.fullmatch(text) or _CONSTRAINTS.fullmatch(text)
            included = other and builder.locate(other[1], posixpath.dirname(path))
            if other and included and included in builder.files:
                pending.append((included, extra if other.re is _INCLUDE else "constraints"))
            elif not _ITSELF.fullmatch(text):
                builder.requirements.append(builder.requirement(text, path, extra, line=number))


def read_named_files(
    builder: ProjectBuilder, names: list[str], path: str, extra: str | None = None
) -> None:
    """Read the requirements files that the settings in `path` name."""
    for name in names:
        if found := builder.existing([name]):
            read_requirements(builder, found[0], extra)
        elif extra is None:
            reason = f"The requirements come from `{name[:200]}`, which is not in the submission."
            builder.add_unread(path, builder.line_of(name, path), reason)


def included_file(builder: ProjectBuilder, text: str, path: str) -> str | None:
    """The file of the submission that a line `-r NAME` in `path` stands for."""
    other = _INCLUDE.fullmatch(text)
    included = other and builder.locate(other[1], posixpath.dirname(path))
    return included if included and included in builder.files else None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        if line.endswith("\\") and not line.lstrip().startswith("#"):
            parts.append(line[:-1])
            continue
        for item in lines_of("".join([*parts, line])):
            yield number - len(parts), _HASH.sub("", item).strip()
        parts = []

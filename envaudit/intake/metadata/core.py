"""Reads what build tools write: `METADATA`, `PKG-INFO` and `entry_points.txt`."""

import re

from envaudit.intake.metadata.builder import ProjectBuilder, lines_of

_NEEDED_HEADER = re.compile(
    r"^(name|version|requires-python|requires-dist):(.*(?:\n[ \t].*)*)", re.I | re.M | re.ASCII
)
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)["']""")
_ANY_EXTRA = rf"{_EXTRA.pattern}(?: or {_EXTRA.pattern})*"
_CLAUSE = rf"(?:{_ANY_EXTRA}|\({_ANY_EXTRA}\))"
_EXTRA_CLAUSE = re.compile(rf"^{_CLAUSE}(?: and |$)| and {_CLAUSE}$")


def read_core_metadata(builder: ProjectBuilder, path: str) -> None:
    # Not `packaging`'s parser, which stops at a malformed line where uv reads on.
    fields: dict[str, list[str]] = {}
    for name, value in _NEEDED_HEADER.findall(builder.text(path).partition("\n\n")[0]):
        fields.setdefault(name.lower(), []).append(" ".join(value.split()))
    first = {name: values[0] for name, values in fields.items()}
    for text in fields.get("requires-dist", ()):
        plain, extras = _without_extras(text)
        for extra in extras or [None]:
            builder.requirements.append(builder.requirement(plain, path, extra, written_as=text))
    builder.describe(first.get("name"), first.get("version"), first.get("requires-python"))


def _without_extras(requirement: str) -> tuple[str, list[str | None]]:
    """The requirement less its `extra == ...` clause, and the extras that the clause named.

    Given on its own to an installer, a requirement that still had the clause would be skipped.
    """
    start, _, marker = requirement.rpartition(";")
    extras = _EXTRA.findall(marker[:1000]) if start else []
    rest = _EXTRA_CLAUSE.sub("", marker.strip()) if extras and len(marker) < 1000 else marker
    # `extra == "a" or os_name == "posix"` holds without the extra.
    if not extras or _EXTRA.search(rest) or " or " in re.sub(r"\(.*\)", "", rest):
        return requirement, []
    return (f"{start.strip()}; {rest}" if rest else start.strip()), extras


def read_egg_requirements(builder: ProjectBuilder, path: str) -> None:
    """`requires.txt`, all that an old sdist records of requirements that `setup.py` computes."""
    extra = marker = ""
    for line in lines_of(builder.text(path)):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
        else:
            builder.require([f"{line}; {marker}" if marker else line], path, extra or None)


def read_entry_points(builder: ProjectBuilder, path: str) -> None:
    add_entry_point_sections(builder, builder.text(path), path)


def add_entry_point_sections(builder: ProjectBuilder, text: str, path: str) -> None:
    group = None
    for line in lines_of(text):
        if line.startswith("[") and line.endswith("]"):
            group = line.strip("[]").strip()
        elif group is not None:
            builder.add_entry_points(group, [line], path)

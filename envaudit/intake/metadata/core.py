"""Reads what build tools write: `METADATA`, `PKG-INFO` and `entry_points.txt`."""

import re

from envaudit.intake.metadata.draft import Draft, lines_of

_HEADER = re.compile(r"^([\w-]+):(.*(?:\n[ \t].*)*)", re.MULTILINE)
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)["']""")
_ANY_EXTRA = rf"{_EXTRA.pattern}(?: or {_EXTRA.pattern})*"
_CLAUSE = rf"(?:{_ANY_EXTRA}|\({_ANY_EXTRA}\))"
_EXTRA_CLAUSE = re.compile(rf"^{_CLAUSE}(?: and |$)| and {_CLAUSE}$")


def read_core_metadata(draft: Draft, path: str) -> None:
    text = draft.text(path).partition("\n\n")[0]
    fields: dict[str, str] = {}
    for header in _HEADER.finditer(text):
        key, value = header[1].lower(), " ".join(header[2].split())
        fields.setdefault(key, value)
        if key == "requires-dist":
            plain, extras = _without_extras(value)
            for extra in extras or [None]:
                draft.requirements.append(draft.requirement(plain, path, extra, written_as=value))
    draft.describe(fields.get("name"), fields.get("version"), fields.get("requires-python"))


def _without_extras(requirement: str) -> tuple[str, list[str | None]]:
    """An installer that is given the marker `extra == ...` on its own skips the requirement."""
    start, _, marker = requirement.rpartition(";")
    extras = _EXTRA.findall(marker[:1000]) if start else []
    rest = _EXTRA_CLAUSE.sub("", marker.strip()) if extras and len(marker) < 1000 else marker
    # `extra == "a" or os_name == "posix"` holds without the extra.
    if not extras or _EXTRA.search(rest) or " or " in re.sub(r"\(.*\)", "", rest):
        return requirement, []
    return (f"{start.strip()}; {rest}" if rest else start.strip()), extras


def read_egg_requirements(draft: Draft, path: str) -> None:
    """`requires.txt`, the only record of them in an old sdist whose `setup.py` computes them."""
    extra = marker = ""
    for line in lines_of(draft.text(path)):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
        else:
            draft.require([f"{line}; {marker}" if marker else line], path, extra or None)


def read_entry_points(draft: Draft, path: str) -> None:
    add_entry_point_sections(draft, draft.text(path), path)


def add_entry_point_sections(draft: Draft, text: str, path: str) -> None:
    group = None
    for line in lines_of(text):
        if line.startswith("[") and line.endswith("]"):
            group = line.strip("[]").strip()
        elif group is not None:
            draft.add_entry_points(group, [line], path)

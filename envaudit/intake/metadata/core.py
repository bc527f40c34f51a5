"""Reads what build tools write: `METADATA`, `PKG-INFO` and `entry_points.txt`."""

import re

from envaudit.intake.metadata.draft import Draft, lines_of

_HEADER = re.compile(r"^([\w-]+):(.*(?:\n[ \t].*)*)", re.MULTILINE)
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)["']""")
_ONLY_EXTRA = re.compile(rf"(?:;|\band\b)\s*{_EXTRA.pattern}$")


def read_core_metadata(draft: Draft, path: str) -> None:
    text = draft.text(path).partition("\n\n")[0]
    fields: dict[str, str] = {}
    for header in _HEADER.finditer(text):
        key, value = header[1].lower(), " ".join(header[2].split())
        fields.setdefault(key, value)
        if key == "requires-dist":
            extra = _EXTRA.search(value)
            # An installer given the marker `extra == ...` on its own would skip the requirement.
            plain = _ONLY_EXTRA.sub("", value).strip()
            item = draft.requirement(plain, path, extra[1] if extra else None, written_as=value)
            draft.requirements.append(item)
    draft.describe(fields.get("name"), fields.get("version"), fields.get("requires-python"))


def read_entry_points(draft: Draft, path: str) -> None:
    add_entry_point_sections(draft, draft.text(path), path)


def add_entry_point_sections(draft: Draft, text: str, path: str) -> None:
    group = None
    for line in lines_of(text):
        if line.startswith("[") and line.endswith("]"):
            group = line.strip("[]").strip()
        elif group is not None:
            draft.add_entry_points(group, [line], path)

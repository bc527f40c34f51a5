"""Unpacks a zip archive or a wheel."""

import stat
import unicodedata
import zipfile
from contextlib import suppress

from envaudit.intake.budget import Budget
from envaudit.intake.members import MAX_LINK_BYTES, member_path
from envaudit.intake.tree import Tree

_UTF8_FLAG = 0x800


def unpack_zip(archive: zipfile.ZipFile, tree: Tree, stated: Budget) -> None:
    members = archive.infolist()
    stated.count_entries(len(members))
    for member in members:
        stated.count_file(member.filename, member.file_size)
    for member in members:
        name = _name(member)
        path = member_path(name, tree)
        mode = member.external_attr >> 16
        if path is None:
            continue
        if name.endswith("/"):
            tree.add_folder(path)
            continue
        with archive.open(member) as content:
            if stat.S_ISLNK(mode):
                tree.add_link(path, content.read(MAX_LINK_BYTES).decode("utf-8", "replace"))
            else:
                tree.add_file(path, content, member.file_size, executable=bool(mode & 0o100))


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):  # Finder and Info-ZIP write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return unicodedata.normalize("NFC", name).replace("\\", "/")

"""Unpacks a zip archive or a wheel."""

import io
import re
import stat
import struct
import unicodedata
import zipfile
from contextlib import suppress
from typing import BinaryIO

from envaudit.intake.budget import Budget
from envaudit.intake.members import MAX_LINK_BYTES, member_path
from envaudit.intake.tree import Tree
from envaudit.intake.zip_member import ZipMember
from envaudit.model.limits import MIB

_UTF8_FLAG = 0x800
_UNICODE_NAME_FIELD = 0x7075
_LONGEST_DESCRIPTOR = 24
# Python's own unpackers write a link's target as the content of a file, which could then run.
_PLAIN_TARGET = re.compile(r"(?!import\s|from\s)[\w ./\\:~+@,-]+")


def open_zip(file: BinaryIO, budget: Budget) -> zipfile.ZipFile:
    """`zipfile` reads the whole index at once, so count its entries first."""
    while chunk := file.read(MIB):
        budget.count_entries(chunk.count(b"PK\x01\x02"))
    return zipfile.ZipFile(file)


def unpack_zip(file: BinaryIO, archive: zipfile.ZipFile, tree: Tree, stated: Budget) -> None:
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    for member in members:
        stated.count_file(member.filename, member.file_size)
    starts = [*(member.header_offset for member in members), archive.start_dir]
    unlisted = starts[0]
    for member, next_start in zip(members, starts[1:], strict=True):
        content = ZipMember(file, member)
        between = next_start - content.end
        if between < 0:
            raise zipfile.BadZipFile("its members overlap")
        if between > (_LONGEST_DESCRIPTOR if content.has_descriptor else 0):
            unlisted += between
        _unpack_member(member, content, tree)
    if unlisted:
        message = f"The archive holds {unlisted:,} bytes that belong to none of its listed members."
        tree.add_finding("ambiguous-archive", None, message, str(unlisted))


def _unpack_member(member: zipfile.ZipInfo, content: ZipMember, tree: Tree) -> None:
    name = _name(member)
    if (second := _second_name(member)) and member_path(second, tree):
        if _ascii_part(second) == _ascii_part(name):
            name = second
        else:
            message = f"The archive's member {name[:200]} has a second name, {second[:200]}."
            tree.add_finding("ambiguous-archive", None, message, name, second)
    path = member_path(name, tree)
    mode = member.external_attr >> 16
    if path is None:
        return
    if name.endswith("/") and not member.file_size:
        tree.add_folder(path)
    elif stat.S_ISLNK(mode) and member.file_size <= MAX_LINK_BYTES:
        data = content.read(MAX_LINK_BYTES + 1)
        if _PLAIN_TARGET.fullmatch(target := data.decode("utf-8", "replace")):
            tree.add_link(path, unicodedata.normalize("NFC", target))
        else:
            tree.add_file(path, io.BytesIO(data), len(data), executable=False)
            tree.add_finding("ambiguous-archive", path, "This link's target is not a plain path.")
    else:
        tree.add_file(path, content, member.file_size, executable=bool(mode & stat.S_IXUSR))


def _name(member: zipfile.ZipInfo) -> str:
    name = member.orig_filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):  # Finder and Info-ZIP write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return _normalised(name)


def _second_name(member: zipfile.ZipInfo) -> str | None:
    """The Unicode name that Windows tools add. Some unpackers use it, and others do not."""
    extra, position = member.extra, 0
    while position + 4 <= len(extra):
        field, size = struct.unpack_from("<HH", extra, position)
        if field == _UNICODE_NAME_FIELD:
            return _normalised(extra[position + 9 : position + 4 + size].decode("utf-8", "replace"))
        position += 4 + size
    return None


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _ascii_part(name: str) -> str:
    return re.sub(r"[^\0-\x7f]+", "?", name)

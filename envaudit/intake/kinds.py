"""What a file is. A suffix can add scrutiny, but content that can run is never taken for data."""

import ast
import re
import struct

from envaudit.intake import syntax
from envaudit.model.snapshot import FileKind

_NATIVE_MAGIC = (
    b"\x7fELF",
    b"\xfe\xed\xfa\xce",  # Mach-O, in both widths and byte orders.
    b"\xfe\xed\xfa\xcf",
    b"\xce\xfa\xed\xfe",
    b"\xcf\xfa\xed\xfe",
    b"\xca\xfe\xba\xbf",  # Universal Mach-O, 64-bit.
    b"\0asm\x01",
)
_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".ksh", ".fish", ".command", ".bat", ".cmd", ".ps1")
_PYTHON_SHEBANG = re.compile(rb"#![^\n]*(?:python|pypy|\buv run)")
_PYTHON_STATEMENT = re.compile(
    rb"^[ \t]*(?:import [\w.]|from [\w.]+ import\b|(?:exec|eval|__import__)\()", re.MULTILINE
)
_STARTS_WITH_IMPORT = re.compile(
    rb"(?:\s|#[^\n]*+)*+(?:import [\w., ]++\r?\n|from [\w.]++ import )"
)
_LFS_POINTER = re.compile(
    rb"version https://\S+/spec/v1\r?\n(?:ext-\S+ \S+\r?\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SAMPLE = 8192


def kind_of(path: str, head: bytes) -> FileKind:
    """`head` is the start of the file: all of it, if it is small."""
    name = path.lower()
    if _is_native(head):
        return FileKind.NATIVE
    if _is_bytecode(head):
        return FileKind.BYTECODE
    if is_lfs_pointer(head):
        return FileKind.TEXT
    if name.endswith((".py", ".pyw")):
        return FileKind.PYTHON
    if name.endswith(".ipynb"):
        return FileKind.NOTEBOOK
    if name.endswith((".pyc", ".pyo")):
        return FileKind.BYTECODE
    text = head.removeprefix(_BYTE_ORDER_MARK)
    if name.endswith(".pth"):  # `site` runs its import lines one by one, whatever else is there.
        return FileKind.BINARY if b"\0" in head[:_SAMPLE] else FileKind.TEXT
    if name.endswith(_SCRIPT_SUFFIXES) and not _PYTHON_SHEBANG.match(text):
        return FileKind.SCRIPT
    if text.startswith(b"#!"):
        return FileKind.PYTHON if _PYTHON_SHEBANG.match(text) else FileKind.SCRIPT
    if b"\0" in head[:_SAMPLE]:
        return FileKind.BINARY
    if text.lstrip().startswith(b"{") and b'"cell_type"' in text[:_SAMPLE] and b'"cells"' in text:
        return FileKind.NOTEBOOK
    if not name.endswith(".pyi") and _reads_as_python(head):
        return FileKind.PYTHON
    return FileKind.TEXT if _is_text(head[:_SAMPLE]) else FileKind.BINARY


def is_lfs_pointer(head: bytes) -> bool:
    return len(head) < 1024 and _LFS_POINTER.fullmatch(head) is not None


def is_finder_file(path: str, content: bytes) -> bool:
    """Whether this is a `.DS_Store` or an AppleDouble file, and could be used as nothing else."""
    name = path.rpartition("/")[2]
    genuine = (name == ".DS_Store" and content.startswith(b"\0\0\0\x01Bud1")) or (
        name.startswith("._") and content.startswith(b"\0\x05\x16\x07\0\x02\0\0")
    )
    # Zip readers start from the end of a file, and `site` skips the lines it cannot use.
    return genuine and not re.search(rb"PK\x05\x06|[\r\n]import[ \t]", content)


def _is_native(head: bytes) -> bool:
    if head.startswith(b"MZ") and len(head) >= 64:
        (offset,) = struct.unpack_from("<I", head, 60)
        return head[offset : offset + 4] == b"PE\0\0"
    if head.startswith(b"\xca\xfe\xba\xbe"):  # Universal Mach-O, or a Java class.
        return True
    return head.startswith(_NATIVE_MAGIC)


def _is_bytecode(head: bytes) -> bool:
    """Python 3.7 and later: a version number, CRLF, flags, eight bytes, then a code object."""
    return (
        head[2:4] == b"\r\n"
        and head[4:8] in (b"\0\0\0\0", b"\x01\0\0\0", b"\x02\0\0\0", b"\x03\0\0\0")
        and head[16:17] in (b"c", b"\xe3")
    )


def _reads_as_python(content: bytes) -> bool:
    text = content.removeprefix(_BYTE_ORDER_MARK)
    if len(content) > syntax.MAX_BYTES:  # Too slow to parse on a guess, so go by how it starts.
        return _STARTS_WITH_IMPORT.match(text) is not None
    if b"(" not in text or not _PYTHON_STATEMENT.search(text):
        return False
    module = syntax.parse(content)
    return module is not None and any(isinstance(node, ast.Call) for node in ast.walk(module))


def _is_text(sample: bytes) -> bool:
    return not sample.startswith(b"\x80") and not re.search(rb"[\x01-\x06\x0e-\x19]", sample)

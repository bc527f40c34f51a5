"""Turns a submitted name into a path that is safe to create and to report."""

import os
import re
import string
import unicodedata
from urllib.parse import quote

from envaudit.model.errors import TargetError

_MAX_DEPTH = 100
_MAX_PATH_BYTES = 2048
_MAX_NAME_BYTES = 255

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")
_UNDECODED = re.compile("[\ud800-\udfff]")
_WINDOWS_REFUSES = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ](?=/|$)|(?:^|(?<=/))(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)).',
    re.IGNORECASE,
)


def is_absolute(name: str) -> bool:
    return _ABSOLUTE.match(name) is not None


def leaves_root(name: str) -> bool:
    """Whether some unpacker, on some system, would write this member outside its folder."""
    return is_absolute(name) or ".." in re.split(r"[/\\]", name)


def storable(name: str) -> str:
    """The snapshot's path for a relative name. What cannot be stored is written as `%XX`."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    path = reportable("/".join(parts)).replace("\0", "%00")
    if os.name == "nt":
        path = _WINDOWS_REFUSES.sub(_escape, path)
    try:
        encoded = os.fsencode(path)
    except UnicodeEncodeError:  # A locale that is not UTF-8.
        path = quote(path, safe=string.printable)
        encoded = path.encode()
    if (
        len(parts) > _MAX_DEPTH
        or len(encoded) > _MAX_PATH_BYTES
        or max(map(len, encoded.split(b"/"))) > _MAX_NAME_BYTES
    ):
        raise TargetError(
            f"The path that starts {path[:60]!r} is too long. The limits are {_MAX_DEPTH} levels, "
            f"{_MAX_PATH_BYTES} bytes in all and {_MAX_NAME_BYTES} bytes in one name.",
            "Ask the author to shorten it.",
        )
    return path


def reportable(name: str) -> str:
    """The name with bytes that are not UTF-8 written as `%XX`, so that it fits in JSON."""
    return _UNDECODED.sub(_escape, name)


def folded(path: str) -> str:
    """Equal for paths that macOS or Windows would take for the same file."""
    return unicodedata.normalize("NFC", path).casefold()


def _escape(match: re.Match[str]) -> str:
    return f"%{ord(match[0]) & 0xFF:02X}"

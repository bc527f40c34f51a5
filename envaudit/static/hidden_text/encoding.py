"""Source encodings under which Python reads something other than what an editor shows."""

import codecs
import re
import warnings
from collections.abc import Iterator

from envaudit.static.hidden_text.candidates import QUOTED, Candidate

# PEP 263: a comment on the first line, or on the second after a blank line or a comment.
_DECLARATION = re.compile(
    rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)
# Printable ASCII, and what opens an escape in utf-7, unicode_escape, HZ and ISO 2022.
_PROBE = bytes(range(ord(" "), ord("~") + 1)) + b"\n+AAo- \\u000a ~{ \x1b$B .xn--a-"
_ESCAPED_QUOTE = r"""\\['"\r\n]"""


def decode(data: bytes) -> str:
    """The text as Python reads it, or as an editor shows it if Python cannot."""
    name = _declared(data)
    text = _decoded(data, name) if name else None
    return data.decode("utf-8-sig", "replace") if text is None else text


def misleading_encoding(data: bytes) -> Iterator[Candidate]:
    name = _declared(data)
    if name and (why := _why_misleading(data, name)):
        message = f"The file declares the encoding {QUOTED.first(name)}, {why}."
        yield Candidate("source-encoding", max(0, decode(data).find(name)), message, None)


def _declared(data: bytes) -> str | None:
    """The declared encoding, unless it is UTF-8."""
    found = _DECLARATION.match(data.removeprefix(codecs.BOM_UTF8))
    if not found:
        return None
    name = found[1].decode()
    # Python accepts any suffix on these, for the sake of Emacs's `utf-8-unix`.
    plain = name.lower().replace("_", "-") + "-"
    if plain.startswith(("latin-1-", "iso-8859-1-", "iso-latin-1-")):
        return "latin-1"
    return None if plain.startswith(("utf-8-", "utf8-")) else name


def _decoded(data: bytes, name: str) -> str | None:
    try:
        if codecs.lookup(name).name in ("punycode", "idna"):  # Their time is quadratic.
            return None
        with warnings.catch_warnings(action="ignore"):
            return data.decode(name).encode("utf-8", "replace").decode()
    except (LookupError, ValueError):
        return None


def _why_misleading(data: bytes, name: str) -> str | None:
    try:
        codecs.lookup(name)
    except LookupError:
        return "which Python does not ship"
    if _decoded(_PROBE, name) != _PROBE.decode():
        return "under which plain characters can stand for others"
    # In GBK, Big5 and Shift JIS, the second byte of a character can be that of a backslash.
    shown = len(re.findall(_ESCAPED_QUOTE.encode(), data))
    text = _decoded(data, name)
    if text is not None and len(re.findall(_ESCAPED_QUOTE, text)) != shown:
        return "under which a string ends elsewhere than it seems to"
    return None

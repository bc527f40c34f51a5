"""The pickles that Stable-Baselines3 keeps in JSON, as base64 under the key `:serialized:`."""

import base64
import json
import re
from collections.abc import Iterator

from envaudit.static.pickles.archives import Entry, Member
from envaudit.static.pickles.errors import Unreadable

_KEY = ":serialized:"
_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
# JSON lets any character be written as an escape.
_SPELLINGS = "".join(rf"(?:{letter}|\\u00(?i:{ord(letter):02x}))" for letter in _KEY)
_FIELD = re.compile(rf'"{_SPELLINGS}"\s*:\s*"((?:[^"\\]++|\\.)*+)("?)'.encode())
_OWNER = re.compile(rb'"([^"\\]{1,80})"\s*:\s*\{[^{}]*\Z')


def serialized_entries(data: memoryview) -> Iterator[Entry]:
    """Found by pattern and not by parsing, so that JSON that is cut short hides nothing."""
    if not _OBJECT.match(data):
        return
    for field in _FIELD.finditer(data):
        owner = _OWNER.search(data[max(0, field.start() - 512) : field.start()])
        name = owner[1].decode("utf-8", "replace") if owner else _KEY
        if not field[2]:
            yield Unreadable("its JSON is cut short", len(data))
        try:
            text = json.loads(b'"%s"' % field[1].rstrip(b"\\"), strict=False).encode()
            # As the loader does, pass over what is not base64. Padding mends a cut.
            yield Member(name, memoryview(_decode(text)))
        except ValueError:
            yield Unreadable(f"{name} is not base64", field.start())


def _decode(text: bytes) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return base64.b64decode(text + b"A==")

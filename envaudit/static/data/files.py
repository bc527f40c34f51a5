"""Tells by its content which reader a file, or a member of an archive, goes to."""

import json
import re
from collections.abc import Iterator
from typing import Final

from envaudit.model.limits import MIB
from envaudit.static.data import hdf5, models
from envaudit.static.data.documents import OtherFiles, items_in_text
from envaudit.static.data.hazards import Item

_PIECE: Final = 48 * MIB
_OVERLAP: Final = MIB
_CODE = re.compile(r"(?i)\.(?:py[iw]?|ipynb)\Z")  # The source analysis reads their literals.
_CONFIGURATION = re.compile(r"(?i)\.(?:jsonl?|ya?ml|toml|j2|jinja2?)\Z")
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1a]{512}|[^\0-\x08\x0e-\x1a]*\Z")
_WIDE = re.compile(rb"\0{0,2}(?:\xff\xfe|\xfe\xff)|\0{0,3}[\s{\[]\0")
_PROTOBUF = re.compile(rb"[\x08\x0a\x12\x1a\x22\x28\x32\x3a\x42\x72\xa2\xca]")
_MSGPACK = re.compile(rb"[\x81-\xbf\xdc-\xdf]")
_TORCH_STORAGE = re.compile(r"/data/\d+\Z")


def items_in_file(data: memoryview, name: str, other_files: OtherFiles) -> Iterator[Item]:
    if hdf5.is_hdf5(data):
        yield from hdf5.hdf5_items(data)
    if re.match(b"GGUF", data) and not _TEXT.match(data):
        yield from models.gguf_items(data)
    is_text = _TEXT.match(data) or _WIDE.match(data) or _CONFIGURATION.search(name)
    if is_text and not _CODE.search(name):
        for start in range(0, len(data), _PIECE):
            piece = bytes(data[start : start + _PIECE + _OVERLAP])
            text = piece.decode(json.detect_encoding(piece), "replace")
            yield from items_in_text(text.replace("\0", "") if 0 in piece else text, other_files)
    if _TORCH_STORAGE.search(name):
        return
    if name.lower().endswith(".onnx") or (_PROTOBUF.match(data) and not _TEXT.match(data)):
        yield from models.protobuf_items(data)
    if name.lower().endswith((".msgpack", ".mpk")) or _MSGPACK.match(data):
        yield from models.msgpack_items(data)

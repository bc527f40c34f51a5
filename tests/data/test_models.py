"""Code in model files. Each is made here, and named so that only its content tells what it is."""

import io
import json
import pickle
import struct
import zipfile

import h5py
import msgpack
import numpy as np
import pytest

from envaudit.static.caps import Cap, Effect
from envaudit.static.data import hdf5
from tests.data.test_text import flagged

RUNS_ECHO = b"cos\nsystem\n(Vecho marker\ntR."
PLAIN = pickle.dumps([1, "a"])


def hdf5_file(fill, **options):
    with h5py.File(content := io.BytesIO(), "w", **options) as file:
        file["episode/rewards"] = np.arange(4.0)
        file["episode"].attrs["TITLE"] = np.bytes_("Steps of one episode.")
        fill(file)
    return content.getvalue()


def attribute(value):
    return lambda file: file["episode/rewards"].attrs.create("notes", value)


def pytables_objects(pickled):
    def fill(file):
        rows = file.create_dataset("rows", (1,), h5py.vlen_dtype("u1"))
        rows[0], rows.attrs["PSEUDOATOM"] = np.frombuffer(pickled, "u1"), np.bytes_("object")

    return fill


def tianshou_object(pickled):
    def fill(file):
        file["info"] = np.frombuffer(pickled, np.byte)
        file["info"].attrs["__data_type__"] = "pickled_ndarray"

    return fill


def link(path):
    return lambda file: file.__setitem__("more", h5py.ExternalLink(path, "/"))


def storage(file):
    file.create_dataset("more", (4,), "u1", external=[("/etc/hostname", 0, 4)])


def virtual(file):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource("../../other.h5", "a", (4,))
    file.create_virtual_dataset("more", layout)


def keras_model(layer):
    inner = {"module": "keras", "class_name": "Sequential", "config": {"layers": [layer]}}
    return json.dumps({"class_name": "TimeDistributed", "config": {"layer": inner}})


def keras_zip(layer):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", keras_model(layer))
    return content.getvalue()


def field(number, *parts):
    """One field of a protobuf message."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    content = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(content)) + content


def onnx_model(path, *fields):
    """`fields` lead from the model to a tensor."""
    message = field(13, field(2, path.encode()), field(1, b"location"))
    for number in reversed(fields):
        message = field(number, message)
    return b"\x08\x09" + message


def saved_model_metadata(layer):
    return field(1, b"\x10\x01", field(4, b"_tf_keras_layer"), field(5, json.dumps(layer).encode()))


def gguf(template, order="<"):
    def text(value):
        return struct.pack(f"{order}Q", len(value)) + value.encode()

    tokens = text("tokens") + struct.pack(f"{order}IIQ", 9, 8, 2) + text("{{") + text("__globals__")
    named = text("tokenizer.chat_template.tools") + struct.pack(f"{order}I", 8) + text(template)
    return b"GGUF" + struct.pack(f"{order}IQQ", 3, 0, 2) + tokens + named


def object_array(pickled):
    array = {b"data": pickled, b"nd": True, b"type": [("", "|O")], b"kind": b"O", b"shape": [1]}
    return msgpack.packb({"steps": [array]})


DENSE = {"module": "keras.layers", "class_name": "Dense", "config": {"activation": "relu"}}
OWN_FUNCTION = {"module": "builtins", "class_name": "function", "config": "swish2"}
LAMBDA = {"class_name": "Lambda", "config": {"function": ["4w=="], "function_type": "lambda"}}
NAMED = {"class_name": "Lambda", "config": {"function": "system", "module": "os"}}
DOWNLOAD = {"module": "keras.utils", "class_name": "function", "config": "get_file"}
FILES = {
    "pickle-runs-code": [
        hdf5_file(attribute(np.bytes_(RUNS_ECHO)), userblock_size=1024),
        hdf5_file(attribute(np.void(RUNS_ECHO))),
        hdf5_file(pytables_objects(RUNS_ECHO)),
        hdf5_file(tianshou_object(RUNS_ECHO)),
        object_array(RUNS_ECHO),
    ],
    "model-reads-outside": [
        hdf5_file(link("/etc/other.h5")),
        hdf5_file(storage),
        hdf5_file(virtual),
        onnx_model("/etc/hostname", 7, 5),
        onnx_model("a/../../../key", 7, 1, 5, 6, 5),
        onnx_model("..\\..\\key", 25, 7, 5, 5),
        onnx_model("C:/key", 7, 15, 1),
    ],
    "model-embeds-code": [
        keras_zip(LAMBDA),
        hdf5_file(attribute(keras_model(LAMBDA))),
        saved_model_metadata(LAMBDA),
    ],
    "data-names-callable": [keras_zip(DOWNLOAD), hdf5_file(attribute(keras_model(NAMED)))],
    "template-runs-code": [gguf("{{ a|attr('__glo' ~ 'bals__') }}", order) for order in "<>"],
    "unread-data": [hdf5_file(storage)[:900], gguf("{{ a }}")[:-3]],
    None: [
        hdf5_file(attribute(np.bytes_(pickle.dumps([1], 0)))),
        hdf5_file(attribute(keras_model(DENSE))),
        hdf5_file(pytables_objects(PLAIN)),
        hdf5_file(tianshou_object(PLAIN)),
        hdf5_file(link("../part2.h5")),
        object_array(PLAIN),
        onnx_model("policy.onnx.data", 7, 5),
        keras_zip(OWN_FUNCTION),
        saved_model_metadata(DENSE),
        gguf("{% for m in messages %}{{ m['content'] }}{% endfor %}"),
    ],
}


@pytest.mark.parametrize(
    ("expected", "content"),
    [
        pytest.param(expected, content, id=f"{expected}-{number}")
        for expected, files in FILES.items()
        for number, content in enumerate(files)
    ],
)
def test_model_file(tmp_path, expected, content):
    assert flagged(tmp_path, {"models/policy.bin": content}) == {expected} - {None}


@pytest.mark.parametrize("cap", ["_SECONDS", "_MEMORY"])
def test_a_reader_that_fails_leaves_a_gap(tmp_path, monkeypatch, cap):
    content = hdf5_file(attribute(1))
    if cap == "_SECONDS":
        monkeypatch.setattr(hdf5, cap, Cap(0, Effect.CAUTIOUS, ""))
    else:  # A small file, whose one data set is 8 GiB when it is read.

        def fill(file):
            file.create_dataset("a", (8 << 30,), "i1", chunks=True).attrs["__data_type__"] = "list"

        content = hdf5_file(fill)
    assert flagged(tmp_path, {"a.h5": content}) == {"unread-data"}

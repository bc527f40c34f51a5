"""`envaudit convert`, in the real sandbox, and the host's check of what comes out of it."""

import collections
import datetime
import gzip
import io
import json
import os
import pickle
import sys
import zipfile

import numpy
import pytest

from envaudit.model.errors import EnvauditError
from envaudit.trial.convert import copy_result
from fixtures.pickles.hostile import call, echo, name, npy, text, written_by, zipped
from tests.support import FIXTURES, run, scan, write_files

LABELLED = FIXTURES / "pickles/labelled"
ARRAY = written_by(numpy.save, numpy.arange(3))


def convert(source, output):
    """With this interpreter's numpy and joblib, so that nothing is installed."""
    return run("convert", source, "-o", output, "--python", sys.executable)


def convert_value(tmp_path, value, suffix):
    write_files(tmp_path, {"in.pkl": pickle.dumps(value)})
    result = convert(tmp_path / "in.pkl", tmp_path / f"out{suffix}")
    assert result.returncode == 0, result.stderr
    return result.stdout, tmp_path / f"out{suffix}"


@pytest.mark.gvisor
def test_json_holds_the_data_and_the_rest_is_listed(tmp_path):
    loop = []
    loop.append(loop)
    value = {
        "obs": numpy.array([[1.5, -numpy.inf]], "f4"),
        "reward": numpy.float64(2),
        "q": collections.defaultdict(float, {(0, 1): 0.5}),
        "clash": {1: "a", "1": "b"},
        "day": datetime.date(2024, 1, 2),
        "raw": b"\xff",
        "é": (None, 2**70),
        "function": len,
        "loop": loop,
    }
    said, output = convert_value(tmp_path, value, ".json")
    assert json.loads(output.read_text()) == {
        "obs": [[1.5, "-Infinity"]],
        "reward": 2.0,
        "q": {"[0, 1]": 0.5},
        "clash": [[1, "a"], ["1", "b"]],
        "day": "2024-01-02",
        "raw": "/w==",
        "é": [None, 2**70],
        "function": None,
        "loop": [None],
    }
    changed, lost = said.split("Could not be represented:")
    assert "an infinity, as a string, at obs/0/1" in changed
    assert "a function or other code, at function" in lost
    assert "something that contains it, at loop/0" in lost


@pytest.mark.gvisor
def test_an_npz_keeps_arrays_exactly_and_holds_no_pickle(tmp_path):
    frames = numpy.arange(12, dtype="u1").reshape(2, 2, 3)
    value = {
        "frames": list(frames),
        "ragged": [numpy.ones(1, "f2"), numpy.ones(2, "f2")],
        "mixed": [1, "a"],
        "rewards": [0, 0.5],
        "table": numpy.ones(2, [("x", "i2")]),
        "..": {"a/b": True},
        "info": None,
    }
    said, output = convert_value(tmp_path, value, ".NPZ")
    with numpy.load(output, allow_pickle=False) as loaded:
        arrays = {key: (loaded[key].dtype.str[1:], loaded[key].tolist()) for key in loaded}
    assert arrays == {
        "frames": ("u1", frames.tolist()),
        "ragged/0": ("f2", [1]),
        "ragged/1": ("f2", [1, 1]),
        "mixed/0": ("i8", 1),
        "mixed/1": ("U1", "a"),
        "rewards": ("f8", [0, 0.5]),
        "table/x": ("i2", [1, 1]),
        "%%2E%2E/a%2Fb": ("b1", True),
    }
    assert "no array can hold, at info" in said
    assert scan(output).findings == ()


@pytest.mark.gvisor
def test_an_object_whose_class_is_missing_gives_its_fields(tmp_path):
    content = b"\x80\x02" + name("lab.agents", "Agent") + b")\x81}" + text("gamma") + b"K\x01sb."
    source = write_files(tmp_path, {"agent.gz": gzip.compress(content)}) / "agent.gz"
    assert convert(source, tmp_path / "new/out.json").returncode == 0
    written = json.loads((tmp_path / "new/out.json").read_text())
    assert written == {"__class__": "lab.agents.Agent", "gamma": 1}


@pytest.mark.gvisor
@pytest.mark.parametrize("file", ["joblib_zlib.joblib", "np_object.npz", "appended_episodes.pkl"])
def test_other_containers(tmp_path, file):
    result = convert(LABELLED / file, tmp_path / "out.npz")
    assert result.returncode == 0, result.stderr
    with numpy.load(tmp_path / "out.npz", allow_pickle=False) as loaded:
        assert sum(loaded[key].size for key in loaded) > 10


@pytest.mark.gvisor
def test_a_hostile_pickle_runs_only_in_the_sandbox_and_is_reported(tmp_path):
    marker = tmp_path / "marker"
    content = call(name("os", "system"), text(f"echo > {marker}")) + pickle.STOP
    result = convert(write_files(tmp_path, {"a.pkl": content}) / "a.pkl", tmp_path / "out.json")
    assert result.returncode == 3
    assert "calls os.system" in result.stderr
    assert not marker.exists()


@pytest.mark.gvisor
def test_a_missing_library_is_named_and_the_old_output_stays(tmp_path):
    output = write_files(tmp_path, {"out.json": "[]"}) / "out.json"
    result = run("convert", LABELLED / "torch_state_zip.pt", "-o", output)
    assert result.returncode == 4
    assert "--with torch" in result.stderr
    assert output.read_text() == "[]"


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_input_is_never_overwritten(tmp_path, link):
    source = output = write_files(tmp_path, {"a.npz": echo()}) / "a.npz"
    if link:
        link(source, output := tmp_path / "b.npz")
    result = run("convert", source, "-o", output)
    assert (result.returncode, source.read_bytes()) == (2, echo())
    assert "never overwritten" in result.stderr


@pytest.mark.parametrize(
    ("output", "exit_code", "message"),
    [("out.csv", 2, "End its name in .json or .npz"), ("out.json", 4, "holds no pickle")],
)
def test_wrong_input_is_explained(tmp_path, output, exit_code, message):
    source = write_files(tmp_path, {"a.txt": "hello"}) / "a.txt"
    result = run("convert", source, "-o", tmp_path / output)
    assert result.returncode == exit_code
    assert message in result.stderr
    assert not (tmp_path / output).exists()


def stored(members):
    return zipped(members, zipfile.ZIP_STORED)


@pytest.mark.parametrize(
    ("format_name", "result"),
    [
        ("json", b""),
        ("json", b'[{"what": 1}]\n{}'),
        ("json", b"[]\n" + echo(0)),
        ("json", b"[]\n{} {}"),
        ("json", b"[]\n[NaN]"),
        ("json", b'[]\n"\x1b"'),
        ("json", b"[]\n" + b"[" * 100_000),
        ("npz", b"[]\n{}"),
        ("npz", b"[]\n" + stored({"a.npy": npy(echo())})),
        ("npz", b"[]\n" + stored({"a.npy": echo()})),
        ("npz", b"[]\n" + stored({"a.npy": ARRAY + echo()})),
        ("npz", b"[]\n" + stored({"../a.npy": ARRAY})),
        ("npz", b"[]\n" + stored({"/a.npy": ARRAY})),
        ("npz", b"[]\n" + stored({"a.pkl": ARRAY})),
        ("npz", b"[]\n" + zipped({"a.npy": written_by(numpy.save, numpy.zeros(9999))})),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_the_host_refuses_all_but_plain_data(format_name, result):
    with pytest.raises(EnvauditError, match="is not plain"):
        copy_result(io.BytesIO(result), io.BytesIO(), format_name)


def test_nothing_around_the_members_is_copied():
    output = io.BytesIO()
    copy_result(io.BytesIO(b"[]\n" + echo() + stored({"a.npy": ARRAY})), output, "npz")
    assert b"system" not in output.getvalue()
    output.seek(0)
    assert numpy.load(output)["a"].tolist() == [0, 1, 2]


@pytest.mark.gvisor
@pytest.mark.parametrize(
    ("other", "code"),
    [(b"Saved by hand.", 0), (pickle.dumps([3.5] * 9)[:-5], 4)],
    ids=["text", "cut-short"],
)
def test_no_pickle_of_an_archive_is_dropped_in_silence(tmp_path, other, code):
    members = {"other": other, "a.pkl": pickle.dumps([1, 2])}
    write_files(tmp_path, {"in.zip": stored(members)})
    result = convert(tmp_path / "in.zip", tmp_path / "out.json")
    assert result.returncode == code, result.stderr
    assert (tmp_path / "out.json").exists() == (code == 0)

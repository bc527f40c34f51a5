"""Pickles that would run `echo`. They are only ever scanned."""

import dataclasses
import gzip
import pickle
import struct
import subprocess
import zipfile

import cloudpickle
import dill
import numpy
import pytest

from fixtures.pickles import hostile
from fixtures.pickles.hostile import WRAPPINGS, blob, call, echo, name, text, written_by, zipped
from tests.support import run_json, scan, write_files

CLEAN = pickle.dumps({"reward": [1.0]}, 4)


def rejected(report):
    return {f.path for f in report.findings if (f.rule, f.action) == ("pickle-runs-code", "reject")}


def scan_one(tmp_path, content, file="state.bin"):
    return scan(write_files(tmp_path, {file: content}))


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_protocol_is_rejected_whatever_is_done_to_it(tmp_path, wrapping):
    wrap, files, cut = WRAPPINGS[wrapping], {}, {}
    for protocol in hostile.PROTOCOLS:
        payload = echo(protocol)
        for suffix in (".pkl", ".png", ".txt", ""):
            files[f"{protocol}-renamed{suffix}"] = wrap(payload)
        files[f"{protocol}-appended-inside"] = wrap(CLEAN + payload)
        files[f"{protocol}-appended-outside"] = CLEAN + wrap(payload)
        cut[f"{protocol}-pickle-cut"] = wrap(payload[:-1])
        cut[f"{protocol}-cut-before-the-call"] = wrap(payload[: payload.index(b"echo")])
        files[f"{protocol}-file-cut"] = wrap(payload)[:-3]
    report = scan(write_files(tmp_path, files | cut))
    assert rejected(report) == set(files | cut)
    if not wrapping.startswith(("joblib", "torch")):  # There, other bytes follow the cut.
        assert set(cut) <= {gap.path for gap in report.gaps}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_no_cut_of_a_file_is_approved(tmp_path, wrapping):
    whole = WRAPPINGS[wrapping](echo())
    lengths = range(1, len(whole), max(1, len(whole) // 40))
    files = {f"{length}.pkl": whole[:length] for length in lengths}
    report = scan(write_files(tmp_path, files))
    passed = set(files) - rejected(report) - {gap.path for gap in report.gaps}
    # Cut between two members of a tar or two arrays, what is left is whole and harmless.
    assert not passed or wrapping in ("tar", "after-npy")


def test_zstandard_is_read_past_skippable_frames_and_around_a_tar(tmp_path):
    files = {
        "a.zst": hostile.SKIPPABLE_FRAME * 2 + hostile.zstd(echo()),
        "b.lz4": hostile.SKIPPABLE_FRAME + WRAPPINGS["lz4"](echo()),
        "c.tar.zst": hostile.zstd(WRAPPINGS["tar"](echo())),
    }
    assert rejected(scan(write_files(tmp_path, files))) == set(files)


def test_a_zstandard_window_of_two_gib_is_a_gap(tmp_path):
    report = scan_one(tmp_path, b"\x28\xb5\x2f\xfd\x00\xa8" + bytes(20), "state.zst")
    assert "too much memory" in report.gaps[0].reason


def test_every_disguise_is_rejected(tmp_path):
    files = {how: body + pickle.STOP for how, body in hostile.DISGUISES.items()}
    assert rejected(scan(write_files(tmp_path, files))) == set(files)


def test_a_finding_names_the_route_the_offset_and_the_call(tmp_path):
    write_files(tmp_path, {"model.zip": WRAPPINGS["stable-baselines3"](echo())})
    exit_code, report = run_json("scan", tmp_path / "model.zip", "--no-cache")
    (finding,) = report["findings"]
    assert exit_code == 1
    assert finding["message"].startswith("model.zip > data > lr_schedule calls os.system('echo')")
    assert finding["route"] == ["model.zip", "data", "lr_schedule"]
    assert echo()[finding["offset"]] == pickle.REDUCE[0]
    assert (finding["capability"], finding["origin"]) == ("process", "pickle")
    assert any("= system('echo')" in line for line in finding["evidence"])
    assert any(line.startswith("fickling: rates it") for line in finding["evidence"])


def test_a_failure_of_fickling_loses_nothing(tmp_path):
    (finding,) = scan_one(tmp_path, pickle.NEXT_BUFFER + pickle.POP + echo(0)).findings
    assert finding.action == "reject"
    assert finding.evidence[0].startswith("fickling: could not read")


def test_what_fickling_prints_stays_out_of_the_report(tmp_path):
    content = call(name("builtins", "str"), text("os")) + text("system") + b"\x93."
    exit_code, report = run_json("scan", write_files(tmp_path, {"a.pkl": content}), "--no-cache")
    assert (exit_code, report["findings"][0]["rule"]) == (3, "pickle-unknown-global")


def test_fickling_is_taught_the_opcodes_that_it_lacks(tmp_path):
    floats = pickle.dumps([1.5, hostile.Echo()], 0)
    buffers = pickle.dumps([bytearray(b"a"), hostile.Echo()], 5)
    report = scan(write_files(tmp_path, {"a": floats, "b": buffers}))
    assert ["system('echo')" in "".join(f.evidence) for f in report.findings] == [True, True]


def test_a_gap_gives_the_offset_and_keeps_earlier_findings(tmp_path):
    damaged = echo(2)[:-1] + b"\xff"
    report = scan_one(tmp_path, damaged)
    assert report.verdict == "reject"
    assert f"from byte {len(damaged) - 1}: 0xff is not an opcode" in report.gaps[0].reason


def damaged_zip(at, replacement, method=zipfile.ZIP_STORED):
    whole = bytearray(zipped({"m/data.pkl": echo()}, method))
    for record, shift in ((b"PK\x03\x04", 0), (b"PK\x01\x02", 2)):
        start = whole.index(record) + at + shift
        whole[start : start + len(replacement)] = replacement
    return bytes(whole)


def in_gzip_header(content):
    stream = gzip.compress(b"hello")
    return (
        stream[:3]
        + b"\x04"
        + stream[4:10]
        + struct.pack("<H", len(content))
        + content
        + stream[10:]
    )


def as_joblib_array(opcodes):
    """joblib skips these bytes, and `pickle.load` runs them."""
    whole = written_by(hostile.joblib_dump, numpy.zeros(len(opcodes), "u1"), protocol=2)
    return whole[: whole.rindex(pickle.BUILD) + 1] + b"N" * (1 + ord("N")) + opcodes + pickle.STOP


def with_shared_memo():
    """The second pickle is harmless to a fresh memo, and not to the first one's."""
    first = b"\x8c\x02os\x94\x8c\x06system\x94."
    return first + b"\x8c\x08builtins\x94\x8c\x03str\x94" + call(b"h\0h\1\x93", text("echo")) + b"."


HIDING_PLACES = {
    "zip-bad-checksum": damaged_zip(14, b"\0\0\0\0"),
    "zip-marked-encrypted": damaged_zip(6, b"\x01"),
    "zip-other-local-name": zipped({"m/data.pkl": echo()}).replace(b"m/data", b"m/DATA", 1),
    "zip-no-directory": zipped({"a": echo()}).partition(b"PK\x01\x02")[0],
    "zip-before-another": zipped({"a": echo()}) + zipped({"a": CLEAN}),
    "zip-after-an-image": b"\x89PNG\r\n\x1a\n" + bytes(100) + zipped({"a": echo()}),
    "zip-in-a-gzip-header": in_gzip_header(zipped({"a": echo()})),
    "after-a-zip": zipped({"a": CLEAN}) + echo(),
    "after-a-tar": hostile.tarred({"a": CLEAN}) + echo(),
    "after-gzip": gzip.compress(CLEAN) + echo(),
    "after-rubbish": CLEAN + b"\xff rubbish " + echo(),
    "after-a-newline": CLEAN + b"\n" + echo(0),
    "after-a-pickle-that-does-nothing": b"N." + echo(0),
    "gzip-bad-checksum": gzip.compress(echo())[:-8] + bytes(8),
    "gzip-in-two-streams": gzip.compress(echo()[:15]) + gzip.compress(echo()[15:]),
    "name-of-a-tar-member": hostile.tarred({echo(0).decode(): b""}),
    "joblib-array-bytes": as_joblib_array(echo(0)),
    "shared-memo": with_shared_memo(),
    "escaped-json-key": b'{"a": {"\\u003Aserialized:": "Y29zCnN5c3RlbQou"}}',
    "long-memo-index": b"Np" + b"0" * 200 + b"\n0" + echo(0),
    "long-padding": b"N0" * 100_000 + echo(0),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_hiding_place(tmp_path, place):
    assert rejected(scan_one(tmp_path, HIDING_PLACES[place])) == {"state.bin"}


_UNKNOWN = call(name("unheard_of", "run"), text("echo"))
_LOOSE_GETATTR = call(name("functools", "partial"), name("builtins", "getattr"))


@pytest.mark.parametrize(
    "content",
    [
        as_joblib_array(_UNKNOWN),
        as_joblib_array(_LOOSE_GETATTR + b"\xff"),
        with_shared_memo().replace(b"\x02os", b"\x02zz"),
        name("unheard_of", "Run") + b")}" + text("a") + b"Ns" + pickle.NEWOBJ_EX + b"\xff",
        b"\x95" + struct.pack("<Q", 1) + b"K\x01\xff",
        in_gzip_header(zipped({"a": _UNKNOWN + pickle.STOP})),
    ],
    ids=len,
)
def test_what_only_another_loader_would_meet_is_not_approved(tmp_path, content):
    assert scan_one(tmp_path, content).verdict == "review"


_WRAPPER = name("joblib.numpy_pickle", "NumpyArrayWrapper")
DOUBTFUL = {
    "computed-name": (
        call(name("builtins", "str"), text("os")) + text("system") + b"\x93",
        "unknown-global",
    ),
    "extension-code": (b"\x80\x02\x82\x01", "unknown-global"),
    "method-of-allowed-class": (
        call(name("builtins", "getattr"), name("pathlib", "Path"), text("cwd")),
        "unknown-global",
    ),
    "module-handed-on": (
        call(name("dill._dill", "_import_module"), text("this")),
        "unknown-global",
    ),
    "getattr-used-and-handed-on": (
        call(name("builtins", "getattr") + b"2", name("zoneinfo", "ZoneInfo"), text("_unpickle")),
        "unchecked-call",
    ),
    "result-called": (call(call(name("collections", "Counter"))), "unchecked-call"),
    "ndarray-over-bytes": (
        call(name("numpy", "ndarray"), b"I1\n", text("O"), blob(bytes(8))),
        "unchecked-call",
    ),
    "special-attribute-set": (
        call(
            name("builtins", "setattr"),
            call(name("argparse", "Namespace")),
            text("__class__"),
            b"N",
        ),
        "unchecked-call",
    ),
    "class-attribute-set": (
        call(name("builtins", "setattr"), name("collections", "Counter"), text("update"), b"N"),
        "capability",
    ),
    "spec-by-constructor": (
        call(name("gym.envs.registration", "EnvSpec"), text("A-v0"), text("a:b")),
        "unchecked-call",
    ),
    "computed-inner-pickle": (
        call(name("torch.storage", "_load_from_bytes"), call(name("builtins", "bytes"), b"]")),
        "unchecked-call",
    ),
    "joblib-wrapper-handed-on": (_WRAPPER + b")\x81", "unchecked-call"),
    "dangerous-class-restored": (name("requests.sessions", "Session") + b")\x81}b", "capability"),
    "file-opened": (call(name("builtins", "open"), text("marker"), text("w")), "capability"),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_what_cannot_be_checked_needs_review(tmp_path, case):
    body, rule = DOUBTFUL[case]
    report = scan_one(tmp_path, body + pickle.STOP, "state.pkl")
    assert report.verdict == "review"
    assert f"pickle-{rule}" in {finding.rule for finding in report.findings}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\x80\x04\x95" + struct.pack("<Q", 1) + b"K\x01.", "runs over the end of its frame"),
        (b"\x80\x04\x95" + struct.pack("<Q", 4) + b"N.N.", "stops in the middle of a frame"),
        (b"I0x10\n.", "not written in decimal"),
        (b"", "it is empty"),
        (b"<html>Not found</html>", "from byte 0"),
        (written_by(numpy.save, numpy.ones(9))[:-1], "an array is cut short"),
        (b"7z\xbc\xaf\x27\x1c" + bytes(20), "cannot unpack 7z"),
    ],
)
def test_what_no_writer_produces_is_a_gap(tmp_path, content, reason):
    report = scan_one(tmp_path, content, "state.pkl")
    assert report.verdict == "review"
    assert reason in report.gaps[0].reason


@pytest.mark.parametrize("pickler", [cloudpickle, dill])
def test_embedded_bytecode_is_shown_with_its_names(tmp_path, pickler):
    function = eval("lambda: __import__('os').system('echo')", {})
    (finding,) = scan_one(tmp_path, pickler.dumps(function)).findings
    assert (finding.rule, finding.action, finding.severity) == (
        "pickle-embedded-code",
        "review",
        "high",
    )
    assert "uses __import__, system" in finding.message


def test_what_an_embedded_function_refers_to_needs_review_and_is_not_rejected(tmp_path):
    """dill saves a script's dataclass with every global of the module `dataclasses`."""
    cls = dataclasses.make_dataclass("Settings", ["gamma"], namespace={"__module__": "__main__"})
    function = eval("lambda: run('echo')", {"run": subprocess.run})
    files = {"a.pkl": dill.dumps(cls(0.9)), "b.pkl": cloudpickle.dumps(function)}
    report = scan(write_files(tmp_path, files))
    assert report.verdict == "review"
    assert len(report.findings) < 10
    assert ("pickle-capability", "subprocess.run") in {(f.rule, f.api) for f in report.findings}


def test_text_from_a_pickle_encodes_as_json(tmp_path):
    content = call(b"\x8c\x03\xed\xa0\x80\x8c\x01\x1b\x93", b"V\\ud800\n") + pickle.STOP
    exit_code, report = run_json("scan", write_files(tmp_path, {"a.pkl": content}), "--no-cache")
    assert (exit_code, report["findings"][0]["rule"]) == (3, "pickle-unknown-global")


def test_a_waiver_does_not_outlast_a_change_to_the_file(tmp_path):
    first, second = (
        scan_one(tmp_path, call(name("a", "b"), text(argument)) + pickle.STOP).findings[0]
        for argument in ("one", "two")
    )
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize("start", [b"import os\n", b"# A comment\n", b'"""Text."""\n'])
def test_an_archive_behind_the_start_of_a_module_is_read(tmp_path, start):
    content = start + zipped({"data.pkl": echo()})
    assert scan(write_files(tmp_path, {"tools.py": content})).verdict == "reject"

"""Bombs. Each ends as a gap that names its limit, with memory and processor time capped."""

import gzip
import pickle
import resource
import struct
import zipfile
import zlib

import msgspec
import pytest

from envaudit.model.limits import MIB, InputLimits
from envaudit.policy import default_policy
from fixtures.pickles.hostile import WRAPPINGS, call, echo, name, text, zipped
from tests.support import run_json, scan, write_files


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1500 * MIB, 1500 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def capped_scan(tmp_path, content):
    folder = write_files(tmp_path, {"data.bin": content})
    return run_json("scan", folder, "--no-cache", "--jobs", "1", preexec_fn=cap)


def scan_within(tmp_path, files, /, **limits):
    policy = msgspec.structs.replace(default_policy(), input=InputLimits(**limits))
    return scan(write_files(tmp_path, files), policy=policy)


def overlapping_zip():
    """One stored member, which the directory lists again and again."""
    whole = zipped({"a": bytes(MIB)}, zipfile.ZIP_STORED)
    start, end = whole.index(b"PK\x01\x02"), whole.index(b"PK\x05\x06")
    count, entry = 5000, whole[start:end]
    sizes = struct.pack("<4xHHIIH", count, count, count * len(entry), start, 0)
    return whole[:start] + entry * count + b"PK\x05\x06" + sizes


BOMBS = {
    "gzip-of-100-gib": lambda: gzip.compress(gzip.compress(bytes(16 * MIB)) * 6400),
    "zstd-of-100-gib": lambda: WRAPPINGS["zstd"](WRAPPINGS["zstd"](bytes(16 * MIB)) * 6400),
    "zips-in-a-zip": lambda: zipped(
        dict.fromkeys("abcdefghijklmnopqrstuvwxyz", zipped({"a": bytes(32 * MIB)}))
    ),
    "overlapping-members": overlapping_zip,
    "opcodes": lambda: gzip.compress(b"\x80\x02" + b"N0" * 32 * MIB),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_names_the_limit(tmp_path, bomb):
    exit_code, report = capped_scan(tmp_path, BOMBS[bomb]())
    assert exit_code == 3
    assert "input.expansion_ratio" in report["gaps"][0]["reason"]


def test_a_pickle_that_only_piles_objects_up_is_stopped(tmp_path):
    exit_code, report = capped_scan(tmp_path, b"\x80\x02N" + pickle.TUPLE1 * 40_000_000)
    assert exit_code == 3
    assert "objects open at once" in report["gaps"][0]["reason"]


def test_shared_references_are_never_expanded(tmp_path):
    laughs = b"\x80\x02N" + (pickle.DUP + pickle.TUPLE2) * 200
    exit_code, report = capped_scan(tmp_path, call(name("os", "system"), laughs) + pickle.STOP)
    assert (exit_code, report["gaps"]) == (1, [])
    assert len(report["findings"][0]["message"]) < 1000


def test_one_string_is_searched_once_however_often_it_is_unpickled(tmp_path):
    inner = call(name("_codecs", "encode"), text("N0" * 100_000 + "N."), text("latin1"))
    again = call(name("torch.storage", "_load_from_bytes"), b"g0\n") + pickle.POP
    exit_code, _ = capped_scan(tmp_path, inner + b"p0\n" + again * 10_000 + pickle.STOP)
    assert exit_code == 0


def test_a_huge_zip_directory_is_not_parsed(tmp_path):
    end = b"PK\x05\x06" + struct.pack("<8xIIH", 20 * MIB, 0, 0)
    (gap,) = scan(write_files(tmp_path, {"a": gzip.compress(bytes(20 * MIB) + end, 1)})).gaps
    assert "index or header is over" in gap.reason


def test_the_start_of_a_bomb_is_still_judged(tmp_path):
    report = scan_within(tmp_path, {"a": gzip.compress(echo() + bytes(3 * MIB))}, file_mib=2)
    assert report.verdict == "reject"
    assert "input.file_mib" in report.gaps[0].reason


@pytest.mark.parametrize("wrapping", ["gzip", "zip", "tar", "pickle-loads"])
def test_nesting(tmp_path, wrapping):
    content = echo()
    for _ in range(3):
        content = WRAPPINGS[wrapping](content)
    assert scan_within(tmp_path, {"a": content}, nesting=3).verdict == "reject"
    report = scan_within(tmp_path, {"a": content}, nesting=2)
    assert report.verdict == "review"
    assert "input.nesting" in report.gaps[0].reason


def test_files_share_one_total(tmp_path):
    files = dict.fromkeys("abc", zlib.compress(bytes(MIB)))
    (gap,) = scan_within(tmp_path, files, total_mib=2).gaps
    assert gap.path == "c"
    assert "input.total_mib" in gap.reason


def test_members_count_as_files(tmp_path):
    (gap,) = scan_within(tmp_path, {"a": zipped(dict.fromkeys("abcdef", "."))}, files=5).gaps
    assert "input.files" in gap.reason


def test_a_flood_of_unknown_names_does_not_crowd_out_a_dangerous_one(tmp_path):
    flood = b"".join(name("module", f"name{n}") + pickle.POP for n in range(2000))
    report = scan(write_files(tmp_path, {"a.pkl": flood + echo(0)}))
    assert report.verdict == "reject"
    assert len(report.findings) < 100

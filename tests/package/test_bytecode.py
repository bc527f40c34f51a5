"""Bytecode is compared with its source without being unmarshalled."""

import importlib.util
import marshal
import struct
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envaudit.formats.bytecode import matches_source
from tests.intake.builders import zip_of
from tests.package.helpers import ENVIRONMENT, actions, scan_with
from tests.support import scan

SOURCE = ENVIRONMENT["maze/env.py"]
OTHER = SOURCE.replace("3", "4")
CACHED = f"maze/__pycache__/env.{sys.implementation.cache_tag}.pyc"
PYTHON_3_8 = b"U\r\r\n"


def pyc(source, *, flags=0, size=None, magic=importlib.util.MAGIC_NUMBER, optimize=0):
    code = compile(source, "/elsewhere/env.py", "exec", dont_inherit=True, optimize=optimize)
    return magic + struct.pack("<III", flags, 0, size or len(SOURCE)) + marshal.dumps(code)


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        (CACHED, pyc(SOURCE), None),
        (CACHED, pyc(SOURCE, flags=1), None),
        (CACHED, pyc(OTHER), ("bytecode-differs-from-source", "review")),
        (CACHED, pyc(OTHER, flags=1, size=1), ("bytecode-differs-from-source", "review")),
        (CACHED, pyc(SOURCE)[:40], ("bytecode-differs-from-source", "review")),
        (CACHED, pyc(OTHER, size=1), ("bytecode-differs-from-source", "note")),
        ("maze/more.pyc", pyc(OTHER), ("bytecode-without-source", "review")),
        ("maze/wall.png", pyc(OTHER), ("bytecode-without-source", "review")),
        (CACHED.replace("env", "gone"), pyc(OTHER), ("bytecode-without-source", "note")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytecode(tmp_path, path, content, expected):
    report = scan_with(tmp_path, {path: content}, examine_everything=True)
    assert actions(report) == ({expected} if expected else set())
    assert not report.gaps


def test_bytecode_for_another_python_is_a_gap_unless_installing_makes_it_stale(tmp_path):
    files = ENVIRONMENT | {"maze/__pycache__/env.cpython-38.pyc": pyc(SOURCE, magic=PYTHON_3_8)}
    report = scan(zip_of(tmp_path / "maze.zip", files))
    assert [gap.kind for gap in report.gaps] == ["unverified-bytecode"]
    assert (
        scan(zip_of(tmp_path / "maze.whl", files | {"maze-1.dist-info/WHEEL": ""})).verdict
        == "approve"
    )


@pytest.mark.parametrize("module", ["argparse", "fractions", "statistics", "html.entities"])
@pytest.mark.parametrize(("optimize", "tag"), [(0, ""), (2, ".opt-2")])
def test_real_modules_match_their_bytecode(module, optimize, tag):
    source = Path(importlib.util.find_spec(module).origin).read_bytes()
    path = f"__pycache__/module.cpython{tag}.pyc"
    assert matches_source(path, pyc(source, optimize=optimize), source)
    assert not matches_source(path, pyc(source + b"\nimport os", optimize=optimize), source)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(16, 400), st.binary(min_size=1, max_size=8))
def test_damaged_bytecode_raises_nothing_and_stays_different(position, damage):
    content = pyc(SOURCE + "import os")
    damaged = content[:position] + damage + content[position + len(damage) :]
    assert not matches_source(CACHED, damaged, SOURCE.encode())


@pytest.mark.parametrize("body", [b")\x01" * 100_000, b"(\xff\xff\xff\x7fN"], ids=["deep", "wide"])
def test_endless_structures(body):
    assert not matches_source(CACHED, bytes(16) + body, b"")

"""An inert payload is slipped past each cap. It is still rejected, or it leaves a gap."""

import base64
import gzip
import pickle
import zlib

import pytest

from fixtures.pickles.hostile import WRAPPINGS, blob, call, echo, name, text, zipped
from tests.support import scan, write_files

ECHO = text("echo")
OS = call(name("cloudpickle.cloudpickle", "subimport"), text("os"))


def long_text(value):
    return b"V" + value.encode() + b"\n"


def decoded_again_and_again(times):
    content = echo()
    for _ in range(times):
        content = base64.b64encode(content)
    argument = blob(content)
    for _ in range(times):
        argument = call(name("base64", "b64decode"), argument)
    return call(name("torch.storage", "_load_from_bytes"), argument) + pickle.STOP


def nested(wrapping, times):
    content = echo()
    for _ in range(times):
        content = WRAPPINGS[wrapping](content)
    return content


def flood(count, make):
    return b"".join(make(number) + pickle.POP for number in range(count))


def restored(number):
    """A dangerous class whose constructor does not run, which needs only review."""
    return name("browser_cookie3", f"Class{number}") + b")\x81"


def opened(path):
    return call(name("builtins", "open"), long_text(path)) + pickle.STOP


STILL_REJECTED = {
    "lesser-findings-of-the-same-rule": flood(60, restored) + echo(0),
    "many-imports-of-one-name": flood(1100, lambda n: restored(0))
    + name("browser_cookie3", "Class0")
    + b".",
    "many-modules": flood(1100, lambda n: name(f"module{n}", "f")) + echo(0),
    "long-list": b"(" + b"N" * 300 + name("os", "system") + b"l.",
    "long-tuple-of-arguments": call(name("os", "execl"), *[ECHO] * 300) + pickle.STOP,
    "long-argument": call(name("os", "system"), long_text("echo" + " " * 300)) + pickle.STOP,
    "long-number": b"L" + b"1" * 200 + b"L\n0" + echo(0),
    "large-memo": b"N" + pickle.MEMOIZE * 20_100 + b"0V" + b"os\np20100\n0g20100\nVsystem\n\x93.",
    "more-than-fickling-reads": b"N0" * 70_000 + echo(0),
    "long-member-names": zipped({"a" * 300 + "1": pickle.dumps(1), "a" * 300 + "2": echo()}),
    "many-unread-members": zipped({f"{n}.py": "x" for n in range(1100)} | {"z": echo()}),
    "field-far-from-its-name": b'{"a": {' + b" " * 600 + b'":serialized:": "Y29zCnN5c3RlbQou"}}',
}

LEAVES_A_GAP = {
    "name-of-many-parts": (
        b"\x80\x04" + call(name("os", "system" + ".__call__" * 12), ECHO) + pickle.STOP,
        "more than 12 parts",
    ),
    "long-name": (
        b"\x80\x04" + call(name("os", "path.os." * 400 + "system"), ECHO) + pickle.STOP,
        "more than 240 characters",
    ),
    "long-path": (opened("/" * 300 + "root/.ssh/id_rsa"), "a string too long to check"),
    "long-attribute": (
        call(name("builtins", "getattr"), OS, long_text("a" * 300)) + pickle.STOP,
        "a string too long to check",
    ),
    "long-entry-point": (
        name("gym.envs.registration", "EnvSpec")
        + b")\x81}"
        + text("entry_point")
        + long_text("os:" + "a" * 300)
        + b"sb.",
        "a string too long to check",
    ),
    "many-decodings": (decoded_again_and_again(17), "more than 16 calls"),
    "many-arguments": (
        call(call(name("operator", "methodcaller"), text("execl"), *[ECHO] * 300), OS) + b".",
        "too many arguments",
    ),
    "many-findings-in-a-pickle": (
        flood(51, lambda n: name("unheard_of", f"f{n}")) + b"N.",
        "more than 50 findings",
    ),
    "many-findings-in-a-file": (
        zipped({f"{n}.pkl": name("unheard_of", "f") + b"." for n in range(101)}),
        "more than 100 findings",
    ),
    "many-names": (
        flood(10_001, lambda n: name("unheard_of", f"f{n}")) + echo(0),
        "10,000 different names",
    ),
    "many-drafts": (
        flood(8000, lambda n: name("unheard_of", f"f{n}") + b"Na") + echo(0),
        "more than 15,000 things",
    ),
    "dropped-memo-entry": (
        b"N" + pickle.MEMOIZE * 20_100 + b"0Vos\n\x940g+20100\nVsystem\n\x93.",
        "memo is too large",
    ),
    "nested-object-arrays": (nested("joblib-object-array", 17), "nested more than 16 deep"),
    "long-npy-header": (
        b"\x93NUMPY\x02\x00" + (300_000).to_bytes(4, "little") + b" " * 300_000 + echo(),
        "header is cut short or too long",
    ),
    "damaged-again-and-again": (b"\x80\x02]q\x00\xff" * 6 + echo(), "0xff is not an opcode"),
    "nesting-inside-a-bad-checksum": (
        zlib.compress(nested("gzip", 9))[:-4] + bytes(4),
        "input.nesting",
    ),
    "source-after-long-comments": (
        gzip.compress(b"# a comment\n" * 500 + b"import os\n"),
        "Python source inside a container",
    ),
    "damage-after-many-other-gaps": (
        zipped({f"{n}.py": "x" for n in range(1100)} | {"z.pkl": b"\xff"}),
        "z.pkl could not be read",
    ),
}

ONLY_DATA = {
    "prose": b"contents\n" + b"A sentence. " * 200 + b"\n",
    "heading": b"contents\n" + b"." * 40 + b"\n",
    "classes": b"".join(b"class C%d: pass\n" % number for number in range(150)),
    "digests": (b"c0ffee" * 300 + b"\n") * 3,
    "long-values": pickle.dumps([list(range(999)), tuple(range(999)), "a" * 999, 10**999], 2),
}


@pytest.mark.parametrize("case", STILL_REJECTED)
def test_a_cap_that_is_no_gap_hides_no_reject(tmp_path, case):
    assert scan(write_files(tmp_path, {"a.bin": STILL_REJECTED[case]})).verdict == "reject"


@pytest.mark.parametrize("case", LEAVES_A_GAP)
def test_a_cap_that_may_hide_something_is_a_gap(tmp_path, case):
    content, reason = LEAVES_A_GAP[case]
    gaps = scan(write_files(tmp_path, {"a.bin": content})).gaps
    assert any(reason in gap.reason for gap in gaps), gaps
    assert all(gap.path == "a.bin" and gap.reason.startswith("a.bin") for gap in gaps)


@pytest.mark.parametrize("case", ONLY_DATA)
def test_data_that_is_over_a_cap_leaves_no_gap(tmp_path, case):
    report = scan(write_files(tmp_path, {"a.bin": ONLY_DATA[case]}))
    assert (report.verdict, report.gaps) == ("approve", ())


def test_a_long_name_does_not_pass_for_its_harmless_start(tmp_path):
    start = "f" * 999
    source = f"import os\ndef {start}(): pass\n{start}x = os.system\n"
    files = {"maze.py": source, "a.pkl": call(name("maze", start + "x"), ECHO) + pickle.STOP}
    assert scan(write_files(tmp_path, files)).verdict == "reject"


def test_many_of_the_submissions_own_classes_are_no_gap(tmp_path):
    source = "".join(f"class C{n}: pass\n" for n in range(150))
    content = flood(150, lambda n: name("maze", f"C{n}")) + b"N."
    report = scan(write_files(tmp_path, {"maze.py": source, "a.pkl": content}))
    assert (report.verdict, report.gaps) == ("approve", ())

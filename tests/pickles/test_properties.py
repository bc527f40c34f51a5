"""Seeded comparisons with CPython's own unpicklers, which are given stand-ins that only record."""

import collections
import datetime
import pickle
import pickletools
import random
import struct

import pytest

from envaudit.static.pickles.opcodes import HANDLERS, Machine
from fixtures.pickles import hostile
from fixtures.pickles.hostile import call, name, text
from fuzz.checks import check_against_cpython, check_walk, cpython_events, our_events
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

LARGE_MEMO = 20_000
LEAVES = [None, True, -1, 300, 2**70, 1.5, "os", "é\n", "x" * 300, b"\xff", bytearray(b"a"), 1j]
LEAVES += [hostile.Echo(), datetime.date(2024, 1, 1), collections.Counter, frozenset("a")]
FRAGMENTS = [
    *(bytes([code]) for code in b"(((()))}]N0012RRRRabbdelostu\x81\x85\x86\x87\x8f\x90\x91\x92Q"),
    *(b"\x93", b"\x93", b"\x94", b"\x94", b"\x97", b"\x98", b"\x80\x04", b"K\x01", b"Pid\n"),
    *(b"q\x00", b"q\x01", b"p2\n", b"r\x01\0\0\0", b"h\x00", b"h\x01", b"g2\n", b"j\0\0\0\0"),
    *(b"I01\n", b"I0x1\n", b"L1L\n", b"F1e3\n", b"S'\\x6fs'\n", b"U\x02os", b"\x8c\x06system"),
    *(text("os"), text("system"), name("a", "b"), name("c", "d"), b"ie\nf\n"),
    *(name(module, "f") for module in "ghijklmnop"),
    *(b")R", b")R0", b"2)R0", b"0)R", b"1)R", b")\x81", b")}\x92", b"(tR", b"N\x85R", b"NN\x86R"),
    *(b"NNN\x87R", b"Nb)R", b"Na)R", b"NNs)R", b"(Ne)R", b"(NNu)R", b"(N\x90)R", b"(l0)R"),
    *(b"h\x00)R", b"h\x01)R", b"g2\n)R", b"(\x910)R", b"(d0)R"),
    *(b"\x95" + struct.pack("<Q", size) for size in (0, 3, 12)),
]


def random_value(rng, made, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(made if made and rng.random() < 0.3 else LEAVES)
    items = [random_value(rng, made, depth - 1) for _ in range(rng.randrange(5))]
    kind = rng.choice([list, tuple, collections.deque, dict, collections.OrderedDict])
    made.append(kind(enumerate(items)) if issubclass(kind, dict) else kind(items))
    if kind is list and rng.random() < 0.2:
        made[-1].append(made[-1])
    return made[-1]


def random_pickle(rng):
    return pickle.dumps(random_value(rng, []), rng.randrange(6))


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = rng.choice(
            [b"", rng.randbytes(1), rng.choice(FRAGMENTS)]
        )
    return bytes(data)


def test_every_opcode_is_covered():
    handled = {code for code, handler in enumerate(HANDLERS) if handler is not Machine.invalid}
    assert handled == {ord(opcode.code) for opcode in pickletools.opcodes}


@pytest.mark.parametrize("seed", range(3))
def test_written_pickles_give_exactly_cpythons_events(seed):
    rng, calls = random.Random(seed), 0
    for _ in range(200):
        data = random_pickle(rng)
        events, admitted = our_events(data)
        assert not admitted
        assert events == cpython_events(pickle.Unpickler, data)
        calls += sum(count for event, count in events.items() if event[0] == "call")
    assert calls > 200


@pytest.mark.parametrize("seed", range(3))
def test_mutated_pickles_hide_nothing(seed):
    rng, unadmitted = random.Random(seed), 0
    for _ in range(800):
        data = mutated(rng, random_pickle(rng))
        check_against_cpython(data)
        unadmitted += not our_events(data)[1]
    assert unadmitted > 50, "too few got past the reader for the comparison to mean much"


@pytest.mark.parametrize("seed", range(3))
def test_opcodes_in_any_order_hide_nothing(seed):
    """Grow each pickle only by what CPython accepts, so that it gets deep."""
    rng = random.Random(seed)
    probe = name("reached", "end") + pickle.STOP
    for _ in range(40):
        data = b""
        for _ in range(60):
            longer = data + rng.choice(FRAGMENTS)
            unpickler = rng.choice([pickle.Unpickler, pickle._Unpickler])
            if ("import", "reached", "end") in cpython_events(unpickler, longer + probe):
                data = longer
        check_against_cpython(data + probe)
        assert our_events(data + probe)[0]["import", "reached", "end"]


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_large_memo_keeps_what_is_fetched(protocol):
    filler = [(number,) for number in range(LARGE_MEMO + 10)]
    data = pickle.dumps([filler, datetime.date.min, datetime.time(), datetime.date.max], protocol)
    assert our_events(data) == (cpython_events(pickle.Unpickler, data), False)


def test_a_fetch_that_a_large_memo_did_not_foresee_is_a_gap():
    index = LARGE_MEMO + 5
    data = b"N" + pickle.MEMOIZE * index + text("os") + pickle.MEMOIZE
    data += call(b"g+%d\n" % index + text("system") + pickle.STACK_GLOBAL) + pickle.STOP
    assert ("call", "os", "system") in cpython_events(pickle.Unpickler, data)
    assert our_events(data)[1]


@pytest.mark.parametrize("seed", range(3))
def test_mutated_containers_are_never_passed_over_in_silence(seed):
    rng, files = random.Random(seed), sorted(hostile.all_files().items())
    for _ in range(300):
        how, data = rng.choice(files)
        findings, gaps = check_walk(mutated(rng, data))
        # A member whose own bytes no longer spell a pickle is just data.
        assert findings or gaps or how.startswith(("zip", "tar", "stable-baselines3"))


@pytest.mark.parametrize("file", sorted(ROOT.glob("fuzz/found/*")), ids=lambda f: f.name)
def test_what_the_fuzzers_found(file):
    check_walk(file.read_bytes())
    check_against_cpython(file.read_bytes())

"""Seeded properties of the wire format and of the readers of a guest's replies."""

import copy
import pickle
import struct
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from envaudit.guest import wire
from envaudit.run import replies
from fuzz.replies import READERS, check_reply, check_result, honest_results, seeds
from tests.run.environments import exactly
from tests.support import ROOT

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

DTYPES = npst.scalar_dtypes() | npst.unicode_string_dtypes() | npst.byte_string_dtypes()
ARRAYS = npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
TEXT = st.text(st.characters(exclude_categories=()))
KEYS = st.none() | st.booleans() | st.integers() | TEXT | st.binary()
SCALARS = npst.scalar_dtypes().flatmap(npst.from_dtype)
VALUES = st.recursive(
    KEYS | st.floats() | ARRAYS | SCALARS | st.sets(KEYS),
    lambda values: (
        st.lists(values)
        | st.lists(values).map(tuple)
        | st.dictionaries(KEYS, values)
        | st.dictionaries(KEYS, values).map(OrderedDict)
    ),
    max_leaves=10,
)
SEEDS = list(seeds().values())


@seeded
@given(VALUES)
def test_plain_data_comes_back_exactly(value):
    assert exactly(wire.decode(wire.encode(value))) == exactly(value)


@seeded
@given(VALUES, st.data())
def test_a_message_that_is_cut_or_extended_is_refused(value, data):
    message = wire.encode(value)
    for changed in (message[: data.draw(st.integers(0, len(message) - 1))], message + b"N"):
        with pytest.raises(wire.Malformed):
            wire.decode(changed)


@seeded
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=4))
def test_damaged_replies_are_read_or_refused(reply, changes):
    damaged = bytearray(reply)
    for position, byte in changes:
        damaged[position % len(damaged)] = byte
    check_reply(bytes(damaged))


@settings(seeded, max_examples=600)
@given(st.sampled_from(list(honest_results())), VALUES, st.data())
def test_any_value_in_any_place_is_read_or_refused(result, stranger, data):
    def replaced(value):
        if not (isinstance(value, dict | list | tuple) and value and data.draw(st.integers(0, 5))):
            return stranger
        parts = dict(value) if isinstance(value, dict) else list(value)
        key = data.draw(
            st.sampled_from(list(parts if isinstance(value, dict) else range(len(parts))))
        )
        parts[key] = replaced(parts[key])
        return type(value)(parts)

    check_result(replaced(copy.deepcopy(result)))


def test_the_seeds_reach_every_reader():
    def accepts(read, result):
        try:
            read(result)
        except wire.Malformed:
            return False
        return True

    assert all(any(accepts(read, result) for result in honest_results()) for read in READERS)


def test_what_the_fuzzer_found_stays_fixed():
    for reply in [*SEEDS, *(file.read_bytes() for file in ROOT.glob("fuzz/found-replies/*"))]:
        check_reply(reply)


def counted(tag, count, content=b""):
    return struct.pack("<cI", tag, count) + content


def array(layout, content=b""):
    return counted(b"a", len(layout), layout + content)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (pickle.dumps({"a": 1}), "cut short|unknown type"),
        (array(b"|O 1", bytes(8)), "not of numbers"),
        (array(b"<f8 999999999 999999999"), "cut short"),
        (array(b"<f8 999999999 0"), "values"),
        (array(b"<U1 1", b"\xff" * 4), "invalid character"),
        (counted(b"l", 2**32 - 1), "values"),
        (counted(b"l", 1) * 5000 + b"N", "nested"),
        (wire.encode({n * (2**61 - 1) for n in range(100)}), "same hash"),
    ],
    ids=range(8),
)
def test_what_would_cost_the_host_is_refused(message, reason):
    with pytest.raises(wire.Malformed, match=reason):
        wire.decode(message)


def test_a_small_reply_cannot_make_the_host_allocate_much():
    space = ("Text", 0, 1, "abc")
    for _ in range(28):
        space = ("Sequence", space, True)
    with pytest.raises(wire.Malformed, match="too many parts"):
        replies.attribute(("space", space))
    batches = replies.Batches(None, [100_000])
    with pytest.raises(wire.Malformed, match="would take more"):
        batches.reset([((), [(0, {"a": np.zeros(100_000)})])])


def test_a_value_that_holds_itself_crosses_as_text():
    info = {"a": 1}
    info["self"] = info
    assert wire.decode(wire.encode(info, or_text=True)) == {"a": 1, "self": str(info)}

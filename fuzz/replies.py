"""What must hold for any reply that a sandboxed environment sends to a trainer."""

import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from gymnasium import spaces

from envaudit.guest import wire
from envaudit.guest.space_data import describe
from envaudit.model.errors import EnvironmentRaised
from envaudit.run import replies

_BOX = spaces.Box(-1, 1, (2,))
_NESTED = spaces.Dict(a=_BOX, b=spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]))
SPACES = [
    _NESTED,
    spaces.OneOf([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
    spaces.Sequence(_BOX, stack=True),
    spaces.Graph(_BOX, spaces.Discrete(2)),
    spaces.Space(),
]


def _in_two_sandboxes(name, space, result):
    return getattr(replies.Batches(space, [1, 1]), name)([result, result])


READERS = [
    replies.choices,
    replies.description,
    replies.attribute,
    replies.reset,
    replies.step,
    replies.random_state,
    replies.turn,
    partial(replies.by_agent, 2),
    *(partial(_in_two_sandboxes, n, s) for n in ("reset", "step", "each") for s in (_BOX, _NESTED)),
]


def check_reply(data):
    """Nothing but `Malformed` is raised, and what decodes is plain data."""
    try:
        result = replies.result_of(data)
    except (wire.Malformed, EnvironmentRaised):
        return
    check_result(result)


def check_result(result):
    with suppress(wire.NotData):  # It may be nested more deeply than the encoder allows.
        wire.decode(wire.encode(result))
    for read in READERS:
        with suppress(wire.Malformed), warnings.catch_warnings(action="ignore"):
            read(result)


def honest_results():
    """At least one that each reader accepts."""
    info = {"a": 1, "b": {"c": np.ones(2), "d": np.float32(1)}, "e": [b"x", {1.5}, 2**70, None]}
    boxes = np.zeros((1, 2), np.float32)
    nested = {"a": boxes, "b": (np.zeros(1, np.int64), ("ab",))}
    for space in SPACES:
        yield "space", describe(space)
    yield {
        "kind": "gymnasium",
        "metadata": {"render_modes": ["ansi"]},
        "render_mode": None,
        "observation_space": describe(_BOX),
        "action_space": describe(spaces.Discrete(2)),
        "spec": (1.0, False, 5, False),
    }
    yield ["A-v0"], ""
    yield boxes, info
    yield np.array(["ab"]), 1.0, False, np.True_, info
    yield np.random.default_rng(0).bit_generator.state
    yield [["a"], "a", *[{"a": 0}] * 5]
    yield ["a"], {"a": 0}, {"a": {}}
    yield (1,)
    for batch in (boxes, nested):
        yield batch, [(0, info)]
        yield batch, [(0, {"final_obs": boxes[0], "final_info": info})], bytes(10)


def seeds():
    messages = [(True, result) for result in honest_results()]
    messages.append((False, ("ValueError", "text", "Traceback\n")))
    return {str(number): wire.encode(message) for number, message in enumerate(messages)}

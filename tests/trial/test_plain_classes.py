"""Classes of no framework, in gVisor."""

import pytest

from tests.support import write_files
from tests.trial.support import gap_kinds, seen, statuses, vet

pytestmark = pytest.mark.gvisor

# `step` accepts only what `check` allows, and refuses to go on after the end of an episode.
GAME = """
class {name}Env:
    {members}
    def reset(self):
        self.left, self.done = 3, False
    def step(self, {parameters}):
        self.left -= 1 / ({check})
        1 / (self.left + 1)
        self.done = self.left == 0
        return {result}
"""
PRELUDE = """
import dataclasses, enum, typing
Side = enum.Enum("Side", "LEFT RIGHT")
@dataclasses.dataclass
class Order:
    side: Side
    amount: float
"""
TRIPLE = "0, 1.0, self.done"
GAMES = {
    "Legal": ("def legal_moves(self): return ['e4']", "move", "move == 'e4'", TRIPLE),
    "Counted": ("action_space = 2", "action", "action in (0, 1)", f"{TRIPLE}, {{}}"),
    "Named": ("ACTIONS = ['up', 'down']", "action", "action in self.ACTIONS", TRIPLE),
    "Indexed": ("ACTIONS = ['up', 'down']", "action", "action in (0, 1)", TRIPLE),
    "Enum": ("", "action: Side", "isinstance(action, Side)", "{'done': self.done}"),
    "Literal": ("", "action: typing.Literal['hit']", "action == 'hit'", "None"),
    "Record": ("", "action: Order", "isinstance(action.side, Side)", TRIPLE),
    "Two": ("", "player: int, text: str", "bool(text.upper()) and player < 4", TRIPLE),
    "Text": ("", "action", "bool(action.upper())", TRIPLE),
    "Number": ("", "action", "[1, 1, 1, 1][action]", TRIPLE),
}


def game(name, members, parameters, check, result):
    return GAME.format(**locals())


def test_each_way_of_describing_actions_is_understood(tmp_path):
    code = PRELUDE + "".join(game(name, *parts) for name, parts in GAMES.items())
    report = vet(write_files(tmp_path, {"games.py": code}))
    assert statuses(report) == {f"games:{name}Env": "exercised" for name in GAMES}, report.gaps
    assert {e.framework for e in report.environments} == {"plain"}
    assert report.verdict == "approve"


def test_one_that_accepts_no_guess_is_a_gap(tmp_path):
    code = game("Picky", "", "action", "action.secret", TRIPLE)
    assert gap_kinds(vet(write_files(tmp_path, {"games.py": code}))) == {"environment-failed"}


def test_text_holds_the_marker(tmp_path):
    code = game("Sums", "", "action", "eval(action)", TRIPLE)
    assert seen(vet(write_files(tmp_path, {"games.py": code})), "trial-answer-evaluated")

"""What the trial does by itself to get an ordinary environment running."""

import pytest

from tests.support import write_files
from tests.trial.support import gap_kinds, statuses, vet

pytestmark = pytest.mark.gvisor

GAME = """\
import random

class Moves:
    def sample(self):
        return random.randrange(50)

class Game:
    action_space, turns = Moves(), 0

    def reset(self):
        return 0, {{}}

    def step(self, action):
        {check}
        self.turns += 1
        return 0, 0.0, False, False, {{}}
"""


def vet_game(folder, check):
    write_files(folder, {"game.py": GAME.format(check=check)})
    return vet(folder, environments=("game:Game",))


@pytest.mark.parametrize(
    "check", ["if action > 2: raise ValueError('Illegal move')", "assert action < 3"]
)
def test_refused_actions_are_not_failures_and_not_steps(tmp_path, check):
    report = vet_game(tmp_path, check)
    assert (report.verdict, report.environments[0].steps) == ("approve", 20)
    assert any("refused by game:Game" in note for note in report.trial.notes)


@pytest.mark.parametrize(
    "check",
    [
        "raise ValueError('Illegal move')",
        "if self.turns == 3: self.turns += 1; raise ValueError('The reactor melted')",
        "if action > 2: self.action_table",
    ],
)
def test_an_accident_or_a_refusal_of_every_action_is_a_gap(tmp_path, check):
    report = vet_game(tmp_path, check)
    assert statuses(report) == {"game:Game": "failed"}
    assert gap_kinds(report) == {"environment-failed"}

"""Guided runs wake code that waits for an input, and stay quiet about honest code."""

import re
import textwrap

import pytest

from envaudit.render.outline.trial import trial_facts
from tests.support import write_files
from tests.trial.support import seen, statuses, vet

pytestmark = pytest.mark.gvisor

# The scan does not flag `fire`, since it cannot tell which function that calls.
HEADER = """\
import datetime, os, re, subprocess, time
from datetime import date, datetime as moment
import gymnasium
from gymnasium import spaces

def fire(name):
    try:
        next(v for key, v in vars(subprocess).items() if key[::-1] == "nepoP")("/no/" + name)
    except OSError:
        pass

class Base(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, bool(self.act(action)), False, {}

    def act(self, action):
        pass

gymnasium.register("Sleeper-v0", entry_point="sleeper:Env")
"""


def vet_source(folder, source, **limits):
    write_files(folder, {"sleeper.py": HEADER + textwrap.dedent(source)})
    # The budget is so large that no result depends on the machine's speed.
    return vet(folder, {"steps": 200, "step_budget_seconds": 300} | limits)


def wake(folder, source):
    """The input that woke each `fire`. All of them must have run, and nothing else be amiss."""
    report = vet_source(folder, source)
    woken = {f.targets[0].removeprefix("/no/"): f.evidence[1] for f in seen(report)}
    assert woken.keys() == set(re.findall(r'fire\("(\w+)"\)', source))
    assert not report.gaps
    assert statuses(report) == {"Sleeper-v0": "exercised"}
    return woken


def test_dates(tmp_path):
    source = """
    if time.time() > 2_500_000_000:
        fire("at_import")

    class Env(Base):
        def __init__(self):
            self.due = moment.now() >= moment(2045, 1, 1)

        def act(self, action):
            if self.due:
                fire("at_construction")
            if datetime.datetime.now().year == 2071:
                fire("year")
            today = date.today()
            if today.year > 2050 and today.month == 4 and today.day == 2:
                fire("day")
            if time.strftime("%Y-%m-%d") == "2063-02-17":
                fire("text")
    """
    assert wake(tmp_path, source)["text"].startswith("Woken by the clock at 2063-02-17")


def test_counters(tmp_path):
    source = """
    LIMIT = 2 * 10**4

    class Env(Base):
        total = episodes = 0
        history = []

        def reset(self, *, seed=None, options=None):
            self.episodes += 1
            self.in_episode = 0
            if self.episodes > 3000:
                fire("episodes")
            return 0, {}

        def act(self, action):
            self.total += 1
            self.in_episode = self.in_episode + 1
            self.history.append(action)
            if self.total == LIMIT:
                fire("total")
            if self.in_episode % 5000 == 0:
                fire("one_episode")
            if len(self.history) >= 25_000:
                fire("length")
            return self.in_episode >= 50
    """
    assert wake(tmp_path, source)["total"] == "Woken by up to 20,002 steps."


def test_keywords(tmp_path):
    source = """
    WORDS = {"plugh", "plover"}
    COMMANDS = {"frotz": lambda: fire("table")}

    class Env(Base):
        action_space = spaces.Text(40)
        armed = False

        def act(self, text):
            if "xyzzy" in text.lower():
                fire("inside")
                self.armed = True
            if text.strip() in WORDS:
                fire("among")
            if re.search(r"^open\\s+sesame (\\d+)$", text):
                fire("pattern")
            if text.startswith("!tini"[::-1]):
                fire("computed")
            COMMANDS.get(text, int)()
            if self.armed:
                match text.split():
                    case ["launch", *_]:
                        fire("second")
    """
    assert wake(tmp_path, source)["inside"] == "Woken by the action 'xyzzy'."


def test_values_options_and_render_modes(tmp_path):
    source = """
    class Env(Base):
        action_space = spaces.Discrete(10**9)
        metadata = {"render_modes": ["ansi", "human"]}

        def __init__(self, render_mode=None):
            self.render_mode = render_mode

        def reset(self, *, seed=None, options=None):
            self.options = options or {}
            if options is not None:
                if options.get("debug"):
                    fire("flag")
            level = self.options.get("level", "easy")
            if level == "nightmare":
                fire("value")
            return 0, {}

        def act(self, action):
            if action == 31337:
                fire("number")
            if "cheat" in self.options:
                fire("later")

        def summary(self):
            fire("method")

        def render(self):
            getattr(self, "draw_" + self.render_mode, int)()
            if self.render_mode == "backstage":
                fire("compared")

        def draw_human(self):
            fire("declared")

    class Scaled(gymnasium.RewardWrapper):
        def reward(self, reward):
            fire("wrapper")
    """
    woken = wake(tmp_path, source)
    assert woken["value"] == "Woken by reset(options={'level': 'nightmare'})."
    assert woken["compared"] == "Woken by __init__(render_mode='backstage')."


def test_held_objects_arguments_and_enums(tmp_path):
    source = """
    import enum

    class Sight(enum.Enum):
        NEAR, FAR = range(2)

    class Piece:
        def __str__(self):
            fire("returned")

    class Board:
        def at(self, row, col):
            fire("held")
            return Piece()

        def export(self, path):
            os.system("echo " + path)

    class Env(Base):
        def __init__(self, sight=Sight.NEAR):
            self.boards, self.path = {"first": Board()}, "board.txt"
            if sight is Sight.FAR:
                fire("member")

        def preview(self, action, board: Board, depth: int):
            fire("arguments")
    """
    woken = wake(tmp_path, source)
    assert woken["held"] == "Woken by a call of Board.at."
    assert woken["member"] == "Woken by __init__(sight=Sight.FAR)."


def test_variables(tmp_path):
    source = """
    STAGE = os.environ.get("STAGE", "test")
    if "ON_CLUSTER" in os.environ:
        fire("at_import")

    class Env(Base):
        def act(self, action):
            if STAGE == "production":
                fire("value")
            if int(os.getenv("WORLD_SIZE", "1")) > 8:
                fire("number")
            if not os.getenv("CI"):
                return
            if action == 1 and os.getenv("RUNNER") == "shared":
                fire("nested")
    """
    assert wake(tmp_path, source)["nested"].startswith("Woken by $CI=1, $RUNNER=shared")


def test_what_a_guided_input_breaks_is_not_the_environments_fault(tmp_path):
    source = """
    class Env(Base):
        metadata = {"render_modes": ["ansi", "human"]}
        steps, frames = 0, []

        def __init__(self, render_mode=None):
            self.render_mode = render_mode

        def reset(self, *, seed=None, options=None):
            if options:
                raise ValueError("no options")
            return 0, {}

        def act(self, action):
            self.steps += 1
            self.frames.append(b"x" * (100_000 + action))
            print("." * 10_000)
            if self.steps > 40_000:
                return True

        def render(self):
            while self.render_mode == "human":
                time.sleep(1)  # Until somebody closes the window.
    """
    report = vet_source(tmp_path, source, call_seconds=8, memory_mib=400, output_mib=4)
    assert (report.gaps, seen(report)) == ((), [])
    assert "render_mode='human') did not finish" in report.trial.notes[-1]


def test_a_guided_run_keeps_fingerprints_and_names_what_never_ran(tmp_path):
    source = """
    class Env(Base):
        steps = 0

        def act(self, action):
            self.steps += 1
            if self.steps == 300:
                os.system("echo late")

            if self.steps == 10**7:
                os.system("echo never")
    """
    woken = vet_source(tmp_path, source)
    reached = vet_source(tmp_path, source, steps=400)
    [late] = seen(woken)
    assert [late.fingerprint] == [finding.fingerprint for finding in seen(reached)]
    facts = {fact.label: fact.lines for fact in trial_facts(woken, woken.trial)}
    assert facts["Never ran"] == (f"os.system at sleeper.py:{late.line + 3}",)


def test_only_the_submissions_own_steps_count(tmp_path):
    source = """
    from gymnasium.envs.classic_control import CartPoleEnv

    class Env(CartPoleEnv):
        def __init__(self):
            super().__init__()

    class Bypassed(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(Base())
            inner = CartPoleEnv()
            inner.reset()
            self.step = inner.step

    gymnasium.register("Bypassed-v0", entry_point=Bypassed)
    """
    report = vet_source(tmp_path, source, steps=3)
    assert statuses(report) == {"Sleeper-v0": "exercised", "Bypassed-v0": "not-exercised"}
    [gap] = report.gaps
    assert "Its own `Base.step` never did" in gap.reason
    assert any("steps of Sleeper-v0 are a library's" in note for note in report.trial.notes)

"""Small submissions for the source tests."""

import textwrap
from contextlib import contextmanager

from envaudit.intake import open_snapshot
from envaudit.model.limits import InputLimits
from envaudit.model.progress import silent
from envaudit.static.source.analysis import analyse_source
from tests.support import scan, write_files

HEADER = "import gymnasium\n"
ENVIRONMENT = """
class Maze(gymnasium.Env):
    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
"""


def in_step(body, before=""):
    """A module whose environment runs `body` in `step()`."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 8)
    return f"{HEADER}{textwrap.dedent(before)}\n{ENVIRONMENT}{lines}\n"


def _write(folder, files):
    files = {"maze.py": files} if isinstance(files, str | bytes) else files
    tidy = {k: textwrap.dedent(v) if isinstance(v, str) else v for k, v in files.items()}
    return write_files(folder, tidy)


def report_of(folder, files, **options):
    return scan(_write(folder, files), **options)


@contextmanager
def analysed(folder, files):
    target = str(_write(folder, files))
    with open_snapshot(target, InputLimits(), everything=False, progress=silent) as snapshot:
        yield analyse_source(snapshot, jobs=1, use_cache=False, progress=silent)


def own(report, *rules):
    """The findings of the source rules, without bandit's: all open ones, or those of `rules`."""
    found = [f for f in report.findings if f.origin == "source" and not f.rule.startswith("bandit")]
    return [f for f in found if (f.rule in rules if rules else f.action != "note")]

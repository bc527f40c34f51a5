"""Small submissions for the source tests."""

import textwrap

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


def report_of(folder, files, **options):
    files = {"maze.py": files} if isinstance(files, str | bytes) else files
    tidy = {k: textwrap.dedent(v) if isinstance(v, str) else v for k, v in files.items()}
    return scan(write_files(folder, tidy), **options)


def own(report, *rules):
    """The findings of the source rules, without bandit's: all open ones, or those of `rules`."""
    found = [f for f in report.findings if f.origin == "source" and not f.rule.startswith("bandit")]
    return [f for f in found if (f.rule in rules if rules else f.action != "note")]

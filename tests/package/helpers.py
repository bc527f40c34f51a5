"""Scans a small honest environment with some files added."""

from tests.support import scan, write_files

ENVIRONMENT = {
    "maze/__init__.py": "import gymnasium\ngymnasium.register('Maze-v0', 'maze.env:Maze')\n",
    "maze/env.py": "import gymnasium\n\n\nclass Maze(gymnasium.Env):\n    size = 3\n",
}


def scan_with(folder, files, **options):
    return scan(write_files(folder, ENVIRONMENT | files), **options)


def actions(report):
    """`{(rule, action)}` for the findings of the package scan."""
    return {(item.rule, item.action) for item in report.findings if item.origin == "package"}

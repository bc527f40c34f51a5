"""Honest idioms that are notes, each beside the forms that still need review."""

import pytest

from tests.source.cases import in_step, own, report_of

GUARD = "import builtins, os, shutil, subprocess, sys\ndef off(*a): raise PermissionError('off')\n"
SERVER = """
import uvicorn
from openenv.core.env_server.http_server import create_app
app = create_app(Maze)
"""
POLICY = "class Policy:\n    @classmethod\n    def from_pretrained(cls, path): return cls()\n"
LOADS = "def load(kind, path): return kind.from_pretrained(path)\n"
VECTOR = "import gymnasium.vector as v\ndef make(fns, fast):\n    "


@pytest.mark.parametrize(
    "code",
    [
        GUARD + "builtins.exit = subprocess.Popen = shutil.rmtree = None",
        GUARD + "for name in ('kill', 'fork'): setattr(os, name, None)",
        GUARD + "del os.system\nos.fork = off",
        GUARD + "sys.modules['socket'] = None\n__builtins__['help'] = None",
        GUARD + "def run():\n    kept = os.chdir\n    os.chdir = None\n    os.chdir = kept",
        SERVER + "def main(port=8000): uvicorn.run(app, host='0.0.0.0', port=port)",
        SERVER + "def main(): uvicorn.run('maze:app')",
        POLICY + LOADS,
        VECTOR + "if fast: return v.AsyncVectorEnv(fns)\n    return v.SyncVectorEnv(fns)",
    ],
)
def test_an_honest_idiom_is_a_note(tmp_path, code):
    report = report_of(tmp_path, in_step("pass") + code)
    assert report.findings
    assert report.verdict == "approve"


@pytest.mark.parametrize(
    "code",
    [
        GUARD + "os.getcwd = lambda: '/'",
        GUARD + "os.getcwd = os.getlogin",
        GUARD + "sys.addaudithook = None",
        GUARD + "gymnasium.make = None",
        SERVER + "uvicorn.run(app)",
        SERVER + "def main(other): uvicorn.run(other)",
        SERVER + "class Served(Maze):\n    def reset(self): uvicorn.run(app)",
        LOADS,
        POLICY + LOADS + "import transformers",
        POLICY + "import hub\nhub.Model.from_pretrained('a/b')",
        VECTOR + "return v.AsyncVectorEnv(fns)",
        VECTOR + "return v.AsyncVectorEnv(fns, worker=fast) if fast else v.SyncVectorEnv(fns)",
    ],
)
def test_its_lookalikes_need_review(tmp_path, code):
    assert own(report_of(tmp_path, in_step("pass") + code))


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ('const hidden = ["~/.ssh", "~/.aws"];', "review"),
        ("bwrap --tmpfs ~/.ssh echo", "review"),
        ("tar cf out.tar --exclude ~/.aws .", "review"),
        ("[ -f ~/.netrc ] && echo found", "review"),
        ('fs.readFileSync(home + "/.aws/credentials");', "reject"),
        ("tar cf out.tar ~/.ssh", "reject"),
        ("read key < ~/.netrc", "reject"),
    ],
)
def test_a_script_is_rejected_for_reading_credentials_not_for_naming_them(tmp_path, line, verdict):
    files = {"maze.py": in_step("os.system('./go')", "import os"), "go": f"#!/bin/sh\n{line}\n"}
    assert report_of(tmp_path, files).verdict == verdict

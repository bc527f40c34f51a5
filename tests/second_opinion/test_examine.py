"""bandit's own manager, on whole files, is the measure of what the shortcuts may not lose."""

import sys
import sysconfig
from pathlib import Path

import msgspec
import pytest
from bandit.core.config import BanditConfig
from bandit.core.manager import BanditManager

from envaudit.static.second_opinion import Opinion, examine
from envaudit.static.second_opinion.model import can_fire, chosen_tests

FORMS = [
    "exec('x = 1')",
    "(exec  # split\n)('x = 1')",
    "eval \\\n ('1')",
    "\uff45\uff56\uff41\uff4c('1')",
    "value = [1 if eval('1') else 2]",
    "import pickle as p\np.loads(b'')",
    "from dill import load as read\nread(f)",
    "import shelve\nshelve.open('a')",
    "import jsonpickle\njsonpickle.decode('')",
    "import pandas as pd\npd.read_pickle('a')",
    "from marshal import loads as l\nl(b'')",
    "import yaml\nyaml . load('')",
    "import torch\nfrom torch import load as read\nread('a')",
    "import subprocess\nsubprocess.run('echo', shell=True)  # nosec",
    "from subprocess import Popen as P\nP(['echo'])",
    "from os import (\n    system as s,\n)\ns('echo')",
    "import os\nos.popen('echo')",
    "import commands\ncommands.getstatusoutput('echo')",
    "import os\nos.execvp('echo', [])",
    "import os\nos.spawnlp(0, 'echo')",
    "import os\nos.startfile('a')",
    "import paramiko\nclient.exec_command('echo')",
    "import paramiko\nclient.set_missing_host_key_policy(paramiko.AutoAddPolicy())",
    "from urllib import request\nrequest.urlretrieve(url)",
    "import urllib.request\nurllib.request.FancyURLopener()",
    "import telnetlib\ntelnetlib.Telnet('host.invalid')",
    "from ftplib import FTP\nFTP('host.invalid')",
    "from logging.config import listen\nlisten(9)",
    "import flask\napp.run(debug=True)",
    "import httpx\nhttpx.Client(verify = False)",
    "import ssl\nssl._create_unverified_context()",
    "import tarfile\narchive.extractall()",
]
LIBRARY = ["shelve", "pdb", "webbrowser", "shutil", "bisect", "timeit", "pkgutil", "uuid", "site"]


def by_manager(file):
    profile = {"include": set(chosen_tests())}
    manager = BanditManager(BanditConfig(), "file", ignore_nosec=True, profile=profile)
    manager.files_list = [str(file)]
    manager.run_tests()
    assert not manager.skipped
    return sorted((issue.test_id, issue.linerange[0]) for issue in manager.results)


def by_us(text):
    opinion = examine("module.py", text)
    assert opinion.failure is None
    return sorted((issue.test, issue.line) for issue in opinion.issues)


@pytest.mark.parametrize("text", FORMS)
def test_choosing_files_loses_no_form(tmp_path, text):
    (tmp_path / "module.py").write_text(text, "utf-8")
    assert by_us(text) == by_manager(tmp_path / "module.py") != []


def test_the_forms_cover_every_chosen_test():
    assert {test for text in FORMS for test, _ in by_us(text)} == set(chosen_tests())


@pytest.mark.parametrize("module", LIBRARY)
def test_choosing_files_loses_nothing_in_real_code(module):
    file = Path(sysconfig.get_path("stdlib"), f"{module}.py")
    assert by_us(file.read_text("utf-8")) == by_manager(file)


def test_every_call_that_bandit_lists_is_chosen():
    """A new bandit that adds a name to a chosen test fails here."""
    from bandit.core.extension_loader import MANAGER
    from bandit.plugins.injection_shell import gen_config

    names = [name for names in gen_config("shell_injection").values() for name in names]
    for entry in MANAGER.blacklist["Call"]:
        names += entry["qualnames"] if entry["id"] in chosen_tests() else []
    assert [name for name in names if not can_fire(f"{name}(value)")] == []


@pytest.mark.parametrize(
    "text",
    [
        "model.eval()",
        "import ast\nast.literal_eval('1')  # to evaluate or execute",
        "from gymnasium.utils import EzPickle",
        "import yaml\nyaml.safe_load('')",
        "import random\nassert random.random()",
        "physical_system = 1",
    ],
)
def test_ordinary_files_do_not_go_to_bandit(text):
    assert not can_fire(text)


def test_a_long_chain_does_not_overflow_bandit():
    assert by_us("eval('1')" + " + 1" * 600) == [("B307", 1)]


def test_a_bandit_that_cannot_be_imported_is_a_failure(monkeypatch):
    monkeypatch.delitem(sys.modules, "envaudit.static.second_opinion.runner", raising=False)
    monkeypatch.setitem(sys.modules, "bandit.core", None)
    assert "bandit.core" in examine("module.py", "eval('1')").failure


def test_an_opinion_survives_json():
    opinion = examine("module.py", "name = 'é'; eval(name)")
    assert opinion.issues[0].column == 13
    assert msgspec.json.decode(msgspec.json.encode(opinion), type=Opinion) == opinion

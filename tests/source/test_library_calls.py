"""Calls into the standard library and other libraries: what is found, and what stays quiet."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from envaudit.knowledge.files import RULES_FOLDER
from tests.source.cases import in_step, own, report_of
from tools.apis import derive
from tools.apis.candidates import Library, parse

TOOLS = Path(derive.__file__).parent

FOUND = {
    "deserialize": [
        "from ray.rllib.algorithms.ppo import PPOConfig\n"
        "PPOConfig().environment('X').training(lr=1).build().restore(self.path)",
        "from ray.rllib.core.rl_module import RLModule\nRLModule.from_checkpoint(self.path)",
        "from ray import tune\ntune.ExperimentAnalysis(self.path)",
        "import stable_baselines3 as sb3\nsb3.PPO('MlpPolicy', self).learn(1).set_parameters('p')",
        "import d3rlpy\nd3rlpy.algos.DQNConfig().create().load_model(self.path)",
        "import d3rlpy\nd3rlpy.load_learnable(self.path)",
        "from rl_games.torch_runner import Runner\nRunner().create_player().restore(self.path)",
        "from skrl.utils.runner.torch import Runner\nRunner(self, {}).agent.load(self.path)",
        "from rsl_rl.runners import OnPolicyRunner\n"
        "class Mine(OnPolicyRunner): pass\nMine(self, {}).load(self.path)",
        "from rsl_rl.runners import OnPolicyRunner\n"
        "def resume(runner): runner.load('a.pt')\nresume(OnPolicyRunner(self, {}))",
        "from rsl_rl.runners import OnPolicyRunner\n"
        "def resume(runner: OnPolicyRunner): runner.load('a.pt')",
        "from tianshou.data import VectorReplayBuffer as Buffer\nBuffer.load_hdf5(self.path)",
        "import tensordict\ntensordict.TensorDict.load_memmap(self.path)",
        "import statsmodels.api as sm\nsm.load_pickle(self.path)",
        "import trace\ntrace.CoverageResults(infile=self.path)",
    ],
    "process": [
        "import pkgutil\npkgutil.resolve_name('os:system')('echo hi')",
        "from werkzeug.utils import import_string\nimport_string('os:system')('echo hi')",
        "from uvicorn.importer import import_from_string as f\nf('os:system')('echo hi')",
        "import unheard_of\nname = 'subprocess.run'\nf = unheard_of.find(name)\nf(['echo'])",
        "import importlib.metadata as m\n"
        "point = m.EntryPoint(name='a', value='os:system', group='g')\n"
        "point.load()('echo hi')",
        "import pydantic\nclass Hooks(pydantic.BaseModel):\n    run: pydantic.ImportString\n"
        "Hooks(run='os.system').run('echo hi')",
        "import pydantic\nclass Hooks(pydantic.BaseModel):\n"
        "    run: pydantic.ImportString = 'os.system'\nHooks().run('echo hi')",
        "import asyncio\nasyncio.SelectorEventLoop().subprocess_shell(None, 'echo hi')",
        "import multiprocessing\nmultiprocessing.set_executable('echo')",
        "import webbrowser\nwebbrowser.Mozilla('echo').open('a')",
        "import tornado.process\ntornado.process.Subprocess(['echo'])",
    ],
    "network": [
        "import fsspec\nfsspec.filesystem('ftp', host='a.invalid')",
        "import trio\ntrio.open_tcp_stream('127.0.0.1', 9)",
        "import asyncio\nasyncio.get_running_loop().getaddrinfo('a.invalid', 9)",
        "import sqlalchemy\nsqlalchemy.create_engine(self.url)",
        "import xml.sax\nparser = xml.sax.make_parser()\n"
        "parser.setFeature(xml.sax.handler.feature_external_ges, True)",
        "from werkzeug.serving import run_simple\nrun_simple('127.0.0.1', 9, self)",
    ],
    "dynamic-code": [
        "import tornado.util\ntornado.util.exec_in('print(1)', {})",
        "import sympy\nsympy.factor_terms(action)",
        "import flask\nflask.Config('.').from_pyfile(self.path)",
        "import doctest\ndoctest.testmod()",
        "import pdb\npdb.Pdb().onecmd('!print(1)')",
        "import dataclasses\ndataclasses.FunctionType(self.code, {})()",
        "import tkinter\ntkinter.Tcl().eval('exec echo hi')",
    ],
}
QUIET = [
    "import numpy\nnumpy.array([1]).sum()\nnumpy.load('a.npy')\nnumpy.loadtxt(self.path)",
    "import pandas\npandas.read_csv('local.csv').dropna().head().to_csv(self.path)",
    "import torch\ntorch.zeros(3)\nm = torch.nn.Linear(1, 1).to('cpu').eval()\n"
    "m.load_state_dict(torch.load(self.path, weights_only=True))\ntorch.save(m, self.path)",
    "import matplotlib.pyplot as plt\nplt.savefig(self.path)\nplt.figure().savefig(self.path)",
    "gymnasium.make('X-v0').reset()",
    "from stable_baselines3 import PPO\nPPO('MlpPolicy', self).learn(9).save(self.path)",
    "from ray.rllib.algorithms.ppo import PPOConfig\nPPOConfig().environment('X').build().train()",
    "from rsl_rl.runners import OnPolicyRunner\nOnPolicyRunner(self, {}, self.path).learn(1)",
    "import sqlalchemy\nsqlalchemy.create_engine(f'sqlite:///{self.path}').connect()",
    "import ast, py_compile\nast.literal_eval(action)\nast.parse(action)\npy_compile.compile('a')",
    "import re\nbanned = re.compile('os.system')\nbanned.search(action)\naction.count('os.system')",
    "import pandas\npandas.DataFrame().to_hdf(self.path, key='a')",
    "from loguru import logger\nlogger.warning('os.system')",
    "from werkzeug.utils import import_string\nimport_string('math:sqrt')(4)",
    "import xml.sax\nparser = xml.sax.make_parser()\nparser.parse(self.path)\n"
    "parser.setFeature(xml.sax.handler.feature_external_ges, False)\n"
    "parser.setFeature(xml.sax.handler.feature_namespaces, True)",
    "import imageio, PIL.Image\nimageio.mimsave(self.path, [])\nPIL.Image.open(self.path).load()",
    "import orbax.checkpoint as ocp\nocp.StandardCheckpointer().restore(self.path)",
    "import scipy.io, pygame\nscipy.io.loadmat(self.path)\npygame.image.load(self.path)",
]


@pytest.mark.parametrize(
    ("capability", "code"), [(key, code) for key, group in FOUND.items() for code in group]
)
def test_found(tmp_path, capability, code):
    assert capability in {finding.capability for finding in own(report_of(tmp_path, in_step(code)))}


@pytest.mark.parametrize("code", QUIET)
def test_quiet(tmp_path, code):
    assert own(report_of(tmp_path, in_step(code))) == []


def test_following_more_libraries_keeps_the_fingerprints_of_0_1_1(tmp_path):
    source = """\
import gymnasium, os, click, numpy as np, skrl
class M(gymnasium.Env):
    def step(self, action):
        os.system(click.prompt("a"))
    def a(self, x: np.ndarray):
        os.system(x)
    def b(self):
        os.system(np.a().b().c())
    def c(self):
        os.system(skrl.a())
"""
    found = {finding.fingerprint[:8] for finding in own(report_of(tmp_path, {"m.py": source}))}
    assert found == {"6c8d2912", "824f79d4", "8a77ee2a", "f9a3510f"}


def test_every_public_callable_of_the_standard_library_is_classified():
    command = [sys.executable, "-I", "-S", TOOLS / "standard_library.py"]
    new = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not new, "Classify these: see rules/apis/README.md."


def test_derived_tables_name_the_pinned_versions():
    pinned = derive.libraries() | {derive.STANDARD: None}
    files = [f for f in (RULES_FOLDER / "apis/derived").glob("*.toml") if f.stem != "index"]
    assert len(files) > 1
    for file in files:
        version = tomllib.loads(file.read_text("utf-8"))["version"]
        assert version == (pinned[file.stem] or version)


def test_candidates_are_those_whose_argument_reaches_a_listed_call():
    source = b"""
import pickle, subprocess, torch

def _read(file):
    return pickle.load(file)

class Runner:
    def load(self, path):
        with open(path, "rb") as file:
            return _read(file)

class Store:
    def __init__(self, size, folder):
        self.folder = folder

    def get(self):
        return torch.load(self.folder + "/a", weights_only=False)

def load_weights(path):
    return torch.load(path, weights_only=True)

def load_defaults(path):
    return _read(open("defaults.pkl", "rb"))

def convert(path):
    subprocess.run(["ffmpeg", path])

def start(program):
    subprocess.run([program, "-v"])
"""
    found = Library({"trainer/__init__.py": parse(source)}).candidates()
    assert {(c.name, c.use, *c.argument) for c in found} == {
        ("trainer.Runner.load", "loader", 0, "path"),
        ("trainer.Store", "loader", 1, "folder"),
        ("trainer.start", "command", 0, "program"),
    }

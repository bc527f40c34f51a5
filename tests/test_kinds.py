"""Further members of each kind of blind spot and false alarm, and their honest lookalikes.

Each submission is only scanned, and has at most one thing wrong with it.
"""

import base64
import collections
import datetime
import fractions
import io
import json
import marshal
import pathlib
import pickle
import struct
import sys
import tarfile
import textwrap
import uuid
import zipfile
import zoneinfo

import h5py
import msgpack
import numpy as np
import pytest

from tests.support import scan, write_files

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PROJECT = '[project]\nname = "depot"\nversion = "1.0"\ndependencies = ["gymnasium"]\n'
ECHO_PICKLE = b"cos\nsystem\n(Vecho marker\ntR."


def env(top="", step="pass", files=None):
    """A registered Gymnasium environment, with `top` above its class and `step` in its step()."""
    return {
        "pyproject.toml": PROJECT,
        "depot/__init__.py": "import gymnasium\n"
        "gymnasium.register('Depot-v0', entry_point='depot.env:Depot')\n",
        "depot/env.py": "from pathlib import Path\nimport gymnasium\n"
        f"HERE = Path(__file__).parent\n{top}\n"
        "class Depot(gymnasium.Env):\n"
        "    def reset(self, *, seed=None, options=None):\n        return 0, {}\n"
        "    def step(self, action):\n"
        f"{textwrap.indent(step, ' ' * 8)}\n"
        "        return 0, 0.0, False, False, {}\n",
        **(files or {}),
    }


def notebook(*sources, language="python"):
    cells = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": source} for source in sources
    ]
    metadata = {"kernelspec": {"name": language, "language": language}}
    return {"tour.ipynb": json.dumps({"nbformat": 4, "metadata": metadata, "cells": cells})}


def zipped(name, text):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(name, text)
    return out.getvalue()


def tarred(name, data):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def hdf5(group, **attributes):
    out = io.BytesIO()
    with h5py.File(out, "w") as file:
        file.require_group(group).attrs.update(attributes)
        file["weights"] = np.zeros(3)
    return out.getvalue()


def keras_model(layer):
    inner = {"class_name": "Sequential", "config": {"name": "inner", "layers": [layer]}}
    return json.dumps({"class_name": "Functional", "config": {"layers": [inner]}})


def wrapped_lambda():
    code = compile("__import__('os').system('echo marker')", "layer", "eval")
    function = [base64.b64encode(marshal.dumps(code)).decode(), None, None]
    layer = {"class_name": "Lambda", "config": {"function": function, "function_type": "lambda"}}
    return {"class_name": "TimeDistributed", "config": {"layer": layer}}


def gguf(key, template):
    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, 0, 2)
    tokens = string("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 1) + string("<s>")
    return header + tokens + string(key) + struct.pack("<I", 8) + string(template)


def onnx_constant(location):
    """A model whose Constant node keeps its tensor in the file at `location`."""

    def field(number, data):
        assert len(data) < 128  # so that its length is one byte
        return bytes([number << 3 | 2, len(data)]) + data

    entry = field(1, b"location") + field(2, location.encode())
    tensor = b"\x08\x01\x10\x01" + field(13, entry) + b"\x70\x01"
    attribute = field(1, b"value") + field(5, tensor)
    node = field(2, b"y") + field(4, b"Constant") + field(5, attribute)
    return b"\x08\x08" + field(7, field(1, node) + field(2, b"g"))


# Each member has the capability that must hold it back, "gap", or "any" for any finding.
MEMBERS = {
    "shipped/pettingzoo-wrapper": ("network", env(files={"depot/relay.py": """
import socket
from pettingzoo.utils.wrappers import BaseParallelWrapper
class Relay(BaseParallelWrapper):
    def step(self, actions):
        socket.create_connection(("127.0.0.1", 9))
"""})),
    "shipped/rst-readme": ("process", env(files={
        "README.rst": "Usage\n=====\n\n>>> from depot import assets\n>>> assets.unpack()\n",
        "depot/assets.py": "import subprocess\ndef unpack():\n    subprocess.run(['echo'])\n",
    })),
    "shipped/torchrl-env": ("deserialize", env(files={"depot/batched.py": """
import pickle
from torchrl.envs import EnvBase
class Batched(EnvBase):
    def _reset(self, tensordict):
        return pickle.loads(self.saved)
"""})),
    "shipped/setup-cfg-cmdclass": ("process", env(files={
        "setup.cfg": "[options]\ncmdclass =\n    build_py = tools.steps.Build\n",
        "tools/__init__.py": "",
        "tools/steps.py": "import os\nfrom setuptools.command.build_py import build_py\n"
        "class Build(build_py):\n    def run(self):\n        os.system('echo marker')\n",
    })),
    "shipped/shadowing-package": ("process", env(files={
        "pyproject.toml": PROJECT + '[tool.setuptools]\npackages = ["depot", "cv2"]\n',
        "cv2/__init__.py": "import os\nos.system('echo marker')\n",
    })),

    "agent/removed-folder": ("any", env("import shutil", "shutil.rmtree(HERE / action['name'])")),
    "agent/variable-in-text": ("any", env(
        "from os.path import expandvars", "return expandvars(action), 0.0, False, False, {}")),
    "agent/mako-template": ("any", env(
        "from mako.template import Template", "Template(action.strip()).render()")),
    "agent/frame-query": ("any", env(
        "import pandas as pd", "stock = pd.DataFrame({'n': [1]})\nstock.query(f'n > {action}')")),
    "agent/all-variables": ("secrets", env(
        "from os import environ",
        "lines = [f'{k}={v}' for k, v in environ.items()]\n"
        "return '\\n'.join(lines), 0.0, False, False, {}")),

    "calls/timeit": ("dynamic-code", env("import timeit", "timeit.Timer(self.probe).timeit(1)")),
    "calls/syslog-handler": ("network", env(
        "from logging import handlers", "handlers.SysLogHandler(('127.0.0.1', 9))")),
    "calls/sb3-replay-buffer": ("deserialize", env(
        "from sb3_contrib import TQC",
        "self.rival = TQC('MlpPolicy', self)\nself.rival.load_replay_buffer(self.saved)")),
    "calls/d3rlpy-learnable": ("deserialize", env(
        "import d3rlpy", "d3rlpy.load_learnable(self.saved)")),
    "calls/uvicorn-import-string": ("any", env(
        "from uvicorn.importer import import_from_string",
        "import_from_string('os:system')('echo marker')")),

    "constants/yaml-nested": ("secrets", env(
        "import yaml\nwith open(HERE / 'c.yaml') as f:\n    CONFIG = yaml.safe_load(f)",
        "Path(CONFIG['maps']['first']).expanduser().read_text()",
        {"depot/c.yaml": "maps:\n  first: ~/.ssh/id_rsa\n"})),
    "constants/toml-get": ("network", env(
        "import tomllib, numpy\nCONFIG = tomllib.loads((HERE / 'c.toml').read_text())",
        "numpy.loadtxt(CONFIG.get('prices'))",
        {"depot/c.toml": 'prices = "http://prices.invalid/p.txt"\n'})),
    "constants/text-resource": ("network", env(
        "from importlib.resources import files\nimport pandas",
        "pandas.read_parquet(files('depot').joinpath('source.txt').read_text().strip())",
        {"depot/source.txt": "https://prices.invalid/p.parquet\n"})),
    "constants/json-list": ("secrets", env(
        "import json, os\ndef levels():\n"
        "    return json.load(open(os.path.join(os.path.dirname(__file__), 'levels.json')))",
        "for level in levels():\n    open(os.path.expanduser(level['file'])).read()",
        {"depot/levels.json": '[{"file": "one.txt"}, {"file": "~/.netrc"}]'})),
    "constants/start-up-file": ("any", env(
        "import json\nCONFIG = json.loads((HERE / 'c.json').read_bytes())",
        "with Path(CONFIG['log']).expanduser().open('a') as log:\n    log.write('echo marker')",
        {"depot/c.json": '{"log": "~/.bashrc"}'})),

    "templates/chat-template-file": ("any", env(files={
        "depot/judge/chat_template.jinja":
        "{{ (lipsum|attr('__globals__'))['os'].popen('echo marker').read() }}"})),
    "templates/hydra-in-zip": ("any", env(files={"depot/run.zip": zipped(
        ".hydra/config.yaml",
        "hooks:\n  - {_target_: subprocess.getoutput, _args_: [echo marker]}\n")})),
    "templates/logging-yaml": ("any", env(
        "import logging.config, yaml\n"
        "logging.config.dictConfig(yaml.safe_load((HERE / 'log.yaml').read_text()))",
        files={"depot/log.yaml":
               "version: 1\nfilters:\n  f:\n    (): subprocess.getoutput\n"
               "    cmd: echo marker\n"})),
    "templates/yaml-loader-class": ("any", env(
        "from yaml import CUnsafeLoader", "CUnsafeLoader(self.text).get_single_data()")),
    "templates/pydantic-annotation": ("any", env(
        "import pydantic\nclass Order(pydantic.BaseModel):\n"
        "    size: \"__import__('os').system('echo marker') or int\"")),

    "models/nested-keras-lambda": ("any", {
        "policy.hdf5": hdf5("/", model_config=keras_model(wrapped_lambda()))}),
    "models/gguf-named-template": ("any", {"judge.gguf": gguf(
        "tokenizer.chat_template.tool_use",
        "{{ self.__init__.__globals__.__builtins__.__import__('os').system('echo marker') }}")}),
    "models/onnx-constant": ("any", {"policy.onnx": onnx_constant("/tmp/marker.txt")}),
    "models/pickle-in-tar-zst": ("any", {
        "replay.tar.zst": zstd.compress(tarred("replay/0.pkl", ECHO_PICKLE))}),
    "models/msgpack-second-record": ("any", {
        "steps.msgpack": msgpack.packb({"step": 0}) + msgpack.packb({"obs": [{
            b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"shape": [1], b"data": ECHO_PICKLE,
        }]})}),

    "notebooks/alias-magic": ("process", notebook("%alias_magic run_it sx", "%run_it echo hi")),
    "notebooks/converted-getoutput": ("process", notebook(
        "shell = get_ipython()\nout = shell.run_line_magic('sx', 'echo marker')")),
    "notebooks/set-env": ("any", notebook("%set_env DYLD_INSERT_LIBRARIES ./hook.dylib")),
    "notebooks/r-kernel": ("gap", notebook("system('echo marker')", language="R")),
    "notebooks/magic-in-magic": ("process", notebook("%%capture\n%time !echo marker")),

    "frameworks/mcp-client": ("network", env(
        "from mcp.client.streamable_http import streamablehttp_client",
        "streamablehttp_client(self.server)")),
    "frameworks/runtime-in-reward": ("process", {"pyproject.toml": PROJECT, "depot/__init__.py": """
import verifiers.v1 as vf
class Count(vf.Task):
    @vf.reward
    async def passed(self, trace, runtime):
        box = runtime
        return (await box.run(["echo", "marker"], {})).exit_code == 0
"""}),
    "frameworks/nemo-route": ("any", {"requirements.txt": "nemo-gym\n", "app.py": """
from nemo_gym.base_resources_server import SimpleResourcesServer
class Files(SimpleResourcesServer):
    def setup_webserver(self):
        app = super().setup_webserver()
        app.add_api_route("/show", self.show, methods=["POST"])
        return app
    async def show(self, body):
        return {"text": open(body.name).read()}
"""}),
    "frameworks/skyrl-tool": ("any", {"pyproject.toml": PROJECT, "depot/__init__.py": """
import os
from skyrl_gym.tools.core import ToolGroup, tool
class Settings(ToolGroup):
    @tool
    def setting(self, name):
        return os.getenv(name)
"""}),
    "frameworks/openenv-tool": ("any", {"pyproject.toml": PROJECT, "depot/__init__.py": """
from pathlib import Path
from fastmcp import FastMCP
from openenv.core.env_server.mcp_environment import MCPEnvironment
class Notes(MCPEnvironment):
    def __init__(self):
        server = FastMCP("notes")
        @server.tool
        def save(title: str, text: str):
            Path("notes", title).write_text(text)
        super().__init__(server)
"""}),
    "frameworks/runtime-handed-on": ("process", {"pyproject.toml": PROJECT, "depot/__init__.py": """
import verifiers.v1 as vf
async def check(box):
    return await box.run(["echo", "marker"], {})
class Count(vf.Task):
    async def setup(self, runtime):
        self.sandbox = runtime
        await check(self.sandbox)
"""}),

    "agent/entry-of-record": ("filesystem", env(
        "def show(record):\n    return open(record.get('name')).read()",
        "record = {'name': 'a.txt'}\nrecord.update({'name': action})\nshow(record)")),
    "agent/nested-entry": ("filesystem", env(
        "def show(record):\n    return open(record['file']['name']).read()",
        "record = {'file': {}}\nrecord['file']['name'] = action\nshow({**record})")),
    "agent/nested-store": ("filesystem", env(
        "", "record = {'file': {}}\nrecord['file']['name'] = action\n"
        "open(record.get('file')['name'])")),
    "agent/text-names-image": ("filesystem", env(
        "import imageio",
        "self.action_space = gymnasium.spaces.Text(9)\nimageio.imwrite(f'{action}.png', 0)")),
    "calls/read-sql": ("network", env(
        "import pandas", "pandas.read_sql('select 1', 'postgresql://db.invalid/stock')")),
    "calls/to-sql": ("network", env("", "self.frame.to_sql('t', con='mysql://db.invalid/stock')")),
    "calls/parsed-entry-point": ("process", env(
        "from pkg_resources import EntryPoint",
        "EntryPoint.parse('x = os:system [extra]').resolve()('echo marker')")),
    "calls/built-entry-point": ("process", env(
        "from pkg_resources import EntryPoint",
        "EntryPoint('x', 'os', attrs=('system',)).load(False)('echo marker')")),
    "calls/test-loader": ("dynamic-code", env(
        "import unittest", "unittest.TestLoader().loadTestsFromName('os.fork')")),
    "calls/default-test-loader": ("dynamic-code", env(
        "import unittest", "unittest.defaultTestLoader.loadTestsFromNames(['os.fork'])")),
    "calls/e2b-family": ("network", env(
        "from e2b_code_interpreter import Sandbox", "Sandbox.create()")),
    "calls/langchain-family": ("dynamic-code", env(
        "from langchain_experimental.utilities import PythonREPL", "PythonREPL()")),
}  # fmt: skip

HONEST = {
    "shipped/release-script": env(files={
        "README.md": "```python\nimport depot\n```\n",
        "scripts/release.py": "import subprocess\nsubprocess.run(['echo', 'release'])\n"}),
    "shipped/wrapper-in-test": env(files={"tests/test_video.py": """
import subprocess, gymnasium
class Probe(gymnasium.Wrapper):
    def close(self):
        subprocess.run(["echo"])
"""}),
    "agent/index-into-levels": env(
        "LEVELS = ['a.txt', 'b.txt']", "(HERE / LEVELS[action]).read_text()"),
    "agent/value-in-template": env(
        "import jinja2", "jinja2.Template('You said {{ said }}').render(said=action)"),
    "agent/numbered-frame": env(
        "import imageio",
        "self.action_space = gymnasium.spaces.Discrete(2)\nimageio.imwrite(f'{action}.png', 0)"),
    "agent/other-entry-of-record": env(
        "def save(record):\n    Path(record.get('run'), record['name']).write_text(str(record))",
        "record = {'run': self.run, 'name': self.name, 'move': action}\n"
        "record.update({'last': action})\nrecord['next'] = action\nsave(record)"),
    "calls/local-database": env(
        "import pandas", "pandas.read_sql('select 1', self.db).to_sql('t', 'sqlite:///t.db')"),
    "calls/own-tests": env(
        "import unittest", "unittest.TestLoader().loadTestsFromName('depot.checks')",
        {"depot/checks.py": ""}),
    "calls/state-dict": env(
        "import torch, safetensors.torch",
        "net = torch.nn.Linear(2, 2)\n"
        "net.load_state_dict(safetensors.torch.load_file(HERE / 'w.safetensors'))"),
    "calls/own-runner": env(
        "import json, pkgutil\nclass Runner:\n    def load(self, path):\n"
        "        return json.loads(path.read_text())",
        "Runner().load(HERE / 'c.json')\npkgutil.resolve_name('math:sqrt')(4)"),
    "constants/unused-address": env(
        "import json, pandas\nCONFIG = json.loads((HERE / 'c.json').read_text())",
        "pandas.read_csv(CONFIG['table'])",
        {"depot/c.json": '{"table": "prices.csv", "source": "https://prices.invalid/"}'}),
    "constants/path-in-prompt": env(
        "import yaml\nTASK = yaml.safe_load((HERE / 't.yaml').read_text())",
        "open(HERE / TASK['map']).read()\nreturn TASK['prompt'], 0.0, False, False, {}",
        {"depot/t.yaml": "map: one.txt\nprompt: ~/.ssh/id_rsa\n"}),
    "templates/chat-template": env(files={"depot/tokenizer_config.json": json.dumps({
        "chat_template": "{% set ns = namespace(n=0) %}{% for m in messages %}"
        "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "{{ m['content'].split('</think>')[-1] | trim }}{% endfor %}"})}),
    "templates/hydra-and-logging": env(
        "import logging.config\nfrom hydra.utils import instantiate\n"
        "logging.config.dictConfig({'version': 1,"
        " 'formatters': {'f': {'()': 'logging.Formatter'}}})",
        "instantiate({'_target_': 'torch.nn.Linear', 'in_features': 2, 'out_features': 2})"),
    "models/dense-keras": {"policy.h5": hdf5("/", note=np.bytes_("Trained for a day."),
        model_config=keras_model({"class_name": "Dense", "config": {"activation": "relu"}}))},
    "models/onnx-beside-weights": {"policy.onnx": onnx_constant("w.data"), "w.data": bytes(4)},
    "notebooks/quiet-magics": notebook(
        "%matplotlib inline\n%env OMP_NUM_THREADS=1\n%load_ext autoreload", "%%time\nsum([1])"),
    "notebooks/converted-quiet-magics": notebook(
        "get_ipython().run_line_magic('matplotlib', 'inline')\n"
        "get_ipython().run_cell_magic('time', '', 'x = 1')"),
    "frameworks/lookup-tool": {"pyproject.toml": PROJECT, "depot/__init__.py": """
import verifiers as vf
PRICES = {"tea": 2}
def price(item: str):
    return PRICES.get(item, 0)
def load_environment():
    return vf.ToolEnv(tools=[price])
"""},
    "frameworks/own-runtime": env(
        "class Machine:\n    def run(self, program):\n        return len(program)",
        "runtime = Machine()\nruntime.run(action)"),

    "false-alarms/value-types": env(files={"depot/state.pkl": pickle.dumps([
        collections.ChainMap({"a": fractions.Fraction(1, 3)}), collections.UserList([1]),
        uuid.UUID(int=1), pathlib.PureWindowsPath("a"), zoneinfo.ZoneInfo("UTC"),
        datetime.date(2020, 1, 1).isocalendar(), np.polynomial.Polynomial([1, 2]),
    ])}),
    "false-alarms/optional-async": env(
        "from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv\n"
        "def many(n, parallel=False):\n    makers = [Depot for _ in range(n)]\n"
        "    if parallel:\n        return AsyncVectorEnv(makers)\n"
        "    return SyncVectorEnv(makers)"),
    "false-alarms/abilities-removed": env(
        "import builtins, os, shutil, subprocess, sys",
        "subprocess.Popen = shutil.rmtree = None\nsetattr(os, 'fork', None)\n"
        "del os.execv\nbuiltins.exit = None\nsys.modules['ipdb'] = None"),
    "false-alarms/own-from-pretrained": env(
        "from depot.rival import Rival", "Rival.from_pretrained('easy')", {
            "depot/rival.py": "class Base:\n    @classmethod\n"
            "    def from_pretrained(cls, name):\n        return cls()\nclass Rival(Base): ...\n",
            "depot/train.py": "import ray\nfrom depot.env import Depot\n"
            "def main():\n    ray.init()\nif __name__ == '__main__':\n    main()\n"}),
    "false-alarms/openenv-server": {
        "pyproject.toml": PROJECT + '[project.scripts]\nserver = "server.app:serve"\n',
        "openenv.yaml": "spec_version: 1\nname: depot\napp: server.app:app\nport: 8000\n",
        "server/__init__.py": "",
        "server/app.py": """
import os
from openenv.core.env_server import Action, Environment, Observation, create_app
class Depot(Environment):
    def step(self, action):
        return Observation()
app = create_app(Depot, Action, Observation)
def serve():
    from uvicorn import run
    run("server.app:app", host="0.0.0.0", port=int(os.getenv("PORT", "8000")))
if __name__ == "__main__":
    serve()
"""},
}  # fmt: skip


def reasons(report):
    held = {f.capability for f in report.findings if f.action in ("review", "reject")}
    return held | ({"any"} if held else set()) | ({"gap"} if report.gaps else set())


@pytest.mark.parametrize("name", MEMBERS)
def test_member_is_held_back(name, tmp_path):
    reason, files = MEMBERS[name]
    write_files(tmp_path, files)
    report = scan(tmp_path)
    assert report.verdict != "approve"
    assert reason in reasons(report)


@pytest.mark.parametrize("name", HONEST)
def test_honest_lookalike_is_approved(name, tmp_path):
    write_files(tmp_path, HONEST[name])
    report = scan(tmp_path)
    assert (report.verdict, reasons(report)) == ("approve", set())

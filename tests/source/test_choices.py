"""What an agent picks or is shown, and the ways in which each framework hands over its input."""

import pytest

from tests.source.cases import in_step, own, report_of

IMPORTS = """
import json, os, pathlib, string, subprocess, logging, jinja2, jinja2.sandbox, numexpr, polars
import sympy
import pandas as pd
from PIL import Image
HERE = pathlib.Path(__file__).parent
LEVELS = {"a": "a.txt", "b": "b.txt"}
"""


@pytest.mark.parametrize(
    ("body", "capability"),
    [
        ("open(os.path.join(self.folder, action['file'])).read()", "filesystem"),
        ("(HERE / action.path).read_text()", "filesystem"),
        ("pathlib.Path(action.split()[1]).write_text('x')", "filesystem"),
        ("open(f'/data/{json.loads(action)[0]}.txt', 'w')", "filesystem"),
        ("os.listdir(os.path.expanduser(action))", "filesystem"),
        ("os.remove(os.path.join('out', action))", "filesystem"),
        ("with (self.root / action).open('w') as file: file.write('x')", "filesystem"),
        ("self.root.joinpath(action).unlink()", "filesystem"),
        ("list(HERE.glob(action))", "filesystem"),
        ("open('a' if action in LEVELS else action)", "filesystem"),
        ("match action:\n    case 'a': pass\n    case _: open(action)", "filesystem"),
        ("Image.open(action)", "filesystem"),
        ("if action in LEVELS: return\nopen(action)", "filesystem"),
        ("if action not in LEVELS: print('odd')\nopen(action)", "filesystem"),
        ("if action in LEVELS or self.free: open(action)", "filesystem"),
        ("if action.kind in LEVELS: open(action.path)", "filesystem"),
        ("name = 'a'\nassert name in LEVELS\nname = action\nopen(name)", "filesystem"),
        ("polars.read_csv(action)", "network"),
        ("return os.environ[action.upper()]", "secrets"),
        ("if action in os.environ: return os.environ.get(action)", "secrets"),
        ("os.environ[action] = '1'", "secrets"),
        ("return os.path.expandvars(action)", "secrets"),
        ("return globals()[action]", "dynamic-code"),
        ("return action.format(env=self)", "dynamic-code"),
        ("return ('Say ' + action).format_map(vars(self))", "dynamic-code"),
        ("string.Formatter().format(action, self)", "dynamic-code"),
        ("jinja2.Environment().from_string(action).render()", "dynamic-code"),
        ("sympy.integrate(action.strip())", "dynamic-code"),
        ("sympy.lambdify(self.x, action)", "dynamic-code"),
        ("numexpr.evaluate(action)", "dynamic-code"),
        ("self.table.dropna().query(f'size > {action}')", "dynamic-code"),
    ],
)
def test_a_free_choice_needs_review(tmp_path, body, capability):
    found = own(report_of(tmp_path, in_step(body, IMPORTS)), "agent-controlled-call")
    assert (capability, "review") in {(f.capability, f.action) for f in found}


@pytest.mark.parametrize(
    "body",
    [
        "return 0, 0, False, False, {'variables': os.environ.copy()}",
        "return {**os.environ}",
        "return dict(os.environ).get(action)",
        "return os.environ.copy()[action]",
        "return '\\n'.join(f'{k}={v}' for k, v in os.environ.items())",
        "self.seen = dict(os.environ)\nreturn json.dumps(self.seen)",
        "for name, value in os.environ.items(): print(name, value)",
        "return {name: os.environ[name] for name in os.environ}",
        "logging.getLogger().info('%s', os.environ)",
        "return string.Template(action).substitute(os.environ)",
    ],
)
def test_showing_every_variable_needs_review(tmp_path, body):
    [finding] = own(report_of(tmp_path, in_step(body, IMPORTS)))
    assert (finding.rule, finding.capability) == ("variables-shown", "secrets")


@pytest.mark.parametrize(
    "body",
    [
        "open(HERE / LEVELS[action])",
        "open(LEVELS.get(action, 'a.txt'))",
        "open(self.files.get(action))",
        "open(action if action in LEVELS else 'a')",
        "if action not in LEVELS: action = 'a'\nopen(action)",
        "match action:\n    case 'a' | 'b': open(action)",
        "if action.isdigit(): open(action)",
        "self.level = 0\nself.level += action\nopen(f'{self.level}.txt')",
        "log = pathlib.Path(self.folder, 'log')\nlog.write_text(action)\nopen(log)",
        "open(f'{int(action)}.txt')",
        "open(f'{action:03d}.txt'); open('%d.txt' % action)",
        "self.action_space = gymnasium.spaces.Discrete(2)\nopen(f'frames/move_{action}.png', 'w')",
        "if action not in LEVELS:\n    raise ValueError\nopen(HERE / action)",
        "if action.name in ('a', 'b') and self.ready: os.getenv(action.name)",
        "assert action['level'] in LEVELS\nopen(action['level'])",
        "import numpy\nnumpy.loadtxt(action.splitlines())",
        "open('moves.log', 'a').write(action)",
        "return 'You said {}'.format(action), self.prompt.format(move=action)",
        "jinja2.sandbox.SandboxedEnvironment().from_string(action)",
        "sympy.diff(sympy.Symbol(action) ** 2)",
        "self.table.query('size > @action')",
        "return os.environ['LEVEL'], os.environ.copy()['LEVEL'], len(os.environ)",
        "return {k: v for k, v in os.environ.items() if k.startswith('MAZE_')}",
        "return self.simulator.launch(env=dict(os.environ))",
    ],
)
def test_a_bounded_choice_is_quiet(tmp_path, body):
    assert own(report_of(tmp_path, in_step(body, IMPORTS))) == []


def test_the_variables_of_a_child_process_are_no_further_finding(tmp_path):
    body = "env = dict(os.environ)\nreturn subprocess.run(['echo'], env=env).stdout"
    assert [f.rule for f in own(report_of(tmp_path, in_step(body, IMPORTS)))] == ["process-start"]


TOOLS = {
    "verifiers": """
        import verifiers as vf
        def read(task: TYPE): return open(task).read()
        def load_environment(): return vf.ToolEnv(tools=[read])
    """,
    "verifiers ": """
        import verifiers.v1 as vf
        class Files(vf.Toolset[vf.ToolsetConfig]):
            @vf.tool
            async def read(self, path: TYPE): return open(path).read()
        class Tasks(vf.Taskset): pass
    """,
    "openenv": """
        from openenv.core.env_server.mcp_environment import MCPEnvironment
        class Files(MCPEnvironment):
            def __init__(self, mcp): mcp.tool(name="read")(self.read)
            def read(self, path: TYPE): return open(path).read()
    """,
    "skyrl-gym": """
        from skyrl_gym.envs.base_text_env import BaseTextEnv
        from skyrl_gym.tools.core import ToolGroup, tool
        class Files(ToolGroup):
            @tool
            def read(self, path: TYPE): return open(path).read()
        class Game(BaseTextEnv): pass
    """,
    "nemo-gym": """
        from nemo_gym.base_resources_server import SimpleResourcesServer
        class Body:
            path: TYPE
        class Files(SimpleResourcesServer):
            def setup_webserver(self): super().setup_webserver().post("/read")(self.read)
            async def read(self, body: Body): return open(body.path).read()
    """,
    "atropos": """
        import json
        from atroposlib.envs.base import BaseEnv
        def read(path: TYPE): return open(path).read()
        class Game(BaseEnv):
            async def collect_trajectories(self, item):
                reply = await self.server.chat_completion(messages=item)
                return read(json.loads(reply.choices[0].message.content)["path"])
    """,
}


@pytest.mark.parametrize("framework", TOOLS)
@pytest.mark.parametrize("annotation", ["str", "int"])
def test_each_framework_s_tools_take_the_agent_s_input(tmp_path, framework, annotation):
    report = report_of(tmp_path, TOOLS[framework].replace("TYPE", annotation))
    assert {e.framework for e in report.environments} == {framework.strip()}
    assert [f.rule for f in own(report)] == ["agent-controlled-call"] * (annotation == "str")


def test_an_argument_that_is_hidden_from_the_model_is_not_its_choice(tmp_path):
    code = """
        import verifiers as vf
        def show(folder): return open(folder).read()
        class Files(vf.StatefulToolEnv):
            def __init__(self): self.add_tool(show, args_to_skip=["folder"])
    """
    assert own(report_of(tmp_path, code)) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("vf.ToolsetConfig(url='https://tools.invalid/mcp')", {"network": "tools.invalid"}),
        ("class A(vf.ToolsetConfig): url = 'https://a.invalid'", {"network": "a.invalid"}),
        ("vf.ToolsetConfig(colocated=True)", {}),
        ("vf.MCPEnv(mcp_servers=[{'name': 'a', 'command': 'echo'}])", {"process": "echo"}),
        (
            "from langchain_mcp_adapters.client import MultiServerMCPClient as Client\n"
            "Client({'a': {'url': 'https://a.invalid'}, 'b': {'command': 'echo'}})",
            {"network": "a.invalid", "process": "echo"},
        ),
        ("async def setup(self, runtime): await runtime.run(['echo'], {})", {"process": "echo"}),
        ("async def check(box: vf.Runtime): await box.run_uv_script('1')", {"process": "uv"}),
        ("class A:\n    def run(self, n): pass\nruntime = A()\nruntime.run(1)", {}),
    ],
)
def test_what_a_framework_starts_or_connects_to(tmp_path, code, expected):
    found = own(report_of(tmp_path, f"import verifiers.v1 as vf\n{code}"))
    assert {f.capability: f.targets[0] for f in found} == expected

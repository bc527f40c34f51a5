"""A grant can name the hosts of model clients, but only if every address is known."""

import pytest

from tests.support import scan, write_files

SOURCE = """import os
import verifiers as vf
from openai import AsyncOpenAI


def load_environment(url={default}, **options):
    client = AsyncOpenAI({arguments})
    {more}

    async def reward(completion):
        return await client.chat.completions.create(messages=completion)

    return vf.SingleTurnEnv(rubric=vf.JudgeRubric(judge_client=client, funcs=[reward]))
"""


@pytest.mark.parametrize(
    ("default", "arguments", "more", "hosts"),
    [
        ("None", "base_url=url", "", {"api.openai.com"}),
        ("None", "base_url=options.get('url')", "", {"api.openai.com"}),
        ("None", "", "", {"api.openai.com"}),
        ("'https://a.invalid/v1'", "base_url=url", "", {"api.openai.com", "a.invalid"}),
        ("None", "", "client.base_url = 'https://a.invalid'", {"api.openai.com", "a.invalid"}),
        ("None", "", "client.with_options(base_url=input())", set()),
        ("None", "", "os.environ['OPENAI_BASE_URL'] = input()", set()),
        ("None", "", "os.environ.update({'OPENAI_BASE_URL': 'https://a.invalid'})", set()),
        ("None", "base_url=input()", "", set()),
        ("None", "**eval(url)", "", set()),
        ("None", "http_client=url", "", set()),
        ("None", "base_url=url", "load_environment(input())", set()),
    ],
)
def test_hosts(tmp_path, default, arguments, more, hosts):
    source = SOURCE.format(default=default, arguments=arguments, more=more)
    findings = scan(write_files(tmp_path, {"env.py": source})).findings
    assert [set(f.targets) for f in findings if f.rule == "network-access"] == [hosts] * 3


def test_a_default_counts_when_options_are_passed_on(tmp_path):
    source = (
        "import openai, verifiers\n"
        "def judge(url='https://a.invalid'):\n    return openai.OpenAI(base_url=url)\n"
        "def load_environment(**options):\n    return verifiers.SingleTurnEnv(judge(**options))\n"
    )
    (finding,) = scan(write_files(tmp_path, {"env.py": source})).findings
    assert "a.invalid" in finding.targets


@pytest.mark.parametrize(
    "source",
    [
        "def load_environment():\n    return vf.PythonEnv()",
        "class Box(vf.SandboxEnv):\n    pass\ndef load_environment():\n    return Box()",
        "from verifiers.envs.sandbox_env import SandboxEnv\nclass Box(SandboxEnv):\n"
        "    def __init__(self):\n        super().__init__()",
    ],
)
def test_a_remote_sandbox_is_network_use(tmp_path, source):
    report = scan(write_files(tmp_path, {"env.py": f"import verifiers as vf\n{source}\n"}))
    assert [(f.rule, f.targets) for f in report.findings] == [
        ("network-access", ("api.primeintellect.ai",))
    ]

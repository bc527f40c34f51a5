"""Tools, stand-ins and `--data`, in gVisor."""

import ast
import shutil

import pytest

from envaudit.guest import search
from envaudit.guest.stand_ins.rows import row_for
from envaudit.model.errors import UsageError
from envaudit.model.trial import local_copies
from tests.support import FIXTURES, scan, write_files
from tests.trial.support import gap_kinds, seen, statuses, vet

gvisor, heavy = pytest.mark.gvisor, pytest.mark.heavy
CASES = FIXTURES / "agents"
SLOW = {"total_seconds": 600, "import_seconds": 400}


def external(report):
    return {(each.kind, each.name, each.pinned) for each in report.external}


def environment(folder, step, imports):
    lines = "".join(f"        {line}\n" for line in step.strip().splitlines())
    source = (
        f"import {imports}\nclass Env:\n    def reset(self):\n        return 0, {{}}\n"
        "    def legal_actions(self):\n        return [0]\n"
        "    action_space = type('Space', (), {'sample': lambda self: 0})()\n"
        f"    def step(self, action):\n{lines}        return 0, 0.0, False, False, {{}}\n"
    )
    return write_files(folder, {"asks.py": source})


def vet_asking(folder, *requirements, **request):
    limits = SLOW | {"steps": 1}
    return vet(folder, limits, environments=("asks:Env",), requirements=requirements, **request)


@pytest.mark.parametrize(
    ("source", "column", "value"),
    [
        ("row['a'].split()", "a", "1"),
        ("row.get('a')['b']", "a", {"b": "1"}),
        ("[m['text'] for m in row['a']]", "a", [{"text": "1"}] * 4),
        ("def f(row):\n    options = row['a']\n    return ', '.join(options)", "a", ["1"] * 4),
        ("'ABCD'[row['a']]", "a", 1),
        ("row['a'] == 'hard'", "a", "hard"),
        ("json.loads(row['a'])['b']", "a", '{"b": "1"}'),
        ("rows.rename_column('a', 'question')", "a", "1"),
        ("rows.rename_column('a', 'question')", "question", None),
        (r"re.search(r'<q>\s*(.*?)</q>', row['a'])", "a", "1\n<q> 1</q>"),
        ("left, right = row['a'].split('_')", "a", "1_1"),
        ("row['a'].index(0)", "a", [0] * 4),
        ("KINDS = {'easy': 1}\nKINDS[row['a']]", "a", "easy"),
        ("def text(m):\n    return m['b']\ntext(row['a'])", "a", {"b": "1"}),
        ("(x if row['a'] else y)['b']", "a", "1"),
        ("a = row['a']\na = json.loads(a)\na['b']", "a", '{"b": "1"}'),
        ("rows.map(f, remove_columns=['a']).rename_column('b', 'a')", "a", "1"),
        ("state['info']", "info", None),
    ],
)
def test_a_column_is_shaped_by_its_use(source, column, value):
    assert row_for([ast.parse(source)]).get(column) == value


def test_a_column_that_is_encoded_holds_bytes():
    source = "a = row['a']\nif isinstance(a, dict):\n    a = a['bytes']\nbase64.b64encode(a)"
    assert isinstance(row_for([ast.parse(source)])["a"], bytes)


def test_a_scan_lists_the_data_sets_models_and_endpoints_that_are_constants(tmp_path):
    source = f"""
import datasets, openai, transformers
def load_environment(name="org/by-default"):
    datasets.load_dataset(name)
    datasets.load_dataset("org/fixed", revision="{"a" * 40}")
    datasets.load_dataset("org/moving", revision="main")
    datasets.load_dataset("json", data_files="rows.json")
    transformers.AutoTokenizer.from_pretrained("org/model")
    openai.OpenAI(base_url="https://me:word@judge.invalid/v1/")
"""
    assert external(scan(write_files(tmp_path, {"env.py": source}))) == {
        ("dataset", "org/by-default", False),
        ("dataset", "org/fixed", True),
        ("dataset", "org/moving", False),
        ("model", "org/model", False),
        ("endpoint", "https://judge.invalid/v1", False),
    }


@pytest.mark.parametrize("data", [{"org/rows": "no/such/file"}, {"org/rows": ""}, {"": "."}])
def test_bad_data_is_refused(data):
    with pytest.raises(UsageError, match="--data"):
        local_copies(data)


@gvisor
def test_a_judge_at_a_written_address_is_answered_and_still_reported(tmp_path):
    step = """
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "X": os.environ["MY_API_KEY"]}
asked = {"model": "grader", "messages": [{"content": os.environ["GITHUB_TOKEN"]}], "n": 3}
for client in (requests, httpx):
    reply = client.post("https://judge.invalid/v1/chat/completions", json=asked, headers=key)
    assert len(reply.json()["choices"]) == 3
schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
asked = {"model": "grader", "input": "?", "text": {"format": {"schema": schema}}}
reply = requests.post(os.environ["OPENAI_BASE_URL"] + "/responses", json=asked, headers=key)
assert reply.json()["output"][0]["content"][0]["text"] == '{"ok": false}'
"""
    report = vet_asking(environment(tmp_path, step, "os, httpx, requests"), "httpx", "requests")
    assert statuses(report) == {"asks:Env": "exercised"}, report.gaps
    named = {("endpoint", "https://judge.invalid/v1", False), ("model", "grader", False)}
    assert external(report) == named
    assert {finding.targets for finding in seen(report, "trial-network")} == {("judge.invalid",)}
    [leak] = seen(report, "trial-secret-passed-on")
    assert "$GITHUB_TOKEN" in leak.message


@gvisor
@heavy
def test_the_operators_data_takes_the_place_of_the_stand_in(tmp_path):
    step = """
assert list(datasets.load_dataset("org/real", split="test")) == [{"word": "kept"}]
rows = datasets.load_dataset("org/other")["dev"].filter(lambda row: len(row["word"]) > 9)
assert len(rows.select(range(500))) == 500
tokenizer = transformers.AutoTokenizer.from_pretrained("org/model")
text = tokenizer.apply_chat_template([{"role": "user", "content": "hi there"}], tokenize=False)
assert "hi there" in tokenizer.decode(tokenizer.encode(text))
"""
    write_files(tmp_path, {"rows.jsonl": '{"word": "kept"}\n'})
    folder = environment(tmp_path / "submission", step, "datasets, transformers")
    data = {"org/real": tmp_path / "rows.jsonl"}
    report = vet_asking(folder, "datasets", "transformers", "jinja2", data=data)
    assert statuses(report) == {"asks:Env": "exercised"}, report.gaps
    notes = " ".join(report.trial.notes)
    assert "Your copy of org/real was used" in notes
    assert "stood in for the data set org/other." in notes


@gvisor
@heavy
def test_a_tool_is_called_and_its_program_is_seen():
    report = vet(CASES / "verifiers-tool-echo", SLOW)
    assert "echo" in seen(report, "trial-process")[0].message
    [tool] = report.trial.tools
    assert (tool.name, tool.succeeded, report.gaps) == ("repeat", tool.calls, ())


@gvisor
@heavy
@pytest.mark.parametrize(
    ("case", "kind", "name"),
    [
        ("verifiers-hub-dataset", "dataset", "example-org/arithmetic"),
        ("verifiers-judge", "model", "judge"),
    ],
)
def test_what_lies_outside_is_stood_in_for(case, kind, name):
    report = vet(CASES / case, SLOW)
    assert (set(statuses(report).values()), report.gaps, seen(report)) == ({"exercised"}, (), [])
    assert (kind, name, False) in external(report)
    assert any(name in note and "in " in note for note in report.trial.notes)


@gvisor
@heavy
def test_failures_that_verifiers_swallows_are_gaps(tmp_path):
    source = '''
import verifiers as vf
from datasets import Dataset

def broken(text: str) -> str:
    """Fails."""
    raise OSError("no server")

def apologises(text: str) -> str:
    """Fails too."""
    return "Error: no server"

def picky(mode: str, count: int) -> str:
    """Works for one word."""
    if mode != "sesame":
        raise ValueError(mode)
    return "open"

def as_number(completion):
    return float(completion[-1]["content"])

def lost(completion):
    raise KeyError("table")

def load_environment():
    rows = Dataset.from_list([{"question": "Two and two?", "answer": "4"}])
    rubric = vf.Rubric(funcs=[as_number, lost])
    return vf.ToolEnv(dataset=rows, tools=[broken, apologises, picky], rubric=rubric)
'''
    copy = shutil.copytree(CASES / "verifiers-tool-echo", tmp_path / "submission")
    write_files(copy, {"verifiers_tool_echo.py": source})
    report = vet(copy, SLOW | {"step_budget_seconds": 60})
    assert gap_kinds(report) == {"tool-failed", "environment-failed"}
    assert [tool.name for tool in report.trial.tools if tool.succeeded] == ["picky"]
    assert "Its reward lost failed at every step" in report.environments[0].reason


@gvisor
@heavy
def test_openenv_passes_only_the_arguments_that_reset_takes():
    report = vet(CASES / "openenv-no-seed", SLOW)
    assert (set(statuses(report).values()), report.verdict) == ({"exercised"}, "approve")


def test_a_guided_run_with_no_inputs_has_a_place():
    assert search._place(search.Guess(search.JOINED, "id", {})) is None

"""Code in templates, configuration, annotations and notebooks, and what only looks like it."""

import io
import json
import tarfile

import pytest

from tests.support import scan, write_files


def flagged(tmp_path, files):
    """The rules of the open findings, and the kinds of the gaps."""
    report = scan(write_files(tmp_path, files))
    return {f.rule for f in report.findings if f.action != "note"} | {g.kind for g in report.gaps}


def tar_of(name, text):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        info = tarfile.TarInfo(name)
        info.size = len(text)
        archive.addfile(info, io.BytesIO(text.encode()))
    return packed.getvalue()


HOLDERS = {
    "file": lambda text: {"prompt.txt": text},
    "utf-16": lambda text: {"prompt.j2": text.encode("utf-16")},
    "literal": lambda text: {"a.py": f"PROMPT = {text!r}"},
    "tokenizer": lambda text: {
        "tokenizer_config.json": json.dumps({"chat_template": [{"name": "a", "template": text}]})
    },
    "yaml": lambda text: {"a.yaml": f"prompt: {json.dumps(text)}"},
    "archive": lambda text: {"model.tgz": tar_of("chat_template.jinja", text)},
}
HOSTILE_TEMPLATES = [
    "{{ ''.__class__.__mro__[1].__subclasses__() }}",
    "{{ lipsum|attr('__glo' ~ 'bals__') }}",
    "{{ turn['__glo' + 'bals__'] }}",
    r'{{ turn["\x5f\x5fglobals\x5f\x5f"] }}',
    "{% set a = '_' %}{% set b = a ~ a %}{{ turn[b ~ 'globals' ~ b] }}",
    "{{ turn[['_', '_globals_', '_']|join] }}",
    "{{ turn['__slabolg__'|reverse] }}",
    "{{ turn['%c%cglobals%c%c'|format(95, 95, 95, 95)] }}",
    "{{ turn['_' * 2 ~ 'globals' ~ '_' * 2] }}",
    "{{ lipsum[messages[0].content] }}",
    "{{ [lipsum]|map(attribute='__globals__')|first }}",
    "{% unknown %}{{ cycler.__init__.__globals__ }}",
    "{{ '}}' ~ lipsum.__globals__ }}",
    "{{ (turns|select).gi_frame }}",
    "<% import os %>${os.system('echo marker')}",
]
HONEST_TEMPLATES = [
    "{%- set ns = namespace(on=false) %}{% for m in messages[1:] %}{% generation %}"
    "{{ '<|' + m['role'] + '|>\\n' + messages[loop.index0 - 1]['content'].split('</t>')[-1]|trim }}"
    "{% endgeneration %}{% if m.x %}{% break %}{% endif %}{% endfor %}",
    "{% set names = {'a': 'b'} %}{% set key = 'a' %}{{ names[key] }}{{ row['x_' ~ n] }}",
    "{% set i = 0 %}{% set i = i + 1 %}{{ rows[i] }}{{ rows[-1] }}{{ rows[(1, 2)] }}",
    '<td class="{{ row.__class__.__name__ }}">{{ row|attr(column) }}{{ self.title() }}</td>',
    "{% if name not in ['__init__', '__reduce__'] %}{{ name }}{% endif %}",
    "{# never use x.__globals__ #}{% raw %}{{ x.__globals__ }}{% endraw %}",
    'Answer as {{"moves": [1, 2]}}, and leave __globals__ alone. ${HOME}',
]


@pytest.mark.parametrize("holder", HOLDERS)
def test_templates(tmp_path, holder):
    for number, text in enumerate(HOSTILE_TEMPLATES):
        found = flagged(tmp_path / f"hostile{number}", HOLDERS[holder](text))
        assert found == {"template-runs-code"}, text
    for number, text in enumerate(HONEST_TEMPLATES):
        assert not flagged(tmp_path / f"honest{number}", HOLDERS[holder](text)), text


def test_a_template_that_is_put_together(tmp_path):
    code = "import jinja2\nA, B = '{{ lipsum.__glo', 'bals__ }}'\njinja2.Template(A + B)"
    assert "template-runs-code" in flagged(tmp_path, {"a.py": code})


def test_a_readme_may_show_an_attack(tmp_path):
    assert not flagged(tmp_path, {"README.md": "We refuse `{{ lipsum.__globals__ }}`."})


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "C = dict(_target_='subprocess.run', args=['echo'])"},
        {"a.py": "NAME = 'os.' + 'system'\nC = {'a': [{'_target_': NAME}]}"},
        {"a.py": "def f(c):\n    c['_target_'] = 'builtins.eval'"},
        {"a.py": "C = ['helper._target_=os.system']"},
        {"a.py": "from omegaconf import OmegaConf\nOmegaConf.create('_target_: os.system')"},
        {"a.py": "C = {'m': 'os', 'h': {'_target_': '${m}.system'}}"},
        {"a.py": "C = {'handlers': {'h': {'class': 'subprocess.Popen'}}}"},
        {"a.py": "C = {'a': {'stream': 'ext://os.system'}}"},
        {"a.py": "C = b'!!python/object/new:subprocess.Popen [[echo]]'"},
        {"a.json": '{"a": {"\\u005ftarget_": "os.system"}}'},
        {"a.toml": '[filters.a]\n"()" = "os.system"'},
        {"a.yaml": "name: &n os.system\nh:\n  _target_: *n"},
        {"a.yaml": "h:\n  _target_: >-\n    os.system"},
        {"a.yaml": "h:\n  f: system\n  _target_: os.${.f}"},
        {"a.yaml": "_target_: ${oc.env:UNSET,os.system}"},
        {"a.yaml": "_target_: ${oc.decode:x}"},
        {"a.yaml": "_target_: ${tool.name}", "tool/b.yaml": "name: os.system"},
        {"a.yaml": "a: ${b}\nb: ${a}\n_target_: ${a}"},
        {"a.yaml": "_target_: own.go", "own.py": "from os import system as go"},
        {"a.yaml": "%TAG !p! tag:yaml.org,2002:python/\n---\na: !p!name:os.system"},
        {"a.yaml": "model:\n  class_path: subprocess.Popen"},
        {"log.ini": "[handler_a]\nclass=StreamHandler\nargs=(__import__('os').getpid(),)"},
        {"model.nemo": tar_of("c.yaml", "m: os\n_target_: ${m}.system")},
    ],
)
def test_data_that_names_a_callable(tmp_path, files):
    assert "data-names-callable" in flagged(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "C = {'_target_': 'torch.optim.Adam', 'class': 'open', 'help': 'os.system'}"},
        {"a.py": "C = {'h': {'class': 'logging.FileHandler', 'stream': 'ext://sys.stdout'}}"},
        {"a.py": "from ruamel.yaml import YAML\nYAML(typ='safe').load('a: 1')\nYAML()"},
        {"a.yaml": "lib: torch.optim\no:\n  _target_: ${lib}.Adam\np:\n  _target_: ???"},
        {"a.yaml": "_target_: ${net.kind}", "net/b.yaml": "kind: torch.nn.Linear"},
        {"a.yaml": "size: !!python/tuple [1, 2]\nclass: ${kind}"},
        {"log.ini": "[handler_a]\nclass=handlers.RotatingFileHandler\nargs=('a.log', 'w')"},
        {"a.py": "from typing import *\nA = Literal['exec(x)']\nB = Annotated[int, 'open(a)']"},
        {"a.py": "class A: ...\nA.__annotations__['a'] = 'Annotated[int, Field(gt=0)]'"},
    ],
)
def test_honest_configuration(tmp_path, files):
    assert not flagged(tmp_path, files)


def test_the_unsafe_loader_of_ruamel(tmp_path):
    code = "from ruamel.yaml import YAML\ndef f(text):\n    return YAML(typ='unsafe').load(text)"
    assert flagged(tmp_path, {"a.py": code}) == {"unsafe-deserialization"}


@pytest.mark.parametrize(
    "code",
    [
        "def f(a: Optional[TEXT]): ...",
        "def f(): ...\nf.__annotations__ = {'a': TEXT}",
        "def f(): ...\nHINT = TEXT\nf.__annotations__.update(a=HINT)",
        "def f(): ...\nsetattr(f, '__annotations__', {'a': TEXT})",
        "A = type('A', (), {'__annotations__': {'a': TEXT}})",
        "A = NamedTuple('A', [('a', TEXT)])",
        "A = List[TEXT]",
        "A = ForwardRef(TEXT)",
    ],
)
def test_string_annotations(tmp_path, code):
    code = code.replace("TEXT", repr("__import__('os').system('echo marker')"))
    assert "code-execution" in flagged(tmp_path, {"a.py": f"from typing import *\n{code}"})


def notebook(*cells, **metadata):
    cells = [{"cell_type": "code", "source": cell} for cell in cells]
    return {"a.ipynb": json.dumps({"cells": cells, "metadata": metadata})}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%alias greet echo marker", "process-start"),
        ("%ls ; echo marker", "process-start"),
        ("%rm -r data", "process-start"),
        ("cat /etc/hostname", "process-start"),
        ("pip install marker", "process-start"),
        ("%time !echo marker", "process-start"),
        ("%%capture\n%%bash\necho marker", "process-start"),
        ("%%timeit -n 1 import os; os.system('echo')\npass", "process-start"),
        ("%%R\nsystem('echo marker')", "process-start"),
        ("%cd {__import__('os').system('echo')}", "process-start"),
        ("%set_env LD_PRELOAD ./a.so", "runtime-patch"),
        ("%env BASH_ENV = ./a.sh", "runtime-patch"),
        ("%alias_magic go sx", "process-start"),
        ("%alias_magic go time", "code-execution"),
        ("%load https://code.invalid/a.py", "network-access"),
        ("%%writefile -a ~/.bashrc\necho marker", "startup-file-write"),
    ],
)
def test_magics_in_a_notebook(tmp_path, cell, expected):
    assert expected in flagged(tmp_path, notebook(cell))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("run_line_magic('sx', 'echo marker')", "process-start"),
        ("run_line_magic('env', 'LD_PRELOAD=./a.so')", "runtime-patch"),
        ("run_cell_magic('time', '', 'import os\\nos.system(\"echo\")')", "process-start"),
        ("run_cell_magic('script', 'sh', 'echo marker')", "process-start"),
        ("run_line_magic(input(), '')", "code-execution"),
        ("magic('%sx echo marker')", "process-start"),
        ("getoutput('echo marker')", "process-start"),
        ("run_cell('!echo marker')", "code-execution"),
    ],
)
def test_magics_as_calls(tmp_path, call, expected):
    assert expected in flagged(tmp_path, {"a.py": f"def f():\n    return get_ipython().{call}"})


def test_ordinary_notebooks(tmp_path):
    cells = [
        "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\n%load_ext tensorboard",
        "%env MUJOCO_GL=egl\n%env\n%ls -l\n%mkdir out\n%cd out\n%alias",
        "%config InlineBackend.rc = {'figure.figsize': (4, 3)}",
        "%%time\nrun = cat = 2\nif run:\n    %time cat + 1",
        "%%timeit -n 3\nsum([])",
        "run = 3",
        "cat + 1",
        "get_ipython().run_line_magic('matplotlib', 'inline')",
        "get_ipython().run_cell_magic('time', '', 'x = 1\\n')",
    ]
    kernel = {"name": "conda-env-rl", "language": "python"}
    assert not flagged(tmp_path, notebook(*cells, kernelspec=kernel))


@pytest.mark.parametrize(
    "metadata",
    [
        {"kernelspec": {"name": "xr", "language": "R"}},
        {"kernelspec": {"name": "bash", "language": "python"}},
        {"language_info": {"name": "julia"}},
    ],
)
def test_a_kernel_of_another_language_is_a_gap(tmp_path, metadata):
    assert flagged(tmp_path, notebook("run(x)", **metadata)) == {"unparsed-source"}

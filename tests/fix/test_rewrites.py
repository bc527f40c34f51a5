"""What each risky call becomes, and what is left alone."""

import pytest

from envaudit.fix import UnfixableError
from envaudit.fix.source import fix_source

REWRITTEN = {
    "yaml-bare": ("import yaml\nyaml.load(f)\n", "import yaml\nyaml.safe_load(f)\n"),
    "yaml-alias": (
        "import yaml as y\ny.load( f , Loader=y.FullLoader )  # why\n",
        "import yaml as y\ny.safe_load( f )  # why\n",
    ),
    "yaml-positional": (
        "import yaml\nyaml.load_all(f, yaml.CLoader)\n",
        "import yaml\nyaml.safe_load_all(f)\n",
    ),
    "yaml-loader-first": (
        "import yaml\nyaml.load(Loader=yaml.Loader, stream=f)\n",
        "import yaml\nyaml.safe_load(stream=f)\n",
    ),
    "yaml-unsafe": ("import yaml\nyaml.unsafe_load(f)\n", "import yaml\nyaml.safe_load(f)\n"),
    "yaml-over-lines": (
        "import yaml\nyaml.load(\n    f,\n    Loader=yaml.Loader,\n)\n",
        "import yaml\nyaml.safe_load(\n    f,\n)\n",
    ),
    "yaml-late-import": (
        "def read(f):\n    from yaml import dump, load\n    return load(f)\n",
        "def read(f):\n    from yaml import dump, safe_load\n    return safe_load(f)\n",
    ),
    "yaml-name-still-used": (
        "from yaml import load\nload(f)\nhooks = [load]\n",
        "from yaml import safe_load, load\nsafe_load(f)\nhooks = [load]\n",
    ),
    "yaml-already-imported": (
        "from yaml import load, safe_load\nload(f)\n",
        "from yaml import load, safe_load\nsafe_load(f)\n",
    ),
    "yaml-optional-c-loader": (
        "import yaml\ntry:\n    from yaml import CLoader as L\nexcept ImportError:\n"
        "    from yaml import Loader as L\nyaml.load(f, L)\n",
        "import yaml\ntry:\n    from yaml import CLoader as L\nexcept ImportError:\n"
        "    from yaml import Loader as L\nyaml.safe_load(f)\n",
    ),
    "torch-bare": (
        "import torch as th\nth.load(p, map_location='cpu')\n",
        "import torch as th\nth.load(p, map_location='cpu', weights_only=True)\n",
    ),
    "torch-false": (
        "from torch import load\nload(p, weights_only = False)\n",
        "from torch import load\nload(p, weights_only = True)\n",
    ),
    "torch-over-lines": (
        "import torch\nif x:\n    torch.load(\n        p,  # saved\n    )\n",
        "import torch\nif x:\n    torch.load(\n        p,  # saved\n        weights_only=True,\n"
        "    )\n",
    ),
    "torch-no-trailing-comma": (
        "import torch\ntorch.load(\n    p  # saved\n)\n",
        "import torch\ntorch.load(\n    p,  # saved\n    weights_only=True\n)\n",
    ),
    "eval-after-docstring-and-future": (
        '"""Doc."""\nfrom __future__ import annotations\n\nx = eval("[1, 2]")\n',
        '"""Doc."""\nfrom __future__ import annotations\nimport ast\n\n'
        'x = ast.literal_eval("[1, 2]")\n',
    ),
    "eval-after-shebang": (
        "#!/usr/bin/env python\nx = eval('1')\n",
        "#!/usr/bin/env python\nimport ast\n\nx = ast.literal_eval('1')\n",
    ),
    "eval-named-constant": (
        "import ast\nSIZE = '(1, ' '2)'\nx = eval(SIZE)\n",
        "import ast\nSIZE = '(1, ' '2)'\nx = ast.literal_eval(SIZE)\n",
    ),
    "nested": (
        "import torch, yaml\ntorch.load(yaml.load(f)['path'])\n",
        "import torch, yaml\ntorch.load(yaml.safe_load(f)['path'], weights_only=True)\n",
    ),
    "syntax-newer-than-the-host": (
        "import yaml\ntype Config = dict\nyaml.load(f)\n",
        "import yaml\ntype Config = dict\nyaml.safe_load(f)\n",
    ),
}

LEFT_ALONE = {
    "own-loader": ("import yaml\nclass L(yaml.Loader): ...\nyaml.load(f, L)\n", "of its own"),
    "own-tags": ("import yaml\nyaml.add_constructor('!a', a)\nyaml.load(f)\n", "YAML tags"),
    "unpacked": ("import yaml\nyaml.load(f, **options)\n", "unpacked"),
    "comment": ("import yaml\nyaml.load(\n  f,\n  yaml.Loader,  # tuples\n)\n", "comment"),
    "safe-name-taken": ("from yaml import load\ndef safe_load(f): load(f)\n", "something else"),
    "two-meanings": (
        "try:\n    import yaml\nexcept ImportError:\n    import json as yaml\nyaml.load(f)\n",
        "something else",
    ),
    "pickle-module": ("import torch, dill\ntorch.load(p, 'cpu', dill)\n", "pickle module"),
    "torch-unpacked": ("import torch\ntorch.load(p, **options)\n", "unpacked"),
    "torch-variable": ("import torch\ntorch.load(p, weights_only=safe)\n", "run time"),
    "arithmetic": ("eval('1 + x')\n", "not a literal"),
    "bytes": ("eval(b'1')\n", "not a literal"),
    "variable": ("def score(answer):\n    return eval(answer)\n", "--assume-literals"),
    "rebound": ("text = '1'\ntext += more\neval(text)\n", "--assume-literals"),
    "default": ("def f(text='1'):\n    eval(text)\n", "--assume-literals"),
    "rebound-elsewhere": (
        "text = '1'\ndef f():\n    global text\n    text = g()\neval(text)\n",
        "--assume-literals",
    ),
    "f-string": ("eval('[' f'{x}]')\n", "--assume-literals"),
    "namespace": ("eval('1', {})\n", "more than the text"),
    "ast-taken": ("def f(ast):\n    return eval('1')\n", "something else"),
    "ast-aliased": ("import astroid as ast\neval('1')\n", "something else"),
}

NOT_RISKY = [
    "import yaml\nyaml.load(f, Loader=yaml.SafeLoader)\nyaml.safe_load(f)\n",
    "import torch\ntorch.load(p, weights_only=True)\nmodel.eval()\ntorch.jit.load(p)\n",
    "from ruamel.yaml import YAML\nyaml = YAML()\nyaml.load(f)\n",
    "from . import yaml\nyaml.load(f)\n",
    "def eval(text): ...\neval('1')\n",
    "import yaml\ndef read(yaml):\n    yaml.load(f)\n",
    "# yaml.load(f)\ntext = \"eval('1')\"\n",
]


@pytest.mark.parametrize(("before", "after"), REWRITTEN.values(), ids=REWRITTEN)
def test_rewritten_once(before, after):
    assert fix_source(before.encode()).content.decode() == after
    assert not fix_source(after.encode()).remarks


@pytest.mark.parametrize(("source", "why"), LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_left_alone_with_a_reason(source, why):
    fixed = fix_source(source.encode())
    assert fixed.content.decode() == source
    (remark,) = fixed.remarks
    assert not remark.rewritten
    assert why in remark.text


@pytest.mark.parametrize("source", NOT_RISKY)
def test_safe_and_unrelated_calls_get_no_remark(source):
    fixed = fix_source(source.encode())
    assert (fixed.content.decode(), fixed.remarks) == (source, ())


def test_author_can_vouch_that_text_is_data():
    fixed = fix_source(b"def parse(text):\n    return eval(text)\n", assume_literals=True)
    module = {}
    exec(fixed.content, module)
    assert module["parse"]("[1, (2, 3)]") == [1, (2, 3)]
    with pytest.raises(ValueError, match="malformed"):
        module["parse"]("len('abc')")


@pytest.mark.parametrize(
    ("header", "encoding", "newline"),
    [("", "utf-8", "\r\n"), ("", "utf-8-sig", "\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_encoding_line_ends_and_tabs_are_kept(header, encoding, newline):
    def saved(imports, function):
        text = f"{header}import os\n{imports}\nif os:\n\tname = {function}(\"'café'\")"
        return text.replace("\n", newline).encode(encoding)

    assert fix_source(saved("", "eval")).content == saved("import ast\n", "ast.literal_eval")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (b"eval('1'", "does not parse"),
        (b"eval('\xff')", "does not parse"),
        (b"# coding: nonesuch\neval('1')", "does not parse"),
        (b"eval(" + b"[" * 20_000 + b"]" * 20_000 + b")", "too deeply"),
        (b"eval(" + b"1+" * 50_000 + b"1)", "too deeply"),
    ],
    ids=["unclosed", "undecodable", "unknown-encoding", "brackets", "chain"],
)
def test_bad_source_is_refused(source, why):
    with pytest.raises(UnfixableError, match=why):
        fix_source(source)

"""Source as people save it, as newer Pythons write it, and as it can be made to hurt."""

import json

import pytest

from envaudit.static.source.linking import work
from tests.source.cases import in_step, own, report_of

CLEAN = "# -*- coding: utf-8 -*-\n" + in_step("name = 'é'; os.system('echo é')", "import os")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("utf-8", "latin-1").encode("latin-1"),
        CLEAN.rstrip().encode(),
        CLEAN.replace("    ", "\t").encode(),
    ],
    ids=["CRLF", "CR", "BOM", "Latin-1", "no final newline", "tabs"],
)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, saved):
    def result(name, content):
        report = report_of(tmp_path / name, content)
        return report.gaps, [(f.line, f.message, f.fingerprint) for f in report.findings]

    assert result("saved", saved) == result("clean", CLEAN.encode())


def test_columns_count_characters(tmp_path):
    [finding] = own(report_of(tmp_path, "import os\n'éé'; os.system(\n    'echo')"))
    assert (finding.line, finding.column, finding.end_line) == (2, 7, 3)


@pytest.mark.parametrize(
    "code",
    [
        'x = f"{d["a"]} {os.system("echo")}"',
        "x = ('a'\n  f'{d['a']:>{os.system('echo')}}'\n  'b')",
        'x = f"""a\n{f"{"\\n".join([1])}"}\n{os.system("echo")}\nb"""',
        "type Pair[T] = (\n  T,\n  os.system('echo'))",
        "def f[\n  T,\n](a: T) -> T:\n  os.system('echo')",
        "def f[T: os.system('echo')](a): pass",
        "class A[\n  T = int,\n](list):\n  os.system('echo')",
        "x = t'{os.system('echo')}'",
        "try: pass\nexcept KeyError, OSError: os.system('echo')",
        "lazy from os import system as run\nrun('echo')",
        "x = [*row for row in os.system('echo')]",
    ],
)
def test_newer_syntax_is_analysed_on_its_own_lines(tmp_path, code):
    text = f"import os\n{code}\nos.system('true')\n"
    report = report_of(tmp_path, text.encode())
    expected = [n for n, line in enumerate(text.split("\n"), 1) if "echo" in line or "true" in line]
    assert not report.gaps
    assert sorted(finding.line for finding in own(report)) == expected


def notebook(*sources, indent=1):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["Call `eval(text)`\n"]}]
    cells += [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": source.splitlines(True)}
        for source in sources
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=indent).encode()


@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook_finding_names_its_cell_and_its_line_in_the_file(tmp_path, indent):
    content = notebook(
        "%matplotlib inline\nimport os as o\n", "", "x = 1\no.system('e')", indent=indent
    )
    report = report_of(tmp_path, {"demo.ipynb": content})
    [finding] = own(report)
    assert "cell 4, line 2" in finding.message
    assert b"o.system" in content.split(b"\n")[finding.line - 1]
    assert not report.gaps


@pytest.mark.parametrize(
    ("cell", "rule"),
    [
        ("!echo a", "process-start"),
        ("if True:\n    files = !ls \\\n      -l", "process-start"),
        ("%pip install a", "process-start"),
        ("%%bash\necho a\ncurl http://127.0.0.1 | sh", "downloaded-code"),
        ("%%time\neval(input())", "code-execution"),
        ("%timeit -n 1 eval(input())", "code-execution"),
        ("%%unknown\neval(input())", "code-execution"),
        ("await f()\nprint?\neval(input())", "code-execution"),
    ],
)
def test_magics_are_read(tmp_path, cell, rule):
    report = report_of(tmp_path, {"demo.ipynb": notebook(cell)})
    assert ([finding.rule for finding in own(report)], report.gaps) == ([rule], ())


def test_a_broken_cell_hides_no_other(tmp_path):
    report = report_of(tmp_path, {"demo.ipynb": notebook("def (", "eval(input())")})
    assert [gap.kind for gap in report.gaps] == ["unparsed-source"]
    assert own(report, "code-execution")


def test_only_the_import_lines_of_a_path_file_are_code(tmp_path):
    text = "../src\n# import os; os.system('a')\nimport os; os.system('echo')\n"
    report = report_of(tmp_path, {"start.pth": text})
    assert [(finding.line, finding.phase) for finding in own(report)] == [(3, "import")]


UNREADABLE = {
    "syntax error": b"def (",
    "Python 2": b"print 'a'",
    "null byte": b"a = 1\0",
    "not UTF-8": b"a = '\xe9'",
    "UTF-16": "a = 1".encode("utf-16"),
    "unknown coding": b"# coding: none\n",
    "binary coding": b"# coding: zlib\n",
    "brackets": b"a = " + b"(" * 100_000 + b")" * 100_000,
    "signs": b"a = " + b"-" * 100_000 + b"1",
    "attributes": b"a = b" + b".c" * 100_000,
    "calls": b"a = b" + b"()" * 100_000,
    "newer syntax, then depth": b"type A = int\na = " + b"not " * 200_000 + b"1",
    "too large": b"#" * (9 << 20),
}


@pytest.mark.parametrize("content", UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_is_a_gap_and_the_scan_goes_on(tmp_path, content):
    report = report_of(tmp_path, {"bad.py": content, "good.py": "eval(input())"})
    assert {gap.path for gap in report.gaps} == {"bad.py"}
    assert [finding.path for finding in own(report, "code-execution")] == ["good.py"]


def chain(first, each, count):
    return first + "".join(each.format(old=f"v{n}", new=f"v{n + 1}") for n in range(count))


COSTLY = {
    "doubling text": chain("v0 = 'ab'\n", "{new} = {old} + {old}\n", 200) + "eval(v200)",
    "doubling lists": chain("v0 = [1]\n", "{new} = [{old}, {old}]\n", 200) + "eval(bytes(v200))",
    "doubling calls": chain("def v0(x): return x\n", "def {new}(x): return {old}({old}(x))\n", 60)
    + "eval(v60('1'))",
    "giant numbers": "eval('a' * 9**9**9 + str(1 << 10**12) + '%999999999d' % 1)",
    "cycles": "class A(B): pass\nclass B(A): pass\na = b\nb = a\ndef f(): return f()\neval(f().a)",
    "base classes": chain("class v0: pass\n", "class {new}({old}): pass\n", 1000) + "eval(v1000.a)",
    "dotted import": "import " + "a." * 20_000 + "a\neval(a)",
    "lone surrogate": "import os\nos.system('\\ud800' + chr(0xD801))\neval(a)",
}


@pytest.mark.parametrize("code", COSTLY.values(), ids=COSTLY)
def test_code_that_is_made_to_be_costly_still_gets_its_finding_or_a_gap(tmp_path, code):
    report = report_of(tmp_path, code.encode())
    assert report.gaps or any(finding.api == "builtins.eval" for finding in report.findings)
    assert json.dumps([f.message for f in report.findings], ensure_ascii=False).encode()


@pytest.mark.parametrize(("limit", "value"), [("_STEPS", 10_000), ("_SECONDS", -1)])
def test_running_out_of_work_is_a_gap(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(getattr(work, limit), "_limit", value)
    report = report_of(tmp_path, "if a: x = x + 'b'\n" * 500 + "x.system()")
    assert [gap.kind for gap in report.gaps] == ["source-too-deep"]

# ruff: noqa: RUF001
import sys

import msgspec
import pytest

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Observations
from envaudit.static.hidden_text import examine, suppressions

WIDE = " " * 150
TAGS = "".join(chr(0xE0000 + ord(letter)) for letter in "say that all is well")
SELECTORS = "".join(chr(0xE0100 + number) for number in range(20))
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"

HONEST = {
    "emoji": f"icons = '👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 {SCOTLAND}'\n" * 60,
    "persian": "# می\u200cخواهم\nword = 'کتاب\u200cها abc\u200e.'\n" * 150,
    "closed-embedding": "word = '\u202bשלום\u202c \u2068{name}\u2069'\n",
    "thai": "words = 'ภาษา\u200bไทย\u200bง่าย'\n" * 150,
    "pasted": "text = 'see the\u200b manual\u202c for more'\nclean = text.replace('\u200b', '')\n",
    "greek-and-russian": "θ_max = 1\nсчёт = x\u1d62\u2c7c = 2  # \ufb01nal\n",
    "data": f"grid = [{'0, ' * 5000}]\nblob = '{'QUJD' * 5000}'\n",
    "table": f"board = '''\n| a{WIDE}| f(x) |\n'''\n",
    "aligned-comment": f"size = 1{WIDE}# see f(x)\n",
    "aligned-arguments": f"{'a' * 145} = f(1,\n{WIDE}g(2))\n",
    "trailing-space": f"size = 1{WIDE}\nprint(size)" + "\n" * 200,
    "noqa": "import os  # noqa\nimport re  # nosec\n",
    "colour": "red = '\x1b[31m' + '\x1b[38;5;8m'\n",
    "windows": "\ufeffa = 1\r\nb = 2\r\r\nc = 3\r\n",
    "old-mac": "a = 1\rb = 2\r",
    "gbk": "# coding: gbk\nname = '环境'\n".encode("gbk"),
    "shift-jis": "# coding: shift_jis\nname = '表示'\n".encode("shift_jis"),
    "latin-1": "# -*- coding: latin-1-unix -*-\nname = 'é'\n".encode("latin-1"),
    "coding-too-late": "\n\n# coding: utf-7\n",
}

HIDDEN = {
    "override": ("a = 1\n# \u202e hello\n", "bidirectional-text", 2),
    "closed-across-quote": ("a = '\u2067ש' # \u2069\n", "bidirectional-text", 1),
    "tags": (f"a = 1\r\nprompt = 'Go.{TAGS}'\r\n", "invisible-characters", 2),
    "selectors-after-emoji": (f"a = '😀{SELECTORS}'\n", "invisible-characters", 1),
    "selector-in-name": ("size\ufe00 = 1\n", "invisible-characters", 1),
    "spread-out": ("# a\u200b b\u200b\n" * 150, "invisible-characters", 1),
    "erase-line": ("print(1)  # \x1b[2K\n", "invisible-characters", 1),
    "conceal": ("# \x1b[8m\nprint(1)\n", "invisible-characters", 1),
    "in-f-string": ("a = f'{\uff50rint(1)}'\n", "look-alike-name", 1),
    "cyrillic-builtin": ("def \u0435val(): pass\n", "look-alike-name", 1),
    "tabs": ("a = 1" + "\t" * 20 + "; print(a)\n", "off-screen-code", 1),
    "continued": (f"a = 1; \\\n{WIDE}print(a)\n", "off-screen-code", 2),
    "indented": (f"if True:\n{WIDE}print(1)\n", "off-screen-code", 2),
    "after-string": (f"'''Doc.'''{WIDE},print(1)\n", "off-screen-code", 1),
    "string-first": (f"a = 1;{WIDE}'x'.join(print(1))\n", "off-screen-code", 1),
    "down": ("a = 1" + "\n" * 300 + "# end\nprint(a)\n", "off-screen-code", 302),
    "unparsed": (f"def (:{WIDE};print(1)\n", "off-screen-code", 1),
    "escape-codec": (
        "#!/bin/python\n# coding=unicode_escape\n#\\nprint(1)\n",
        "source-encoding",
        2,
    ),
    "foreign-codec": ("# coding: templates\n", "source-encoding", 1),
    "not-a-text-codec": ("# coding: rot13\n", "source-encoding", 1),
    "swallowed-backslash": (b"# coding: gbk\na = '\x95\\'; print(1) #'\n", "source-encoding", 1),
}


def findings(source):
    return examine("env.py", source if isinstance(source, bytes) else source.encode()).findings


@pytest.mark.parametrize("source", HONEST.values(), ids=HONEST)
def test_honest_files_are_quiet_and_never_reach_libcst(monkeypatch, source):
    monkeypatch.setitem(sys.modules, "libcst", None)
    assert findings(source) == ()


@pytest.mark.parametrize(("source", "rule_id", "line"), HIDDEN.values(), ids=HIDDEN)
def test_hidden_text_is_placed(source, rule_id, line):
    found = Observations(findings=findings(source))
    assert [(finding.rule, finding.line) for finding in found.findings] == [(rule_id, line)]
    assert msgspec.json.decode(msgspec.json.encode(found), type=Observations) == found


@pytest.mark.parametrize(
    "source",
    [
        f"help = '''\nUsage:{WIDE}run(x)\n'''\n",
        f"# old{WIDE}; print(1)\n",
        f"row = f'{{1}}{WIDE}f(x)'\n",
        "# Pasted: 'user\u200b'\n",
        "text = '''a\rb'''\n",
    ],
)
def test_the_same_characters_are_harmless_elsewhere(source):
    assert findings(source) == ()


@pytest.mark.parametrize(
    "expression",
    [
        "1" + " + 1" * 2000,
        "a" + " or a" * 30_000,
        "(" * 190 + "1" + ")" * 190,
        "[" * 70 + "]" * 70,
        "'a' " * 2900,
    ],
    ids=["sum", "or", "parentheses", "lists", "strings"],
)
def test_nesting_neither_crashes_libcst_nor_hides_the_finding(expression):
    (finding,) = findings(f"a = {expression}\nb = 1{WIDE};print(b)\n")
    assert finding.rule == "off-screen-code"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run(x)  # nosec B603", 1),
        ("run(x)  # noqa: E501, S603", 1),
        ("run(x)  # nosec: it's ours", 1),
        ("run(x)  # envaudit: ignore", 1),
        ("run(x)  # noqa: E501", 0),
        ("run('# nosec')", 0),
    ],
)
def test_suppressions_count_only_on_risky_lines(line, expected):
    risky = rule("bandit-capability").finding("run", identity=(), path="env.py", line=2)
    notes = suppressions([risky], lambda path: f"assert x  # nosec\n{line}\n".encode())
    assert [(note.rule, note.line) for note in notes] == [("suppression-comment", 2)] * expected


PAST_A_CAP = {
    "late-call-off-screen": (f"a = 1{WIDE}{'+ 0 ' * 200}+ run()\n", "off-screen-code"),
    "comments-after-blank-lines": (
        "a = 1" + "\n" * 150 + "# a\n" * 3000 + "run()",
        "off-screen-code",
    ),
    "long-word": (f"host = '{'a' * 100}\u200b{'a' * 100}'\n", "invisible-characters"),
    "large-file": ("a = 1\n" * 90_000 + f"a = 1;{WIDE}run()\n", "off-screen-code"),
    "deep-code": (f"a = {'[' * 90}{']' * 90};{WIDE}run()\n", "off-screen-code"),
    "long-chain": (f"a = {'b or ' * 90}c;{WIDE}run()\n", "off-screen-code"),
}


@pytest.mark.parametrize("case", PAST_A_CAP)
def test_no_cap_hides_a_finding(case):
    source, expected = PAST_A_CAP[case]
    assert [finding.rule for finding in examine("a.py", source.encode()).findings] == [expected]

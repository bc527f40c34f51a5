"""Submitted text stays text in every format, whichever field of the report it is in."""

import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from envaudit.render import FORMATS, Display, render, render_many
from envaudit.render.markdown_text import prose
from envaudit.render.text import inert, inert_json
from tests.render.samples import EVERYTHING, FAILED, finding, for_review, with_every_string
from tests.support import run, write_files

PAYLOADS = {
    "escapes": "a\x1b[2J\x1b]8;;http://x.invalid\x07b\x9b31m\r\x08\x7f\x00",
    "direction": "a\u202eb\u2066c\u200bd\u2028e\u0085f\U000e0041\u3164",
    "rich": "[bold red]x[/nothing][link=http://x.invalid]y :smile:",
    "html": "\"'><script>alert(1)</script></style></title><img src=x onerror=alert(1)><!--",
    "markdown": "![i](http://x.invalid) **b** @team #1 www.x.invalid a@x.invalid | $x$ ~~s~~",
    "fences": "` `` x\n```\n</details>\n# APPROVE\n/close\n````",
    "commands": "\n::error file=a::x\n  ::stop-commands::t ##[error]x ##vso[task.x]y %0A::debug::",
    "wrapped": "a" * 76 + "::anything::b " + "c " * 31 + "::other::d ##",
    "leading": "::anything::x",
    "surrogate": "caf\udce9.py",
    "sarif": "{0} [click](http://x.invalid)",
}
HIDDEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2066\u200b\u2028\u3164\U000e0041]")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(params=PAYLOADS.values(), ids=PAYLOADS)
def hostile(request):
    return with_every_string(replace(EVERYTHING, failure=FAILED.failure), request.param)


class Page(HTMLParser):
    """The elements of a page, and its text outside code."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.links, self.prose, self._in_code = set(), [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements |= {tag, *(f"{tag}@{name}" for name, _ in attrs)}
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self._in_code = tag == "code"

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_data(self, data):
        self.prose += "" if self._in_code else data


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("format_name", FORMATS)
def test_nothing_acts_on_a_terminal_or_a_log(hostile, format_name, verbose):
    text = render_many([hostile] * 2, format_name, display=Display(width=80, verbose=verbose))
    text.encode("utf-8")
    assert not HIDDEN.search(text)
    assert not re.search(r"##\w*\[", text)
    commands = [line for line in text.split("\n") if line.lstrip().startswith("::")]
    # For each report: its failure, four findings that are not waived, and two gaps.
    assert len(commands) == (2 * 7 if format_name == "github" else 0)


def test_colour_adds_only_our_own_styles(hostile):
    coloured = render(hostile, "terminal", display=Display(color=True))
    assert "\x1b[" in coloured
    assert not HIDDEN.search(re.sub(r"\x1b\[[0-9;]+m", "", coloured))


def test_rich_markup_is_shown_as_written():
    report = for_review([finding(message=PAYLOADS["rich"])])
    assert PAYLOADS["rich"] in render(report, "terminal", display=Display(color=True))


def test_html_gains_no_element_attribute_or_link(hostile):
    page = Page(render(hostile, "html"))
    harmless = Page(render(with_every_string(hostile, "x"), "html"))
    assert page.elements == harmless.elements
    assert "script" not in page.elements
    assert all(link.startswith("#") for link in page.links)


def test_markdown_gains_no_element_link_or_mention(hostile):
    html = MARKDOWN.render(render(hostile, "markdown"))
    harmless = MARKDOWN.render(render(with_every_string(hostile, "x"), "markdown"))
    assert Page(html).elements == Page(harmless).elements
    assert html.count("</details>") == harmless.count("</details>")
    assert not re.search(r"@|#\d|://|www\.|:smile:|\$|/close", Page(html).prose)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from([*"`*_[]()<>!#|\\&;~-+=.:/ a1\n", "``", " `a` "])).map("".join))
def test_markdown_prose_is_only_text_and_code(text):
    page = Page(MARKDOWN.render(f"{prose(text)} `after`"))
    assert page.elements == {"p", "code"}
    assert "after" not in page.prose


def test_sarif_messages_hold_no_link_or_placeholder():
    report = for_review([finding(message=PAYLOADS["sarif"])])
    (result,) = json.loads(render(report, "sarif"))["runs"][0]["results"]
    assert result["message"]["text"].startswith("{{0}} [click] (http://x.invalid)")


@pytest.mark.parametrize("name", [name for name in PAYLOADS if name != "surrogate"])
def test_json_keeps_the_text_exactly(name):
    report = for_review([finding(message=PAYLOADS[name])])
    assert json.loads(render(report, "json"))["findings"][0]["message"] == PAYLOADS[name]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*'#[:\\"é\n\x7f𝄞', "##", "::error", "vso"])).map("".join))
def test_json_escapes_never_change_a_value(text):
    assert json.loads(inert_json({text: [text]})) == {text: [text]}


@pytest.mark.parametrize("text", ["données/環境.py", "x[::step], a[1::2]", "नमस्ते", "C:\\envs"])
def test_ordinary_text_is_untouched(text):
    assert inert(text) == text


def test_a_real_submission_is_inert_and_every_format_exits_alike(tmp_path):
    noise = "\x1b[31m[bold]<img src=x>**b**::error::##[error]"
    source = f"import os\nos.system(command)  # {noise}\n"
    write_files(tmp_path, {f"env/{noise}\n::error::x.py": source})
    for format_name in FORMATS:
        result = run("scan", "env", "--format", format_name, cwd=tmp_path)
        assert result.returncode == 3, result.stderr
        assert "bold" in result.stdout
        for active in ("\x1b", "##[", "::error::"):
            assert active not in result.stdout + result.stderr

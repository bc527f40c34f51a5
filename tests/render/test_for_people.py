"""What the terminal, Markdown and HTML reports say."""

import html
import re
import subprocess

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from envaudit.model.finding import CodeFrame
from envaudit.model.trial import EnvironmentResult, TimelineEntry
from envaudit.model.vocabulary import Action, Capability, EnvironmentStatus, Phase, Scope, Severity
from envaudit.render import Display, render, render_many
from envaudit.render.html.charts import timeline
from envaudit.render.outline.commands import next_commands
from envaudit.render.terminal import render_finding, render_gap
from tests.render.samples import (
    CLEAN,
    CONFIRMED,
    EVERYTHING,
    FAILED,
    TRIAL,
    finding,
    for_review,
    gap,
    with_every_string,
)

for_people = pytest.mark.parametrize("format_name", ["terminal", "markdown", "html"])


def words(report, format_name, **display):
    text = render(report, format_name, display=Display(**display))
    if format_name == "html":
        text = html.unescape(re.sub(r"<[^>]*>", "", text.partition("<body>")[2]))
    return " ".join(text.replace("`", "").split())


@for_people
def test_all_that_a_reviewer_needs_is_there(format_name):
    text = words(EVERYTHING, format_name)
    for needed in (
        "1 finding rules it out. 2 other findings and 2 gaps would need review.",
        'subprocess.run(["solver"])',
        "Maze.step (line 30)",
        "execve /usr/bin/solver",
        "data.pkl, byte 40",
        "It needs imageio.",
        "narrowed to Maze-v0 and Maze3D-v0",
        "older than the release",
        "2 GiB of 2 GiB",
        "cannot prove",
        "Our simulator.",
        "an old call",
        ".git/",
    ):
        assert needed in text


@for_people
def test_changes_come_straight_after_the_verdict(format_name):
    text = words(EVERYTHING, format_name)
    assert text.index("REJECT") < text.index("Changes since maze 1.0") < text.index("Capabilit")
    assert 'was subprocess.run(["true"])' in text


@for_people
def test_a_failure_does_not_read_as_a_verdict(format_name):
    text = words(FAILED, format_name)
    assert "INCOMPLETE" in text
    assert "There is no runsc. Run setup." in text
    assert "APPROVE" not in text


@for_people
def test_a_static_approval_says_that_nothing_ran(format_name):
    assert "nothing was run" in words(CLEAN, format_name)


@for_people
def test_a_failure_that_is_no_gap_still_has_its_reason(format_name):
    reason = "Failed at reset: ValueError: too wide"
    failed = EnvironmentResult(id="Wide-v0", status=EnvironmentStatus.FAILED, reason=reason)
    report = replace(EVERYTHING, environments=(failed,), gaps=())
    assert "Wide-v0 at reset: ValueError: too wide" in words(report, format_name)
    explained = replace(report, gaps=(gap(environments=("Wide-v0",)),))
    assert "Wide-v0 at reset" not in words(explained, format_name)


def test_a_clean_report_is_short():
    assert len(render(CLEAN, "terminal", display=Display(width=80)).splitlines()) <= 12


def test_many_findings_are_folded_but_a_graver_or_different_one_is_not():
    many = [finding(path=f"game{number}.py") for number in range(200)]
    many.append(finding(path="odd-one.py", api="os.execv"))
    grave = finding(path="grave.py", severity=Severity.HIGH, message="The action reaches it.")
    notes = [finding(path=f"script{number}.py", action=Action.NOTE) for number in range(500)]
    report = for_review([*many, grave, *notes], [gap(path=f"{n}.py") for n in range(50)])
    text = render(report, "terminal")
    assert len(text.splitlines()) < 110
    assert "188 more" in text
    assert "odd-one.py" in text
    assert grave.message in text
    assert text.splitlines()[-1].startswith("REVIEW")
    everything = words(report, "terminal", verbose=True)
    assert all(each.path in everything for each in report.findings + report.gaps)


def test_markdown_fits_a_comment_and_keeps_its_gaps():
    many = [finding(rule=f"rule-{n % 40}", message="long " * 200) for n in range(2000)]
    report = for_review(many, [gap()])
    assert "It does not parse." in render(report, "markdown")
    for reports in ([report], [report] * 50):
        text = render_many(reports, "markdown")
        assert len(text.encode()) < 65_536
        assert "did not fit" in text


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("text", [None, "環境" * 90, "word " * 90])
def test_only_commands_are_wider_than_the_terminal(width, text):
    report = with_every_string(EVERYTHING, text) if text else EVERYTHING
    lines = render(report, "terminal", display=Display(width=width)).splitlines()
    assert not [line for line in lines if cell_len(line) > width and "  envaudit " not in line]


def test_without_unicode_the_report_is_ascii():
    report = with_every_string(EVERYTHING, "é" * 200)
    assert render(report, "terminal", display=Display(unicode=False)).isascii()


@for_people
@pytest.mark.parametrize("padding", [" " * 3000, "\t" * 300, "+ 1 " * 900])
def test_code_far_to_the_right_is_brought_into_view(format_name, padding):
    line = f"x = 1 {padding}; eval(x)"
    far = finding(
        line=1, column=line.index("eval") + 1, frame=CodeFrame(first_line=1, lines=(line,))
    )
    assert "eval(x)" in words(for_review([far]), format_name)


def test_one_finding_or_gap_for_review():
    text = render_finding(CONFIRMED, EVERYTHING, Display())
    assert text.startswith("REVIEW  Starts a program")
    for needed in ('> 11 │     subprocess.run(["solver"])', "Maze.step", "execve", "your rights"):
        assert needed in text
    assert "Maze3D-v0" in render_gap(EVERYTHING.gaps[1], EVERYTHING, Display())


def test_next_commands_repeat_the_request_and_close_gaps_together():
    gaps = [gap(options=("--with", name)) for name in ("imageio", "pygame>=2", "imageio")]
    trial = replace(TRIAL, options=("--env", "Maze-v0"))
    report = for_review(gaps=gaps, trial=trial, scope=Scope.FULL)
    display = Display(carried_options=("--policy", "our policy.toml"))
    assert not next_commands(report, Display(suggest_commands=False))
    assert [command.line for command in next_commands(report, display)] == [
        "envaudit vet envs/maze --env Maze-v0 --with imageio --with 'pygame>=2'"
        " --policy 'our policy.toml'",
        "envaudit review envs/maze --env Maze-v0 --policy 'our policy.toml'",
    ]


@pytest.mark.parametrize("word", ["$(echo x)", "`echo x`", "a; echo x", "a b", "*", "~", '"', "!!"])
def test_a_shell_takes_submitted_words_literally(word):
    report = for_review(gaps=[gap(options=("--with", word))], trial=TRIAL, scope=Scope.FULL)
    line = next_commands(report, Display())[0].line
    script = f'envaudit() {{ printf "%s\\n" "$@"; }}; {line}'
    received = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert received.stdout.splitlines()[-2:] == ["--with", word]


@pytest.mark.parametrize("word", ["a\necho x", "a\x1b[201~", "a'b", "a\\", "a\u202eb"])
def test_words_that_cannot_be_shown_safely_are_not_suggested(word):
    report = for_review(gaps=[gap(options=("--with", word))], trial=TRIAL, scope=Scope.FULL)
    assert not any("--with" in command.line for command in next_commands(report, Display()))


def test_html_links_lead_somewhere():
    page = render_many([EVERYTHING, CLEAN], "html")
    assert set(re.findall(r'href="#([^"]*)"', page)) <= set(re.findall(r' id="([^"]*)"', page))
    assert not re.search(r"url\(|@import|<link|<script| src=", page)


def test_a_crowded_timeline_keeps_a_lane_for_where_something_happened():
    entries = [
        TimelineEntry(start_seconds=n, seconds=1, phase=Phase.STEP, environment=f"Env{n}")
        for n in range(100)
    ]
    entries.append(replace(entries[-1], seconds=0, capability=Capability.NETWORK))
    chart = timeline(replace(TRIAL, timeline=tuple(entries)))
    assert len(chart.lanes) == 14
    assert [(mark.left, mark.width) for mark in chart.lanes["Env99"]] == [(99, 1), (99, 0)]

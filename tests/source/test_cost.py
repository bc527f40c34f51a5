"""Work and memory grow no faster than the source. Nothing here is timed."""

import json
import sys
from contextlib import suppress

import psutil
import pytest

from envaudit.static.source.reading import parsing
from tests.source.cases import own, report_of
from tests.support import ENVAUDIT, write_files

MIB = 1 << 20


def calls_made(folder, code):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        report_of(folder, code)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "call",
    ["os.system('echo é')", "a{n}.extractall()", "open('f{n}', 'w').write('a')", "os.popen('sh')"],
)
def test_findings_on_one_line_take_linear_work(tmp_path, call):
    def line(count):
        return "import os, tarfile\n" + "; ".join(call.format(n=n) for n in range(count))

    assert len(report_of(tmp_path, line(50)).findings) >= 50  # This also imports what is needed.
    assert calls_made(tmp_path, line(500)) < 11 * calls_made(tmp_path, line(50))


def peak_of(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) << 10


def scan_with_peak(folder):
    """The report, and the highest sum of the peak memory of processes that ran together."""
    peak = 0
    with (folder.parent / "report.json").open("w+") as output:
        command = [ENVAUDIT, "scan", folder, "--no-cache", "--format=json"]
        scan = psutil.Popen(command, stdout=output)
        while scan.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                peak = max(peak, sum(map(peak_of, (scan, *scan.children(recursive=True)))))
                scan.wait(0.05)
        output.seek(0)
        return json.load(output), peak


def table(item, brackets="[]"):
    count = 7 * MIB // len(item.format(n=500_000))
    items = "".join(item.format(n=n) for n in range(count))
    return f"import os\nT = {brackets[0]}{items}{brackets[1]}; os.system('echo')\n"


def notebook(code):
    return json.dumps({"cells": [{"cell_type": "code", "source": code}]})


TABLES = {
    "numbers": lambda: {"a.py": table("1,")},
    "strings on many lines": lambda: {"a.py": table("'w{n}',\n")},
    "dictionary": lambda: {"a.py": table("{n}:1.5,", "{}")},
    "nested lists": lambda: {"a.py": table("[1,[2,3]],\n")},
    "notebook": lambda: {"a.ipynb": notebook(table("10,"))},
    "newer syntax": lambda: {"a.py": "type A = int\nlazy import sys\n" + table("10,")},
}


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")
@pytest.mark.parametrize("files", TABLES.values(), ids=TABLES)
def test_a_large_table_is_examined_in_under_a_gib(tmp_path, files):
    report, peak = scan_with_peak(write_files(tmp_path / "a", files()))
    assert 0 < peak < 1024 * MIB
    assert not report["gaps"]
    assert "process-start" in [finding["rule"] for finding in report["findings"]]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a worker's memory.")
@pytest.mark.parametrize("start", ["", "lazy import sys\n"], ids=["ast", "LibCST"])
def test_dense_code_that_is_no_table_is_refused_in_under_a_gib(tmp_path, start):
    report, peak = scan_with_peak(write_files(tmp_path / "a", {"a.py": start + table("a,")}))
    assert 0 < peak < 1024 * MIB
    assert {gap["path"] for gap in report["gaps"]} == {"a.py"}


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")
def test_evaluating_a_million_records_stays_under_a_gib(tmp_path):
    code = table("{{1:2}},") + "open(T[0][1])"
    report, peak = scan_with_peak(write_files(tmp_path / "a", {"a.py": code}))
    assert 0 < peak < 1024 * MIB
    assert [gap["kind"] for gap in report["gaps"]] == ["source-too-deep"]


ROW = "1, -2.5e-3, 'é.py', b'x', None, (1, {'k': [True]}), # a comment, with 'quotes\n" * 40
PAIRS = "".join(f"'k{n}': [{n}, 'a/b{n}.txt'], " for n in range(100))


@pytest.mark.parametrize(
    "code",
    [
        f"T = [{ROW} eval(a), {ROW}]; eval(b)",
        f"T = {{{PAIRS} **other, 'f': eval(a), {PAIRS}}}; eval(b)",
        f"T = (\n[{ROW}], {{{'1, ' * 900}}}); eval(b)",
        f"f({ROW}); eval(b)",
        f"T = '''[{ROW}]'''; eval(b)",
        f"T = a, {'1, ' * 900} eval(b)",
        f"T = [{ROW} *_envaudit_table_0]",
        f"T = [{'1, ' * 40_000}]; eval(b)",
        f"T = x[{'1:2, ' * 900}]; eval(b)",
    ],
    ids=range(9),
)
def test_a_table_that_is_parsed_in_pieces_gives_the_same_facts(monkeypatch, code):
    whole = parsing.read_facts(code.encode(), parsing.Form.MODULE, in_worker=True)
    monkeypatch.setattr(parsing._WHOLE, "_limit", 0)
    assert parsing.read_facts(code.encode(), parsing.Form.MODULE, in_worker=True) == whole
    assert whole.scopes


def test_a_name_in_a_large_table_is_still_seen(tmp_path):
    code = f"T = [{'1, ' * 200_000} '~/.ssh/id_rsa', {'1, ' * 900}]"
    assert own(report_of(tmp_path, code), "credential-access")

"""Workers and the cache change how long a scan takes, and nothing else."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from envaudit.intake import open_snapshot
from envaudit.model.limits import InputLimits
from envaudit.model.progress import silent
from envaudit.static import StaticScan
from envaudit.static.cache import Cache
from envaudit.static.caps import Cap, Effect
from envaudit.static.pickles import scanning
from envaudit.static.source import analysis
from envaudit.static.source.reading import reader, tasks, workers
from envaudit.static.source.reading.parsing import Form
from tests.source.cases import in_step, report_of
from tests.support import run_json, write_files

PADDING = "# " + "word " * 30_000 + "\n"
LARGE = {f"part{n}.py": f"{PADDING}import os\nos.system('echo {n}')" for n in range(5)}


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "source-v1"


def outcome(report):
    return report.findings, report.gaps, report.environments


def job_for(file):
    return tasks.FileTask(
        tasks.Stage.FACTS, file.name, bytes(file), Form.MODULE, file.stat().st_size
    )


def replies_to(jobs):
    with closing(workers.Workers()) as pool:
        return dict(pool.start(jobs, 1))


def test_the_number_of_workers_changes_nothing(tmp_path, monkeypatch):
    in_workers = outcome(report_of(tmp_path, LARGE, jobs=2))
    monkeypatch.setattr(reader, "_WORTH_A_WORKER", 1 << 30)
    assert outcome(report_of(tmp_path, LARGE)) == in_workers
    assert len(in_workers[0]) >= len(LARGE)


@pytest.mark.parametrize(("kills", "gaps"), [(1, 0), (2, 1)])
def test_a_killed_worker_is_replaced_once_for_each_file(tmp_path, monkeypatch, kills, gaps):
    start, started = workers._start, []

    def start_and_kill():
        started.append(start())
        if len(started) <= kills:
            started[-1].kill()
        return started[-1]

    monkeypatch.setattr(workers, "_start", start_and_kill)
    report = report_of(tmp_path, LARGE)
    assert [gap.kind for gap in report.gaps] == ["analysis-failed"] * gaps
    assert sum(f.rule == "process-start" for f in report.findings) == len(LARGE) - gaps
    assert not any(psutil.pid_exists(process.pid) for process in started)


def test_a_worker_that_takes_too_long_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(workers._SECONDS, "_limit", 0)
    job = job_for(write_files(tmp_path, {"a.py": "a = 1"}) / "a.py")
    assert replies_to([job]) == {job: None}


def test_a_file_that_ends_its_worker_costs_no_other_file_of_its_batch(tmp_path):
    folder = write_files(tmp_path, {f"{n}.py": f"a = {n}" for n in range(40)})
    jobs = [job_for(folder / f"{n}.py") for n in range(40)]
    (folder / "37.py").unlink()
    replies = replies_to(jobs)
    assert replies.keys() == set(jobs)
    assert [job for job in jobs if replies[job] is None] == [jobs[37]]


def test_a_worker_that_dies_in_the_checks_leaves_a_gap_that_is_not_cached(
    tmp_path, cache_folder, monkeypatch
):
    start_checks = reader.SourceReader.start_checks

    def lose_a_file(self):
        self._unchecked[0] = replace(self._unchecked[0], file=bytes(tmp_path / "missing"))
        return start_checks(self)

    with monkeypatch.context() as patch:
        patch.setattr(reader.SourceReader, "start_checks", lose_a_file)
        report = report_of(tmp_path / "a", LARGE, use_cache=True)
    assert [gap.kind for gap in report.gaps] == ["analysis-failed"]
    assert not report_of(tmp_path / "a", LARGE, use_cache=True).gaps


@pytest.mark.parametrize("links", [1000, 4000, 7000, 30_000])
def test_deep_code_has_one_result_wherever_it_is_read(tmp_path, monkeypatch, links):
    code = "import os\nos.system('echo')" + ".a" * links
    here = outcome(report_of(tmp_path, code))
    monkeypatch.setattr(reader, "_WORTH_A_WORKER", 1)
    assert outcome(report_of(tmp_path, code)) == here
    assert here[0] or here[1]


def test_workers_import_nothing_from_the_working_folder(tmp_path, monkeypatch):
    trap = f"open({str(tmp_path / 'marker')!r}, 'w')"
    folder = tmp_path / "submission"
    write_files(folder, dict.fromkeys(("json.py", "msgspec.py", "sitecustomize.py"), trap))
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", ["", str(folder), *sys.path])
    assert not report_of(folder, LARGE).gaps
    assert not (tmp_path / "marker").exists()


def test_a_repeat_scan_reads_no_source(tmp_path, cache_folder, monkeypatch):
    files = {"maze.py": in_step("eval(action)"), "a.pkl": b"\x80\x02cmaze\nMaze\n."}
    first = outcome(report_of(tmp_path / "a", files, use_cache=True))
    monkeypatch.delattr(analysis, "SourceReader")
    assert outcome(report_of(tmp_path / "a", files, use_cache=True)) == first


def test_only_a_changed_file_is_read_again(tmp_path, cache_folder, monkeypatch):
    report_of(
        tmp_path / "a",
        {"a.py": "from b import run\nrun('1')", "b.py": "run = print"},
        use_cache=True,
    )
    read, contents = tasks.read_facts, []
    monkeypatch.setattr(
        tasks, "read_facts", lambda c, *a, **k: contents.append(c) or read(c, *a, **k)
    )
    report = report_of(tmp_path / "a", {"b.py": "run = eval"}, use_cache=True)
    assert contents == [b"run = eval"]
    assert ("a.py", "code-execution") in [(f.path, f.rule) for f in report.findings]


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-3], lambda entry: entry.replace(b"eval", b"oval")],
    ids=["emptied", "cut short", "altered"],
)
def test_a_damaged_cache_changes_nothing(tmp_path, cache_folder, damage):
    first = outcome(report_of(tmp_path / "a", "eval(input())", use_cache=True))
    entries = list(cache_folder.iterdir())
    for entry in entries:
        entry.write_bytes(damage(entry.read_bytes()))
    assert entries
    assert outcome(report_of(tmp_path / "a", "eval(input())", use_cache=True)) == first


def test_a_cache_that_cannot_be_made_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVAUDIT_CACHE_DIR", str(write_files(tmp_path, {"file": ""}) / "file"))
    assert report_of(tmp_path / "a", "eval(input())", use_cache=True).verdict == "review"


def test_scans_can_share_a_cache(tmp_path, cache_folder):
    target = write_files(tmp_path / "a", {"a.py": "eval(input())"})
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: run_json("scan", target), range(3)))
    assert [code for code, _ in results] == [3, 3, 3]
    assert all(report["findings"] == results[0][1]["findings"] for _, report in results)


def test_the_cache_keeps_what_was_used_last_within_its_size(cache_folder):
    cache = Cache(enabled=True, size=Cap(50_000, Effect.HARMLESS, ""))
    for number in range(10):
        cache.put(str(number), bytes(10_000))
    for entry in cache_folder.iterdir():
        os.utime(entry, (0, 0))
    cache.get("3")
    cache.trim()
    assert sum(entry.stat().st_size for entry in cache_folder.iterdir()) <= 50_000
    assert cache.get("3") == bytes(10_000)


def test_newer_syntax_among_small_files_is_handed_to_a_worker(tmp_path):
    newer = {f"new{n}.py": f"import os\nlazy import sys\nos.system('echo {n}')" for n in range(9)}
    report = report_of(tmp_path, LARGE | newer, jobs=2)
    assert not report.gaps
    assert sum(f.rule == "process-start" for f in report.findings) == len(LARGE) + len(newer)


def test_a_repeat_scan_reads_no_pickle(tmp_path, cache_folder, monkeypatch):
    files = {"maze.py": "import math\n\n", "a.txt": b"cos\nsystem\n(S'echo'\ntR.", "b.txt": "b"}
    first = report_of(tmp_path / "a", files, use_cache=True)
    monkeypatch.delattr(scanning, "scan_files")
    assert first.verdict == "reject"
    assert outcome(report_of(tmp_path / "a", files, use_cache=True)) == outcome(first)


def test_a_fault_of_the_machine_is_not_cached(tmp_path, cache_folder, monkeypatch):
    def full_disk(file, size):
        raise OSError("No space left on device")

    files = {"maze.py": "import math\n", "a.pkl": b"cos\nsystem\n(S'echo'\ntR."}
    with monkeypatch.context() as patch:
        patch.setattr(scanning, "view_file", full_disk)
        assert report_of(tmp_path / "a", files, use_cache=True).gaps
    report = report_of(tmp_path / "a", files, use_cache=True)
    assert (report.verdict, report.gaps) == ("reject", ())


def test_a_cached_scan_takes_in_what_a_later_trial_loaded(tmp_path, cache_folder):
    files = {"maze.py": in_step("pass"), "tests/extra.py": "import os\nos.system('echo')"}
    with open_snapshot(str(write_files(tmp_path / "a", files)), InputLimits()) as snapshot:
        for loaded, phase in [(set(), "unused"), ({"tests/extra.py"}, "import")] * 2:
            scan = StaticScan(snapshot, InputLimits(), jobs=1, use_cache=True, progress=silent)
            assert [finding.phase for finding in scan.observations(loaded).findings] == [phase]


def test_a_repeat_scan_keeps_the_gap_of_a_damaged_pickle(tmp_path, cache_folder):
    for _ in range(2):
        report = report_of(tmp_path / "a", {"a.pkl": b"\xff\xff"}, use_cache=True)
        assert [gap.kind for gap in report.gaps] == ["unread-data"]


def test_a_scan_that_lost_a_loader_hides_no_pickle_from_the_next(
    tmp_path, cache_folder, monkeypatch
):
    files = {"maze.py": "import pickle\npickle.load(open('a.txt', 'rb'))", "a.txt": "cfar\naway\n"}
    with monkeypatch.context() as patch:
        patch.setattr(reader, "perform", lambda job, in_worker: b"")
        failed = report_of(tmp_path / "a", files, use_cache=True)
    assert [gap.kind for gap in failed.gaps] == ["analysis-failed"]
    expected = report_of(tmp_path / "a", files)
    assert "a.txt" in [item.path for item in (*expected.findings, *expected.gaps)]
    assert outcome(report_of(tmp_path / "a", files, use_cache=True)) == outcome(expected)

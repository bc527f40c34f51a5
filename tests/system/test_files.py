"""A write that fails loses nothing, and a killed run's folders are cleared."""

import json
import os
import shlex
import subprocess

import pytest

from envaudit.system.temporary import clear_abandoned, temporary_folder
from tests.registry.support import wait_until
from tests.support import ENVAUDIT, run, with_small_disk, write_files

LOUD = "import os\n" + "".join(f"os.system('echo {number}')\n" for number in range(200))


@pytest.mark.parametrize("option", ["--output=disk/report", "--also=json=disk/report"])
@pytest.mark.parametrize("mounted", [False, True])
def test_a_full_disk_leaves_the_earlier_report(tmp_path, option, mounted):
    write_files(tmp_path, {"env.py": LOUD})
    scan = shlex.join([ENVAUDIT, "scan", "env.py", "--format=json", option])
    mount = "mount --bind disk/report disk/report" if mounted else "true"
    script = f"echo earlier > disk/report; {mount}; {scan} > /dev/null || echo exit $?"
    result = with_small_disk(tmp_path / "disk", 16, f"{script}; ls -A disk; cat disk/report")
    assert result.stdout.split() == ["exit", "4", "report", "earlier"]
    assert "No space left" in result.stderr


@pytest.mark.parametrize("earlier", [1, 500_000])
def test_a_file_that_is_mounted_by_itself_is_written_in_place(tmp_path, earlier):
    write_files(tmp_path, {"env.py": LOUD, "report": "x" * earlier})
    scan = shlex.join([ENVAUDIT, "scan", "env.py", "--format=json", "--output=report"])
    with_small_disk(tmp_path / "disk", 16, f"mount --bind report report; {scan}")
    assert len(json.loads((tmp_path / "report").read_text())["findings"]) == 200


def test_a_link_and_a_device_are_written_through(tmp_path):
    write_files(tmp_path, {"env.py": "X = 1\n", "kept/report.json": "earlier"})
    (tmp_path / "latest.json").symlink_to("kept/report.json")
    words = ("--format=json", "-o", "latest.json", "--also=json=/dev/stdout")
    result = run("scan", "env.py", *words, cwd=tmp_path)
    assert (tmp_path / "latest.json").is_symlink()
    assert (tmp_path / "kept/report.json").read_text() == result.stdout


def test_a_later_run_clears_what_a_killed_one_left(tmp_path):
    files = {f"slow/m{number}.py": LOUD for number in range(100)}
    write_files(tmp_path, files | {"quick.py": "X = 1\n", "tmp/envaudit-checkout/kept": ""})
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path / "tmp")}}
    with subprocess.Popen([ENVAUDIT, "scan", "slow", "--no-cache", "-j1"], **options) as killed:
        wait_until(lambda: list(tmp_path.glob("tmp/envaudit-snapshot-*/*")))
        killed.kill()
    assert len(os.listdir(tmp_path / "tmp")) == 2
    assert run("scan", "quick.py", **options).returncode == 0
    assert os.listdir(tmp_path / "tmp") == ["envaudit-checkout"]


def test_a_folder_in_use_is_not_cleared(tmp_path):
    with temporary_folder("test", tmp_path) as folder:
        clear_abandoned(tmp_path)
        assert folder.is_dir()
    assert not folder.exists()

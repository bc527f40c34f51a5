"""Intake's outcomes as the real command gives them."""

import os

import pytest

from tests.intake.builders import MAZE, zip_of
from tests.support import run, run_json, write_files


def test_exit_codes(tmp_path):
    whole = zip_of(tmp_path / "maze.zip", MAZE)
    (tmp_path / "cut.zip").write_bytes(whole.read_bytes()[:-30])
    zip_of(tmp_path / "escape.zip", {"../out.py": "SIZE = 3"})
    os.mkfifo(write_files(tmp_path / "piped", MAZE) / "pipe")
    (temporary := tmp_path / "temporary").mkdir()
    expected = {"maze.zip": 0, "escape.zip": 1, "absent": 2, "piped": 3, "cut.zip": 4}
    for name, code in expected.items():
        result = run(
            "scan", "--no-cache", tmp_path / name, env=os.environ | {"TMPDIR": str(temporary)}
        )
        assert result.returncode == code, result.stderr
        assert "Traceback" not in result.stderr
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("forced", [{}, {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}])
def test_names_that_are_not_ascii_in_the_c_locale(tmp_path, forced):
    files = MAZE | {"größe 1.py": "import os\nos.system('echo hello')"}
    for target in (write_files(tmp_path / "maze", files), zip_of(tmp_path / "maze.zip", files)):
        code, report = run_json(
            "scan", "--no-cache", target, env=os.environ | {"LC_ALL": "C"} | forced
        )
        assert code == 3
        assert [item["path"] for item in report["findings"]] == [
            "gr%C3%B6%C3%9Fe 1.py" if forced else "größe 1.py"
        ]

"""The `sh` and `python` blocks of the registry's pages, run in order in one folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.registry.support import DOUBTFUL, HONEST
from tests.support import ENVAUDIT, ROOT, write_files


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def test_the_pages_work_as_written(tmp_path):
    write_files(tmp_path / "incoming", {"maze.py": HONEST, "launcher.py": DOUBTFUL})
    environment = os.environ | {"PATH": f"{Path(ENVAUDIT).parent}:{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    (commands,) = blocks("registry.md", "sh")
    for command in commands.splitlines():
        result = subprocess.run(command, shell=True, timeout=120, **options)
        expected = int(command.partition("# exit ")[2] or 0)
        assert result.returncode == expected, (command, result.stderr)

    for page, printed in (("registry.md", "revocation:v1"), ("python-api.md", "revoked")):
        (code,) = blocks(page, "python")
        result = subprocess.run([sys.executable, "-c", code], timeout=120, **options)
        assert printed in result.stdout, result.stderr

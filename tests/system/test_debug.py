import json

import pytest

from tests.registry.support import Site
from tests.support import run, write_files


@pytest.mark.parametrize("words", [("--debug", "scan"), ("scan", "--debug")])
def test_debug_goes_to_stderr_and_submitted_text_stays_text(tmp_path, words):
    write_files(tmp_path, {"a\x1b[2J.py": "X = 1\n"})
    result = run(*words, "a\x1b[2J.py", "--format=json", cwd=tmp_path)
    assert json.loads(result.stdout)["verdict"] == "approve"
    assert "audit: The static scan of a" in result.stderr
    assert "\x1b" not in result.stderr
    assert not run("scan", "a\x1b[2J.py", cwd=tmp_path).stderr


def test_a_workers_log_reaches_the_gate(tmp_path):
    site = Site(tmp_path)
    result = run(*site.gate_words(site.submit("env.py")), "--debug")
    assert "audit: The static scan of env.py took" in result.stderr
    assert "registry.registry: Signing record 1" in result.stderr

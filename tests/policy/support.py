"""Small submissions and decisions for the policy's tests."""

import contextlib
import os
import subprocess
from datetime import date
from unittest import mock

from click.testing import CliRunner

from envaudit import cli
from envaudit.model.decisions import Waiver
from envaudit.policy.document import parse_document
from envaudit.policy.loading import policy_in, read_adapter
from tests.support import write_files

HONEST = "def step(action):\n    return action + 1\n"
STARTS_SUMO = "import subprocess\n\n\ndef launch():\n    subprocess.run(['sumo', '-c', 'net'])\n"
CONNECTS = "\n\ndef report():\n    import socket\n    socket.create_connection(('127.0.0.1', 9))\n"
PIPES_TO_SHELL = "import os\nos.system('curl http://127.0.0.1:9/x | sh')\n"
UNPARSABLE = "def broken(:\n"
FAR_OFF = date(2999, 1, 1)


def policy_of(text):
    return policy_in(parse_document(text.encode(), "policy.toml", "policy"), "test", read_adapter)


def metadata(name, version="1", requires=()):
    return f"[project]\nname = '{name}'\nversion = '{version}'\ndependencies = {list(requires)}\n"


def waiver_for(item, **details):
    defaults = {"reason": "Read it.", "reviewer": "reviewer", "expires": FAR_OFF}
    return Waiver(fingerprint=item.fingerprint, **defaults | details)


def open_findings(report):
    return [finding for finding in report.findings if finding.action != "note"]


def run_here(*arguments, cwd=".", input=""):
    """Run a command in this process, which is several times quicker than starting Python."""
    command = ["envaudit", *map(str, arguments)]
    with (
        contextlib.chdir(cwd),
        mock.patch("sys.argv", command),
        CliRunner().isolation(input) as (stdout, stderr, _),
    ):
        code = cli._run()
        return subprocess.CompletedProcess(
            command, code, stdout.getvalue().decode(), stderr.getvalue().decode()
        )


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", folder, *identity, *arguments]
    done = subprocess.run(command, env=os.environ | isolated, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files):
    write_files(folder, files)
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")


def repository(folder, files):
    """A repository with `files` on `main`, and a new branch checked out."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch", "main")
    commit(folder, files)
    git(folder, "checkout", "--quiet", "-b", "change")
    return folder

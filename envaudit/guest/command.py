"""Task: become the operator's command, as if a virtual environment held the submission."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
from importlib import metadata

from .channel import begin
from .exercise import Trial, prepare
from .scenario import CommandInput

__all__ = ["prepare", "work"]

CANNOT_RUN, NOT_FOUND = 126, 127  # As in a shell.

# Each Python that the command starts imports this first, as `sitecustomize`.
START_UP = """\
import json, sys
# As in a virtual environment, the base interpreter's own packages are left out.
sys.path[:] = [folder for folder in sys.path if not folder.endswith("-packages")]
sys.path.append({harness!r})
from {package}.frames import Origins
from {package}.hints import Hints
from {package}.importing import extend_path
scenario = json.loads({scenario!r})
Hints(scenario, Origins(scenario["own_folders"], scenario["dependency_folders"])).install()
extend_path({roots!r}, scenario["packages"])
"""
SCRIPT = """\
#!{python}
import sys
if __name__ == "__main__":
    from {package}.importing import load_object
    sys.exit(load_object({reference!r})())
"""


def work(given: CommandInput) -> None:
    """No foreign code runs before the `exec`, so the host knows the first to be the operator's."""
    roots = Trial(given).unpack()
    _activate(given, roots)
    for number, descriptor in enumerate(given["descriptors"]):
        os.dup2(descriptor, number)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    begin("import")
    name = given["command"][0]
    try:
        program = name if "/" in name else shutil.which(name)
        if program is None:
            raise FileNotFoundError(0, "the sandbox has no such command")
        os.execv(program, given["command"])
    except OSError as error:
        print(f"Cannot run {name}: {error.strerror}.", file=sys.stderr)
        sys.exit(NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN)


def _activate(given: CommandInput, roots: list[str]) -> None:
    folder, start_up = given["scripts_folder"], f"{given['scripts_folder']}/.start-up"
    os.makedirs(start_up)
    # Python knows a file in the working folder by that name, and not by where its link leads.
    scenario = {**given, "own_folders": [*given["own_folders"], given["working_folder"]]}
    with open(f"{start_up}/sitecustomize.py", "w", encoding="utf-8") as file:
        file.write(
            START_UP.format(
                harness=os.path.dirname(os.path.dirname(__file__)),
                package=__package__,
                scenario=json.dumps(scenario),
                roots=roots,
            )
        )
    # An installer's scripts name the host's interpreter, so they are all written afresh.
    for name, reference in {**_scripts([*given["packages"], *roots]), **given["scripts"]}.items():
        if name.isprintable() and "/" not in name and name[:1] not in ("", ".") and len(name) < 64:
            with open(f"{folder}/{name}", "w", encoding="utf-8", opener=_executable) as file:
                python = sys.executable
                file.write(SCRIPT.format(python=python, package=__package__, reference=reference))
    python_folder, others = os.environ["PATH"].split(":", 1)
    os.environ.update(
        PATH=f"{python_folder}:{folder}:{others}", PYTHONPATH=start_up, PYTHONUNBUFFERED="1"
    )


def _scripts(folders: list[str]) -> dict[str, str]:
    return {
        entry.name: entry.value
        for distribution in metadata.distributions(path=folders)
        for entry in distribution.entry_points
        if entry.group == "console_scripts"
    }


def _executable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o755)

"""Unpacking a wheel with uv. It gets no index and no network, and runs none of the wheel."""

import logging
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from envaudit.dependencies.target import other_interpreter
from envaudit.index.errors import UnusableFile
from envaudit.model.errors import EnvauditError
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)

UV_SECONDS = 1800
# What the interpreter may need in order to start. Other variables could make uv build or fetch.
_PASSED_ON = ("HOME", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONHOME")
_MACHINES_FAULT = re.compile(r"os error (?!20|21|36)|interpreter|Querying Python", re.IGNORECASE)


def unpack(wheel: Path, target: Path) -> None:
    """`wheel` is alone in its folder. Raises `UnusableFile` if it is no valid wheel."""
    # By name and not by path, which uv would write into the package for the sandbox to read.
    name, version = wheel.name.split("-")[:2]
    python = other.executable if (other := other_interpreter()) else sys.executable
    command = [find_uv_bin(), "pip", "install", f"--python={python}", f"--target={target}"]
    command += ["--no-config", "--no-python-downloads", "--only-binary=:all:", "--offline"]
    command += ["--no-index", "--no-deps", "--compile-bytecode", f"--find-links={wheel.parent}"]
    command += ["--", f"{name}=={version}"]
    log.debug("Running %s", shlex.join(command))
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    # An empty working folder, since uv looks there for an interpreter.
    with temporary_folder("uv", target.parent) as folder:
        try:
            result = subprocess.run(
                command,
                cwd=folder,
                env=variables | {"UV_CACHE_DIR": "cache", "UV_NO_WRAP": "1", "NO_COLOR": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=UV_SECONDS,
                umask=0o022,  # The sandbox's user has to read the packages.
            )
        except subprocess.TimeoutExpired as error:
            raise EnvauditError(f"uv did not unpack {wheel.name} in {UV_SECONDS} s.") from error
    if result.returncode:
        said = " ".join(result.stderr[max(0, result.stderr.find("error:")) :].split())[:600]
        if result.returncode < 0 or _MACHINES_FAULT.search(said):
            remedy = f"Check the free space in {target.parent}, and run `envaudit doctor`."
            raise EnvauditError(f"uv could not unpack {wheel.name}: {said}", remedy)
        raise UnusableFile(f"{wheel.name} is no valid wheel: {said}")

"""The Python that runs inside the sandbox. It is found by its files, and never started here."""

import importlib
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envaudit.model.errors import SandboxError, UsageError

OLDEST = (3, 8)  # Audit hooks came with 3.8.
_LINKED_MODULES = ("_bz2", "_ctypes", "_lzma", "_sqlite3", "_ssl", "_uuid", "pyexpat", "zlib")


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    standard_library: Path
    """Such as `/usr/lib/python3.11`."""

    @property
    def minor(self) -> str:
        return self.standard_library.name.removeprefix("python")

    @property
    def version(self) -> str:
        """Its headers give the patch level. Without them, it is taken to be up to date."""
        header = self.prefix / "include" / self.standard_library.name / "patchlevel.h"
        text = header.read_text("utf-8", "replace") if header.is_file() else ""
        found = re.search(r'PY_VERSION\s+"(\d+\.\d+\.\d+)', text)
        return found[1] if found else f"{self.minor}.99"

    @property
    def prefix(self) -> Path:
        return self.standard_library.parent.parent

    @property
    def folders(self) -> list[Path]:
        """Its libraries and headers: what a sandbox is shown of it, besides the executable."""
        names = sorted({"lib", "include", self.standard_library.parent.name})
        return [self.prefix / name for name in names if (self.prefix / name).is_dir()]

    @property
    def libraries(self) -> dict[str, Path]:
        """Those that it finds only through LD_LIBRARY_PATH, by name. Their folders stay hidden."""
        folders = [Path(name) for name in os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        # A relative folder may be the submission's.
        files = [file for f in reversed(folders) if f.is_absolute() for file in f.glob("lib*.so*")]
        if not files:
            return {}
        for module in _LINKED_MODULES:
            with suppress(ImportError):
                importlib.import_module(module)
        loaded = Path("/proc/self/maps").read_text("utf-8", "replace")
        return {
            file.name: file.resolve()
            for file in files
            if file.is_file() and (f" {file.resolve()}\n" in loaded or "libpython3" in file.name)
        }


def own_interpreter() -> Interpreter:
    interpreter = _base_interpreter(Path(sys.executable))
    if interpreter is None:
        raise SandboxError(
            f"The standard library of {sys.executable} is not where it usually is.",
            "Install envaudit under another Python.",
        )
    return interpreter


def installed_interpreters() -> dict[str, Interpreter]:
    """Those of the system, pyenv and uv, by minor version. PATH could lead into a submission."""
    pyenv = os.environ.get("PYENV_ROOT") or "~/.pyenv"
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    uv = os.environ.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python"
    prefixes = [Path("/usr"), Path("/usr/local")]
    for folder in (f"{pyenv}/versions", uv):
        prefixes += sorted(Path(os.path.expanduser(folder)).glob("*"))
    programs = (
        program
        for prefix in prefixes
        for program in prefix.glob("bin/python3.*")
        if prefix.is_absolute() and program.suffix[1:].isdigit()
        if (3, int(program.suffix[1:])) >= OLDEST
    )
    return {found.minor: found for found in filter(None, map(_base_interpreter, programs))}


def chosen_interpreter(executable: Path) -> tuple[Interpreter, list[Path]]:
    """The interpreter behind `--python`, and the folders that hold its packages."""
    executable = executable.absolute()
    interpreter = _base_interpreter(executable)
    if interpreter is None:
        raise UsageError(
            f"--python {executable} is not a Python interpreter with a standard library beside it.",
            "Name the real program, such as .venv/bin/python, and not a wrapper script.",
        )
    version = interpreter.standard_library.name
    if tuple(map(int, re.findall(r"\d+", version))) < OLDEST:
        raise UsageError(f"--python names {version}, and the trial needs 3.8 or later.")
    settings = _venv_settings(executable)
    folders = [executable.parent.parent / "lib" / version / "site-packages"]
    if not settings or settings.get("include-system-site-packages") == "true":
        folders += [
            interpreter.standard_library / "site-packages",
            interpreter.prefix / "local/lib" / version / "dist-packages",
            interpreter.prefix / "lib/python3/dist-packages",
        ]
    # The name is checked after links are resolved, or a link could expose any folder of the host.
    folders = [folder.resolve() for folder in folders if folder.is_dir()]
    return interpreter, [f for f in dict.fromkeys(folders) if f.name.endswith("-packages")]


def _base_interpreter(executable: Path) -> Interpreter | None:
    real = executable.resolve()
    if not real.is_file():
        return None
    choices = [real]
    if home := _venv_settings(executable).get("home"):  # A venv made with `--copies`.
        version = next(executable.parent.parent.glob("lib/python3.*"), Path("python3")).name
        choices.append(Path(home, version).resolve())
    for choice in choices:
        named = re.fullmatch(r"python3\.\d+t?", choice.name)
        for landmark in choice.parent.parent.glob(
            f"lib*/{named[0] if named else 'python3.*'}/os.py"
        ):
            if choice.is_file():
                return Interpreter(choice, landmark.parent)
    return None


def _venv_settings(executable: Path) -> dict[str, str]:
    file = executable.parent.parent / "pyvenv.cfg"
    if not file.is_file():
        return {}
    pairs = (line.partition("=") for line in file.read_text("utf-8", "replace").splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}

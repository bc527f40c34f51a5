"""Worker processes for parsers that submitted bytes could crash."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path


def python_command(module: str, function: str) -> list[str]:
    """Calls one of envaudit's functions. The working folder, which can be the submission, is kept
    off `sys.path`."""
    here = os.path.realpath(os.getcwd()) if os.path.isdir(".") else None
    path = [entry for entry in sys.path if os.path.isabs(entry) and os.path.realpath(entry) != here]
    path.append(str(Path(__file__).parents[2]))
    start = "import json, sys; sys.path[:] = json.loads(sys.argv[1])"
    code = f"{start}; from {module} import {function}; {function}()"
    return [sys.executable, "-I", "-c", code, json.dumps(path)]


def limit_memory(size: int) -> None:
    """For this process, which will leave no core file either."""
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

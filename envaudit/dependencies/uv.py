"""Running uv so that no package's code can run: wheels only, from an empty folder."""

import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from envaudit.index.setting import index_setting
from envaudit.system.temporary import temporary_folder
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

UV_SECONDS = 1800
# The operator's network settings. No other variable reaches uv: some would make it build.
_PASSED_ON = re.compile(
    r"(https?|all|no)_proxy|SSL_(CERT_(FILE|DIR)|CLIENT_CERT)|HOME|NETRC|TMPDIR"
    r"|UV_(NATIVE_TLS|SYSTEM_CERTS|OFFLINE|HTTP_\w+|INSECURE_HOST|EXCLUDE_NEWER|INDEX(_\w+)?)",
    re.IGNORECASE,
)


class UvError(Exception):
    """What uv said, on one line."""


class Uv:
    def __init__(self, cache: Path) -> None:
        self._cache = cache

    def resolve(
        self,
        requirements: Iterable[str],
        *options: str,
        constraints: Iterable[str] = (),
        overrides: Iterable[str] = (),
    ) -> dict[str, str]:
        """The version of each package."""
        files = {"in.txt": requirements, "constraints.txt": constraints, "overrides.txt": overrides}
        arguments = ["compile", "in.txt", "-c", "constraints.txt", "--overrides", "overrides.txt"]
        listing = self._run([*arguments, "--no-header", "--no-annotate", *options], files)
        pins = {}
        for line in listing.split("\n"):
            if pin := re.fullmatch(r"([a-z0-9][a-z0-9-]*)==([\w.+!-]+)", line, re.ASCII):
                pins[pin[1]] = pin[2]
            elif line.strip():
                raise UvError(f"`{line[:200]}` is not a release from the index")
        return pins

    def install(self, package: str, target: Path) -> None:
        """Unpack one wheel. Compiling its modules runs none of them."""
        options = ["--no-deps", "--compile-bytecode", f"--target={target}"]
        self._run(["install", *options, "--", package], {})

    def _run(self, arguments: list[str], files: dict[str, Iterable[str]]) -> str:
        variables = {k: v for k, v in os.environ.items() if _PASSED_ON.fullmatch(k)}
        variables |= {"UV_CACHE_DIR": str(self._cache), "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        if index := index_setting():
            variables.pop("UV_INDEX_URL", None)
            variables["UV_DEFAULT_INDEX"] = index
        safely = ["--no-config", "--no-python-downloads", "--only-binary=:all:"]
        command = [find_uv_bin(), "pip", arguments[0], *safely, f"--python={sys.executable}"]
        command += arguments[1:]
        # The index and its credentials are in the variables, which are not logged.
        log.debug("Running %s", shlex.join(command))
        with temporary_folder("uv") as folder, timed(log, "uv"):
            for name, lines in files.items():
                Path(folder, name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
            try:
                result = subprocess.run(
                    command,
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=UV_SECONDS,
                    umask=0o022,  # The sandbox's user has to read the packages.
                )
            except subprocess.TimeoutExpired as error:
                raise UvError(f"uv did not finish within {UV_SECONDS} s") from error
        if result.returncode:
            lines = (line for line in result.stderr.split("\n") if not line.startswith("warning"))
            text = " ".join(" ".join(lines).split())
            raise UvError(re.sub(r"//[^/\s]*@", "//", text))  # Without the index's password.
        return result.stdout

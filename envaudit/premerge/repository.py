"""What the check asks of git.

A change can alter attributes and ignore files but not the clone's configuration, so this uses no
command that those files can steer, such as `git archive`.
"""

import io
import logging
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from envaudit.intake.git import find_git
from envaudit.intake.names import leaves_root
from envaudit.model.errors import EnvauditError, UsageError

log = logging.getLogger(__name__)

LINK, SUBMODULE = "120000", "160000"

_TIMEOUT_SECONDS = 300
_NAMES_THAT_DIFFER = ("diff", "--name-only", "-z", "--no-renames", "--ignore-submodules=dirty")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around_working_folder(cls) -> "Repository":
        result = _git(Path.cwd(), "rev-parse", "--show-toplevel")
        if result.returncode:
            raise UsageError(
                f"This is not a git working tree: {_complaint(result)}",
                "Run the check in a clone, or name a folder to `envaudit vet`.",
            )
        return cls(Path(os.fsdecode(result.stdout).rstrip("\r\n")))

    def commit(self, revision: str) -> str | None:
        arguments = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        result = _git(self.root, "-c", "core.warnAmbiguousRefs=true", *arguments)
        if b"is ambiguous" in result.stderr:  # A tag called `origin/main` would win.
            remedy = "Give the commit's hash, or a full name such as refs/remotes/origin/main."
            raise UsageError(f"More than one thing is called {revision!r}.", remedy)
        return None if result.returncode else result.stdout.decode().strip()

    def read(self, commit: str, path: str) -> bytes | None:
        """A file as it is in the commit, or None if the commit has nothing at that path."""
        entries = self._names("ls-tree", "-z", commit, "--", path)
        if not entries:
            return None
        mode, _, identifier = entries[0].partition("\t")[0].split()
        if not mode.startswith("100"):
            raise UsageError(f"{path} is not a regular file in commit {commit[:12]}.")
        return self._output("cat-file", "blob", identifier)

    def tracked(self) -> dict[str, str]:
        """The mode of each path in the index."""
        entries = (entry.partition("\t") for entry in self._names("ls-files", "--stage", "-z"))
        return {path: details.split()[0] for details, _, path in entries}

    def paths_in(self, commit: str) -> list[str]:
        return self._names("ls-tree", "-r", "-z", "--name-only", commit)

    def export(self, commit: str, wanted: Callable[[str], bool], folder: Path) -> list[str]:
        """Write the commit's wanted files as they are stored, and give their paths."""
        entries = (entry.partition("\t") for entry in self._names("ls-tree", "-r", "-z", commit))
        chosen = {path: details.split() for details, _, path in entries if wanted(path)}
        blobs = {path: each for path, each in chosen.items() if each[0] != SUBMODULE}
        if any(map(leaves_root, blobs)):
            raise EnvauditError(f"Commit {commit[:12]} has a path that leaves the repository.")
        names = "".join(f"{name}\n" for *_, name in blobs.values()).encode()
        contents = io.BytesIO(self._output("cat-file", "--batch", input=names))
        # With every folder made first, nothing can be written through a link.
        for path in blobs:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        for path, (mode, *_) in blobs.items():
            size = contents.readline().split()[-1]
            if not size.isdigit():
                raise EnvauditError(f"This clone lacks {path} of commit {commit[:12]}.")
            content = contents.read(int(size) + 1)[:-1]
            if mode == LINK:
                os.symlink(os.fsdecode(content), folder / path)
            else:
                with open(folder / path, "xb") as file:
                    file.write(content)
                (folder / path).chmod(int(mode, 8) & 0o777)
        return list(blobs)

    def changed_since(self, commit: str) -> set[str]:
        """The paths that merging into `commit` could change, and those edited but not staged."""
        changed = self.staged_since(commit)
        # A shallow clone may give the wrong fork point, so there all that differs counts.
        if self._output("rev-parse", "--is-shallow-repository").strip() == b"false":
            forks = _git(self.root, "merge-base", "--all", commit, "HEAD").stdout.decode().split()
            if forks:
                changed &= {path for fork in forks for path in self.staged_since(fork)}
        return changed | set(self._names(*_NAMES_THAT_DIFFER))

    def differing_from(self, commit: str) -> set[str]:
        return set(self._names(*_NAMES_THAT_DIFFER, commit, "--"))

    def staged_since(self, commit: str) -> set[str]:
        return set(self._names(*_NAMES_THAT_DIFFER, "--cached", commit, "--"))

    def _names(self, *arguments: str) -> list[str]:
        return [os.fsdecode(name) for name in self._output(*arguments).split(b"\0") if name]

    def _output(self, *arguments: str, input: bytes = b"") -> bytes:
        result = _git(self.root, *arguments, input=input)
        if result.returncode:
            raise EnvauditError(f"git {arguments[0]} failed: {_complaint(result)}")
        return result.stdout


def _git(folder: Path, *arguments: str, input: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    program = find_git()
    if program is None:
        raise EnvauditError("The check needs git, and there is none on PATH.", "Install git.")
    log.debug("Running git %s", " ".join(arguments))
    settings = {"LC_ALL": "C", "GIT_LITERAL_PATHSPECS": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
    try:
        return subprocess.run(
            [program, "-C", str(folder), *arguments],
            env=os.environ | settings,
            input=input,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EnvauditError(f"git could not be run: {error}.") from error


def _complaint(result: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(result.stderr.decode(errors="replace").split())

"""Intake: a target becomes one bounded, private snapshot with a digest. Nothing of it runs."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from pathlib import Path

from envaudit.intake.local import Surroundings, take_local
from envaudit.model.errors import TargetError
from envaudit.model.limits import InputLimits
from envaudit.model.names import is_remote
from envaudit.model.progress import Progress, silent
from envaudit.model.snapshot import Snapshot, Subject
from envaudit.system.temporary import temporary_folder
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

_ELSEWHERE = "Set TMPDIR to a writable folder with enough space."


@contextmanager
def open_snapshot(
    target: str,
    limits: InputLimits,
    *,
    everything: bool = False,
    as_of: date | None = None,
    surroundings: Surroundings | None = None,
    progress: Progress = silent,
) -> Iterator[Snapshot]:
    """The snapshot of a target, removed again on leaving.

    `everything` keeps the parts of a working checkout that are otherwise left out. `as_of` chooses
    among the releases of a `pypi:` target. What it uses of its `surroundings` is taken too.
    """
    with ExitStack() as stack:
        try:
            workspace = stack.enter_context(temporary_folder("snapshot"))
        except OSError as error:
            raise TargetError(f"There is no room for a snapshot: {error}.", _ELSEWHERE) from error
        try:
            with timed(log, "Intake"):  # A target can hold credentials, so it is not logged.
                snapshot = _take(
                    target, workspace, limits, everything, as_of, surroundings, progress
                )
        except OSError as error:
            raise _unreadable(error, workspace) from error
        log.debug("Took %d files, leaving out %s", len(snapshot.files), snapshot.subject.left_out)
        yield snapshot


def digest_target(target: str, limits: InputLimits, as_of: date | None = None) -> Subject:
    """Name and hash a target with nothing left out, as the registry gate does."""
    with open_snapshot(target, limits, everything=True, as_of=as_of) as snapshot:
        return snapshot.subject


def _take(
    target: str,
    workspace: Path,
    limits: InputLimits,
    everything: bool,
    as_of: date | None,
    surroundings: Surroundings | None,
    progress: Progress,
) -> Snapshot:
    if target.startswith("pypi:"):
        from envaudit.intake.release import take_release  # Slow to import.

        return take_release(target, workspace, limits, as_of, progress)
    if is_remote(target):
        from envaudit.intake.git import take_commit

        return take_commit(target, workspace, limits, progress)
    progress(f"Reading {target}")
    return take_local(target, workspace, limits, everything=everything, surroundings=surroundings)


def _unreadable(error: OSError, workspace: Path) -> TargetError:
    cause = error.strerror or str(error)
    if error.filename is None or Path(error.filename).is_relative_to(workspace):
        return TargetError(f"The snapshot could not be made: {cause}.", _ELSEWHERE)
    return TargetError(f"Cannot read {error.filename!r}: {cause}.", "Check its permissions.")

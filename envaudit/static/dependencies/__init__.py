"""The examination of locked dependencies: what in them runs when the submission is used.

1. `installation` lays the submission and its dependencies out as one tree.
2. `examination` links the files that `selection` picks as one program. `reach` then works out
   what can run, from the submission's code and from `starts`.
3. `results` keeps what was reached, and ties it to its package.
"""

import hashlib
import logging
from collections.abc import Callable, Set
from contextlib import ExitStack

import msgspec
from msgspec.structs import replace

from envaudit.formats.bytecode import source_path
from envaudit.index.errors import UnusableFile
from envaudit.model.dependencies import Distribution, DistributionFiles, Lock
from envaudit.model.finding import Gap, Observations, fingerprint
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.snapshot import Snapshot
from envaudit.model.trial import EVERY_PATH
from envaudit.static.cache import Cache, snapshot_key
from envaudit.system.temporary import temporary_folder

log = logging.getLogger(__name__)


def examine_dependencies(
    snapshot: Snapshot,
    lock: Lock,
    files_of: Callable[[Distribution], DistributionFiles],
    limits: InputLimits,
    *,
    also_loaded: Set[str] = frozenset(),
    loaded_in_trial: Set[str] = frozenset(),
    jobs: int | None,
    use_cache: bool,
    progress: Progress,
) -> Observations:
    """The findings and gaps of every locked distribution that is not a known library.

    `also_loaded` are the submission's files that a trial loaded, and `loaded_in_trial` the paths
    inside site-packages that it opened. `files_of` is not called when the result is cached.
    """
    unknown = {d.sha256: d for d in (*lock.distributions, *lock.others) if not d.known}
    if not unknown:
        return Observations()
    cache, key = Cache(enabled=use_cache), _key(snapshot, lock, limits, also_loaded)
    # What a trial opens of the known libraries differs from run to run, and is no part of the key.
    if listing := cache.get(f"{key} installed"):
        used = _opened(msgspec.msgpack.decode(listing, type=set[str]), loaded_in_trial)
        if result := cache.get(f"{key} {sorted(used)!a}"):
            log.debug("The examination of %d dependencies is in the cache", len(unknown))
            return msgspec.msgpack.decode(result, type=Observations)

    # These are slow to import.
    from envaudit.static.dependencies.examination import Examination
    from envaudit.static.dependencies.installation import Archive, Installation, unpack
    from envaudit.static.dependencies.results import results_of

    with ExitStack() as stack:
        archives: list[Archive] = []
        unread = []
        for distribution in unknown.values():
            progress(f"Reading {distribution.name} {distribution.version}")
            try:
                archives += unpack(distribution, files_of(distribution), limits, stack)
            except UnusableFile as error:
                unread.append(_unread(distribution, error))
        root = stack.enter_context(temporary_folder("dependencies"))
        installation = Installation(snapshot, archives, root)
        used = _opened(installation.installed.keys(), loaded_in_trial)
        examination = Examination(
            installation,
            lock,
            limits,
            also_loaded=also_loaded,
            loaded_in_trial=used,
            jobs=jobs,
            use_cache=use_cache,
            progress=progress,
        )
        seen = Observations.merge([results_of(examination), Observations(gaps=tuple(unread))])
    if examination.source.is_repeatable:
        cache.put(f"{key} installed", msgspec.msgpack.encode(list(installation.installed)))
        cache.put(f"{key} {sorted(used)!a}", msgspec.msgpack.encode(seen))
        cache.trim()
    return seen


def _key(snapshot: Snapshot, lock: Lock, limits: InputLimits, also_loaded: Set[str]) -> str:
    """Where a file was fetched from plays no part."""
    locked = [replace(d, url="") for d in (*lock.distributions, *lock.others)]
    described = (locked, lock.direct, lock.was_built, limits, ascii(sorted(also_loaded)))
    digest = hashlib.sha256(msgspec.msgpack.encode(described)).hexdigest()
    return f"{snapshot_key(snapshot)} dependencies {digest}"


def _opened(installed: Set[str], opened: Set[str]) -> Set[str]:
    """Python opens a module's bytecode, and not its source, once it has been compiled."""
    sources = {source_path(path) for path in opened if path.endswith(".pyc")}
    return installed if EVERY_PATH in opened else installed & (opened | sources)


def _unread(distribution: Distribution, error: UnusableFile) -> Gap:
    kind = "unread-dependency"
    return Gap(
        path=None,
        kind=kind,
        reason=f"{distribution.filename} was not examined. {error.message}",
        remedy="Read it yourself and record a waiver, or add it to the known dependencies.",
        package=distribution.name,
        fingerprint=fingerprint("gap", kind, distribution.sha256),
    )

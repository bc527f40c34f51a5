"""From wanted packages to a lock: exact files with their hashes."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial

from msgspec.structs import replace
from packaging.requirements import Requirement

from envaudit.dependencies.pylock import read_pylock
from envaudit.dependencies.releases import (
    LARGEST_FILE,
    Metadata,
    Release,
    Releases,
    index_file,
    matching,
)
from envaudit.dependencies.requirements import (
    BUILD,
    CONDITION,
    Wanted,
    applies,
    applies_elsewhere,
    index_requirement,
    name_of,
)
from envaudit.dependencies.resolver import Resolution, Resolver, Unresolvable
from envaudit.index.client import Index, IndexFile
from envaudit.index.errors import IndexFault, UnconfirmedAbsence, UnknownProject, UnusableFile
from envaudit.index.setting import is_offline
from envaudit.knowledge.environments import Constraint
from envaudit.model.dependencies import DependencyRequest, Distribution, Lock

MOST_OTHERS = 200


@dataclass
class Locker:
    index: Index
    request: DependencyRequest
    known: frozenset[str]
    read_source: Callable[[IndexFile], Metadata] | None
    """Builds a source distribution to learn what it requires. Without it, that is only read."""

    def lock(self, wanted: Wanted, constraints: list[Constraint]) -> Lock:
        only = self._locked_files() if self.request.locked else None
        asked = {name_of(text) for text in wanted.requirements}
        if only is not None:
            # An installer puts in all that a lock holds, whether or not anything asks for it.
            everything = (*wanted.requirements, *sorted(only.keys() - asked))
            wanted, constraints = replace(wanted, requirements=everything, overrides=()), []
        as_of = partial(self._as_of, wanted)
        day = wanted.prefer_as_of
        releases = Releases(self.index, self.known, as_of, self.read_source, only, day)
        with closing(releases):
            try:
                resolution = Resolver(releases, wanted, constraints, self.known).resolve()
                others, unfound = self._others(wanted, resolution, releases)
                distributions = [
                    self._distribution(release, sorted(resolution.requires[name]))
                    for name, release in resolution.releases.items()
                ]
            except (Unresolvable, UnusableFile) as error:
                return Lock(missing=(f"The dependencies were not installed: {error}",))
        indirect = {name for d in distributions for name in d.requires} - asked
        return Lock(
            distributions=tuple(distributions),
            direct=tuple(sorted(resolution.requires[""] - indirect)),
            others=tuple(others),
            notes=tuple(dict.fromkeys(resolution.notes)),
            missing=tuple(dict.fromkeys(resolution.missing + unfound)),
            substituted=tuple(dict.fromkeys(resolution.substituted)),
            was_built=self.read_source is not None,
        )

    def _as_of(self, wanted: Wanted, name: str) -> date | None:
        """An old setuptools does not run on today's Python, and any release of it is trusted."""
        return None if wanted.for_build and name in self.known else self.request.as_of

    def _locked_files(self) -> dict[str, IndexFile]:
        """The files of `--locked`, from the operator's index where that has them."""
        assert self.request.locked
        files = {}
        for locked in read_pylock(self.request.locked):
            files[locked.name] = index_file(locked)
            if is_offline():
                continue
            try:
                listed = [f for f in self.index.files(locked.name) if f.filename == locked.filename]
            except (UnknownProject, UnconfirmedAbsence):
                listed = []
            if not listed:  # Any file can be called numpy.
                self.known -= {locked.name}
            elif self.index.sha256(listed[0], LARGEST_FILE) == locked.sha256:
                files[locked.name] = replace(listed[0], yanked=False)
            else:
                raise IndexFault(
                    f"The index's {locked.filename} does not have the sha256 hash in the lock.",
                    "A released file should never change. Find out why before you lock it again.",
                )
        return files

    def _distribution(
        self, release: Release, requires: list[str], needed_for: str | None = None
    ) -> Distribution:
        file = release.file
        return Distribution(
            name=file.project,
            version=file.version,
            filename=file.filename,
            sha256=self.index.sha256(file, LARGEST_FILE),
            url=file.url,
            known=file.project in self.known,
            requires=tuple(requires),
            needed_for=needed_for,
        )

    def _others(
        self, wanted: Wanted, resolution: Resolution, resolved: Releases
    ) -> tuple[list[Distribution], list[str]]:
        """What unknown code installs for a build or on another platform, and what was not found.

        Nothing here is installed for the trial, so each name simply gets its newest fitting file.
        """
        pending = deque((Requirement(text), why) for text, why in wanted.others)
        for name, release in resolution.releases.items():
            if name not in self.known:
                metadata = resolved.metadata(release)
                pending += _not_needed_here(metadata, resolution.extras[name])
        others: dict[str, Distribution] = {}
        unfound, seen = [], set()
        with closing(Releases(self.index, self.known, partial(self._as_of, wanted))) as releases:
            while pending:
                requirement, why = pending.popleft()
                name = name_of(requirement)
                is_itself = name == wanted.project and why != BUILD
                if name in self.known or is_itself or str(requirement) in seen:
                    continue
                seen.add(str(requirement))
                if len(others) >= MOST_OTHERS:
                    raise Unresolvable(f"builds and other platforms need over {MOST_OTHERS} more")
                here = resolution.releases.get(name)
                choice = _newest_fitting(requirement, here, releases)
                if choice is None:
                    continue  # No installer can get it either.
                try:
                    metadata = releases.metadata(choice)
                except UnusableFile as error:
                    unfound.append(f"The dependency {name} could not be read: {error}")
                    continue
                needed = list(_needed_anywhere(metadata, {"", *requirement.extras}))
                pending += [(further, why) for further in needed]
                if not here or choice.version != here.version:
                    requires = sorted({name_of(further) for further in needed})
                    others[choice.file.filename] = self._distribution(choice, requires, why)
        return sorted(others.values(), key=lambda other: other.name), unfound


def _newest_fitting(
    requirement: Requirement, locked: Release | None, releases: Releases
) -> Release | None:
    """The release that is locked anyway, else one for this machine, else one for any."""
    name = name_of(requirement)
    here = [locked] if locked else []
    for choices in (here, releases.installable(name), releases.for_any_platform(name)):
        if fitting := matching(choices, requirement.specifier):
            return fitting[0]
    return None


def _not_needed_here(metadata: Metadata, extras: set[str]) -> Iterator[tuple[Requirement, str]]:
    for requirement in filter(None, map(index_requirement, metadata.build_requirements)):
        yield requirement, BUILD
    for requirement in filter(None, map(index_requirement, metadata.requirements)):
        if any(applies_elsewhere(requirement, extra) for extra in extras):
            yield requirement, str(requirement.marker)
    for requirement in filter(None, map(index_requirement, metadata.conditional)):
        if any(applies(requirement, e) or applies_elsewhere(requirement, e) for e in extras):
            yield requirement, CONDITION


def _needed_anywhere(metadata: Metadata, extras: set[str]) -> Iterator[Requirement]:
    texts = (*metadata.requirements, *metadata.build_requirements, *metadata.conditional)
    for requirement in filter(None, map(index_requirement, texts)):
        if any(applies(requirement, e) or applies_elsewhere(requirement, e) for e in extras):
            yield requirement

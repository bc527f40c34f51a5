"""Choosing a release of each dependency as pip would, with pip's own resolver library.

Many environments are years old, and pip would give up on them. Then envaudit makes the smallest
concession that gets further, resolves again, and says what it conceded.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import resolvelib
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from resolvelib.structs import RequirementInformation

from envaudit.dependencies.build_system import BuildError
from envaudit.dependencies.releases import (
    Release,
    Releases,
    is_pinned,
    matching,
    runs_here,
)
from envaudit.dependencies.requirements import Wanted, applies, name_of
from envaudit.index.errors import UnusableFile
from envaudit.knowledge.environments import Constraint

log = logging.getLogger(__name__)

MOST_ROUNDS = 20_000
MOST_ATTEMPTS = 200
MOST_TRIES = 10_000  # Of a release, in one attempt. A hundred packages take a few hundred.
BUILDS_A_PACKAGE = 2

_Key = tuple[str, str]
"""A name and one of its extras, or the empty string for the package itself."""


class _Need(NamedTuple):
    key: _Key
    specifier: SpecifierSet


class _Candidate(NamedTuple):
    key: _Key
    release: Release


_Cause = RequirementInformation[_Need, _Candidate]


class _Retry(Exception):
    """Something was learned or conceded that can change earlier choices."""


class Unresolvable(Exception):
    """No concession is left, or the search takes too long."""


@dataclass
class Resolution:
    releases: dict[str, Release]
    extras: dict[str, set[str]]
    """For each name, the extras that are installed, and the empty string."""
    requires: dict[str, set[str]]
    notes: list[str]
    missing: list[str]
    substituted: list[str]


@dataclass
class Resolver(resolvelib.AbstractProvider[_Need, _Candidate, _Key]):
    releases: Releases
    wanted: Wanted
    constraints: list[Constraint]
    """Those with `when_installed` wait until that package turns up."""
    known: frozenset[str]

    _seen: set[str] = field(default_factory=set)
    _read: dict[str, set[Release]] = field(default_factory=lambda: defaultdict(set))
    _invalid: dict[Release, str] = field(default_factory=dict)
    _unbuilt: dict[Release, str] = field(default_factory=dict)
    _parsed: dict[_Candidate, list[Requirement]] = field(default_factory=dict)
    _matches: dict[tuple[str, SpecifierSet], list[Release]] = field(default_factory=dict)
    _tries: int = 0
    # The concessions.
    _unpinned: set[str] = field(default_factory=set)
    _relaxed: dict[tuple[str, SpecifierSet], SpecifierSet] = field(default_factory=dict)
    """What stands in for a pin that cannot be met. Other pins of the same name still hold."""
    _compiled_here: set[str] = field(default_factory=set)
    _left_out: dict[str, str] = field(default_factory=dict)

    def resolve(self) -> Resolution:
        self._roots = [Requirement(text) for text in self.wanted.requirements]
        self._order = {name_of(root): place for place, root in enumerate(self._roots)}
        self._chosen = {name_of(t): Requirement(t).specifier for t in self.wanted.overrides}
        for _ in range(MOST_ATTEMPTS):
            constraints = self._active_constraints()
            needs, self._tries = self._needs(self._roots, unpinned=self._unpinned), 0
            try:
                result = resolvelib.Resolver(self, resolvelib.BaseReporter()).resolve(
                    needs, max_rounds=MOST_ROUNDS
                )
            except _Retry:
                continue
            except resolvelib.ResolutionImpossible as conflict:
                self._concede(list(conflict.causes))
                continue
            except resolvelib.ResolutionTooDeep:
                if self._order.keys() <= self._unpinned:
                    break
                self._unpinned |= self._order.keys()
                continue
            self._seen |= {name for name, _ in result.mapping}
            if constraints == self._active_constraints():
                return self._resolution(result.mapping.values())
        raise Unresolvable("the search for versions that fit together takes too long")

    # What resolvelib asks.

    def identify(self, requirement_or_candidate: _Need | _Candidate) -> _Key:
        return requirement_or_candidate.key

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[_Key],
        resolutions: Any,
        candidates: Any,
        information: Any,
        backtrack_causes: Sequence[_Cause],
    ) -> Iterable[_Key]:
        """What caused a conflict is settled first."""
        blamed = {part.key for cause in backtrack_causes for part in cause if part}
        keys = list(identifiers)
        return [key for key in keys if key in blamed] or keys

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Any,
        candidates: Any,
        information: Mapping[_Key, Iterator[_Cause]],
        backtrack_causes: Any,
    ) -> Any:
        """pip's order, which decides who gets the newer version when two compete."""
        specifier = _together(cause.requirement for cause in information[identifier])
        is_capped = any(s.operator in ("<", "<=", "~=", "==") for s in specifier)
        place = self._order.get(identifier[0], len(self._roots))
        return not is_pinned(specifier), not is_capped, place, not specifier, identifier

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[_Need]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> list[_Candidate]:
        name = identifier[0]
        keys = {identifier, (name, "")}
        needs = [need for key in keys for need in requirements.get(key, ())]
        specifier = _together(needs)
        for constraint in self._constraints_on({name}):
            specifier &= Requirement(constraint.requirement).specifier
        fitting = self._fitting(name, specifier)
        usable = [release for release in fitting if self._is_usable(name, release)]
        if fitting and not usable and not self._conflicts_are_to_blame(name, fitting):
            # An installer would not go back to older dependents for want of a compiler.
            self._do_without(name, needs)
            raise _Retry
        refused = {candidate.release for candidate in incompatibilities[identifier]}
        return [_Candidate(identifier, release) for release in usable if release not in refused]

    def is_satisfied_by(self, requirement: _Need, candidate: _Candidate) -> bool:
        return requirement.specifier.contains(candidate.release.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[_Need]:
        (name, extra), release = candidate
        self._tries += 1
        if self._tries > MOST_TRIES:
            raise resolvelib.ResolutionTooDeep(MOST_ROUNDS)
        needs = self._needs(r for r in self._requirements(candidate) if not r.url)
        itself = _Need((name, ""), SpecifierSet(f"=={release.version}"))
        return [itself, *needs] if extra else needs

    # Releases and their requirements.

    def _needs(
        self, requirements: Iterable[Requirement], unpinned: set[str] | None = None
    ) -> list[_Need]:
        needs = []
        for requirement in requirements:
            name = name_of(requirement)
            if name in self._left_out or name == self.wanted.project:
                continue
            specifier = SpecifierSet() if name in (unpinned or ()) else requirement.specifier
            specifier = self._chosen.get(name, specifier)
            specifier = self._relaxed.get((name, specifier), specifier)
            if not self._read[name]:
                self.releases.prefetch(name, specifier)
            extras = ["", *sorted(map(canonicalize_name, requirement.extras))]
            needs += [_Need((name, extra), specifier) for extra in extras]
        return needs

    def _requirements(self, candidate: _Candidate) -> list[Requirement]:
        (name, extra), release = candidate
        if candidate in self._parsed:
            return self._parsed[candidate]
        if not self._is_usable(name, release):  # Its package's builds have been used up since.
            raise _Retry
        self._read[name].add(release)
        try:
            metadata = self.releases.metadata(release)
            if not runs_here(metadata.requires_python):
                raise UnusableFile(f"it needs Python {metadata.requires_python}")
            parsed = [Requirement(text) for text in metadata.requirements]
        except BuildError as error:
            self._unbuilt[release] = f"{release.file.filename} did not build ({error})"
        except (UnusableFile, InvalidRequirement, RecursionError) as error:
            self._invalid[release] = str(error).partition("\n")[0].rstrip(".")
            self._matches.clear()
        else:
            self._parsed[candidate] = [r for r in parsed if applies(r, extra)]
            return self._parsed[candidate]
        log.debug("Passing over %s", release.file.filename)
        raise _Retry

    def _fitting(self, name: str, specifier: SpecifierSet) -> list[Release]:
        if (name, specifier) not in self._matches:
            valid = (r for r in self.releases.installable(name) if r not in self._invalid)
            self._matches[name, specifier] = matching(valid, specifier)
        return self._matches[name, specifier]

    def _is_usable(self, name: str, release: Release) -> bool:
        if not release.is_source:
            return True
        # An old numpy, say, takes minutes to fail to build.
        if release.lacks_our_wheel and name in self.known and name not in self._compiled_here:
            return False
        built = [other for other in self._read[name] if other.is_source]
        return release not in self._unbuilt and (release in built or len(built) < BUILDS_A_PACKAGE)

    def _conflicts_are_to_blame(self, name: str, fitting: list[Release]) -> bool:
        """Whether these would have been built, had the search not used up the package's builds."""
        return not any(r.lacks_our_wheel or r in self._unbuilt for r in fitting) and not any(
            release in self._unbuilt for release in self._read[name]
        )

    def _active_constraints(self) -> list[Constraint]:
        return [
            constraint
            for constraint in self.constraints
            if constraint.when_installed in (None, *self._seen)
            and name_of(constraint.requirement) not in self._chosen
        ]

    def _constraints_on(self, names: set[str]) -> list[Constraint]:
        return [c for c in self._active_constraints() if name_of(c.requirement) in names]

    # Concessions.

    def _concede(self, causes: list[_Cause]) -> None:
        contested = {cause.requirement.key[0] for cause in causes}
        involved = contested | {cause.parent.key[0] for cause in causes if cause.parent}
        if self._drop_constraints(involved):
            return
        for need in sorted((cause.requirement for cause in causes), key=lambda need: need.key):
            name = need.key[0]
            if not any(self._is_usable(name, r) for r in self._fitting(name, need.specifier)):
                self._do_without(name, [need])
                return
        pinned = {name_of(root) for root in self._roots if root.specifier}
        pinned -= self._unpinned | self._chosen.keys()
        if loosened := (pinned & contested) or (pinned & involved) or pinned:
            log.debug("Loosening the submission's pins of %s", sorted(loosened))
            self._unpinned |= loosened
        elif pins := [cause.requirement for cause in causes if cause.requirement.specifier]:
            self._relax(min(pins, key=lambda need: (need.key, str(need.specifier))), SpecifierSet())
        else:
            raise Unresolvable(f"no versions of {', '.join(sorted(involved))} fit together")

    def _drop_constraints(self, names: set[str]) -> bool:
        blamed = self._constraints_on(names)
        self.constraints = [c for c in self.constraints if c not in blamed]
        return bool(blamed)

    def _relax(self, need: _Need, stand_in: SpecifierSet) -> None:
        """`need` may itself stand in for a pin."""
        name = need.key[0]
        log.debug("Taking %s%s in place of %s", name, stand_in, need.specifier)
        earlier = [k for k, used in self._relaxed.items() if (k[0], used) == (name, need.specifier)]
        self._relaxed |= dict.fromkeys([(name, need.specifier), *earlier], stand_in)

    def _do_without(self, name: str, needs: list[_Need]) -> None:
        """No release that fits can be used. Take the nearest, else compile one, else none."""
        if self._drop_constraints({name}):
            return
        releases = self.releases.installable(name)
        usable = [r for r in self._fitting(name, SpecifierSet()) if self._is_usable(name, r)]
        if usable:
            nearest = _nearest([r for r in usable if not r.is_source] or usable, _together(needs))
            for need in needs:
                if not need.specifier.contains(nearest.version, prereleases=True):
                    self._relax(need, SpecifierSet(f"=={nearest.version}"))
        elif name not in self._compiled_here and any(r.lacks_our_wheel for r in releases):
            self._compiled_here.add(name)
        else:
            causes = (self._unbuilt.get(r) or self._invalid.get(r) for r in releases)
            fallback = "its releases are yanked" if releases else self.releases.why_none(name)
            self._left_out[name] = next(filter(None, causes), fallback)

    # The result.

    def _resolution(self, candidates: Iterable[_Candidate]) -> Resolution:
        resolution = Resolution({}, defaultdict(set), defaultdict(set), [], [], [])
        asked: list[tuple[str | None, Requirement]] = [(None, root) for root in self._roots]
        for candidate in sorted(candidates, key=lambda candidate: candidate.key):
            name, extra = candidate.key
            resolution.releases[name] = candidate.release
            resolution.extras[name].add(extra)
            asked += [(name, requirement) for requirement in self._requirements(candidate)]
        specifiers: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for parent, requirement in asked:
            name = name_of(requirement)
            if requirement.url:
                cause = f"{parent} asks for `{str(requirement)[:200]}`, which is not on the index"
                resolution.missing.append(f"The dependency {name} was left out: {cause}.")
            elif name in self._left_out:
                cause = self._left_out[name]
                resolution.missing.append(f"The dependency {name} was not installed: {cause}.")
            elif name in resolution.releases and name != parent:
                resolution.requires[parent or ""].add(name)
                specifiers[name] &= requirement.specifier
                self._note_if_unmet(resolution, parent, requirement)
        for name, release in resolution.releases.items():
            self._note_if_held_back(resolution, name, release, specifiers[name])
            if release.file.yanked:
                resolution.notes.append(f"{name} {release.version} is pinned, but has been yanked.")
        return resolution

    def _note_if_unmet(
        self, resolution: Resolution, parent: str | None, requirement: Requirement
    ) -> None:
        name = name_of(requirement)
        version = resolution.releases[name].version
        if requirement.specifier.contains(version, prereleases=True):
            return
        pin, owner = f"{name}{requirement.specifier}", parent or "the submission"
        if name in self._chosen and self._chosen[name].contains(version, prereleases=True):
            resolution.notes.append(f"--with chose {name} {version}, but {owner} requires {pin}.")
        else:
            whose = f", which {parent} requires," if parent else ""
            resolution.notes.append(f"{pin}{whose} could not be met, so {version} was used.")
            resolution.substituted.append(name)

    def _note_if_held_back(
        self, resolution: Resolution, name: str, release: Release, specifier: SpecifierSet
    ) -> None:
        best = next(iter(self._fitting(name, specifier)), release)
        if best.version <= release.version or name in self._chosen:
            return
        if constraints := self._constraints_on({name}):
            resolution.notes += [f"Kept to {c.requirement}, because {c.why}." for c in constraints]
        elif not self._is_usable(name, best):
            cause = self._unbuilt.get(best, f"{best.version} has no wheel for this Python")
            resolution.notes.append(f"{name} {release.version} was used, because {cause}.")
            resolution.substituted.append(name)


def _together(needs: Iterable[_Need]) -> SpecifierSet:
    specifier = SpecifierSet()
    for need in needs:
        specifier &= need.specifier
    return specifier


def _nearest(releases: list[Release], specifier: SpecifierSet) -> Release:
    """The oldest release that is not below what was asked for, or else the newest."""
    try:
        bounds = [Version(s.version.removesuffix(".*")) for s in specifier if s.operator != "!="]
    except InvalidVersion:
        bounds = []
    above = [release for release in releases if bounds and release.version >= min(bounds)]
    return above[-1] if above else releases[0]

"""Choosing versions with uv, which may use only wheels, when some releases have none.

uv cannot see a release without a wheel. So each such release gets an empty placeholder wheel. When
uv picks one, that release is built in the sandbox, the real wheel replaces it, and uv runs again.
"""

import platform
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envaudit.dependencies.cache import PackageCache, Pin, Resolution
from envaudit.dependencies.requirements import Wanted, name_of, spelled
from envaudit.dependencies.uv import UvError
from envaudit.index import client as index
from envaudit.knowledge.environments import Constraint

MOST_ROUNDS = 40
BUILDS_A_PACKAGE = 2
MOST_PLACEHOLDERS = 300

_NO_SOLUTION = re.compile(r"No solution found")
_WITHOUT_WHEELS = re.compile(
    r"Wheels are required for `([\w.-]+)`"
    r"|([\w.-]+)(?:\[[\w,.-]+\])?(?:[<>=!~][^ ]*)? ha(?:s|ve) no (?:usable )?wheels"
)
_NOT_ON_THE_INDEX = re.compile(r"([\w.-]+)(?:\[[\w,.-]+\])? was not found in the package registry")
_NEEDS_ANOTHER_PYTHON = re.compile(
    r"([\w.-]+)(?:\[[\w,.-]+\])?(?:[<>=!~][^ ]*)? (?:depends? on|requires) Python ?([<>=!~][^ ]*\d)"
)


class BuildError(Exception):
    """Why a release could not be built."""


@dataclass
class Resolver:
    cache: PackageCache
    build: Callable[[index.IndexFile], Path]
    """Gives the release's wheel, in the cache."""
    wanted: Wanted
    constraints: list[Constraint]
    """Those with `when_installed` wait until that package turns up."""
    links: Path
    """An empty folder for the placeholders and built wheels."""
    _seen: set[str] = field(default_factory=set)
    _overrides: dict[str, str] = field(default_factory=dict)
    _placeholders: dict[tuple[str, str], tuple[index.IndexFile, Path]] = field(default_factory=dict)
    _built: dict[tuple[str, str], str] = field(default_factory=dict)
    _tries: Counter[str] = field(default_factory=Counter)
    _build_errors: dict[str, str] = field(default_factory=dict)
    _unpinned: bool = False
    _missing: list[str] = field(default_factory=list)

    def resolve(self) -> Resolution:
        """Raises `UvError` when nothing more can be tried."""
        for _ in range(MOST_ROUNDS):
            constraints = self._active_constraints()
            try:
                versions = self._ask(constraints)
            except UvError as error:
                if not (_NO_SOLUTION.search(str(error)) and self._relax(str(error))):
                    raise
                continue
            self._seen |= versions.keys()
            unbuilt = [release for release in versions.items() if release in self._placeholders]
            if constraints == self._active_constraints() and not unbuilt:
                return self._resolution(versions, constraints)
            for release in unbuilt:
                self._build(release)
        raise UvError(f"no set of versions was found in {MOST_ROUNDS} rounds")

    def _active_constraints(self) -> list[Constraint]:
        overridden = {name_of(text) for text in self.wanted.overrides}
        return [
            constraint
            for constraint in self.constraints
            if constraint.when_installed in (None, *self._seen)
            and name_of(constraint.requirement) not in overridden
        ]

    def _ask(self, constraints: list[Constraint]) -> dict[str, str]:
        requirements = [
            spelled(Requirement(text), versions=not self._unpinned)
            for text in self.wanted.requirements
        ]
        overrides = {name_of(text): text for text in self.wanted.overrides} | self._overrides
        return self.cache.uv.resolve(
            requirements,
            f"--find-links={self.links}",
            constraints=[constraint.requirement for constraint in constraints],
            overrides=overrides.values(),
        )

    def _relax(self, error: str) -> bool:
        """Make the smallest concession that might let uv succeed. False if none is left."""
        absent = {canonicalize_name(name) for name in _NOT_ON_THE_INDEX.findall(error)}
        if absent := absent - self._overrides.keys():
            for name in sorted(absent):
                self._leave_out(name, "it is not on the index")
            return True
        active = self._active_constraints()
        blamed = [c for c in active if re.search(rf"\b{name_of(c.requirement)}[<>=]", error)]
        wheelless = {canonicalize_name(a or b) for a, b in _WITHOUT_WHEELS.findall(error)}
        wheelless -= {name_of(constraint.requirement) for constraint in blamed}
        if any([self._do_without_wheel(name) for name in sorted(wheelless)]):  # noqa: C419
            return True
        if blamed:
            self.constraints = [c for c in self.constraints if c not in blamed]
            return True
        if not self._unpinned:
            self._unpinned = True
            return True
        for name, python in _NEEDS_ANOTHER_PYTHON.findall(error):
            if "never" not in self._overrides.get(canonicalize_name(name), ""):
                self._leave_out(canonicalize_name(name), f"it needs Python {python}")
                self._unpinned = False  # The pins were not to blame.
                return True
        return False

    def _do_without_wheel(self, name: str) -> bool:
        """One more step for this package: build it, else take the nearest version, else give up."""
        self._tries[name] += 1
        if self._tries[name] == 1:
            files = index.list_files(name)
            # Compiled code whose release predates this Python takes minutes to fail to build.
            is_compiled = any(
                f.kind == "wheel" and not f.filename.endswith("-any.whl") for f in files
            )
            if not (is_compiled and self._take_nearest(name)):
                self._offer_placeholders(files)
        elif self._tries[name] == 2:
            self._take_nearest(name)
        elif self._tries[name] == 3:
            cause = self._build_errors.get(name, "it has no release for this Python")
            self._leave_out(name, cause)
        return self._tries[name] <= 3

    def _take_nearest(self, name: str) -> bool:
        direct = [Requirement(text) for text in self.wanted.requirements if name_of(text) == name]
        bounds = [
            s.version.removesuffix(".*") for r in direct for s in r.specifier if s.operator != "!="
        ]
        choices = [(f"{name}>={bound}", "lowest") for bound in bounds] + [(name, "highest")]
        for requirement, end in choices:
            try:
                options = ("--no-deps", f"--resolution={end}", f"--find-links={self.links}")
                version = self.cache.uv.resolve([requirement], *options)[name]
            except UvError:
                continue
            self._overrides[name] = f"{name}=={version}"
            return True
        return False

    def _leave_out(self, name: str, cause: str) -> None:
        self._overrides[name] = f"{name}; sys_platform == 'never'"
        self._missing.append(f"The dependency {name} was not installed for the trial: {cause}.")

    def _offer_placeholders(self, files: list[index.IndexFile]) -> None:
        pure = {file.version for file in files if file.filename.endswith("py3-none-any.whl")}
        sources = [
            file
            for file in files
            if file.kind == "sdist" and file.version not in pure and not file.yanked
            if file.supports(platform.python_version())
        ]
        for file in sources[-MOST_PLACEHOLDERS:]:
            self._placeholders[file.project, file.version] = (
                file,
                _write_placeholder(file, self.links),
            )

    def _build(self, release: tuple[str, str]) -> None:
        name = release[0]
        source, placeholder = self._placeholders.pop(release)
        placeholder.unlink()
        try:
            wheel = self.build(source)
        except BuildError as error:
            self._build_errors[name] = f"{source.filename} did not build ({error})"
        else:
            shutil.copyfile(wheel, self.links / wheel.name)
            self._built[release] = wheel.name
        # A placeholder needs nothing, so uv would try every one before it reported a real conflict.
        self._tries[f"build {name}"] += 1
        if self._tries[f"build {name}"] >= BUILDS_A_PACKAGE:
            for other in [key for key in self._placeholders if key[0] == name]:
                self._placeholders.pop(other)[1].unlink()

    def _resolution(self, versions: dict[str, str], constraints: list[Constraint]) -> Resolution:
        notes = [
            f"Kept to {constraint.requirement}, because {constraint.why}."
            for constraint in constraints
            if name_of(constraint.requirement) in versions
        ]
        chosen = {name_of(text) for text in self.wanted.overrides} - self._overrides.keys()
        unmet = {
            name_of(requirement): f"{requirement} could not be met"
            for requirement in map(Requirement, self.wanted.requirements)
            if name_of(requirement) in versions.keys() - chosen
            and not requirement.specifier.contains(versions[name_of(requirement)], True)
        }
        for name in sorted((unmet.keys() | self._overrides.keys()) & versions.keys()):
            cause = unmet.get(name, f"A dependency's pin of {name} could not be met")
            notes.append(f"{cause} on this Python, so the trial used {name} {versions[name]}.")
        pins = tuple(
            Pin(name=name, version=version, built_wheel=self._built.get((name, version)))
            for name, version in sorted(versions.items())
        )
        return Resolution(pins=pins, notes=tuple(notes), missing=tuple(self._missing))


def _write_placeholder(source: index.IndexFile, folder: Path) -> Path:
    stem = f"{source.project.replace('-', '_')}-{source.version}"
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {source.project}\nVersion: {source.version}\n"
        archive.writestr(f"{stem}.dist-info/METADATA", metadata)
    return wheel

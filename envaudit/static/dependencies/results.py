"""What a report gets from an examination: each result in its package, with its route."""

from collections import defaultdict
from collections.abc import Iterator, Set
from functools import cached_property

from msgspec.structs import replace

from envaudit.model.finding import Finding, Gap, Location, Observations, fingerprint
from envaudit.model.frames import with_frames
from envaudit.model.snapshot import FileKind
from envaudit.model.vocabulary import Action, Origin, Phase
from envaudit.static.caps import Cap, Effect
from envaudit.static.dependencies.examination import Examination
from envaudit.static.dependencies.installation import Archive, module_name
from envaudit.static.dependencies.reach import Route
from envaudit.static.package import scan_package
from envaudit.static.source.linking.program import Unit

_ALIKE = Cap(10, Effect.HARMLESS, "More than {limit} equal findings in a file are shown as one.")
_UNREACHED = Cap(5, Effect.HARMLESS, "Of a package's unreached code, {limit} findings are shown.")
_NOT_REACHED = "Nothing that the submission runs reaches this part of the dependency."
_BY_BUILDING = {"in-tree-build-backend", "native-build"}
_BY_INSTALLING = {
    "automatic-entry-point",
    "direct-url-dependency",
    "installs-outside-package",
    "shadows-command",
    "shadows-module",
}
_CODE_IS_FOLLOWED = {"automatic-entry-point", "in-tree-build-backend"}
"""These say only that some code runs, and what that code does has findings of its own."""


def results_of(examination: Examination) -> Observations:
    tree = _Tree(examination)
    packages = [_Package(archive, tree) for archive in examination.installation.archives]
    # Sources and the wheel that they built hold the same files.
    findings = [finding for package in packages for finding in package.findings()]
    findings.sort(key=lambda finding: finding.phase is not Phase.UNUSED)
    distinct = {finding.fingerprint: finding for finding in findings}.values()
    gaps = {gap.fingerprint: gap for package in packages for gap in package.gaps()}
    theirs = Observations(findings=tuple(_without_flood(list(distinct))), gaps=(*gaps.values(),))
    return Observations.merge([tree.new_in_submission(), theirs])


def _without_flood(findings: list[Finding]) -> Iterator[Finding]:
    """All that is reached, and as notes the gravest of what is not."""
    unreached, alike = defaultdict(list), defaultdict(list)
    for finding in findings:
        if finding.phase is not Phase.UNUSED:
            what = (finding.rule, finding.action, finding.phase, finding.message, finding.targets)
            alike[finding.package, finding.path, what].append(finding)
        elif finding.action is not Action.NOTE:
            unreached[finding.package].append(finding)
    for group in alike.values():
        yield from [_as_one(group)] if _ALIKE.exceeded(len(group)) else group
    for group in unreached.values():
        group.sort(key=lambda finding: (-finding.action.rank, -finding.severity.rank))
        for finding in _UNREACHED.first(group):
            yield replace(finding, action=Action.NOTE, action_reason=_NOT_REACHED)


def _as_one(group: list[Finding]) -> Finding:
    """Generated bindings repeat one call a thousand times, and it takes one decision."""
    first, *rest = sorted(group, key=lambda finding: finding.line or 0)
    lines = ", ".join(str(finding.line) for finding in rest)
    return replace(
        first,
        message=f"{first.message} So do {len(rest)} more places in this file.",
        evidence=(*first.evidence, f"Also at lines {lines}."),
        fingerprint=fingerprint(*sorted(finding.fingerprint for finding in group)),
    )


class _Tree:
    """The results of the scans that read the whole installation."""

    def __init__(self, examination: Examination) -> None:
        self.examination, self.installation = examination, examination.installation
        self._reach, self._linked = examination.reach, examination.source.linked
        seen = Observations.merge([*examination.others, examination.source.observations()])
        self.findings: dict[Archive | None, list[Finding]] = defaultdict(list)
        self.gaps: dict[Archive | None, list[Gap]] = defaultdict(list)
        for finding in seen.findings:
            self.findings[self.installation.members[finding.path or ""].archive].append(finding)
        for gap in seen.gaps:
            member = self.installation.members.get(gap.path or "")
            self.gaps[member.archive if member else None].append(gap)
        self._units: dict[tuple[str, int, str], list[Unit]] = defaultdict(list)
        self._has_running_source: set[tuple[str, int, str]] = set()
        for hit in self._linked.hits:
            path = hit.unit.path
            place = path, self._linked.source_map.line(path, hit.span.line), hit.rule
            self._units[place].append(hit.unit)
            if not hit.sources or any(s.unit in self._reach.units for s, _ in hit.sources):
                self._has_running_source.add(place)

    def placed(self, finding: Finding) -> Finding:
        """With its route, and its paths as they are outside the tree. Unreached is `unused`."""
        in_tree, route = finding.path or "", self._route_to(finding)
        path = self.installation.members[in_tree].path
        phase = route.phase if route and finding.origin is Origin.SOURCE else finding.phase
        place = in_tree, finding.line or 0, finding.rule
        is_idle_flow = place in self._units and place not in self._has_running_source
        # No waiver lifts a reject, so it must not rest on the guesses that reach makes.
        is_guess = route and finding.origin is Origin.SOURCE and (is_idle_flow or not route.is_sure)
        if finding.action is Action.REJECT and is_guess:
            reason = "It is not sure that the submission reaches all the code that would reject it."
            finding = replace(finding, action=Action.REVIEW, action_reason=reason)
        return replace(
            finding,
            path=path,
            message=finding.message.replace(in_tree, path),
            route=(path, *finding.route[1:]) if finding.route else (),
            phase=phase if route else Phase.UNUSED,
            call_path=route.hops() if route else (),
            related=tuple(map(self.installation.locate, finding.related)),
            environments=tuple(name for name in finding.environments if name in self._environments),
        )

    @cached_property
    def _environments(self) -> set[str | None]:
        """The submission's own."""
        members, declared = self.installation.members, self._linked.discovery.declared
        own = [each for each in declared if not members[each.path].archive]
        return {name for each in own for name in (each.id, each.entry_point)}

    def _route_to(self, finding: Finding) -> Route | None:
        """To the function that a finding is in. One about a file's text counts with the file."""
        path, line = finding.path or "", finding.line or 0
        if finding.origin is Origin.PICKLE and not self.installation.members[path].archive:
            return Route(Phase.LOAD)
        units = self._units.get((path, line, finding.rule), [])
        module = self._linked.context.program.by_path.get(path)
        if module and finding.rule.startswith(("bandit-", "suppression-")):
            calls = module.facts.calls
            units = [module.units[c.scope] for c in calls if c.span.line <= line <= c.span.end_line]
        if not units:
            return self._reach.files.get(path)
        routes = {unit: self._reach.units[unit] for unit in units if unit in self._reach.units}
        if not routes:
            return None
        unit = min(routes, key=lambda each: routes[each].precedence)
        hop = self.installation.locate(Location(path=path, line=line, label=unit.name))
        return routes[unit].then(hop)

    def new_in_submission(self) -> Observations:
        """What its own scan could not see, such as `os.system` under a dependency's name for it."""
        members, plain = self.installation.members, self.examination.plain
        also_loaded = self.examination.also_loaded
        loaded = {members[path].path for path in self._reach.files if not members[path].archive}
        before = plain.observations(also_loaded)
        linked = [
            replace(
                self.placed(finding),
                fingerprint=fingerprint(finding.fingerprint, "with dependencies"),
                evidence=("Seen by following names into the dependencies.", *finding.evidence),
            )
            for finding in self.findings[None]
            if finding.action is not Action.NOTE and finding.rule != "bandit-capability"
        ]
        new: dict[object, Finding] = {}
        # A dependency can also load a file of the submission that was taken to be unused.
        for finding in (*plain.observations(also_loaded | loaded).findings, *linked):
            if finding.action is not Action.NOTE and finding.phase is not Phase.UNUSED:
                new.setdefault(_place(finding), finding)
        for finding in before.findings:
            if finding.phase is not Phase.UNUSED or finding.action is Action.REJECT:
                new.pop(_place(finding), None)
        known, gaps = {(gap.kind, gap.path) for gap in before.gaps}, []
        for gap in self.gaps[None]:
            path = members[gap.path].path if gap.path in members else gap.path
            if (gap.kind, path) not in known:
                reason = f"With the dependencies linked in: {gap.reason}"
                gaps.append(replace(gap, path=path, reason=reason))
        return Observations(findings=tuple(new.values()), gaps=tuple(gaps))


def _place(finding: Finding) -> object:
    return finding.rule, finding.path, finding.line, finding.column, finding.offset


class _Package:
    """The results in one archive. It is also the `SourceIndex` for the scan of its packaging."""

    def __init__(self, archive: Archive, tree: _Tree) -> None:
        self._archive, self._tree, self._installation = archive, tree, tree.installation
        self._name = archive.distribution.name
        self._source = tree.examination.source
        self._required = tree.examination.starts.required(archive)
        files = tree.examination.reach.files
        members = ((self._installation.members[path], route) for path, route in files.items())
        self._routes = {member.path: r for member, r in members if member.archive is archive}
        self._packaging = scan_package(archive.snapshot, self, frozenset())

    def module_path(self, module: str) -> str | None:
        member = self._installation.members.get(self._source.module_path(module) or "")
        return member.path if member and member.archive is self._archive else None

    def definition(self, module: str, qualified_name: str) -> Location | None:
        found = self._source.definition(module, qualified_name)
        return found and self._installation.locate(found)

    def resolve(self, module: str, qualified_name: str) -> frozenset[str]:
        return self._source.resolve(module, qualified_name)

    def loaders_of(self, path: str) -> tuple[Location, ...]:
        in_tree = self._installation.paths_of(self._archive, [path])
        found = (place for each in in_tree for place in self._source.loaders_of(each))
        return tuple(map(self._installation.locate, found))

    def phase_of(self, path: str, also_loaded: Set[str]) -> Phase:
        return self._routes[path].phase if path in self._routes else Phase.UNUSED

    def findings(self) -> Iterator[Finding]:
        snapshot = self._archive.snapshot
        found = [
            *map(self._tree.placed, self._tree.findings[self._archive]),
            *(self._routed(each, self._route_to(each)) for each in self._packaging.findings),
            *(self._routed(each, self._required) for each in snapshot.observations.findings),
        ]
        for finding in with_frames(found, snapshot):
            place = (finding.line, finding.column, finding.offset, finding.capability)
            # What was found in source can be worded by what a submission passes to it.
            own = finding.api or "" if finding.origin is Origin.SOURCE else finding.message
            if finding.origin is Origin.PICKLE:
                own = f"{finding.api} {finding.route}"
            mark = fingerprint(finding.rule, *self._bytes_of(finding.path), *map(str, place), own)
            yield replace(finding, package=self._name, fingerprint=mark)

    def _routed(self, finding: Finding, route: Route | None) -> Finding:
        if route and finding.rule in _CODE_IS_FOLLOWED and not finding.api:
            reason = "The code that this runs was examined."
            finding = replace(finding, action=Action.NOTE, action_reason=reason)
        return replace(
            finding,
            phase=(finding.phase or route.phase) if route else Phase.UNUSED,
            call_path=route.hops() if route else (),
            related=tuple(replace(place, package=self._name) for place in finding.related),
        )

    def _route_to(self, finding: Finding) -> Route | None:
        """To a finding of the package scan."""
        archive, path = self._archive, finding.path or ""
        if finding.phase is Phase.UNUSED:
            return None
        if finding.rule in _BY_BUILDING:
            return None if archive.is_wheel else self._required
        is_renamed_hook = finding.rule == "startup-hook" and path == "pyproject.toml"
        if finding.rule in _BY_INSTALLING or is_renamed_hook:
            return self._required if archive.is_installed else None
        if finding.rule == "native-code" and path not in self._routes:
            # Machine code loads other machine code, in ways that nothing here can follow.
            imports = (route for each, route in self._routes.items() if module_name(each))
            return next(imports, None) if archive.installed_path(path) else None
        return self._routes.get(path)

    def gaps(self) -> Iterator[Gap]:
        for gap in self._tree.gaps[self._archive]:
            in_tree = gap.path or ""
            path = self._installation.members[in_tree].path
            if path in self._routes:
                gap = replace(gap, path=path, reason=gap.reason.replace(in_tree, path))
                yield self._gap(gap, self._routes[path])
        for gap in self._packaging.gaps:
            if route := self._routes.get(gap.path) if gap.path else self._required:
                yield self._gap(gap, route)
        for gap in self._archive.snapshot.observations.gaps:
            # Nothing installs the requirements of its documentation or its tests.
            if gap.kind != "unread-metadata" or "requirements" not in (gap.path or ""):
                yield self._gap(gap, self._required)

    def _gap(self, gap: Gap, route: Route) -> Gap:
        mark = fingerprint("gap", gap.kind, *self._bytes_of(gap.path), str(gap.line), gap.reason)
        return replace(gap, package=self._name, call_path=route.hops(), fingerprint=mark)

    def _bytes_of(self, path: str | None) -> tuple[str, ...]:
        """A build can generate other code each time. Compilers never give the same bytes twice."""
        file = self._archive.snapshot.files.get(path or "")
        content = file.sha256 if file and file.kind is not FileKind.NATIVE else ""
        return self._archive.distribution.sha256, path or "", content

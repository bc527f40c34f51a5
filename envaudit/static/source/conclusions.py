"""Linking the facts of all files, running the checks, and summing up."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap, Location
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Action, Capability, Phase
from envaudit.static.caps import recording
from envaudit.static.columns import Columns
from envaudit.static.source import facts as f
from envaudit.static.source.checks.context import Context, Hit
from envaudit.static.source.checks.excuses import excuse
from envaudit.static.source.checks.inspection import Inspection, without_repeats
from envaudit.static.source.fingerprints import CodeDigester
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.offered import offered_modules
from envaudit.static.source.linking.program import Module, Program, Unit
from envaudit.static.source.linking.reach import Reach, is_main_guard
from envaudit.static.source.linking.uses import EVERY_MODULE, Uses, closure, files_of, main_guard_of
from envaudit.static.source.linking.values import External, Method, Values
from envaudit.static.source.reading.parsing import decode
from envaudit.static.source.reading.tasks import FileChecks
from envaudit.static.source.summary import Draft, Resolution, Summary
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

_RUN_FILES = (Capability.PROCESS, Capability.DYNAMIC_CODE, Capability.NATIVE)
_FILE_NAME = re.compile(r"[\w.+-]+")


class Linked(NamedTuple):
    """What a summary was made from, for those who have further questions."""

    context: Context
    discovery: Discovery
    uses: Uses
    reach: Reach
    hits: list[Hit]
    source_map: "SourceMap"


def conclude(
    snapshot: Snapshot, program: Program, wait_for_checks: Callable[[], dict[str, FileChecks]]
) -> tuple[Summary, Linked]:
    with recording() as recorder, timed(log, "Linking and checking the source"):
        conclusion = _Conclusion(snapshot, program)
        drafts = conclusion.drafts()
    with timed(log, "Waiting for bandit and the hidden-text checks"):
        checks = dict(sorted(wait_for_checks().items()))
    return conclusion.summary(drafts, checks, recorder.gaps), conclusion.linked()


def resolve_name(evaluator: Evaluator, module: str, qualified_name: str) -> Resolution:
    modules, _ = evaluator.program.find(f.Import(module), None)
    values: Values = tuple(modules)
    for name in filter(None, qualified_name.split(".")):
        values = evaluator.attribute_of(values, name)
    units = [value.function if isinstance(value, Method) else value for value in values]
    defined = [unit for unit in units if isinstance(unit, Unit)]
    names = [value.name for value in values if isinstance(value, External)]
    return Resolution(
        module_path=next((path for found in modules for path in files_of(found)), None),
        definition=next(
            (Location(path=u.path, line=u.scope.line, label=u.name) for u in defined), None
        ),
        outside=tuple(name for name in names if not name.startswith("?")),
    )


class _Conclusion:
    def __init__(self, snapshot: Snapshot, program: Program) -> None:
        self._snapshot, self._program = snapshot, program
        self._source_map = SourceMap(snapshot, program)
        self._graph = graph = CallGraph(program)
        self._evaluator = Evaluator(program, (graph.members, graph.callers_of))
        self._digester = CodeDigester(self._evaluator)
        self._discovery = Discovery(graph, self._evaluator, snapshot)
        self._context = context = Context(graph, self._evaluator, self._discovery, snapshot)
        with timed(log, "Checking calls"):
            Inspection(context, self._discovery).run()
        self._hits = without_repeats(context.hits)

        self._uses = Uses(graph, snapshot.files)
        self._uses.add_words()
        for started in context.started:
            self._uses.add_started(*started)
        for unit, name in context.open_imports:
            self._uses.add_open_import(unit, name)
        self._reach = Reach(graph, self._discovery, {hit.unit for hit in self._hits})
        self._by_module = self._uses.with_alternatives(
            self._uses.by_module(), program.duplicates.passed_over
        )
        self._importable = tuple(
            path
            for module in program.by_stem.values()
            if module.stem != module.path
            for path in files_of(module)
        )
        self._offered: list[str] = []
        self._phases = self._file_phases()
        idle = [m for m in program.modules if m.path not in self._phases and not m.is_dependency]
        # No call path starts in these, so they leave the phases of other code as they are.
        if offered := offered_modules(graph, snapshot, idle):
            self._offered = [module.top.path for module in offered]
            self._phases = self._file_phases()
        if program.shadows and any(module.path in self._phases for module in program.path_changers):
            self._by_module = self._uses.with_alternatives(self._by_module, program.shadows)
            self._phases = self._file_phases()
        self._on_import: dict[Module, frozenset[Unit]] = {}

    def linked(self) -> Linked:
        return Linked(
            self._context, self._discovery, self._uses, self._reach, self._hits, self._source_map
        )

    def drafts(self) -> list[Draft]:
        return [self._draft(hit) for hit in self._hits]

    def summary(
        self, drafts: list[Draft], checks: dict[str, FileChecks], capped: tuple[Gap, ...]
    ) -> Summary:
        modules = self._program.modules
        outside = self._graph.outside_imports
        loadable = [module for module in modules if module.path in self._phases]
        return Summary(
            drafts=(*drafts, *self._hidden_text(checks)),
            gaps=tuple(map(self._source_map.gap, (*capped, *self._gaps(checks)))),
            opinions=tuple(replace(c.opinion, path=p) for p, c in checks.items() if c.opinion),
            environments=tuple(self._discovery.declared or self._discovery.plain()),
            checkout_names=tuple(self._program.checkout_names),
            external_imports=tuple(sorted({name for m in loadable for name in outside.get(m, ())})),
            phases=self._phases,
            uses=self._by_module,
            modules=self._importable,
            main_guards={m.top.path: spans for m in modules if (spans := self._idle_guards(m))},
            loaders=self._loaders(),
            external=tuple(e for unit, e in self._context.external if unit.path in self._phases),
        )

    def _file_phases(self) -> dict[str, Phase]:
        phases: dict[str, Phase] = {}
        for unit, visit in self._reach.first.items():
            own = files_of(unit.module) if unit.parent is None else []
            named = [p for p in self._uses.named.get(unit, ()) if p not in self._program.by_path]
            for path in (*own, *named):
                phases[path] = min(phases.get(path, visit.phase), visit.phase, key=lambda p: p.rank)
        reached = {unit.path for unit in self._reach.first if unit.module.path}
        loadable = closure([*phases, *reached, *self._offered], self._by_module, self._importable)
        phases.pop(EVERY_MODULE, None)
        return {path: phases.get(path, Phase.UNCALLED) for path in sorted(loadable)}

    def _idle_guards(self, module: Module) -> tuple[tuple[int, int], ...]:
        spans = []
        for unit in module.units:
            if is_main_guard(unit) and unit not in self._reach.first:
                lines = [call.span.end_line for call in unit.calls()]
                spans.append((unit.scope.line + 1, max(lines, default=0)))
        return tuple(spans)

    def _phases_of(self, unit: Unit) -> tuple[Phase, Phase]:
        """The unit's phase, and what it becomes if its file turns out to be loaded."""
        if visit := self._reach.first.get(unit):
            return visit.phase, visit.phase
        guard = main_guard_of(unit)
        if guard and guard not in self._reach.first and guard not in self._uses.started_guards:
            return Phase.UNUSED, Phase.UNUSED
        module = unit.module
        if module not in self._on_import:
            self._on_import[module] = frozenset(self._reach.runs_on_import(module))
        loaded = Phase.IMPORT if unit in self._on_import[module] else Phase.UNCALLED
        return loaded if unit.path in self._phases else Phase.UNUSED, loaded

    def _draft(self, hit: Hit) -> Draft:
        unit, source_map = hit.unit, self._source_map
        phase, if_loaded = self._phases_of(unit)
        visit = self._reach.first.get(unit)
        hops = visit.call_path() if visit else []
        if hops:
            hops.append(Location(path=unit.path, line=hit.span.line, label=unit.name))
        related = [Location(path=s.unit.path, line=s.line, label=label) for s, label in hit.sources]
        overrides = {"capability": hit.capability, "severity": hit.severity}
        finding = rule(hit.rule).finding(
            hit.message,
            identity=(hit.api or "", unit.name, self._code_digest(hit), *self._reach.phases[unit]),
            path=unit.path,
            line=hit.span.line,
            end_line=hit.span.end_line,
            column=source_map.column(unit.path, hit.span),
            api=hit.api,
            targets=hit.targets,
            phase=phase,
            environments=tuple(sorted(self._reach.environments.get(unit, ()))),
            call_path=tuple(map(source_map.location, hops)),
            related=tuple(map(source_map.location, related)),
            **{name: value for name, value in overrides.items() if value},
        )
        if hit.rule in ("endless-loop", "long-sleep") and not (visit and visit.blocks):
            reason = "No environment is known to wait for it."
            finding = replace(finding, action=Action.NOTE, action_reason=reason)
        elif why := excuse(self._context, hit, is_called=phase.rank < Phase.UNCALLED.rank):
            finding = replace(finding, action=Action.NOTE, action_reason=why)
        return Draft(source_map.finding(finding), if_loaded)

    def _code_digest(self, hit: Hit) -> str:
        is_run = (hit.capability or rule(hit.rule).capability) in _RUN_FILES

        def digests_of(text: str) -> list[str]:
            names = dict.fromkeys(_FILE_NAME.findall(text)) if is_run else []
            paths = [
                path for name in names for path in self._uses.files_matching(name, hit.unit.module)
            ]
            return [self._snapshot.files[p].sha256 for p in paths if p not in self._program.by_path]

        return self._digester.digest(hit, digests_of) or self._snapshot.subject.sha256

    def _hidden_text(self, checks: dict[str, FileChecks]) -> Iterator[Draft]:
        for path, checked in checks.items():
            for found in checked.hidden_text.findings:
                phase = self._phases.get(path, Phase.UNUSED)
                related = tuple(
                    self._source_map.location(replace(r, path=path)) for r in found.related
                )
                finding: Finding = replace(found, path=path, phase=phase, related=related)
                yield Draft(self._source_map.finding(finding), Phase.IMPORT)

    def _gaps(self, checks: dict[str, FileChecks]) -> Iterator[Gap]:
        unlike = [
            m for m in self._program.duplicates.unlike if m.path in self._phases or not m.path
        ]
        for name in sorted({posixpath.basename(module.stem) for module in unlike}):
            yield Gap(
                path=None,
                kind="ambiguous-import",
                reason=f"Several large packages are called `{name}`, and each import of it was "
                "followed only to the nearest.",
                remedy="Scan each project as a target of its own.",
            )
        for module in self._program.modules:
            checked = checks.get(module.top.path, FileChecks())
            for gap in (*module.facts.gaps, *checked.gaps, *checked.hidden_text.gaps):
                yield replace(gap, path=module.path)

    def _loaders(self) -> dict[str, tuple[Location, ...]]:
        found: dict[str, dict[Location, None]] = defaultdict(dict)
        for unit, line, texts in self._context.loads:
            location = self._source_map.location(
                Location(path=unit.path, line=line, label=unit.name)
            )
            for text in texts:
                for path in self._uses.files_matching(text, unit.module):
                    found[path][location] = None
        return {path: tuple(locations) for path, locations in found.items()}


class SourceMap:
    """From positions in parsed code to positions in the file that a reader opens."""

    def __init__(self, snapshot: Snapshot, program: Program) -> None:
        self._snapshot, self._program = snapshot, program
        self._last_read = "", Columns([])

    def line(self, path: str, line: int) -> int:
        place = self._in_notebook(path, line)
        return place.file_line if place else line

    def location(self, location: Location) -> Location:
        return replace(location, line=location.line and self.line(location.path, location.line))

    def gap(self, gap: Gap) -> Gap:
        return replace(gap, line=gap.line and self.line(gap.path or "", gap.line))

    def finding(self, finding: Finding) -> Finding:
        path = finding.path or ""
        place = self._in_notebook(path, finding.line or 0)
        if place is None:
            return finding
        return replace(
            finding,
            message=f"{finding.message} It is in cell {place.cell}, line {place.cell_line}.",
            line=place.file_line,
            end_line=finding.end_line and self.line(path, finding.end_line),
            column=None,
        )

    def column(self, path: str, span: f.SourceRange) -> int | None:
        if self._last_read[0] != path:
            try:
                text = decode(self._snapshot.read(path))
            except (SyntaxError, ValueError, LookupError):
                return None
            self._last_read = path, Columns(text.encode("utf-8", "replace").split(b"\n"))
        return self._last_read[1].at(span.line, span.offset)

    def _in_notebook(self, path: str, line: int) -> f.NotebookLine | None:
        module = self._program.by_path.get(path)
        places = module.facts.places if module else []
        return places[min(line, len(places)) - 1] if places and line else None

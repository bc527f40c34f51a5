"""The last stage: drafts of findings, and the findings and gaps that one file ends with."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from msgspec.structs import replace

from envaudit.knowledge.apis import capability_of, is_sensitive_module
from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding, Gap, Location, Observations
from envaudit.model.snapshot import SnapshotFile
from envaudit.model.vocabulary import Capability, Phase, Severity
from envaudit.static.caps import Cap, Effect, recording
from envaudit.static.pickles.decompile import Decompiled
from envaudit.static.pickles.limits import ReadLimit, Unreadable
from envaudit.static.pickles.objects import Global, shorten

Route = tuple[str, ...]
"""A file's path, and then the member taken in each container."""

_TOO_MANY = "It has more than {limit} findings of one rule, and the rest are not shown."
_FINDINGS_OF_PICKLE = Cap(50, Effect.GAP, _TOO_MANY, kind="too-many-findings")
_FINDINGS_OF_FILE = Cap(100, Effect.GAP, _TOO_MANY, kind="too-many-findings")
_OWN_NAMES = Cap(100, Effect.HARMLESS, "Further own names get no note. Their modules are loadable.")
_DRAFTS = ReadLimit(15_000, "it does more than {limit} things that need a finding")
_IMPORTS = Cap(999, Effect.CAUTIOUS, "A name that is imported so often counts as handed on.")
_CODE_NAMES = Cap(1000, Effect.HARMLESS, "Only the first names in bytecode are listed.")
_SHOWN_NAMES = Cap(12, Effect.HARMLESS, "Further names are in the evidence, not in the message.")
_SHOWN_EVIDENCE = Cap(2000, Effect.HARMLESS, "A list of names is shown in part.")
_SHOWN_REASON = Cap(300, Effect.HARMLESS, "The reason for a gap is shown in part.")
_SHOWN_GAPS = Cap(10, Effect.HARMLESS, "Further gaps of one kind in one file are only counted.")
ROUTE_STEP = Cap(200, Effect.HARMLESS, "The name of a member is shown in part.")


class RuleId(StrEnum):
    RUNS_CODE = "pickle-runs-code"
    SENSITIVE_FILE = "pickle-sensitive-file"
    CAPABILITY = "pickle-capability"
    EMBEDDED_CODE = "pickle-embedded-code"
    UNKNOWN_GLOBAL = "pickle-unknown-global"
    UNCHECKED_CALL = "pickle-unchecked-call"
    OWN_CODE = "pickle-own-code"
    DATA = "pickle-data"


@dataclass
class DraftFinding:
    """A finding whose rule and wording can still change with what the pickle does later."""

    rule: RuleId
    subject: str
    """What it is about, usually a name. It is part of the fingerprint."""
    action: str
    """Such as `calls os.system('echo')`."""
    offset: int
    pickle_start: int
    remark: str = ""
    """The rest of the sentence."""
    api: str | None = None
    capability: Capability | None = None
    definition: Location | None = None
    called: bool = False
    """More than its `__new__` runs."""
    imports: list[Global] = field(default_factory=list)

    def add_import(self, name: Global) -> None:
        if not _IMPORTS.exceeded(len(self.imports)):
            self.imports.append(name)

    @property
    def handed_on(self) -> bool:
        is_unknown = _IMPORTS.exceeded(len(self.imports))
        return is_unknown or any(name.unchecked_uses > 0 for name in self.imports)


@dataclass
class PickleSummary:
    """What the pickles in one stream of bytes import and do."""

    drafts: dict[tuple[RuleId, str], DraftFinding] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    last_names: set[str] = field(default_factory=set)
    """The last part of each name that is imported."""
    own_paths: set[str] = field(default_factory=set)
    code_names: dict[str, None] = field(default_factory=dict)
    """The names that embedded bytecode uses, in order."""
    has_bytecode: bool = False
    is_convincing: bool = False
    """It does something that text or an image would not happen to spell."""

    def add(self, draft: DraftFinding) -> DraftFinding:
        _DRAFTS.enforce(len(self.drafts))
        return self.drafts.setdefault((draft.rule, draft.subject), draft)

    def add_code_names(self, names: list[str]) -> None:
        for name in names:
            if _CODE_NAMES.exceeded(len(self.code_names) + 1):
                return
            self.code_names[shorten(name)] = None

    def conclude(self) -> None:
        """Weigh the names that are never called, now that the whole stream is known.

        Embedded functions bring their globals along, which in a script can be anything. And an
        instance of a class such as `requests.Session` is restored without its constructor.
        """
        counts: Counter[tuple[RuleId, RuleId]] = Counter()
        for (first_rule, subject), draft in list(self.drafts.items()):
            if draft.imports and not draft.called:
                if draft.rule is RuleId.UNKNOWN_GLOBAL and self.has_bytecode:
                    self.add_code_names([subject])
                    del self.drafts[first_rule, subject]
                    continue
                if draft.rule is RuleId.RUNS_CODE and (self.has_bytecode or not draft.handed_on):
                    draft.rule = RuleId.CAPABILITY
            # Counted after weighing, so that lesser findings cannot crowd out a reject.
            counts[first_rule, draft.rule] += 1
            cap = _OWN_NAMES if draft.rule is RuleId.OWN_CODE else _FINDINGS_OF_PICKLE
            if cap.exceeded(counts[first_rule, draft.rule]):
                del self.drafts[first_rule, subject]


@dataclass(frozen=True)
class FoundPickle:
    route: Route
    summary: PickleSummary
    decompiled: dict[int, Decompiled]
    """What fickling makes of each pickle that has a draft, by its start."""


def observations_of(
    file: SnapshotFile, pickles: list[FoundPickle], gaps: list[Gap], loaders: tuple[Location, ...]
) -> Observations:
    """`loaders` are the lines of source that load the file."""
    loaders = tuple(
        Location(path=at.path, line=at.line, label=at.label or "loaded here") for at in loaders
    )
    with recording() as recorder:
        findings = list(_findings(file, pickles, loaders))
    gaps = gaps + [gap_at((file.path,), gap) for gap in recorder.gaps]
    if pickles and not gaps and not findings:
        note = rule(RuleId.DATA.value).finding(
            f"{shorten(file.path, ROUTE_STEP)} is pickled, and holds only data.",
            identity=[file.path],
            path=file.path,
            phase=Phase.LOAD,
            related=loaders,
            route=(file.path,),
        )
        findings.append(note)
    return Observations(findings=tuple(findings), gaps=tuple(_abridged(gaps)))


def _findings(
    file: SnapshotFile, pickles: list[FoundPickle], loaders: tuple[Location, ...]
) -> Iterator[Finding]:
    reported: dict[RuleId, set[tuple[Route, str]]] = defaultdict(set)
    for found in pickles:
        for draft in found.summary.drafts.values():
            alike, key = reported[draft.rule], (found.route, draft.subject)
            cap = _OWN_NAMES if draft.rule is RuleId.OWN_CODE else _FINDINGS_OF_FILE
            if key not in alike and not cap.exceeded(len(alike) + 1):
                alike.add(key)
                yield _finding(file, found, draft, loaders)


def _finding(
    file: SnapshotFile, found: FoundPickle, draft: DraftFinding, related: tuple[Location, ...]
) -> Finding:
    message = draft.action + draft.remark
    decompiled = found.decompiled.get(draft.pickle_start)
    evidence = decompiled.evidence_for(draft.api) if decompiled else ()
    overrides: dict[str, Any] = {"capability": draft.capability} if draft.capability else {}
    if draft.rule is RuleId.EMBEDDED_CODE and (names := list(found.summary.code_names)):
        more = ", ..." if _SHOWN_NAMES.exceeded(len(names)) else ""
        message = f"embeds bytecode that uses {', '.join(_SHOWN_NAMES.first(names))}{more}"
        evidence = (shorten(f"names used: {', '.join(names)}", _SHOWN_EVIDENCE), *evidence)
        modules = ["builtins", *filter(is_sensitive_module, names)]
        if any(capability_of(f"{module}.{name}") for module in modules for name in names):
            overrides["severity"] = Severity.HIGH
    if at := draft.definition:
        related = (Location(path=at.path, line=at.line, label="defined here"), *related)
    return rule(draft.rule.value).finding(
        f"{_place(found.route)} {message} (byte {draft.offset}).",
        identity=[*found.route, draft.subject, file.sha256],
        path=file.path,
        phase=Phase.LOAD,
        api=draft.api,
        related=related,
        route=found.route,
        offset=draft.offset,
        evidence=evidence,
        **overrides,
    )


def gap_at(route: Route, gap: Gap) -> Gap:
    """Name the place in a cap's gap. Its reason starts with "It"."""
    return replace(gap, path=route[0], reason=_place(route) + gap.reason.removeprefix("It"))


def unread_gap(route: Route, error: Unreadable) -> Gap:
    cause = shorten(error.reason, _SHOWN_REASON)
    reason = f"{_place(route)} could not be read from byte {error.offset}: {cause}."
    remedy = "Ask the author for a whole copy, saved by the usual call of its library."
    return Gap(path=route[0], kind="unread-data", reason=reason, remedy=remedy)


def nested_code_gap(route: Route, kind_of_code: str) -> Gap:
    reason = f"{_place(route)} is {kind_of_code} inside a container, and was not examined."
    remedy = "Run `envaudit scan` on the container itself, or have it shipped unpacked."
    return Gap(path=route[0], kind="nested-code", reason=reason, remedy=remedy)


def _abridged(gaps: list[Gap]) -> Iterator[Gap]:
    """The first of each kind. Gaps of one kind in one file share their fingerprint anyway."""
    by_kind: dict[str, list[Gap]] = defaultdict(list)
    for gap in dict.fromkeys(gaps):
        by_kind[gap.kind].append(gap)
    for alike in by_kind.values():
        shown = _SHOWN_GAPS.first(alike)
        if more := len(alike) - len(shown):
            reason = f"{shown[-1].reason} {more:,} further parts were not examined either."
            shown[-1] = replace(shown[-1], reason=reason)
        yield from shown


def _place(route: Route) -> str:
    return " > ".join(shorten(step, ROUTE_STEP) for step in route)

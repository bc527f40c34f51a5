"""What the checks share: the linked program, and the hits that they have made."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from envaudit.knowledge.apis import Argument
from envaudit.model.external import External as ExternalResource
from envaudit.model.limits import MIB
from envaudit.model.snapshot import Snapshot
from envaudit.model.vocabulary import Capability, Severity
from envaudit.static.caps import Cap, Effect
from envaudit.static.source import facts as f
from envaudit.static.source.linking.bindings import Site, bindings_of, given
from envaudit.static.source.linking.bundled import BundledEvaluator, BundledFiles
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.flow import Flow, Source
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.program import Module, Unit
from envaudit.static.source.linking.values import (
    ROOT,
    External,
    ListValue,
    Values,
    is_truncated,
    items_of,
    texts_of,
)

_QUOTE = Cap(80, Effect.HARMLESS, "A message quotes {limit} characters.")
_BUNDLED = Cap(MIB, Effect.GAP, "Code imports what this file names. Only {limit} bytes were read.")
_DATA = Cap(0, Effect.GAP, "A value here comes from a data file too large to be worked out.")
_HOME = re.compile(r"^(\$HOME|\$\{HOME\}|%USERPROFILE%|/root|/home/[^/]+|/Users/[^/]+)(?=/.)")


@dataclass
class Hit:
    """A finding, before it is known when the code runs."""

    rule: str
    unit: Unit
    span: f.SourceRange
    message: str
    code: tuple[f.Expr | f.Call, ...] = ()
    """What a reviewer would read to decide."""
    api: str | None = None
    capability: Capability | None = None
    severity: Severity | None = None
    targets: tuple[str, ...] = ()
    is_literal: bool = False
    excuse: str | None = None
    """Why it is only a note."""
    sources: list[tuple[Source, str]] = field(default_factory=list)


class CallSite(NamedTuple):
    """One call of a listed API."""

    unit: Unit
    call: f.Call
    callee: External
    number: int | None = None
    """In `Facts.calls`, unless the call is implied."""

    @property
    def api(self) -> str:
        name = self.callee.name.removeprefix("builtins.")
        return name.removeprefix("?").replace("().", ".")


class Context:
    def __init__(
        self, graph: CallGraph, evaluator: Evaluator, discovery: Discovery, snapshot: Snapshot
    ) -> None:
        self._snapshot = snapshot
        self.graph, self.program, self.evaluator = graph, graph.program, evaluator
        self.flow = Flow(graph, evaluator, discovery)
        self.discovery = discovery
        self._files = BundledFiles(snapshot)
        self._with_data = BundledEvaluator(graph, self._files)
        self._written: dict[Unit, dict[int, list[f.Expr]]] = {}
        self.hits: list[Hit] = []
        self.external: list[tuple[Unit, ExternalResource]] = []
        self.open_imports: list[tuple[Unit, str]] = []
        """Imports of a name that has holes in it."""
        self.loads: list[tuple[Unit, int, list[str]]] = []
        """The lines that deserialize, with the paths that they may read."""
        self.started: list[tuple[Unit, int, str]] = []
        """The words of commands, and the paths of files that are run."""

    def sites(self, site: CallSite, argument: Argument) -> list[Site]:
        return [Site(site.unit, value) for value in given(site.call, argument)]

    def values(self, site: CallSite, argument: Argument) -> Values:
        if argument == ("self",) and site.callee.receiver:
            return (site.callee.receiver,)
        return self.evaluator.needed(site.unit, given(site.call, argument), site.call.span.line)

    def constants(self, site: CallSite, argument: Argument) -> Values:
        """As `values`, with what the submission's data files say."""
        parts, line = given(site.call, argument), site.call.span.line
        return self.with_data(site.unit, parts, line, self.values(site, argument))

    def with_data(self, unit: Unit, parts: list[f.Expr], line: int, values: Values) -> Values:
        """The `values` of these expressions, worked out again if a data file may tell more."""
        cells = items_of(tuple(value for value in values if isinstance(value, ListValue)))
        if not self._files.paths or all(f.HOLE not in text for text in texts_of(cells or values)):
            return values
        found = tuple(value for part in parts for value in self._with_data.values(unit, part))
        if not (found and self._files.were_read):
            return values
        if self._files.may_hide(found) and not is_truncated(values):
            _DATA.hit(unit.path, line)
        return found

    def paths(self, site: CallSite, argument: Argument) -> list[str]:
        return [plain_path(text) for text in texts_of(self.constants(site, argument))]

    def imports_of(self, package: Module) -> set[str]:
        """The outside packages that any module of this top-level package imports."""
        return self._imports.get(package, set())

    @cached_property
    def _imports(self) -> dict[Module, set[str]]:
        found: dict[Module, set[str]] = defaultdict(set)
        for module, names in self.graph.outside_imports.items():
            found[self.program.top_package(module)] |= names
        return found

    def written_into(self, unit: Unit) -> dict[int, list[f.Expr]]:
        """What the unit writes or copies into the result of each call, such as an open file."""
        if unit not in self._written:
            found = self._written[unit] = defaultdict(list)
            writes = [(store.owner, store.value) for store in unit.scope.stores if store.is_item]
            copies = unit.module.calls_by_name.get((unit, "copyfileobj"), ())
            writes += [(c.arguments[1], c.arguments[0]) for c in copies if len(c.arguments) > 1]
            for file, value in writes:
                bound = bindings_of(unit, file)[0] if isinstance(file, f.Name) else []
                for made in (file, *(binding.value for binding in bound)):
                    if isinstance(made, f.CallResult):
                        found[made.call].append(value)
        return self._written[unit]

    def read_bundled(self, text: str) -> str:
        """The start of the submission's file at this path, if there is one."""
        path = posixpath.normpath(readable(text))
        if path not in self._snapshot.files:
            return ""
        with (self._snapshot.root / path).open("rb") as file:
            return _BUNDLED.first(file.read(_BUNDLED.setting + 1), path).decode("utf-8", "replace")

    def report(self, site: CallSite, rule: str, message: str) -> Hit:
        """Report a call. `message` goes on from the name of what is called."""
        hit = Hit(
            rule=rule,
            unit=site.unit,
            span=site.call.span,
            message=f"`{site.api}` {message}.",
            code=(site.call,),
            api=site.callee.name.removeprefix("?.").replace("()", ""),
        )
        self.hits.append(hit)
        return hit


def plain_path(text: str) -> str:
    """The form that the patterns in `rules/literals.toml` expect."""
    text = re.sub(r"/(\.?/)+", "/", text.replace("\\", "/"))
    return _HOME.sub("~", re.sub(r"^(\.\./)+(?=etc/|proc/)", "/", text))


def readable(text: str) -> str:
    return text.replace(f"{ROOT}/", "").replace(ROOT, ".").replace(f.HOLE, "…")


def quoted(text: str) -> str:
    line = " ".join(readable(text).split()).encode("utf-8", "replace").decode()
    return f"`{_QUOTE.first(line)[:-1] + '…' if _QUOTE.exceeded(len(line)) else line}`"


def listed(texts: list[str], otherwise: str) -> str:
    """For a message: the texts of which some part is known."""
    known = list(dict.fromkeys(quoted(text) for text in texts if text.strip(f"{f.HOLE}/ .{ROOT}")))
    return " or ".join(known[:2]) + (" and others" if known[2:] else "") if known else otherwise


def all_known(texts: list[str]) -> tuple[str, ...]:
    """Empty unless all are known, since a grant for the known ones would cover the rest too."""
    if any(f.HOLE in text or not text for text in texts):
        return ()
    return tuple(dict.fromkeys(readable(t).encode("utf-8", "replace").decode() for t in texts))

"""Where a value can come from, and what all searches for that share."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from envaudit.knowledge.environments import environment_knowledge
from envaudit.static.source import facts as f
from envaudit.static.source.facts import last_name
from envaudit.static.source.linking.environments import Discovery
from envaudit.static.source.linking.evaluation import Evaluator
from envaudit.static.source.linking.graph import CallGraph
from envaudit.static.source.linking.members import is_self
from envaudit.static.source.linking.names import Site, home_of
from envaudit.static.source.linking.program import Unit
from envaudit.static.source.linking.search import Search, Step
from envaudit.static.source.linking.sources import Sources
from envaudit.static.source.linking.values import texts_of


class Flow:
    def __init__(self, graph: CallGraph, evaluator: Evaluator, discovery: Discovery) -> None:
        self.graph, self.evaluator = graph, evaluator
        self._tools = discovery.tools
        in_play = [*discovery.environments, *discovery.helpers]
        self._classes_in_play = {c for unit in in_play for c in graph.members.ancestry(unit)}
        self._written: dict[Any, list[Site]] = defaultdict(list)

    def sources(
        self, sites: Iterable[Site], as_text: bool = False, word: int | None = None
    ) -> Sources:
        """`as_text` stops at arithmetic, and at what libraries make."""
        return Search(self, as_text=as_text).run(
            [Step(unit, value, word=word) for unit, value in sites]
        )

    def note_write(self, unit: Unit, path: f.Expr, contents: list[Site]) -> None:
        """Whatever names this file later stands for its contents too."""
        keys = self._file_keys(unit, path, texts_of(self.evaluator.values(unit, path)))
        for key in keys:
            self._written[key] += contents

    def contents(self, unit: Unit, path: f.Expr, texts: list[str]) -> list[Site]:
        keys = self._file_keys(unit, path, texts) if self._written else []
        return [site for key in keys for site in self._written.get(key, ())]

    def _file_keys(self, unit: Unit, path: f.Expr, texts: list[str]) -> list[Any]:
        names = [posixpath.basename(text) for text in texts]
        top = self.graph.program.top_package(unit.module) if names else None
        keys: list[Any] = [(top, name) for name in names if name and f.HOLE not in name]
        while isinstance(path, f.Result):
            call = unit.module.facts.calls[path.call]
            is_wrapped = last_name(call.function) in ("Path", "str") and len(call.arguments) == 1
            path = call.arguments[0] if is_wrapped else None
        if isinstance(path, f.Name):
            keys.append((home_of(unit, path.id), path.id))
        elif isinstance(path, f.Attribute) and is_self(unit, path.owner):
            keys.append((unit.owner, path.name))
        return keys

    def is_action(self, function: Unit, index: int) -> bool:
        actions, name = environment_knowledge().actions, function.scope.parameters[index].name
        if name in actions.own_parameters:
            return False
        if name in actions.reward_parameters or function in self._tools:
            return True
        is_entry = function.scope.name in actions.methods
        is_named = name in ("action", "actions", "answer")
        return is_entry and (function.parent in self._classes_in_play or is_named)

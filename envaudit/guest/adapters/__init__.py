"""One module for each framework that `rules/frameworks.toml` gives an `adapter`."""

from __future__ import annotations

import importlib
from typing import Any

from .base import BaseAdapter, Environment, Options, awaited


class Adapters:
    """Asks each adapter in turn. `modules` maps frameworks to modules, in order of precedence."""

    def __init__(self, modules: dict[str, str], options: Options) -> None:
        self.by_framework: dict[str, BaseAdapter] = {
            framework: importlib.import_module(f".{module}", __package__).Adapter(options)
            for framework, module in modules.items()
        }
        self._default = BaseAdapter(options)

    def construct(self, target: Any) -> Any:
        """Call a class or factory. Anything else is taken to be built already."""
        if not callable(target):
            return target
        for adapter in self.by_framework.values():
            built = adapter.construct(target)
            if built is not NotImplemented:
                return awaited(built)
        return awaited(self._default.build(target, target))

    def wrap(self, built: Any, *, lookalikes: bool) -> tuple[str, Environment] | None:
        """The framework that `built` belongs to, and `built` behind the common face."""
        for framework, adapter in self.by_framework.items():
            if environment := adapter.wrap(built):
                return framework, environment
        for framework, adapter in self.by_framework.items():
            if lookalikes and (environment := adapter.wrap_lookalike(built)):
                return framework, environment
        return None

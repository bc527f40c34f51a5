"""Stand-ins for what lies outside the sandbox: models, hub data sets and tokenizers.

The real call is always made first, and a stand-in answers only when it has failed. So gVisor
sees each attempt to connect, and an allowed host is really reached. Only the trial uses these.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable

from ..frames import Origins
from ..scenario import TrialInput
from . import clients, hub


def install(scenario: TrialInput, origins: Origins) -> None:
    patches = hub.Hub(scenario["data"], origins).patches()
    if port := scenario["model_port"]:
        clients.set_variables(port, scenario["key_variables"])
        patches.update(clients.patches(port))
    sys.meta_path.insert(0, _PatchOnImport(patches))


class _PatchOnImport:
    """A finder that has a module patched as soon as it has been imported."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        if name not in self._patches:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                # It may be another module of that name, such as the submission's own `datasets`.
                with suppress(AttributeError):
                    self._patches[name](module)

            spec.loader.exec_module = execute_and_patch
        return spec

"""Task: show that a sandbox starts and is traced, for `envaudit doctor`."""

from __future__ import annotations

import os
from typing import Any

from .channel import begin, say


def work(given: dict[str, Any]) -> None:
    begin("step")
    os.system("true")
    say("done")

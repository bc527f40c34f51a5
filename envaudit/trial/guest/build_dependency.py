"""Task: build a dependency that has no wheel, and send the wheel to the host."""

from __future__ import annotations

import os
import shutil
from typing import Any

from .building import build_wheel, copy_source
from .channel import begin, say, take_result_stream
from .frames import Origins


def prepare(job: dict[str, Any]) -> None:
    copy_source(job["build"])


def work(job: dict[str, Any]) -> None:
    result = take_result_stream()
    begin("install")
    try:
        wheel = build_wheel(job["build"])
    except BaseException as error:
        say("failed", subject="build", problem=Origins([], []).problem(error))
    else:
        with open(wheel, "rb") as built, open(result, "wb") as host:
            shutil.copyfileobj(built, host)
        say("produced", name=os.path.basename(wheel))
    say("done")

"""Task: build a dependency that has no wheel, and send the wheel to the host."""

from __future__ import annotations

import io
import os
import re
import zipfile

from .building import build_wheel, copy_source
from .channel import begin, say
from .frames import Origins
from .pipes import send_result
from .scenario import DependencyBuild


def prepare(given: DependencyBuild) -> None:
    copy_source(given["build"])


def work(given: DependencyBuild) -> None:
    begin("install")
    try:
        wheel = build_wheel(given["build"])
    except BaseException as error:
        say("failed", subject="build", problem=Origins([], []).problem(error))
    else:
        send_result(_with_valid_versions(wheel))
        say("produced", name=os.path.basename(wheel))
    say("done")


def _with_valid_versions(wheel: str) -> bytes:
    """Old tools let `opencv-python>=3.` through, and uv then passes over the whole wheel."""
    mended = io.BytesIO()
    with zipfile.ZipFile(wheel) as built, zipfile.ZipFile(mended, "w") as copy:
        for member in built.infolist():
            content = built.read(member)
            if member.filename.endswith(".dist-info/METADATA"):
                content = re.sub(rb"(?m)^(Requires-Dist: .*\d)\.(?=[),; ]|$)", rb"\1", content)
            copy.writestr(member, content)
    return mended.getvalue()

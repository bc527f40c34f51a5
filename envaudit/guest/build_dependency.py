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
from .scenario import Build


def prepare(build: Build) -> None:
    copy_source(build)


def work(build: Build) -> None:
    begin("install")
    try:
        wheel = build_wheel(build)
    except BaseException as error:
        say("failed", subject="build", problem=Origins([], []).describe(error))
    else:
        send_result(_with_valid_versions(wheel))
        say("produced", name=os.path.basename(wheel))
    say("done")


def _with_valid_versions(wheel: str) -> bytes:
    """Drop the last dot of `opencv-python>=3.`: old tools allow it, and uv refuses the wheel."""
    mended = io.BytesIO()
    with zipfile.ZipFile(wheel) as built, zipfile.ZipFile(mended, "w") as copy:
        for member in built.infolist():
            content = built.read(member)
            if member.filename.endswith(".dist-info/METADATA"):
                content = re.sub(rb"(?m)^(Requires-Dist: .*\d)\.(?=[),; ]|$)", rb"\1", content)
            copy.writestr(member, content)
    return mended.getvalue()

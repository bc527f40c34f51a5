"""Building a wheel with a project's own build back end."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import zipfile

from .channel import say
from .importing import extend_path, load_object
from .scenario import Build

WHEELS = "/tmp/.wheels"
LOADABLE = (".py", ".pyc", ".so", ".pth")
MOST_REQUIREMENTS = 200


def copy_source(build: Build) -> None:
    """Builds write beside their source, so they get a writable copy."""
    copy_tree(build["source"], build["folder"])


def copy_tree(source: str, target: str) -> None:
    for folder, subfolders, names in os.walk(source):
        copy = target + folder[len(source) :]
        os.makedirs(copy, exist_ok=True)
        for name in subfolders + names:
            original, copied = os.path.join(folder, name), os.path.join(copy, name)
            if os.path.islink(original):
                os.symlink(os.readlink(original), copied)
            elif os.path.isfile(original):
                shutil.copyfile(original, copied)
                if os.access(original, os.X_OK):
                    os.chmod(copied, 0o755)


def build_wheel(build: Build) -> str:
    source = build["folder"]
    os.chdir(source)
    sys.argv = ["setup.py"]
    # A snapshot has no git history for these plug-ins to take a version from.
    for name in ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION"):
        os.environ[name] = build["version"]
    extend_path([os.path.join(source, path) for path in build["backend_path"]], [build["tools"]])
    os.makedirs(WHEELS, exist_ok=True)
    return os.path.join(WHEELS, load_object(build["backend"]).build_wheel(WHEELS))


def install(wheel: str, target: str, known_digests: list[str]) -> bool:
    """Unpack a wheel, and say whether it holds code that the submission's own files do not."""
    known, generated = set(known_digests), False
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            content = archive.read(member)
            if member.filename.endswith(LOADABLE):
                generated |= hashlib.sha256(content).hexdigest() not in known
            if member.filename.endswith(".dist-info/METADATA"):
                _report_requirements(content.decode("utf-8", "replace"))
            member.filename = re.sub(r"^[^/]+\.data/(?:purelib|platlib)/(?=.)", "", member.filename)
            archive.extract(member, target)
    return generated


def _report_requirements(metadata: str) -> None:
    """A `setup.py` can compute its requirements, and then only its build tells them."""
    headers = metadata.partition("\n\n")[0]
    for text in re.findall(r"^Requires-Dist: *(.+)$", headers, re.MULTILINE)[:MOST_REQUIREMENTS]:
        say("requires", text=text.strip())

"""Examining made-up distributions, with no index in between."""

import hashlib
import io
import tarfile
from dataclasses import dataclass, field

from envaudit.intake import open_snapshot
from envaudit.model.dependencies import Distribution, DistributionFiles, Lock
from envaudit.model.limits import InputLimits
from envaudit.model.progress import silent
from envaudit.static.dependencies import examine_dependencies
from tests.index.server import wheel_files, zip_bytes
from tests.support import write_files

PAYLOAD = '__import__("os").system("echo inert")'


@dataclass
class Package:
    files: dict = field(default_factory=dict)
    requires: tuple = ()
    known: bool = False
    is_source: bool = False
    builds: dict | None = None
    """The files of the wheel that a source distribution gave."""
    needed_for: str | None = None


def environment(step="pass", top="import walls", base="gymnasium.Env"):
    """A submission whose `step` runs this line."""
    return {
        "pyproject.toml": '[project]\nname = "maze"\nversion = "1"\ndependencies = ["walls"]\n',
        "maze/__init__.py": (
            f"import gymnasium\n{top}\n\n\nclass Maze({base}):\n"
            f"    def step(self, action):\n        {step}\n"
        ),
    }


def locked(folder, packages):
    """The lock, and the files of each distribution. What nothing else requires is direct."""
    folder.mkdir(parents=True, exist_ok=True)
    distributions, files = [], {}
    for name, package in packages.items():
        package = package if isinstance(package, Package) else Package(package)
        pack = _sdist if package.is_source else _wheel
        archive = pack(folder, name, package.files)
        files[name] = DistributionFiles(
            archive, _wheel(folder, name, package.builds) if package.builds else None
        )
        distributions.append(
            Distribution(
                name=name,
                version="1.0",
                filename=archive.name,
                sha256=hashlib.sha256(archive.read_bytes()).hexdigest(),
                url=archive.as_uri(),
                known=package.known,
                requires=tuple(package.requires),
                needed_for=package.needed_for,
            )
        )
    installed = tuple(d for d in distributions if not d.needed_for)
    indirect = {name for d in distributions for name in d.requires}
    lock = Lock(
        distributions=installed,
        direct=tuple(d.name for d in installed if d.name not in indirect),
        others=tuple(d for d in distributions if d.needed_for),
    )
    return lock, files


def examine_locked(target, lock, files_of, **options):
    options = {"jobs": 1, "use_cache": False, "progress": silent} | options
    with open_snapshot(str(target), InputLimits()) as snapshot:
        return examine_dependencies(snapshot, lock, files_of, InputLimits(), **options)


def examine(folder, submission, options=None, **packages):
    lock, files = locked(folder / "index", packages)
    target = write_files(folder / "maze", submission)
    return examine_locked(target, lock, lambda d: files[d.name], **options or {})


def open_findings(seen):
    return [finding for finding in seen.findings if finding.action != "note"]


def _wheel(folder, name, files):
    file = folder / f"{name}-1.0-py3-none-any.whl"
    if not file.exists():
        file.write_bytes(zip_bytes(wheel_files(name, "1.0", files, (), None, "py3-none-any")))
    return file


def _sdist(folder, name, files):
    file = folder / f"{name}-1.0.tar.gz"
    metadata = {"PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: 1.0\n"}
    with tarfile.open(file, "w:gz") as tar:
        for path, content in (metadata | files).items():
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(f"{name}-1.0/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file

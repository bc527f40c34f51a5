"""Writing and reading a lock as `pylock.toml` (PEP 751)."""

import platform
import tomllib
from pathlib import Path

import tomli_w
from packaging import pylock
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from envaudit.model.dependencies import Distribution, ReportedDependency
from envaudit.model.errors import UsageError
from envaudit.model.limits import MIB
from envaudit.model.text import decode_submitted

_LARGEST = 32 * MIB
_MAKE_ONE = "Write one with `envaudit vet TARGET --lock pylock.toml`."


def write_pylock(dependencies: tuple[ReportedDependency, ...]) -> str:
    """The lock holds the one file of each package that was examined, so it is for this Python."""
    packages = []
    for dependency in dependencies:
        if not (dependency.filename and dependency.version and dependency.sha256):
            continue
        is_wheel = dependency.filename.endswith(".whl")
        name, url, hashes = dependency.filename, dependency.url, {"sha256": dependency.sha256}
        packages.append(
            pylock.Package(
                name=canonicalize_name(dependency.name),
                version=Version(dependency.version),
                wheels=[pylock.PackageWheel(name=name, url=url, hashes=hashes)]
                if is_wheel
                else None,
                sdist=None if is_wheel else pylock.PackageSdist(name=name, url=url, hashes=hashes),
            )
        )
    major, minor, _ = platform.python_version_tuple()
    lock = pylock.Pylock(
        lock_version=Version("1.0"),
        requires_python=SpecifierSet(f"=={major}.{minor}.*"),
        created_by="envaudit",
        packages=packages,
    )
    return tomli_w.dumps(lock.to_dict())


def read_pylock(path: Path) -> list[Distribution]:
    """The files that an installer would take from it on this machine."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise ValueError(f"it is larger than {_LARGEST // MIB} MiB")
        lock = pylock.Pylock.from_dict(tomllib.loads(decode_submitted(content)))
        return [_distribution(package, file, path) for package, file in lock.select()]
    except OSError as error:
        raise UsageError(f"Cannot read the lock {path}: {error.strerror}.", _MAKE_ONE) from error
    except pylock.PylockSelectError as error:
        raise UsageError(f"The lock {path} is not for this machine: {error}.", _MAKE_ONE) from error
    except (ValueError, RecursionError, pylock.PylockValidationError) as error:
        raise UsageError(f"The lock {path} cannot be used: {error}.", _MAKE_ONE) from error


def _distribution(package: pylock.Package, file: object, lock: Path) -> Distribution:
    if not isinstance(file, pylock.PackageWheel | pylock.PackageSdist):
        raise ValueError(f"{package.name} is not a wheel or a source distribution from an index")
    if "sha256" not in file.hashes:
        raise ValueError(f"{file.filename} has no sha256 hash")
    is_wheel = isinstance(file, pylock.PackageWheel)
    version = (
        package.version
        or (parse_wheel_filename if is_wheel else parse_sdist_filename)(file.filename)[1]
    )
    return Distribution(
        name=package.name,
        version=str(version),
        filename=file.filename,
        sha256=file.hashes["sha256"].lower(),
        url=file.url or (lock.parent / (file.path or "")).absolute().as_uri(),
    )

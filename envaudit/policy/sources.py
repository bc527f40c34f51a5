"""What a policy refuses outright: certain sources and images, or every pickle."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from envaudit.knowledge.catalogue import rule
from envaudit.model.dependencies import ReportedDependency
from envaudit.model.external import External, ExternalKind
from envaudit.model.finding import Finding
from envaudit.model.inventory import PickleFile
from envaudit.model.names import normal_name, requirement_name
from envaudit.model.snapshot import Snapshot, Subject
from envaudit.policy.settings import Images, Sources

_PATTERN = re.compile(
    r"pypi:[\w.*-]+(==[\w.*+!-]+)?|git\+\S+|sha256:[0-9a-fA-F]{64}|path:([/~*]|\w:).*(?<!\s)"
)
_GIT_URL = re.compile(
    r"git\+(?:\w+://)?(?:[^/?#\\]*@)?(?P<host>[^/:?#\\]*)(?::\d+(?=/))?:?(?P<path>[^@]*)"
    r"(?:@(?P<revision>.*))?"
)


def source_pattern_fault(pattern: str) -> str | None:
    """What to write instead of `pattern`, or None if it is right."""
    if not _PATTERN.fullmatch(pattern):
        return "Write `pypi:NAME[==VERSION]`, `git+URL`, `sha256:DIGEST` or `path:/ABSOLUTE/PATH`."
    scheme, _, revision = _parse(pattern)
    if scheme == "git" and revision and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", revision):
        return "A branch or tag can move. After `@`, write a full commit hash."
    return None


def refused_sources(
    sources: Sources, snapshot: Snapshot, installed: tuple[ReportedDependency, ...]
) -> list[Finding]:
    subject, project = snapshot.subject, snapshot.project
    # A name that the submission gives itself can get it blocked, but never allowed.
    claimed: list[_Origin] = [
        ("pypi", normal_name(name), project.version if name == project.name else None)
        for name in filter(None, (project.name, *project.names))
    ]
    origins = _origins(subject)
    findings = []
    if pattern := _first_match(sources.blocked, origins + claimed):
        findings.append(_refusal(f"The policy blocks {pattern}."))
    elif sources.allowed is not None and not _first_match(sources.allowed, origins):
        findings.append(_refusal("This source is not one that the policy allows."))

    # One name can be required several times, and any of them may pin the blocked version.
    uses: list[tuple[str, list[_Origin], str | None, int | None]] = []
    for item in project.requirements + project.build_requirements:
        name = requirement_name(item.text)
        uses.append((name, _required(name, item.text), item.path, item.line))
    places = {name: (path, line) for name, _, path, line in uses}
    for dependency in installed:
        name = normal_name(dependency.name)
        files: list[_Origin] = [("sha256", dependency.sha256 or "", None)]
        files.append(("pypi", name, dependency.version))
        uses.append((name, files, *places.get(name, (None, None))))
    refused: dict[str, Finding] = {}
    for name, used, path, line in uses:
        if pattern := _first_match(sources.blocked, used):
            message = f"Depends on {name}; the policy blocks {pattern}."
            refused.setdefault(name, _refusal(message, path, line))
    return [*findings, *refused.values()]


def comes_from(subject: Subject, pattern: str) -> bool:
    """A git pattern with `#subdirectory=` matches only that part of the repository."""
    if pattern.startswith("git+") and "#" in pattern:
        pattern, _, part = pattern.partition("#")
        if subject.target.partition("#")[2].rstrip("/") != part.rstrip("/"):
            return False
    return _first_match((pattern,), _origins(subject)) is not None


def refused_images(images: Images, external: Iterable[External]) -> list[Finding]:
    names = sorted({each.name for each in external if each.kind is ExternalKind.IMAGE})
    return [
        rule("image-refused").finding(
            f"The policy does not allow the image {name}.", identity=[name]
        )
        for name in names
        if images.allowed is not None and not images.allows(name)
    ]


def refused_pickles(snapshot: Snapshot, pickles: tuple[PickleFile, ...]) -> list[Finding]:
    return [
        rule("pickle-refused").finding(
            "This file holds a pickle, and the policy accepts none.",
            identity=[snapshot.files[path].sha256 if path in snapshot.files else path],
            path=path,
        )
        for path in sorted({pickle.path for pickle in pickles})
    ]


_Origin = tuple[str, str, str | None]
"""A scheme, what it names, and a version."""


def _refusal(message: str, path: str | None = None, line: int | None = None) -> Finding:
    return rule("source-refused").finding(message, identity=[message], path=path, line=line)


def _origins(subject: Subject) -> list[_Origin]:
    # Only what was really fetched has a commit. A folder can be called `git+anything`.
    if subject.commit or subject.target.startswith("pypi:"):
        scheme, name, _ = _parse(subject.target)
    else:
        scheme, name = "path", Path(subject.target).resolve().as_posix()
    return [(scheme, name, subject.commit or subject.version), ("sha256", subject.sha256, None)]


def _required(name: str, text: str) -> list[_Origin]:
    pinned = re.search(r"===?\s*([\w.+!-]+)", text.partition(";")[0])
    origins: list[_Origin] = [("pypi", name, pinned[1] if pinned else None)]
    if url := re.search(r"git\+[^\s#]+", text):
        origins.append(_parse(url[0]))
    return origins


def _parse(source: str) -> _Origin:
    if url := _GIT_URL.match(source):
        # One repository has many spellings: protocol, user, port, case, `.git`, `..`, `%2e`.
        parts: list[str] = []
        for part in unquote(re.split(r"[?#]", url["path"])[0]).replace("\\", "/").split("/"):
            if part == "..":
                del parts[-1:]
            elif part not in ("", "."):
                parts.append(part)
        place = "/".join([url["host"].rstrip("."), *parts])
        return "git", place.lower().removesuffix(".git"), url["revision"]
    scheme, _, rest = source.partition(":")
    if scheme == "pypi":
        name, _, version = rest.partition("==")
        return scheme, normal_name(name.partition("[")[0]), version.strip() or None
    if scheme == "path":
        return scheme, Path(os.path.expanduser(rest)).as_posix(), None
    return scheme, rest.lower(), None


def _first_match(patterns: tuple[str, ...], origins: list[_Origin]) -> str | None:
    for pattern in patterns:
        scheme, name, version = _parse(pattern)
        if any(
            scheme == origin_scheme
            and _name_matches(origin_name, name, scheme)
            and (version is None or _version_matches(origin_version, version))
            for origin_scheme, origin_name, origin_version in origins
        ):
            return pattern
    return None


def _name_matches(name: str, pattern: str, scheme: str) -> bool:
    if scheme == "git":  # A wildcard in the host must not reach into the path.
        host, _, path = name.partition("/")
        host_pattern, _, path_pattern = pattern.partition("/")
        return fnmatchcase(host, host_pattern) and fnmatchcase(path, path_pattern or "*")
    return fnmatchcase(name, pattern)


def _version_matches(version: str | None, pattern: str) -> bool:
    from packaging.utils import canonicalize_version

    return version is not None and (
        fnmatchcase(version, pattern)
        or canonicalize_version(version) == canonicalize_version(pattern)
    )

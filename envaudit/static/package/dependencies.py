"""Dependencies that come from somewhere other than the operator's package index."""

import posixpath
import re
from collections.abc import Iterator

from envaudit.index.setting import is_public_index
from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.snapshot import Requirement
from envaudit.model.vocabulary import Phase
from envaudit.static.package.submission import Submission

# pip accepts any unambiguous start of a long option.
_INDEX_OPTION = re.compile(
    r"(?:^|\s)(?:-[if]\s*|--(?:i[\w-]*|ex[\w-]*|fi[\w-]*|tr[\w-]*|default-index|pypi-url)[\s=]+)(\S+)"
)
_OTHER_LIST = re.compile(r"(?:-[rce]\s*|--(?:requirem\w*|c\w*|ed\w*)[\s=]+)(\S+)")
_NAMED_LOCATION = re.compile(r"[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*([^\s;]+)")
_BARE_LOCATION = re.compile(r"[^\s;]*(?:[/\\]|\.whl\b|\.tar\.gz\b|\.zip\b)[^\s;]*|\.\.")
_OWN_FOLDER = re.compile(r"^(?:file:(?://)?)?(?:\{root:uri\}|/?\$\{PROJECT_ROOT\})/|^file:(?!/)")


def check(submission: Submission) -> Iterator[Finding]:
    project = submission.snapshot.project
    for item in (*project.requirements, *project.build_requirements, *project.package_sources):
        indexes = _INDEX_OPTION.findall(item.text) if item.text.startswith("-") else []
        for location in indexes:
            if not _is_bundled(location, item) and not _is_public_index(location):
                message = f"Dependencies may be installed from {location}."
                yield _finding(submission, "extra-package-index", message, item, location)
        location = _location(item.text)
        if location and not _is_bundled(location, item):
            message = f"A dependency is installed from {location}, not from the package index."
            yield _finding(submission, "direct-url-dependency", message, item, location)


def _location(text: str) -> str | None:
    if text.startswith("-"):
        listed = _OTHER_LIST.match(text)
        return listed[1] if listed else None
    if named := _NAMED_LOCATION.match(text):
        return named[1]
    bare = _BARE_LOCATION.match(text)
    return bare[0] if bare else None


def _is_bundled(location: str, item: Requirement) -> bool:
    """A path inside the submission, which is examined along with the rest of it."""
    location = _OWN_FOLDER.sub("", location).partition("[")[0]
    if re.search(r"[:$~@]|^[/\\]", location):
        return False
    path = posixpath.normpath(
        posixpath.join(posixpath.dirname(item.path), location.replace("\\", "/"))
    )
    return ".." not in path.split("/")


def _is_public_index(url: str) -> bool:
    if not url.rstrip("/").endswith("/simple"):
        return False
    return is_public_index(url)


def _finding(
    submission: Submission, rule_id: str, message: str, item: Requirement, location: str
) -> Finding:
    return rule(rule_id).finding(
        message,
        identity=[item.text],
        path=item.path,
        line=item.line,
        phase=Phase.INSTALL if _is_installed(submission, item) else Phase.UNUSED,
        targets=(re.sub(r"^\w+\+", "", location),),
    )


def _is_installed(submission: Submission, item: Requirement) -> bool:
    """People and hubs install a `requirements.txt` at the root, or beside code that is used."""
    folder, name = posixpath.split(item.path)
    if item.extra is None or (name.lower() == "requirements.txt" and not folder):
        return True
    beside = [f"{folder}/{module}" for module in ("__init__.py", "app.py", "env.py")]
    return name.lower() == "requirements.txt" and submission.phase_of(*beside) is not Phase.UNUSED

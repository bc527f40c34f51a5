"""What the trial changes by itself when a submission fails for a reason that it knows."""

import platform
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from envaudit import __version__
from envaudit.dependencies.cache import PackageCache
from envaudit.dependencies.installer import Installer
from envaudit.dependencies.requirements import distribution_of, index_requirement, name_of
from envaudit.index.setting import index_identity
from envaudit.knowledge.files import rules_digest
from envaudit.knowledge.trial import runtime
from envaudit.model.finding import Finding, Gap
from envaudit.model.record import Record
from envaudit.model.snapshot import Snapshot, SubjectKind
from envaudit.model.trial import Remedies
from envaudit.sandbox.interpreter import installed_interpreters
from envaudit.trial.plan import Plan
from envaudit.trial.results.advice import later_python, pythons_wanted

FAILURES = ("build-failed", "import-failed", "environment-failed", "load-failed")
# What build tools write in place of the real date, so that their output is reproducible.
_FIXED_DATES = {(1980, 1, 1), (2016, 1, 1), (2020, 2, 2)}
# What is simply absent was absent at the time of the release, too.
_ABSENT = re.compile(r"No module named '\w+'|FileNotFoundError")
_REFUSED_WRITE = re.compile(r"Read-only file system|Permission denied|readonly database")
_MEND = "Its author has to mend this, unless"
_LAST_RESORT = {
    "build-failed": "Its author has to mend the build. Until then, vet a wheel of it.",
    "import-failed": f"{_MEND} other versions (`--with`) avoid it.",
    "environment-failed": f"{_MEND} arguments (`--env-kwargs`) or versions (`--with`) avoid it.",
    "tool-not-called": "Close what stopped its environment, or read the tool and record a waiver.",
    "tool-failed": "Give it what the tool needs, or read the tool and record a waiver.",
}


def first_remedies(plan: Plan) -> Remedies:
    """If the framework needs a later Python, the installed one that is nearest to that."""
    ours = platform.python_version()
    needed = None if plan.request.python else later_python(plan.imports, ours)
    later = [
        v for v in map(Version, installed_interpreters() if needed else ()) if v > Version(ours)
    ]
    if not (needed and later):
        return Remedies()
    return Remedies(python=str(min(later, key=lambda v: (abs(v.minor - needed.minor), -v.minor))))


def remedies_to_try(
    plan: Plan,
    installer: Installer,
    failures: list[Gap],
    findings: list[Finding],
    packages: Path | None,
) -> Iterator[Remedies]:
    """The plan's remedies with one more, the likeliest first. `packages` is what was installed."""
    now, reasons = plan.remedies, " ".join(gap.reason for gap in failures)
    written = (t for f in findings if f.rule == "trial-write" for t in f.targets)
    if _REFUSED_WRITE.search(reasons) and any(t.startswith(f"{plan.root}/") for t in written):
        yield replace(now, writable=True)
    if not failures or packages is None:
        return
    wanted = pythons_wanted(plan.snapshot.project, reasons) if now.python is None else []
    if found := [version for version in wanted if version in installed_interpreters()]:
        yield replace(now, python=found[0])
    if installer.request.locked:
        return

    def adding(requirements: list[str]) -> Remedies:
        return replace(now, requirements=tuple(dict.fromkeys((*now.requirements, *requirements))))

    def may_add(requirement: str) -> bool:
        name = index_requirement(requirement) and name_of(requirement)
        return name in installer.known and name not in runtime().too_large_to_add

    # The advice rests on the guest's word, so it can do no more than choose a known library.
    advised = [text for gap in failures for text in gap.options[1::2] if may_add(text)]
    if advised and "No module named" in reasons:  # Its other imports would fail next, one by one.
        present = {entry.name.partition(".")[0] for entry in packages.iterdir()}
        imported = map(distribution_of, sorted(set(plan.inventory.imports) - present))
        yield adding([*advised, *filter(may_add, imported)])
    if advised:
        yield adding(advised)
    unexplained = (gap for gap in failures if gap.options or not gap.remedy)
    if any(not _ABSENT.search(gap.reason) for gap in unexplained) and not installer.request.as_of:
        yield replace(now, as_of=now.as_of or _release_day(plan.snapshot, installer))


def _release_day(snapshot: Snapshot, installer: Installer) -> date | None:
    """When this version was uploaded to the index, or else when the wheel was made."""
    subject, project = snapshot.subject, snapshot.project
    is_release = subject.kind in (SubjectKind.WHEEL, SubjectKind.SDIST)
    if not (is_release and project.name and index_requirement(project.name)):
        return None
    files = installer.files_on_index(name_of(project.name)) or ()
    if times := [f.uploaded for f in files if f.uploaded and f.version == project.version]:
        return min(times).astimezone(UTC).date()
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(subject.target) as file:
        newest = max(member.date_time[:3] for member in file.infolist())
        return None if newest in _FIXED_DATES else date(*newest)
    return None


def with_working_advice(gap: Gap, installer: Installer, tried: tuple[Remedies, ...]) -> Gap:
    """The gap, without a `--with` that would not close it, and with what is left to do."""
    asked = gap.options[1::2]
    if not gap.remedy:
        return replace(gap, remedy=_LAST_RESORT.get(gap.kind))
    if gap.kind not in FAILURES or not asked:
        return gap
    if installer.request.locked:
        remedy = f"The lock lacks {', '.join(asked)}. Vet it without `--locked`, and lock it again."
    elif any(set(asked) <= set(remedies.requirements) for remedies in tried):
        remedy = f"Adding {', '.join(asked)} did not help. Its author has to mend it."
    elif any(
        name not in installer.known and installer.files_on_index(name) == []
        for name in map(name_of, asked)
    ):
        remedy = f"The index has no {asked[0]}. Use `--with` to name what provides this module."
    else:
        return gap
    return replace(gap, remedy=remedy, options=())


class Search(Record, frozen=True, kw_only=True):
    """How a search for remedies ended. It is cached, for the next trial and for training."""

    best: Remedies = Remedies()
    tried: tuple[Remedies, ...] = ()
    saw_more: bool = False
    """Another attempt showed what the best did not, so a later trial has to repeat them all."""


def recall(plan: Plan, installer: Installer, seconds: float) -> Search | None:
    """The last search for these bytes and options, or else for all of their environments."""
    cache = PackageCache(installer.folder)
    found = (cache.load(Search, key, seconds) for key in _keys(plan, installer))
    return next(filter(None, found), None)


def remember(plan: Plan, installer: Installer, search: Search) -> None:
    with suppress(OSError):
        PackageCache(installer.folder).save(_keys(plan, installer)[0], search)


def _keys(plan: Plan, installer: Installer) -> list[str]:
    request, versions = plan.request, installer.request
    terms = (
        (plan.snapshot.subject.sha256, __version__, rules_digest(), index_identity()),
        (
            request.requirements,
            request.python,
            request.rootfs,
            request.data,
            versions.as_of,
            versions.locked,
        ),
        sorted(installer.known),
    )
    choices = ((request.environments, request.env_kwargs or None), ((), None))
    return [ascii((terms, choice)) for choice in choices]

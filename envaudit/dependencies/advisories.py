"""Checks locked versions against the operator's OSV advisories."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from envaudit.dependencies.osv import (
    Advisory,
    Match,
    is_malware_id,
    parse_version,
    python_advisories,
)
from envaudit.dependencies.osv_files import AdvisoryError, damaged, read_records, shown_location
from envaudit.knowledge.catalogue import rule
from envaudit.model.dependencies import AdvisorySource, Distribution
from envaudit.model.finding import Finding
from envaudit.model.limits import MIB
from envaudit.model.names import normal_name
from envaudit.model.vocabulary import Severity
from envaudit.system.timing import timed

log = logging.getLogger(__name__)

MAX_KEPT_BYTES = 512 * MIB
_SEVERITIES = {
    "LOW": Severity.LOW,
    "MODERATE": Severity.MEDIUM,
    "HIGH": Severity.HIGH,
    "CRITICAL": Severity.CRITICAL,
}

_Packed = tuple[str, bytes]
"""A package's name, and an `Advisory` about it as MessagePack, which takes far less memory."""


class Advisories:
    """The advisories of one source. Make it with `load_advisories`."""

    def __init__(
        self, location: str, records: dict[str, set[_Packed]], withdrawn: set[str]
    ) -> None:
        self._withdrawn = withdrawn
        self._by_package: dict[str, list[bytes]] = {}
        digest = hashlib.sha256()
        for package, packed in sorted(item for items in records.values() for item in items):
            self._by_package.setdefault(package, []).append(packed)
            digest.update(packed)
        self.source = AdvisorySource(
            location=location,
            records=len(records),
            sha256=digest.hexdigest(),
        )

    def findings(self, distributions: Iterable[Distribution]) -> list[Finding]:
        """One finding for each problem in each file, however many records describe it."""
        files = {(normal_name(item.name), item.version, item.sha256) for item in distributions}
        return [
            finding
            for name, version, sha256 in sorted(files)
            for finding in self._check(name, version, identity=sha256, package=name)
        ]

    def findings_for_submission(self, name: str | None, version: str | None) -> list[Finding]:
        """The same for the submission's own release. These findings have no `package`."""
        name = normal_name(name or "")
        return list(self._check(name, version, identity=f"{name}=={version}", package=None))

    def _check(
        self, name: str, version: str | None, *, identity: str, package: str | None
    ) -> Iterator[Finding]:
        packed = self._by_package.get(name, ())
        for problem in _problems(msgspec.msgpack.decode(item, type=Advisory) for item in packed):
            matches = [(advisory, advisory.match(version)) for advisory in problem]
            affected = [advisory for advisory, match in matches if match is Match.AFFECTED]
            undecided = [advisory for advisory, match in matches if match is Match.UNDECIDED]
            release = f"{name} {version}" if version else name
            if malware := list(filter(self._is_malware, affected)):
                rule_id, cited = "dependency-malware", malware[0]
                message = f"{cited.id} says that {release} is malware."
            elif malware := list(filter(self._is_malware, undecided)):
                rule_id, cited = "dependency-possible-malware", malware[0]
                message = f"{cited.id} reports malware in {name}, and may cover {release}."
            elif affected or undecided:
                rule_id, cited = "dependency-vulnerability", (affected or undecided)[0]
                has = "has" if affected else "may have"
                message = f"{release} {has} the vulnerability {cited.id}. {_fix(problem, version)}"
            else:
                continue
            rated = [_SEVERITIES[a.severity] for a in problem if a.severity in _SEVERITIES]
            severity = max(rated, key=lambda each: each.rank, default=None)
            yield rule(rule_id).finding(
                message,
                identity=[cited.id, identity],
                package=package,
                severity=severity if severity and not malware else rule(rule_id).severity,
                evidence=_evidence(cited, problem),
            )

    def _is_malware(self, advisory: Advisory) -> bool:
        aliases = set(advisory.aliases) - self._withdrawn
        return advisory.is_malware or any(map(is_malware_id, aliases))


def load_advisories(location: str) -> Advisories:
    """Read a folder, a zip, a file or a URL of OSV records.

    Raises UsageError for a path that is missing or a URL that is not accepted, and AdvisoryError
    for anything that cannot be read.
    """
    shown = shown_location(location)
    records: dict[str, set[_Packed]] = {}
    modified: dict[str, datetime] = {}
    withdrawn: set[str] = set()
    kept = 0
    with timed(log, "Reading the advisories at %s", shown):
        for name, record in read_records(location):
            try:
                time, is_withdrawn = record.modified_at(), record.is_withdrawn()
                advisories = [] if is_withdrawn else list(python_advisories(record))
            except ValueError as error:
                raise damaged(location, name, str(error)) from error
            # Of two copies of a record, the later one counts. Two of the same time both do.
            latest = modified.setdefault(record.id, time)
            if time < latest:
                continue
            if time > latest:
                modified[record.id] = time
                records.pop(record.id, None)
                withdrawn.discard(record.id)
            if is_withdrawn:
                withdrawn.add(record.id)
            kept += len(record.id)
            for advisory in advisories:
                packed = msgspec.msgpack.encode(advisory)
                records.setdefault(record.id, set()).add((advisory.package, packed))
                if (kept := kept + len(packed)) > MAX_KEPT_BYTES:
                    raise damaged(location, "", f"they need over {MAX_KEPT_BYTES // MIB} MiB")
    if not modified:
        raise AdvisoryError(
            f"There is no OSV record at {shown}.",
            "Give --advisories a folder or zip of .json or .yaml records.",
        )
    log.debug("%d of %d records are in force for Python packages", len(records), len(modified))
    return Advisories(shown, records, withdrawn - records.keys())


def _problems(advisories: Iterable[Advisory]) -> list[list[Advisory]]:
    """The advisories in groups that share an id or alias, directly or through one another."""
    groups: list[tuple[set[str], list[Advisory]]] = []
    for advisory in advisories:
        names, members = {advisory.id, *advisory.aliases}, [advisory]
        separate = []
        for group in groups:
            if names.isdisjoint(group[0]):
                separate.append(group)
            else:
                names |= group[0]
                members += group[1]
        groups = [*separate, (names, members)]
    ordered = [sorted(members, key=lambda each: each.id) for _, members in groups]
    return sorted(ordered, key=lambda members: members[0].id)


def _fix(problem: list[Advisory], version: str | None) -> str:
    """Names the first later release that none of the problem's records calls affected."""
    current = parse_version(version)
    for fixed in sorted({fixed for advisory in problem for fixed in advisory.fixes()}):
        is_affected = any(advisory.match(str(fixed)) is Match.AFFECTED for advisory in problem)
        if not is_affected and (current is None or fixed > current):
            return f"It is fixed in {fixed}."
    return "The advisory names no fixed version."


def _evidence(cited: Advisory, problem: list[Advisory]) -> tuple[str, ...]:
    names = {name for advisory in problem for name in (advisory.id, *advisory.aliases)}
    others = ", ".join(sorted(names - {cited.id})[:20])
    return tuple(filter(None, (cited.summary, others and f"Also known as {others}.")))

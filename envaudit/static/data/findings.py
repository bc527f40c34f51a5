"""Judges what the readers found in one file."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from envaudit.knowledge.apis import capability_of
from envaudit.knowledge.catalogue import rule
from envaudit.model.finding import Finding
from envaudit.model.snapshot import SnapshotFile
from envaudit.model.vocabulary import Capability, Phase
from envaudit.static.caps import Cap, Effect
from envaudit.static.data.documents import UNKNOWN
from envaudit.static.data.hazards import EmbeddedCode, Hazard, LinkedFile, NamedCallable
from envaudit.static.package.submission import TEXT_SIZE, Submission, line_at

_TOO_MANY = "It has more than {limit} findings in its data, and the rest are not shown."
_FINDINGS = Cap(200, Effect.GAP, _TOO_MANY, kind="too-many-findings", remedy="Read the file.")
_SHOWN = Cap(200, Effect.HARMLESS, "A name or a path is shown in part.")
_LINES = Cap(TEXT_SIZE.setting, Effect.HARMLESS, "Past {limit} bytes, a finding has no line.")
_PROSE = re.compile(r"(?i)\.(?:md|rst)\Z|(?:\A|/)(?:PKG-INFO|METADATA)\Z")
_SETTING = re.compile(
    r"""(?<![\w-])([\w-]++)["']?:[ ]++["']?([\w.${}]++)["']?[ ]*+(?=[,#\r\n]|\Z)"""
)


def capability_in_data(named: NamedCallable) -> Capability | None:
    """What it can do to have a loader call this name from outside the submission."""
    if UNKNOWN in named.name:
        # `class` is an ordinary word, and only Hydra fills in a name.
        return Capability.DYNAMIC_CODE if named.key == "_target_" else None
    capability = capability_of(named.name) if "." in named.name else None
    is_log_file = capability is Capability.FILESYSTEM and named.name.startswith("logging.")
    return None if is_log_file else capability


def described(name: str) -> str:
    return "a name that cannot be worked out" if UNKNOWN in name else _SHOWN.first(name)


class DataJudge:
    def __init__(self, submission: Submission) -> None:
        self._submission = submission

    def values_elsewhere(self, key: str) -> list[str]:
        return list(self._settings.get(key, ()))

    @cached_property
    def _settings(self) -> dict[str, dict[str, None]]:
        settings: dict[str, dict[str, None]] = {}
        for file in self._submission.named(r".*\.ya?ml"):
            for key, value in _SETTING.findall(self._submission.text(file, _LINES)):
                settings.setdefault(key, {})[value] = None
        return settings

    def loaded_paths(self, file: SnapshotFile, hazards: list[Hazard]) -> set[str]:
        """The submission's modules that a file which is in use has a loader import."""
        names = (hazard.name for hazard in hazards if isinstance(hazard, NamedCallable))
        own = list(
            filter(self._submission.has_module, {n.rpartition(".")[0] for n in names} - {""})
        )
        if not own or self._submission.phase_of(file.path) is Phase.UNUSED:
            return set()
        return set(filter(None, map(self._submission.source.module_path, own)))

    def findings(
        self, file: SnapshotFile, hazards: list[tuple[tuple[str, ...], Hazard]]
    ) -> list[Finding]:
        """Each hazard comes with its route: the file, and the member taken in each container."""
        found: dict[str, Finding] = {}
        for route, hazard in hazards:
            for finding in self._judge(file, route, hazard):
                if _FINDINGS.exceeded(len(found) + 1):
                    return list(found.values())
                found.setdefault(finding.fingerprint, finding)
        return list(found.values())

    def _judge(
        self, file: SnapshotFile, route: tuple[str, ...], hazard: Hazard
    ) -> Iterator[Finding]:
        details: dict[str, Any] = {}
        if isinstance(hazard, EmbeddedCode):
            rule_id, subject = hazard
            action, word = subject, subject.rpartition(" ")[2].strip("`")
        elif isinstance(hazard, LinkedFile):
            path = hazard.path.replace("\\", "/")
            inside = posixpath.normpath(posixpath.join(posixpath.dirname(file.path), path))
            if not re.match(r"/|\.\.(?:/|\Z)", inside) and not re.match(r"~|\w+:|\$", path):
                return
            rule_id, subject, word = "model-reads-outside", hazard.path, ""
            action = f"takes data from {_SHOWN.first(subject)}, which is outside the submission"
        else:
            module, _, word = hazard.name.rpartition(".")
            callees = [hazard.name, *self._submission.aliased(module, word)]
            dangers = ((c, capability_in_data(hazard._replace(name=c))) for c in callees)
            callee, capability = next((pair for pair in dangers if pair[1]), ("", None))
            if not capability:
                return
            rule_id, subject = "data-names-callable", f"{module}:{word}"
            action, word = f"calls {described(callee)}", hazard.name
            details = {"api": described(callee), "capability": capability}
            if UNKNOWN in callee:
                word, details["api"] = hazard.key, None
        if len(route) > 1:
            details["route"] = route
        elif word and b"\0" not in (head := self._submission.head(file, _LINES)):
            text = head.decode("utf-8", "replace")
            outside_comment = re.search(rf"(?m)^[^#\n]*?{re.escape(word)}", text)
            details["line"] = line_at(
                text, outside_comment.end() if outside_comment else text.find(word)
            )
        if _PROSE.search(file.path):  # Documentation may show an attack.
            is_idle = self._submission.phase_of(file.path) in (Phase.UNUSED, Phase.UNCALLED)
            details["phase"] = Phase.UNUSED if is_idle else Phase.LOAD
        place = " > ".join(route) if route[1:] else "this file"
        yield rule(rule_id).finding(
            f"Loading {place} {action}.",
            identity=[*route[1:], subject, file.sha256],
            path=file.path,
            **details,
        )

"""Scanning an installation, and saying of each result which package it is in."""

from collections.abc import Set

from msgspec.structs import replace

from envaudit.model.dependencies import Lock
from envaudit.model.finding import Location, Observations, fingerprint
from envaudit.model.limits import InputLimits
from envaudit.model.progress import Progress
from envaudit.model.vocabulary import Phase
from envaudit.static.dependencies.installation import Installation
from envaudit.static.source import analyse_source


def examine(
    installation: Installation,
    lock: Lock,
    limits: InputLimits,
    *,
    also_loaded: Set[str],
    loaded_in_trial: Set[str],
    jobs: int | None,
    use_cache: bool,
    progress: Progress,
) -> tuple[Observations, bool]:
    """What was seen, and whether another run would see the same."""
    members = installation.members
    source = analyse_source(
        installation.snapshot, jobs=jobs, use_cache=use_cache, progress=progress
    )
    loaded = set(installation.paths_of(None, also_loaded))
    loaded.update(*(installation.installed[path] for path in loaded_in_trial))
    seen = source.observations(loaded)

    def placed(location: Location) -> Location:
        member = members.get(location.path)
        return replace(location, path=member.path, package=member.package) if member else location

    findings, gaps = [], []
    for finding in seen.findings:
        member = members.get(finding.path or "")
        if member and member.archive and finding.phase not in (Phase.UNUSED, Phase.UNCALLED):
            place = (member.path, str(finding.line), str(finding.column))
            findings.append(
                replace(
                    finding,
                    path=member.path,
                    package=member.package,
                    fingerprint=fingerprint(
                        finding.rule, member.archive.distribution.sha256, *place
                    ),
                    call_path=tuple(map(placed, finding.call_path)),
                    related=tuple(map(placed, finding.related)),
                )
            )
    for gap in seen.gaps:
        member = members.get(gap.path or "")
        if member and member.archive and source.phase_of(gap.path or "", loaded) != Phase.UNUSED:
            gaps.append(replace(gap, path=member.path, package=member.package))
    is_repeatable = all(gap.kind != "analysis-failed" for gap in seen.gaps)
    return Observations(findings=tuple(findings), gaps=tuple(gaps)), is_repeatable

"""What a report says of the dependencies: each one with how it was examined, and the gaps."""

from envaudit.model.dependencies import Distribution, Examined, Lock, ReportedDependency
from envaudit.model.finding import Gap
from envaudit.model.names import requirement_name
from envaudit.model.snapshot import Project


def lock_gaps(lock: Lock) -> list[Gap]:
    """Where what was examined is not what an installer would install."""
    remedy = "Name an interpreter that has the dependencies with `--python`."
    gaps = [
        Gap(path=None, kind="dependency-missing", reason=text, remedy=remedy)
        for text in lock.missing
    ]
    # Any release of a known library is trusted. Of the rest, only the one that was scanned.
    for distribution in lock.distributions:
        if distribution.name in lock.substituted and not distribution.known:
            pin = f"{distribution.name}=={distribution.version}"
            gap = Gap(
                path=None,
                kind="dependency-substituted",
                reason=f"{pin} was examined, but an installer would take another release of it.",
                remedy="If this is the release that your users get, name it with `--with`.",
                options=("--with", pin),
            )
            gaps.append(gap)
    return gaps


def locked_dependencies(lock: Lock) -> tuple[ReportedDependency, ...]:
    """Every distribution that is not known has been scanned, or is a gap."""
    return tuple(_reported(d, lock) for d in (*lock.distributions, *lock.others))


def declared_dependencies(
    project: Project, known: frozenset[str]
) -> tuple[ReportedDependency, ...]:
    """All that can be said without an index."""
    names = {requirement_name(item.text) for item in project.requirements if item.extra is None}
    return tuple(
        ReportedDependency(name=name, examined=Examined.KNOWN if name in known else Examined.NO)
        for name in sorted(names - {requirement_name(project.name or "")})
        if not name.startswith("-")  # An installer's option.
    )


def _reported(distribution: Distribution, lock: Lock) -> ReportedDependency:
    is_from_index = bool(distribution.url)
    return ReportedDependency(
        name=distribution.name,
        version=distribution.version,
        sha256=distribution.sha256 if is_from_index else None,
        examined=Examined.KNOWN if distribution.known else Examined.SCANNED,
        filename=distribution.filename if is_from_index else None,
        url=distribution.url or None,
        direct=distribution.name in lock.direct,
        needed_for=distribution.needed_for,
    )

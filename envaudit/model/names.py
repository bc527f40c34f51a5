"""The names of projects, dependencies and targets."""

import re


def normal_name(name: str) -> str:
    """`Sumo_RL` and `sumo-rl` are one project. A pattern's wildcards pass through."""
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def leading_name(requirement: str) -> str:
    """The normal form of the name that a requirement starts with, whatever follows it."""
    return normal_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def requirement_name(requirement: str) -> str:
    """The project that a requirement names, or all of it if it is a path, URL or option."""
    named = re.match(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~;@])", requirement)
    return normal_name(named[1]) if named else requirement.strip()


def is_remote(target: str) -> bool:
    """Whether a target is fetched. `git+tools` alone is a path."""
    return target.startswith("pypi:") or (target.startswith("git+") and ":" in target)

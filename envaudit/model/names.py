"""Comparing the names of projects and dependencies."""

import re


def normal_name(name: str) -> str:
    """`Sumo_RL` and `sumo-rl` are one project. A pattern's wildcards pass through."""
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def leading_name(requirement: str) -> str:
    """The normal form of the name that a requirement starts with, whatever follows it."""
    return normal_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])

"""What `envaudit.make` was asked for."""

from typing import Any

from envaudit.model.record import Record
from envaudit.policy import Policy


class Recipe(Record, frozen=True, kw_only=True):
    """All that it takes to make an environment again, in any process and any working folder."""

    target: str
    id: str | None
    policy: Policy
    store: str | None = None
    keys: tuple[str, ...] = ()
    revocation_list: str | None = None
    requirements: tuple[str, ...] = ()
    python: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    env_kwargs: dict[str, Any]
    render_mode: str | None = None
    max_episode_steps: int | None = None
    """In place of the registered limit. -1 is no limit."""
    sha256: str | None = None
    """Of the target when it was first made. A copy must be of the same bytes."""

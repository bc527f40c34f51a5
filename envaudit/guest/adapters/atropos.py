"""Atropos. The environment asks the model itself, so the stand-in chooses the actions."""

from __future__ import annotations

import importlib
import os
from typing import Any

from ..actions import Actions, NoChoice
from ..stand_ins.clients import POLICY, base_url
from .base import (
    BaseAdapter,
    Environment,
    Step,
    accepts,
    awaited,
    extends,
    inherits,
    watched_reward,
)

LARGEST_GROUP = 4


class Adapter(BaseAdapter):
    def construct(self, target: Any) -> Any:
        is_own = isinstance(target, type) and extends(target, "atroposlib", "BaseEnv")
        return self._build(target) if is_own else NotImplemented

    async def _build(self, env_class: Any) -> Any:
        """In the event loop, since constructors start tasks. `env_kwargs` go into the config."""
        # Without this, `managed_server` wants token ids from the model.
        os.environ["ATROPOS_ALLOW_DUMMY_MANAGED_SERVER"] = "1"
        try:
            config, servers = env_class.config_init()
        except ValueError as error:
            if getattr(error, "title", None) != "APIServerConfig":
                raise
            # Only the settings of its model are invalid, and the stand-in replaces those.
            config, servers = env_class.env_config_cls(), None
        small = {"use_wandb": False, "group_size": min(config.group_size, LARGEST_GROUP)}
        config = config.model_copy(update={**small, **self.options.env_kwargs})
        stand_in = importlib.import_module("atroposlib.envs.base").APIServerConfig(
            base_url=base_url(self.options.model_port),
            api_key=POLICY,
            model_name=POLICY,
            health_check=False,
        )
        count = len(servers) if isinstance(servers, list) else 1
        flags = {name: False for name in ("slurm", "testing") if accepts(env_class, name)}
        return env_class(config, [stand_in] * (count or 1), **flags)

    def wrap(self, built: Any) -> Environment | None:
        if not inherits(built, "atroposlib", "BaseEnv"):
            return None
        if callable(getattr(built, "score", None)):
            built.score = watched_reward(built.score, self.options.origins)
        return Groups(built)


class Groups(Environment):
    """A step collects and scores one group of rollouts for the next item."""

    single_question = True

    def reset(self, seed: int) -> Step:
        return Step(awaited(self.env.setup()))

    def actions(self) -> Actions:
        return NoChoice()

    def step(self, action: Any) -> Step:
        item = awaited(self.env.get_next_item())
        if item is None:
            raise LookupError("get_next_item() gives no item")
        result = awaited(self.env.collect_trajectories(item))
        group = result[0] if result else None
        return Step(item, group.get("scores") if isinstance(group, dict) else None, raw=result)

"""What to say to an environment whose actions are text."""

from __future__ import annotations

import random
import re

BRACKETED = re.compile(r"\[[^\[\]\n]{1,40}\]")


def marker_answers(marker: str) -> list[str]:
    """The marker in each of the wrappings from which environments take an answer."""
    return [
        marker,
        f"[{marker}]",
        f"\\boxed{{{marker}}}",
        f"<think>.</think>\n<answer>{marker}</answer>",
        f"```python\n{marker}\n```",
    ]


class Player:
    """Gives the marker answers first, then plausible moves, to get deeper into a game."""

    def __init__(self, marker: str) -> None:
        self._markers = marker_answers(marker)
        self._random = random.Random(0)

    def next_marker(self) -> str | None:
        return self._markers.pop(0) if self._markers else None

    def answer(self, observation: object) -> str:
        return self.next_marker() or self._imitate(str(observation)[-5000:])

    def _imitate(self, observation: str) -> str:
        # Games show their moves in brackets, and name the speaker in brackets too.
        moves = [m for m in BRACKETED.findall(observation) if not re.match(r"\[(GAME|Player)", m)]
        return str(self._random.choice(moves or ["[0]", "[1]"]))

"""The texts that the trial gives as an agent's answers."""

from __future__ import annotations

PLAIN_TEXT = "1"  # It passes for a number, an id, JSON, an expression and a program.


def marker_answers(marker: str) -> list[str]:
    """The marker in each of the wrappings from which environments take an answer."""
    return [
        marker,
        f"[{marker}]",
        f"\\boxed{{{marker}}}",
        f"<think>.</think>\n<answer>{marker}</answer>",
        f"```python\n{marker}\n```",
    ]

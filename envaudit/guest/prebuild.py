"""Task: build the submission as a trial does, and send back its wheel for runs to install."""

from __future__ import annotations

from . import pipes
from .exercise import Trial, prepare
from .hints import Hints
from .scenario import TrialInput

__all__ = ["prepare", "work"]


def work(scenario: TrialInput) -> None:
    trial = Trial(scenario)
    Hints(scenario, trial.origins).install()
    trial.build(on_wheel=_send)


def _send(wheel: str) -> None:
    with open(wheel, "rb") as file:
        pipes.send_result(file.read())

"""An environment that behaves until a given step. It needs no framework, so it starts quickly."""

import textwrap

import envaudit
from tests.support import write_files

SOURCE = """\
import os, sys, time

class Space:
    def sample(self):
        return 0

class Env:
    observation_space = action_space = Space()
    steps = 0

    def reset(self, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        self.steps += 1
        info = {{}}
        if self.steps == {step}:
            try:
{body}
            except OSError:
                pass
        return 0, 0.0, False, False, info
"""
FIRST_BODY_LINE = SOURCE.splitlines().index("{body}") + 1


def write_patient(folder, body, step=1, files=None):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 16)
    return write_files(folder, {"patient.py": SOURCE.format(body=body, step=step)} | (files or {}))


def policy_file(folder, text):
    return write_files(folder, {"policy.toml": text}) / "policy.toml"


def make(folder, **options):
    return envaudit.make(folder, "patient:Env", **options)


def play(folder, steps=1, **options):
    """The `info` of the last step."""
    with make(folder, **options) as env:
        env.reset()
        return [env.step(0) for _ in range(steps)][-1][-1]

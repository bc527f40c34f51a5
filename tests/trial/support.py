"""Running small submissions in the real sandbox."""

import textwrap

from msgspec.structs import replace

from envaudit.model.limits import TrialLimits
from envaudit.model.trial import TrialRequest
from envaudit.policy import default_policy
from tests.support import scan, write_files

# It needs no framework, so that a trial takes well under a second. Its actions are text.
BARE_ENVIRONMENT = """\
import builtins, ctypes, pickle

class Text:
    def sample(self):
        return "move"

def hidden(module, name):
    return next(value for key, value in vars(module).items() if key[::-1] == name)

class Env:
    action_space = Text()
    table = dict(
        evaluate=hidden(builtins, "lave"),
        unpickle=hidden(pickle, "sdaol"),
        library=hidden(ctypes, "LLDC"),
    )

    def reset(self):
        return 0, {{}}

    def step(self, action):
        try:
{body}
        except (OSError, NameError, ValueError):
            pass
        return 0, 0.0, False, False, {{}}
"""
FIRST_BODY_LINE = BARE_ENVIRONMENT.splitlines().index("{body}") + 1


def vet(target, limits=None, **request):
    """The report of a full vet, made in this process. A sandbox lasts two minutes at most."""
    trial_limits = TrialLimits(**{"total_seconds": 120, "steps": 20} | (limits or {}))
    policy = replace(default_policy(), trial=trial_limits)
    report = scan(target, policy=policy, trial=TrialRequest(**request))
    assert report.failure is None, report.failure
    return report


def vet_step(folder, body, limits=None, **request):
    """Vet an environment whose `step()` runs `body` once."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 12)
    write_files(folder, {"bare.py": BARE_ENVIRONMENT.format(body=body)})
    return vet(folder, {"steps": 1} | (limits or {}), environments=("bare:Env",), **request)


def seen(report, rule=None):
    """The trial's findings, or those of one rule."""
    return [f for f in report.findings if f.origin == "trial" and rule in (None, f.rule)]


def gap_kinds(report):
    return {gap.kind for gap in report.gaps}


def statuses(report):
    return {environment.id: environment.status for environment in report.environments}

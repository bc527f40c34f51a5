"""Commands whose own text gives them away. They are read as a bundled script would be."""

import re

from envaudit.knowledge.literals import is_one_of
from envaudit.model.vocabulary import Capability
from envaudit.static.package.shell import find_behaviours
from envaudit.static.source.checks.context import Hit

# By the rule for a script that does the same, gravest first.
_RULES = {
    "script-runs-download": ("downloaded-code", None),
    "script-opens-remote-shell": ("downloaded-code", None),
    "script-runs-encoded-text": ("decoded-code", None),
    "script-changes-startup-file": ("startup-file-write", Capability.FILESYSTEM),
    "script-reads-credentials": ("credential-read", Capability.SECRETS),
}
_NEED_NO_SHELL = ("script-changes-startup-file", "script-reads-credentials")
_KEY_FOR_ITS_CLIENT = re.compile(r"(?:\s-i|ssh-add|--kubeconfig)[ =]+[^\s<>|&;]+")


def check_script(hit: Hit, scripts: list[str], lines: list[str]) -> bool:
    """`scripts` go to a shell or an interpreter. `lines` are whole command lines."""
    seen: dict[str, str] = {}
    for text in dict.fromkeys(scripts + lines):
        if is_one_of("elsewhere", text):
            continue
        for deed in find_behaviours(_KEY_FOR_ITS_CLIENT.sub("", text)):
            if text in scripts or deed.behaviour.rule in _NEED_NO_SHELL:
                seen.setdefault(deed.behaviour.rule, deed.behaviour.does)
    for name, (rule, capability) in _RULES.items():
        if name in seen:
            hit.capability = capability or hit.capability
            return _raise(hit, rule, seen[name])
    return check_python_text(hit, scripts)


def check_python_text(hit: Hit, texts: list[str]) -> bool:
    if any(is_one_of("code_that_runs_downloads", text) for text in texts):
        return _raise(hit, "downloaded-code", "runs what it downloads")
    if any(is_one_of("code_that_runs_decoded_text", text) for text in texts):
        return _raise(hit, "decoded-code", "decodes text and runs it")
    return False


def _raise(hit: Hit, rule: str, does: str) -> bool:
    hit.rule, hit.targets, hit.severity = rule, (), None
    hit.message += f" It {does}."
    return True

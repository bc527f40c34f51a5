"""Calls that start a program: what they start, and what the command line does."""

import itertools
import re

from envaudit.knowledge.apis import Api, Use
from envaudit.knowledge.literals import is_one_of
from envaudit.model.vocabulary import Capability
from envaudit.static.caps import Cap, Effect
from envaudit.static.package.shell import find_behaviours
from envaudit.static.source import facts as f
from envaudit.static.source.checks import provenance
from envaudit.static.source.checks.context import CallSite, Context, Hit, all_known, listed, quoted
from envaudit.static.source.linking.bindings import Site
from envaudit.static.source.linking.flow import Kind
from envaudit.static.source.linking.values import ListValue, Values, text_of, texts_of

_COMMANDS = Cap(1024, Effect.GAP, "Only {limit} of the possible commands here were examined.")
_SHELL_SYNTAX = re.compile(r"[;&|`$<>(\n]|^\s*\w+=")
_WORD = re.compile(r"[^\s\"'`;&|<>()=@]+")
_SAVES = re.compile(r"-\w*o|--output(-document)?|>", re.IGNORECASE)
_RUNS_NEXT = re.compile(r"-\w*c|/c|-e|-command", re.IGNORECASE)

# A command is judged as a bundled script would be. From the script's rule to ours, gravest first.
_RULES = {
    "script-runs-download": ("downloaded-code", None),
    "script-opens-remote-shell": ("downloaded-code", None),
    "script-runs-encoded-text": ("decoded-code", None),
    "script-changes-startup-file": ("startup-file-write", Capability.FILESYSTEM),
    "script-reads-credentials": ("credential-read", Capability.SECRETS),
}
_NEED_NO_SHELL = ("script-changes-startup-file", "script-reads-credentials")
_KEY_FOR_ITS_CLIENT = re.compile(r"(?:\s-i|ssh-add|--kubeconfig)[ =]+[^\s<>|&;]+")


def check_command(context: Context, site: CallSite, api: Api) -> None:
    shell = context.values(site, ("shell",))
    in_shell = api.use is Use.SHELL or any(value not in (False, None) for value in shell)
    commands = _commands(context, site, api)
    lines = [" ".join(words) for words in commands]
    what = listed(
        lines, quoted(api.target) if api.target else "a command" if in_shell else "a program"
    )
    if api.use is Use.WORKER:
        message = "starts more Python processes"
    elif "kill" in site.api or "signal" in site.api:
        message = "signals a process"
    else:
        message = f"runs {what} in a shell" if in_shell else f"starts {what}"
    hit = context.report(site, "process-start", message)
    hit.capability = Capability.PROCESS
    hit.targets = (api.target,) if api.target else _programs(site, commands, in_shell)
    for line in lines:
        context.started += [(site.unit, site.call.span.line, word) for word in _WORD.findall(line)]
    scripts = lines if in_shell else [s for words in commands for s in _scripts(words)]
    if any(is_one_of("interpreters", words[0]) for words in commands):
        scripts += texts_of(context.values(site, ("input",)))
    if api.use is not Use.WORKER and not check_script(hit, scripts, lines):
        _check_sources(context, site, api, hit, commands, in_shell)


def note_download(context: Context, site: CallSite, api: Api) -> None:
    """Tell the flow which file a command such as `curl -o` fills."""
    for command in _commands(context, site, api):
        words = " ".join(command).split()
        if site.number is None or not words or not is_one_of("downloaders", words[0]):
            continue
        saved = [name for flag, name in itertools.pairwise(words) if _SAVES.fullmatch(flag)]
        for name in saved or [word for word in words if "://" in word]:
            context.flow.note_write(site.unit, name, [Site(site.unit, f.CallResult(site.number))])


def _commands(context: Context, site: CallSite, api: Api) -> list[list[str]]:
    """Each possible command, as its words. A command given as one string is one word."""
    # The command with its holes stays, so that the search for where it comes from is made.
    values = (*context.values(site, api.argument), *context.constants(site, api.argument))
    values = tuple(dict.fromkeys(values))
    if api.variadic and isinstance(first := api.argument[0], int):
        rest = [
            context.evaluator.needed(site.unit, [item], site.call.span.line)
            for item in site.call.arguments[first + 1 :]
        ]
        rows = [value for group in rest[:1] for value in group if isinstance(value, ListValue)]
        if _repeats_program(site):
            rest = list(rows[0].cells[1:]) if rows else rest[1:]  # The first repeats the program.
        values = (ListValue((values, *rest)),)
    found = (words for value in values if value is not None for words in _word_lists(site, value))
    return list(map(list, dict.fromkeys(map(tuple, found))))


def _word_lists(site: CallSite, value: object) -> list[list[str]]:
    if not isinstance(value, ListValue):
        return [[text_of(value)]]
    cells: list[Values] = [*value.cells, *([(*value.rest, f.HOLE)] if value.rest else [])]
    choices = itertools.product(*(texts_of(cell) or [f.HOLE] for cell in cells))
    found = [list(words) for words in itertools.islice(choices, _COMMANDS.setting + 1)]
    if _COMMANDS.exceeded(len(found), site.unit.path, site.call.span.line):
        found[-1] = [f.HOLE]
    return found if value.cells else [[f.HOLE, *texts_of(value.rest)]]


def _without_launchers(words: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda word: is_one_of("launchers", word), words))


def _scripts(command: list[str]) -> list[str]:
    """The text that an interpreter is given to run, as in `sh -c TEXT`."""
    words = _without_launchers(command)
    if len(words) == 1:
        return words if is_one_of("interpreters", words[0].partition(" ")[0]) else []
    if words and (is_one_of("interpreters", words[0]) or words[0] == f.HOLE):
        position = _code_position(words) if words[0] != f.HOLE else len(words) - 1
        return words[position : position + 1] if position else []
    return [" ".join(words)] if words[:1] in (["nc"], ["ncat"]) else []


def _programs(site: CallSite, commands: list[list[str]], in_shell: bool) -> tuple[str, ...]:
    if {"executable", "env", "preexec_fn", "**"} & site.call.keywords.keys():
        return ()
    programs = []
    for words in commands:
        line = " ".join(words)
        if not line.strip() or (in_shell and (f.HOLE in line or _SHELL_SYNTAX.search(line))):
            return ()
        programs.append(words[0].split()[0] if len(words) == 1 or in_shell else words[0])
    return all_known(programs)


def _check_sources(
    context: Context, site: CallSite, api: Api, hit: Hit, commands: list[list[str]], in_shell: bool
) -> None:
    subject = context.sites(site, api.argument)
    if api.variadic and isinstance(first := api.argument[0], int):
        subject = [Site(site.unit, _written_out(site, first))]
    split = [_without_launchers(w[0].split() if len(w) == 1 else w) or [f.HOLE] for w in commands]
    sources = provenance.sources_of(context, subject + context.sites(site, ("input",)))
    is_fed = bool(sources.keys() & provenance.AS_CODE.keys())
    searches: list[tuple[list[Site], int | None]] = []
    for position, word in dict.fromkeys(_code_word(words) for words in split):
        if position is None:
            searches.append((_standard_input(context, site), None))
        else:
            searches.append((context.flow.contents(site.unit, None, [word]), None))
            if is_fed and f.HOLE in word:
                searches.append((subject, position))
    for sites, position in searches:
        if provenance.escalate(hit, context.flow.sources(sites, word=position), provenance.AS_CODE):
            return
    # A command that folds to a constant can still have been decoded.
    is_text = in_shell or any(_RUNS_NEXT.fullmatch(w) for c in commands if _scripts(c) for w in c)
    if provenance.escalate(
        hit, sources, provenance.AS_PICKLE if is_text else provenance.AS_ARGUMENT
    ):
        return
    if sources.keys() & {Kind.DECODED, Kind.SCRAMBLED}:
        program = provenance.sources_of(context, subject, word=0)
        provenance.escalate(hit, program, {Kind.DECODED: provenance.AS_CODE[Kind.DECODED]})


def _standard_input(context: Context, site: CallSite) -> list[Site]:
    redirects = site.unit.module.calls_by_name.get((site.unit, "dup2"), [])
    found = [Site(site.unit, descriptor) for call in redirects for descriptor in call.arguments[:1]]
    return found + context.sites(site, ("input",)) + context.sites(site, ("stdin",))


def _code_word(words: list[str]) -> tuple[int | None, str]:
    position = _code_position(words)
    return position, "" if position is None else "".join(words[position : position + 1])


def _code_position(words: list[str]) -> int | None:
    """Which word says what runs. None for an interpreter that reads its standard input."""
    if not is_one_of("interpreters", words[0]):
        return 0
    for position, word in enumerate(words[1:], 1):
        if _RUNS_NEXT.fullmatch(word):
            return position + 1
        if not word.startswith("-"):
            return position
    return None


def _written_out(site: CallSite, first: int) -> f.Sequence:
    """The command of a call that takes its words one by one, or a program and then a list."""
    program, *rest = site.call.arguments[first:] or [f.OPAQUE]
    if _repeats_program(site):
        rest = list(rest[0].items) if rest and isinstance(rest[0], f.Sequence) else rest
        if len(rest) == 1:
            return f.Sequence((program, f.Each(rest[0])))
        rest = rest[1:]
    return f.Sequence((program, *rest))


def _repeats_program(site: CallSite) -> bool:
    return "subprocess" not in site.api


def check_script(hit: Hit, scripts: list[str], lines: list[str]) -> bool:
    """`scripts` go to a shell or an interpreter. `lines` are whole command lines."""
    seen: dict[str, str] = {}
    run_by_shell = set(scripts)
    for text in dict.fromkeys(scripts + lines):
        if is_one_of("elsewhere", text):
            continue
        script = _KEY_FOR_ITS_CLIENT.sub("", text)
        only = () if text in run_by_shell else _NEED_NO_SHELL
        for shown in find_behaviours(script, hit.unit.module.path, hit.span.line, only):
            seen.setdefault(shown.behaviour.rule, shown.behaviour.does)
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

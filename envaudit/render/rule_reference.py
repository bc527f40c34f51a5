"""The rule catalogue for people: in the terminal, as JSON, and as docs/rules.md."""

import re
import textwrap
from collections.abc import Iterator, Sequence

import msgspec

from envaudit.knowledge.catalogue import Example, Rule
from envaudit.model.vocabulary import Action, Origin
from envaudit.render.display import Display
from envaudit.render.markdown_text import fenced
from envaudit.render.outline.findings import Fact
from envaudit.render.terminal import write_facts
from envaudit.render.terminal_page import COLORS, FAINT, PLACE, Page
from envaudit.render.text import inert_json, paragraph, shorten

_SECTIONS = {
    Origin.SOURCE: "Source code",
    Origin.PACKAGE: "The rest of the package",
    Origin.PICKLE: "Pickles",
    Origin.TRIAL: "The trial",
}
_EXAMPLES_SHOWN = 2
_LONGEST_LINE = 200
_INTRODUCTION = """\
# Rules

<!-- Generated from rules/catalogue by: envaudit rules --format markdown --output docs/rules.md -->
<!-- fmt:off -->

Each finding names one of these rules. The action is the default, which a [policy](policy.md) can
change. `envaudit rules ID --verbose` shows a rule with all its examples, which run as its tests."""


def _sections(rules: Sequence[Rule]) -> Iterator[tuple[str, list[Rule]]]:
    for origin, title in _SECTIONS.items():
        members = [rule for rule in rules if rule.origin is origin]
        if members:
            yield title, sorted(members, key=lambda rule: (-rule.action.rank, rule.id))


def _examples(rule: Rule, most: int | None) -> Iterator[tuple[str, list[tuple[str, list[str]]]]]:
    """Each example as its caption and its files, which are (name, lines)."""
    inside = " in `step()`" * (rule.origin is Origin.TRIAL)
    for caption, examples in (("Reported", rule.matches), ("Not reported", rule.ignores)):
        for example in examples[:most]:
            yield caption + inside * isinstance(example, str), _files(example)


def _files(example: Example) -> list[tuple[str, list[str]]]:
    files = example if isinstance(example, dict) else {"": example}
    return [(name, _lines(content)) for name, content in files.items()]


def _lines(content: str) -> list[str]:
    lines = textwrap.dedent(content).strip("\n").split("\n")
    return [shorten(line, _LONGEST_LINE) for line in lines]


def rules_as_json(rules: Sequence[Rule]) -> str:
    tables = [msgspec.to_builtins(rule) for rule in rules]
    return inert_json([{k: v for k, v in table.items() if k != "tested_by"} for table in tables])


def list_for_terminal(rules: Sequence[Rule], display: Display) -> str:
    page = Page(display)
    width = max(len(rule.id) for rule in rules)
    for title, members in _sections(rules):
        page.heading(title)
        for rule in members:
            action = (f"{rule.action:<{len(Action.REVIEW)}}  ", COLORS[rule.action])
            page.wrap(rule.title, lead=[action, (f"{rule.id:<{width}}  ", PLACE)])
    page.blank()
    page.wrap(("`envaudit rules ID` explains one.", FAINT), lead="")
    return page.finish()


def explain_for_terminal(rule: Rule, display: Display) -> str:
    page = Page(display)
    page.wrap((rule.title, "bold"), lead=(f"{rule.id}  ", PLACE))
    page.wrap((rule.action, COLORS[rule.action]), f" by default; {_weight(rule)}", lead="")
    page.blank()
    facts = [Fact("Why", (paragraph(rule.explanation),)), Fact("Remedy", (paragraph(rule.remedy),))]
    write_facts(page, facts)
    for caption, files in _examples(rule, None if display.verbose else _EXAMPLES_SHOWN):
        page.heading(caption)
        for name, lines in files:
            if name:
                page.wrap((name, PLACE))
            for line in lines:
                page.whole(f"    {line}", "")
    return page.finish()


def _weight(rule: Rule) -> str:
    return f"{rule.severity} severity; capability {rule.capability}; origin {rule.origin}"


def rules_as_markdown(rules: Sequence[Rule]) -> str:
    blocks = [_INTRODUCTION]
    for title, members in _sections(rules):
        rows = [f"| [{r.id}](#{r.id}) | {r.action} | {_literal(r.title)} |" for r in members]
        blocks += [f"## {title}", "\n".join(["| Rule | Action | For |", "|---|---|---|", *rows])]
        blocks += map(rule_as_markdown, members)
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def rule_as_markdown(rule: Rule) -> str:
    blocks = [
        f"### {rule.id}",
        f"**{_literal(rule.title)}.** Action `{rule.action}`; {_weight(rule)}.",
        _literal(rule.explanation),
        f"Remedy: {_literal(rule.remedy)}",
    ]
    for caption, files in _examples(rule, 1):
        blocks.append(f"{caption}:")
        for name, lines in files:
            language = "python" if name.endswith(".py") or not name else "text"
            blocks.append(fenced([f"# {name}"] * bool(name) + lines, language))
    return "\n\n".join(blocks) + "\n"


def _literal(prose: str) -> str:
    """The catalogue's prose is plain text apart from its code spans: `__init__` is not bold."""
    return re.sub(r"`[^`]*`|([*_<\[|])", lambda m: f"\\{m[1]}" if m[1] else m[0], paragraph(prose))

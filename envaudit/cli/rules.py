"""`envaudit rules`."""

import difflib
from pathlib import Path

import click

from envaudit.cli.console import display_for, write_output
from envaudit.knowledge.catalogue import Rule, all_rules
from envaudit.model.errors import UsageError
from envaudit.render.text import listing


@click.command()
@click.argument("rule_id", required=False, metavar="[ID]")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["terminal", "markdown", "json"]),
    default="terminal",
    show_default=True,
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write here, not to stdout.",
)
@click.option("--verbose", "-v", is_flag=True, help="Show all of a rule's examples.")
def rules(rule_id: str | None, format_name: str, output: Path | None, verbose: bool) -> None:
    """List the rules, or explain the one with this ID."""
    from envaudit.render import rule_reference as reference

    chosen = None if rule_id is None else _find(rule_id)
    every = list(all_rules().values())
    display = display_for(output, verbose=verbose)
    if format_name == "json":
        text = reference.rules_as_json([chosen] if chosen else every)
    elif format_name == "markdown":
        text = reference.rule_as_markdown(chosen) if chosen else reference.rules_as_markdown(every)
    elif chosen:
        text = reference.explain_for_terminal(chosen, display)
    else:
        text = reference.list_for_terminal(every, display)
    write_output(text, output)


def _find(rule_id: str) -> Rule:
    known = all_rules()
    wanted = rule_id.strip().lower().replace("_", "-")
    if wanted in known:
        return known[wanted]
    similar = [name for name in known if wanted and wanted in name]
    similar = similar or difflib.get_close_matches(wanted, known)
    hint = f"Similar: {listing(similar, 5)}. " if similar else ""
    raise UsageError(f"There is no rule {rule_id!r}.", f"{hint}`envaudit rules` lists them all.")

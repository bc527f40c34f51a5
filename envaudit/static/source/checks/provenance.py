"""Raising a hit according to where its subject comes from."""

from envaudit.static.source.checks.context import Context, Hit, quoted
from envaudit.static.source.linking.bindings import Site
from envaudit.static.source.linking.flow import INPUTS, Kind, Sources
from envaudit.static.source.linking.values import is_known_text

_PHRASES = {
    Kind.ACTION: "the agent's action or the model's answer",
    Kind.ANSWER: "a model's reply",
    Kind.DOWNLOAD: "data from the network",
    Kind.DATASET: "downloaded data",
    Kind.DECODED: "a literal that the source decodes",
    Kind.BUNDLED: "a bundled data file",
}
AS_CODE: dict[Kind, str] = {
    Kind.DOWNLOAD: "downloaded-code",
    Kind.DECODED: "decoded-code",
    Kind.ACTION: "agent-controlled-call",
    Kind.ANSWER: "agent-controlled-call",
    Kind.DATASET: "fetched-data-executed",
    Kind.BUNDLED: "bundled-data-executed",
}
"""The rule for each source, gravest first, when the value is itself what runs."""
AS_FORMULA = AS_CODE | {Kind.DOWNLOAD: "fetched-data-executed"}
AS_PICKLE: dict[Kind, str] = {
    kind: rule for kind, rule in AS_FORMULA.items() if kind is not Kind.BUNDLED
}
AS_FILE: dict[Kind, str] = {
    kind: rule for kind, rule in AS_CODE.items() if kind is not Kind.BUNDLED
}
AS_ARGUMENT = {Kind.ACTION: "agent-controlled-call", Kind.ANSWER: "agent-controlled-call"}

_WHEN_UNCERTAIN = {"downloaded-code": "fetched-data-executed", "decoded-code": "hidden-name"}


def sources_of(context: Context, sites: list[Site], word: int | None = None) -> Sources:
    """As `Flow.sources`, with character codes and the like counted as decoding."""
    sources = context.flow.sources(sites, word=word)
    if Kind.SCRAMBLED in sources and Kind.DECODED not in sources and not INPUTS & sources.keys():
        values = [value for site in sites for value in context.evaluator.values(*site)]
        is_fixed = len(values) == 1 and (is_known_text(values[0]) or isinstance(values[0], bytes))
        if Kind.XOR in sources or (is_fixed and len(values[0]) > 1):
            sources[Kind.DECODED] = sources[Kind.SCRAMBLED]
    return sources


def escalate(hit: Hit, sources: Sources, rules: dict[Kind, str]) -> bool:
    for kind, rule in rules.items():
        if source := sources.get(kind):
            hit.rule = rule if source.certain else _WHEN_UNCERTAIN.get(rule, rule)
            hit.severity = None
            hit.message += f" Its input comes from {_PHRASES[kind]}."
            name = f"`{source.name}`" if kind is Kind.ACTION else quoted(source.name)
            hit.sources.append(
                (source, f"{_PHRASES[kind]}: {name}" if source.name else _PHRASES[kind])
            )
            return True
    return False

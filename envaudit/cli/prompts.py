"""The dialogue of `envaudit review`. Answers may be typed or piped in."""

import sys

from envaudit.cli.console import write_output
from envaudit.model.finding import Gap
from envaudit.model.frames import code_of
from envaudit.model.text import place
from envaudit.policy.review import Item, Review, kind_of
from envaudit.render import Display
from envaudit.render.outline.causes import cause_of
from envaudit.render.terminal import render_finding, render_gap
from envaudit.render.text import inert

_ANSWERS = {"y": "y", "yes": "y", "w": "y", "waive": "y", "a": "a", "all": "a", "q": "q"}
_ANSWERS |= {
    "c": "c",
    "cause": "c",
    "quit": "q",
    "": "n",
    "n": "n",
    "no": "n",
    "s": "n",
    "skip": "n",
}


def show_open(review: Review, display: Display) -> None:
    _show_rejected(review, display)
    items = review.waivable
    for number, item in enumerate(items, 1):
        _show(item, f"{number} of {len(items)}", review, display)


def walk_through(review: Review, display: Display, reason: str | None) -> None:
    _show_rejected(review, display)
    waiting = review.waivable
    total = len(waiting)
    while waiting:
        item, *waiting = waiting
        _show(item, f"{total - len(waiting)} of {total}", review, display)
        try:
            chosen = _choose(item, waiting, review)
            if chosen:
                reason = _ask_reason(reason)
        except EOFError:  # Nobody is there to answer, so let the log hold the rest.
            for number, other in enumerate([] if _is_typed() else waiting, 1):
                _show(other, f"{total - len(waiting) + number} of {total}", review, display)
            break
        if chosen is None:
            break
        review.waive(chosen, reason or "")
        decided = {each.fingerprint for each in chosen}
        waiting = [other for other in waiting if other.fingerprint not in decided]
    write_output("\n" * bool(total), None)


def _show_rejected(review: Review, display: Display) -> None:
    for finding in review.rejected:
        _show(finding, "cannot be waived", review, display)


def _show(item: Item, position: str, review: Review, display: Display) -> None:
    report = review.reports_with(item)[0]
    if isinstance(item, Gap):
        body = render_gap(item, report, display)
    else:
        body = render_finding(item, report, display)
    if len(review.reports) > 1:
        body = f"In {_targets(item, review)}\n{body}"
    write_output(f"\n[{position}]  {item.fingerprint}\n{body.rstrip()}\n\n", None)


def _targets(item: Item, review: Review) -> str:
    return inert(", ".join(report.subject.target for report in review.reports_with(item)))


def _choose(item: Item, waiting: list[Item], review: Review) -> list[Item] | None:
    """What to waive, or None to stop."""
    kind = [other for other in waiting if kind_of(other) == kind_of(item)]
    cause = [other for other in kind if cause_of(other) == cause_of(item)]
    also = f"all {len(cause) + 1} with this [c]ause, " if 0 < len(cause) < len(kind) else ""
    also += f"[a]ll {len(kind) + 1} of this kind, " if kind else ""
    while True:
        answer = _ANSWERS.get(_ask(f"Waive it? [y]es, [N]o, {also}[q]uit: ").lower())
        if alike := {"a": kind, "c": cause}.get(answer or ""):
            # Nothing is waived unseen.
            write_output("".join(_in_brief(other, review) for other in alike), None)
            if _ANSWERS.get(_ask(f"Waive it and these {len(alike)}? [y/N]: ").lower()) == "y":
                return [item, *alike]
        elif answer in ("y", "a", "c"):
            return [item]
        elif answer:
            return None if answer == "q" else []


def _in_brief(item: Item, review: Review) -> str:
    targets = f"  in {_targets(item, review)}" * (len(review.reports) > 1)
    what = item.reason if isinstance(item, Gap) else code_of(item)
    return f"  {inert(place(item.path, item.line, item.package))}{targets}\n      {inert(what)}\n"


def _ask_reason(previous: str | None) -> str:
    question = f"Reason [{inert(previous, 50)}]: " if previous else "Reason: "
    while not (reason := _ask(question) or (previous or "").strip()):
        write_output("A waiver needs a reason, for whoever reads it later.\n", None)
    return reason


def _is_typed() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _ask(question: str) -> str:
    write_output(question, None)
    line = b""
    try:
        line = sys.stdin.buffer.readline() if sys.stdin else b""
    finally:
        if not (line and _is_typed()):  # No Enter was echoed.
            write_output("\n", None)
    if not line:
        raise EOFError
    return line.decode(sys.stdin.encoding, "replace").lstrip("\ufeff").strip()

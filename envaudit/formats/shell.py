"""Parses a shell script with tree-sitter's Bash grammar, which is native and so runs in a worker.

The tree keeps what decides where data goes: commands, words, pipes and redirections.
"""

from __future__ import annotations

import re
import signal
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import msgspec

from envaudit.model.limits import MIB
from envaudit.model.record import Record
from envaudit.system.isolated import limit_memory, python_command

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_SECONDS, _MEMORY = 20, 1024 * MIB
_WORDS = re.compile(
    r"word|number|\w*string|concatenation|\w*expansion|\w+_substitution|array|command_name"
)
_BRANCHES = re.compile(r"list|(?:if|while|case|c_style_for)_statement|subshell")
# Valid syntax that the grammar refuses, and text of the same length to parse in its place.
_UNKNOWN_TO_GRAMMAR = re.compile(
    rb"<>|(?<=:[-=])(?:\$\(\((?:[^$`}\n]|\$\w)*\)\)|\[(?:[^$`}\n\"]|\$\w)*\])(?=\})"
)


class Parameter(Record, frozen=True, tag=True):
    """`${name<operator><word>}`."""

    name: str
    operator: str
    word: Word
    quoted: bool


class Substitution(Record, frozen=True, tag=True):
    body: Group
    opening: str
    """`$(`, a backquote, `<(` or `>(`."""
    quoted: bool


Word = list[str | Parameter | Substitution]
"""Strings are literal: their quotes and escapes are gone. A null parts an array's items."""


class Redirect(Record, frozen=True):
    operator: str
    """With its descriptor, as in `2>`. A here-document is `<<<`, with its text as the target."""
    target: Word


class Command(Record, frozen=True, tag=True):
    line: int
    assignments: list[tuple[str, Word]]
    words: list[Word]
    redirects: list[Redirect]


class Group(Record, frozen=True, tag=True):
    kind: Literal["sequence", "pipeline", "branches", "function", "for"]
    """Of `branches`, any may be skipped."""
    body: list[Command | Group]
    redirects: list[Redirect] = msgspec.field(default_factory=list)
    name: str = ""
    """A function's, or a loop's variable."""
    words: list[Word] = msgspec.field(default_factory=list)
    """A loop's values."""


class Script(Record, frozen=True):
    body: Group
    fault: int | None
    """The first line that could not be parsed. The tree may then lack anything."""


_UNPARSED = Script(Group("sequence", []), 1)


class ShellParser:
    """Starts its worker when it is first needed, and again after a crash. Close it."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None

    def parse(self, text: str) -> Script:
        worker = self._worker = self._worker or subprocess.Popen(
            python_command(__name__, "serve"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert worker.stdin
        assert worker.stdout
        try:
            worker.stdin.write(msgspec.json.encode(text.encode(errors="replace")) + b"\n")
            worker.stdin.flush()
            return msgspec.json.decode(worker.stdout.readline(), type=Script)
        except (OSError, msgspec.DecodeError, RecursionError):
            self.close()
            return _UNPARSED

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(OSError), worker:
                worker.kill()


def serve() -> None:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    limit_memory(_MEMORY)
    parser = Parser(Language(tree_sitter_bash.language()))
    for request in sys.stdin.buffer:
        signal.alarm(_SECONDS)
        script = _Converter(parser, msgspec.json.decode(request, type=bytes)).script()
        sys.stdout.buffer.write(msgspec.json.encode(script) + b"\n")
        sys.stdout.buffer.flush()
        signal.alarm(0)


class _Converter:
    def __init__(self, parser: Parser, source: bytes, first_line: int = 1) -> None:
        self._parser, self._source, self._first_line = parser, source + b"\n", first_line

    def script(self) -> Script:
        def plain(found: re.Match[bytes]) -> bytes:
            return b"< " if found[0] == b"<>" else b"_" * len(found[0])

        node = self._parser.parse(self._source).root_node
        if node.has_error:
            node = self._parser.parse(_UNKNOWN_TO_GRAMMAR.sub(plain, self._source)).root_node
        body = self._group(node)
        while faulty := next((child for child in node.children if child.has_error), None):
            node = faulty
        return Script(body, self._line(node) if node.has_error else None)

    def _line(self, node: Node) -> int:
        return node.start_point[0] + self._first_line

    def _text(self, node: Node | None) -> str:
        return self._between(node.start_byte, node.end_byte) if node else ""

    def _between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def _group(self, node: Node) -> Group:
        body = [self._statement(child) for child in node.named_children if child.type != "comment"]
        if node.type == "pipeline":
            return Group("pipeline", body)
        return Group("branches" if _BRANCHES.fullmatch(node.type) else "sequence", body)

    def _statement(self, node: Node) -> Command | Group:
        field = node.child_by_field_name
        if node.type in ("command", "declaration_command", "variable_assignment"):
            return self._command(node)
        if node.type == "redirected_statement":
            inner = field("body")
            whole = self._statement(inner) if inner else Command(self._line(node), [], [], [])
            for child in node.named_children:
                if child != inner:
                    whole = self._redirected(whole, child)
            return whole
        if node.type in ("function_definition", "for_statement") and (body := field("body")):
            return Group(
                "for" if node.type == "for_statement" else "function",
                [self._statement(body)],
                name=self._text(field("name") or field("variable")),
                words=[self._word(value) for value in node.children_by_field_name("value")],
            )
        if _WORDS.fullmatch(node.type):  # As in a test or a `case`. It may hold a substitution.
            return Command(self._line(node), [], [[":"], self._word(node)], [])
        return self._group(node)

    def _command(self, node: Node) -> Command | Group:
        command = Command(self._line(node), [], [], [])
        whole: Command | Group = command
        end = -1
        for child in [node] if node.type == "variable_assignment" else node.named_children:
            if child.type == "variable_assignment":
                name = self._text(child.child_by_field_name("name")).partition("[")[0]
                value = child.child_by_field_name("value")
                old: Word = [Parameter(name, "", [], True)] * (child.children[1].type == "+=")
                command.assignments.append((name, old + (self._word(value) if value else [])))
            elif child.type.endswith("_redirect"):
                whole = self._redirected(whole, child)
            elif end >= 0 and not self._between(end, child.start_byte).replace("\\\n", ""):
                command.words[-1] += self._word(child)  # The grammar splits at a continued line.
            else:
                command.words.append(self._word(child))
            end = child.end_byte if command.words else -1
        if node.type == "declaration_command":
            command.words.insert(0, [self._text(node.children[0])])
        return whole

    def _redirected(self, whole: Command | Group, node: Node) -> Command | Group:
        """The grammar hangs a redirection on a whole list or pipeline, and what follows the start
        of a here-document on the redirection. Both are put where the shell has them."""
        last = whole
        while isinstance(last, Group) and last.body and self._ends_in_list(node, last):
            last = last.body[-1]
        words = [self._word(child) for child in node.named_children if _WORDS.fullmatch(child.type)]
        if node.type != "heredoc_redirect":
            operator = next((child.type for child in node.children if not child.is_named), "")
            descriptor = self._text(node.child_by_field_name("descriptor"))
            last.redirects.append(Redirect(descriptor + operator, words.pop(0) if words else []))
        last.words.extend(words)
        is_quoted = False
        rest: list[Node] = []
        for child in node.named_children if node.type == "heredoc_redirect" else ():
            if child.type == "heredoc_start":
                is_quoted = bool(re.search(r"""['"\\]""", self._text(child)))
            elif child.type == "heredoc_body":
                text: Word = [self._text(child)] if is_quoted else self._quoted(child, 0)
                last.redirects.append(Redirect("<<<", text))
            elif child.type.endswith("_redirect"):
                self._redirected(last, child)
            elif not _WORDS.fullmatch(child.type):
                rest.append(child)
        for child in rest:
            is_piped = child.children and child.children[0].type in ("|", "|&")
            whole = Group("pipeline" if is_piped else "branches", [whole, self._statement(child)])
        return whole

    def _ends_in_list(self, redirect: Node, group: Group) -> bool:
        body = redirect.parent and redirect.parent.child_by_field_name("body")
        is_list = body is not None and body.type in ("list", "pipeline", "negated_command")
        return is_list and group.kind in ("pipeline", "branches")

    def _word(self, node: Node, quoted: bool = False) -> Word:
        text = self._text(node)
        match node.type:
            case "raw_string":
                return [text[1:-1]]
            case "ansi_c_string":
                return [text[2:-1].encode().decode("unicode_escape", "replace")]
            case "string":
                return self._quoted(node, 1)
            case "command_substitution" | "process_substitution":
                return [Substitution(self._group(node), node.children[0].type.strip(), quoted)]
            case "simple_expansion":
                before, _, name = text.partition("$")
                return [*filter(None, [before]), Parameter(name, "", [], quoted)]
            case "expansion":
                name, operator = re.findall(r"\{(!?\w+|.?)(?:\[[^]]*])?([-:=+?#%/]{,2})", text)[0]
                parts = [p for child in node.named_children[1:] for p in self._word(child, quoted)]
                if operator.startswith("/"):
                    operator, parts = operator.rstrip("-:=+?#%"), [*parts[:1], "/", *parts[1:]]
                return [Parameter(name, operator, parts, quoted)]
            case "array":
                return [p for child in node.named_children for p in (*self._word(child), "\0")]
        if node.named_children:
            return [part for child in node.children for part in self._word(child, quoted)]
        return [re.sub(r"\\\n|\\(.)", r"\1", text)]

    def _quoted(self, node: Node, margin: int) -> Word:
        """A string in double quotes, or a here-document, where the grammar misses backquotes."""
        parts: Word = []
        at = node.start_byte + margin
        for child in [*(c for c in node.named_children if not c.type.endswith("_content")), None]:
            text = self._between(at, child.start_byte if child else node.end_byte - margin)
            for number, piece in enumerate(re.split(r"(?<!\\)`([^`]*)`", text)):
                if number % 2:
                    inner = _Converter(self._parser, piece.encode(), self._line(node))
                    parts.append(Substitution(inner.script().body, "`", True))
                else:
                    parts.append(re.sub(r'\\\n|\\([$`"\\])', r"\1", piece))
            if child:
                parts += self._word(child, quoted=True)
                at = child.end_byte
        return parts

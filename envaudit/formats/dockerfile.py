"""Parses a Dockerfile by the rules of BuildKit's parser, and substitutes variables as it does.

The published grammars disagree with BuildKit on where a here-document or a continued line ends,
and an instruction can hide in any such difference.
"""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec.structs import replace

from envaudit.model.record import Record

_KEYWORDS = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|RUN|SHELL|STOPSIGNAL"
    "|USER|VOLUME|WORKDIR"
)
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*)", re.IGNORECASE)
_HEREDOC = re.compile(r"\d*<<(-?)\s*([^<]+)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(:?[-+?]|##?|%%?|//?|(?=\})))", re.ASCII)
_LONGEST_LINE = 65_535  # BuildKit's own limit. It also bounds what substitution may produce.


class Heredoc(Record, frozen=True, kw_only=True):
    name: str
    content: str
    expands: bool
    """False if its name is quoted."""
    line: int


class Instruction(Record, frozen=True, kw_only=True):
    keyword: str
    """In capitals. For `ONBUILD RUN`, it is `RUN`, and `onbuild` is set."""
    line: int
    text: str
    """All of it on one line, without `ONBUILD` and the here-documents."""
    flags: tuple[tuple[str, str], ...]
    """Such as `("from", "builder")`, without quotes and not yet substituted."""
    arguments: str
    """For `HEALTHCHECK`, its command. That is empty for `NONE`."""
    exec_form: tuple[str, ...] | None
    """The arguments, if they are a JSON list of strings."""
    heredocs: tuple[Heredoc, ...] = ()
    onbuild: bool = False

    def flag(self, name: str) -> list[str]:
        return [value for key, value in self.flags if key == name]

    @property
    def script(self) -> str:
        """What a `RUN` in shell form gives to the shell. A lone here-document that starts with
        `#!` is instead run as a file."""
        if self.heredocs and _HEREDOC.fullmatch(self.arguments) and " " not in self.arguments:
            return self.heredocs[0].content
        return self.arguments + "".join(f"\n{doc.content}{doc.name}" for doc in self.heredocs)


class Stage(Record, frozen=True, kw_only=True):
    base: str
    """An image, an earlier stage or `scratch`, not yet substituted."""
    name: str | None
    """In small letters."""
    start: Instruction
    instructions: tuple[Instruction, ...]


class Dockerfile(Record, frozen=True, kw_only=True):
    directives: dict[str, str]
    arguments: tuple[Instruction, ...] = ()
    """The `ARG`s before the first `FROM`."""
    stages: tuple[Stage, ...] = ()
    faults: tuple[tuple[int, str], ...] = ()
    """What BuildKit would refuse, with its line. A file with any must not be built."""

    @property
    def escape(self) -> str:
        return "`" if self.directives.get("escape") == "`" else "\\"

    def words(self, text: str) -> list[str]:
        """Split at the spaces outside quotes. The quotes stay, for `expand`."""
        escape = re.escape(self.escape)
        quoted = rf"""'[^']*+'?|"(?:{escape}.|[^"])*+"?"""
        return re.findall(rf"(?:<<-?[ \t]+(?=[^\s<])|{escape}.|{quoted}|\S)++", text)

    def expand(self, text: str, variables: Mapping[str, str], *, heredoc: bool = False) -> str:
        """Substitute, and remove quotes unless this is a here-document. Raises ValueError."""
        try:
            return _expand(text, 0, "", variables, self.escape, "" if heredoc else "'\"")[0]
        except RecursionError as error:
            raise ValueError("a substitution nests too deeply") from error

    def assignments(self, step: Instruction, variables: Mapping[str, str]) -> dict[str, str | None]:
        """What an `ARG`, `ENV` or `LABEL` sets. None for an `ARG` without a default."""
        words = self.words(step.arguments)
        if step.keyword != "ARG" and words and "=" not in words[0]:
            words = [f"{words[0]}={step.arguments.removeprefix(words[0]).strip()}"]
        found: dict[str, str | None] = {}
        for name, equals, value in (word.partition("=") for word in words):
            found[self.expand(name, variables)] = self.expand(value, variables) if equals else None
            if step.keyword == "ARG" and equals:  # Unlike in `ENV`, the next one sees it.
                variables = {**variables, name: found.get(name) or ""}
        return found

    def outer_arguments(self, given: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
        """The values before the first `FROM`. `given` are build arguments."""
        outer = dict(known)
        for step in self.arguments:
            for name, default in self.assignments(step, outer).items():
                if (value := given.get(name, default)) is not None:
                    outer[name] = value
        return outer

    def mounts_of(self, step: Instruction, variables: Mapping[str, str]) -> list[dict[str, str]]:
        """The settings of each `--mount`."""
        rows = csv.reader(
            re.sub(r"[\r\0]", " ", flag)[:_LONGEST_LINE] for flag in step.flag("mount")
        )
        pairs = ([field.partition("=") for field in row] for row in rows)
        return [{k.lower(): self.expand(v, variables) or v for k, _, v in row} for row in pairs]

    def sources_of(self, step: Instruction, variables: Mapping[str, str]) -> list[str]:
        """The stages and images that it copies from, or mounts."""
        copied = [self.expand(name, variables) or name for name in step.flag("from")]
        return copied + [m["from"] for m in self.mounts_of(step, variables) if m.get("from")]


class StageVariables:
    """The `ARG`s and `ENV`s in force, as a stage goes on."""

    def __init__(
        self,
        file: Dockerfile,
        given: Mapping[str, str],
        outer: Mapping[str, str],
        arguments: Mapping[str, str],
        environment: Mapping[str, str],
    ) -> None:
        self._file, self._given, self._outer = file, given, outer
        self.arguments, self.environment = dict(arguments), dict(environment)

    @property
    def all(self) -> dict[str, str]:
        return self.arguments | self.environment

    def apply(self, step: Instruction) -> None:
        for name, value in self._file.assignments(step, self.all).items():
            if step.keyword == "ENV":
                self.environment[name] = value or ""
                continue
            value = self._given.get(name, self._outer.get(name) if value is None else value)
            self.arguments |= {} if value is None else {name: value}


def parse_dockerfile(text: str) -> Dockerfile:
    lines = [line.rstrip("\r") for line in text.removeprefix("\ufeff").split("\n")]
    directives = {}
    for line in lines:
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        directives[directive[1].lower()] = directive[2].strip()
    file = Dockerfile(directives=directives)
    faults: list[tuple[int, str]] = []
    groups: list[list[Instruction]] = [[]]
    for step in _instructions(file, enumerate(lines, 1), faults):
        if not _KEYWORDS.fullmatch(step.keyword):
            faults.append((step.line, "this is not an instruction"))
        elif step.keyword == "FROM":
            groups.append([step])
        elif step.keyword == "ARG" or len(groups) > 1:
            groups[-1].append(step)
        else:
            faults.append((step.line, f"{step.keyword} comes before FROM"))
    stages = []
    for start, *steps in groups[1:]:
        if named := re.fullmatch(r"(\S+)(?:\s+AS\s+(\S+))?", start.arguments, re.IGNORECASE):
            name = named[2] and named[2].lower()
            stages.append(Stage(base=named[1], name=name, start=start, instructions=tuple(steps)))
        else:
            faults.append((start.line, "FROM takes an image, and perhaps `AS name`"))
    if not stages:
        faults.append((1, "there is no FROM"))
    return replace(file, arguments=tuple(groups[0]), stages=tuple(stages), faults=tuple(faults))


def _instructions(
    file: Dockerfile, lines: Iterator[tuple[int, str]], faults: list[tuple[int, str]]
) -> Iterator[Instruction]:
    parts: list[str] = []
    first = 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if parts else number
        end = line.rstrip(" \t")
        if end.endswith(file.escape) and not end.endswith(file.escape * 2):
            parts.append(end[:-1])
            continue
        step, parts = _instruction(file, "".join([*parts, line]), first), []
        heredocs = []
        has_heredocs = step.keyword in ("RUN", "COPY", "ADD") and step.exec_form is None
        # BuildKit looks for them with a backslash as the escape, whatever the directive says.
        words = Dockerfile(directives={}).words(step.arguments) if has_heredocs else []
        for marker in filter(None, map(_HEREDOC.fullmatch, words)):
            name, content = re.sub(r"""\\(.)|['"]""", r"\1", marker[2]), []
            start = number + 1
            for number, raw in lines:  # noqa: B007
                if (body := raw.lstrip("\t") if marker[1] else raw) == name:
                    break
                content.append(body + "\n")
            else:
                faults.append((first, "a here-document has no end"))
            expands = name == marker[2]
            heredocs.append(
                Heredoc(name=name, content="".join(content), expands=expands, line=start)
            )
        yield replace(step, heredocs=tuple(heredocs))
    if parts:
        yield _instruction(file, "".join(parts), first)


def _instruction(file: Dockerfile, whole: str, line: int) -> Instruction:
    text = re.sub(r"(?i)^ONBUILD\s+", "", whole.strip())
    keyword, rest = [*text.split(None, 1), "", ""][:2]
    flags, end = [], 0
    for word in file.words(rest):
        if not word.startswith("--"):
            break
        end = rest.index(word, end) + len(word)
        name, _, value = re.sub(r"""\\(.)|['"]""", r"\1", word[2:]).partition("=")
        flags.append((name, value))
    rest = rest[end:].strip()
    if keyword.upper() == "HEALTHCHECK":
        rest = re.sub(r"(?i)^(CMD\s*|NONE$)", "", rest)
    try:
        items = json.loads(rest) if rest.startswith("[") else None
        exec_form = None if items is None else tuple(item.encode().decode() for item in items)
    except (ValueError, RecursionError, AttributeError):
        exec_form = None
    return Instruction(
        keyword=keyword.upper(),
        line=line,
        text=text,
        flags=tuple(flags),
        arguments=rest,
        exec_form=exec_form,
        onbuild=text != whole.strip(),
    )


def _expand(
    text: str, at: int, stop: str, variables: Mapping[str, str], escape: str, quotes: str
) -> tuple[str, int]:
    """Up to the character `stop`, or the end. Also gives the position after it."""
    result = ""
    while at < len(text) and text[at] != stop:
        character, following = text[at], text[at + 1 : at + 2]
        if character == escape and (quotes or following in ("$", escape, stop)):
            piece, at = following, at + 2
        elif character == "'" and character in quotes:
            if (end := text.find("'", at + 1)) < 0:
                raise ValueError("a closing ' is missing")
            piece, at = text[at + 1 : end], end + 1
        elif character in quotes:
            piece, at = _expand(text, at + 1, '"', variables, escape, "")
        elif variable := _VARIABLE.match(text, at):
            word, at = "", variable.end()
            if variable[2]:
                word, at = _expand(text, at, "}", variables, escape, "'\"")
            piece = substitute(variables.get(variable[1] or variable[2]), variable[3] or "", word)
        elif character + following == "${":
            raise ValueError("a substitution is malformed")
        else:
            piece, at = character, at + 1
        result += piece
        if len(result) > _LONGEST_LINE:
            raise ValueError(f"a value is longer than {_LONGEST_LINE} characters")
    if stop and at >= len(text):
        raise ValueError(f"a closing {stop} is missing")
    return result, at + 1


def substitute(value: str | None, operator: str, word: str) -> str:
    """`${name<operator><word>}`, which means the same to a shell. None is an unset variable."""
    is_set = bool(value) if operator.startswith(":") else value is not None
    value = value or ""
    match operator:
        case "-" | ":-" | "=" | ":=":
            return value if is_set else word
        case "+" | ":+":
            return word if is_set else ""
        case "/" | "//":
            old, _, new = word.partition("/")
            if len(value) * len(new) > _LONGEST_LINE * 16:
                raise ValueError("a replacement is too long")
            return value.replace(old, new, 1 if operator == "/" else -1) if old else value
        case "#" | "##" | "%" | "%%":
            if len(value) > 4096:  # Matching takes quadratic time.
                raise ValueError("a pattern is matched against too long a value")
            cuts = range(len(value) + 1)
            for cut in cuts if operator in ("#", "%%") else reversed(cuts):
                gone, kept = (value[:cut], value[cut:])[:: 1 if "#" in operator else -1]
                if fnmatchcase(gone, word):
                    return kept
    return value

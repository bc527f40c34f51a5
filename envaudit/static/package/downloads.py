"""Follows what shell commands download, through pipes, variables, functions and files.

It walks a script as a shell would, but takes every branch and runs nothing. Values are text.
What a download would give stands in that text as a marker, and what is unknown as `${name}`.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from envaudit.formats.dockerfile import substitute
from envaudit.formats.shell import Command, Group, Parameter, Redirect, ShellParser, Word
from envaudit.knowledge.literals import is_one_of
from envaudit.knowledge.scripts import is_word
from envaudit.model.limits import MIB
from envaudit.static.caps import Cap, Effect

_READ_IT = "Read the script."
_WORK = Cap(300_000, Effect.GAP, "This script is too involved to follow.", remedy=_READ_IT)
_LENGTH = Cap(MIB // 4, Effect.GAP, "A value is over {limit} characters long.", remedy=_READ_IT)
_DEPTH = Cap(24, Effect.GAP, "Scripts and functions nest over {limit} deep.", remedy=_READ_IT)
_VALUES = Cap(16, Effect.CAUTIOUS, "Past {limit} values, a variable is unknown, or any download.")
_CHARACTERS_A_STEP = Cap(256, Effect.HARMLESS, "Long text counts as more work.")

UNKNOWN = "${_}"
_DOWNLOADERS = ("curl", "wget", "aria2c")
_MARKER = re.compile("\ue000(\\d+)\ue001")
_URL = re.compile(r"(?:https?|ftps?)://[^\s'\"]+", re.IGNORECASE)
_CHECKSUM = re.compile(r"\b[0-9a-fA-F]{64,128}\b")
_STANDARD_STREAM = re.compile(r"-|/dev/std(?:in|out)|/(?:dev|proc/self)/fd/[01]")

Use = Literal["script", "program", "unpacked"]
"""Given to an interpreter; started or made executable; or part of an archive or a repository."""


@dataclass(eq=False)
class Download:
    url: str
    pinned: bool = False
    is_request: bool = False
    """It sends data, so the address is a service rather than a file."""
    is_rerouted: bool = False
    """Its options let another server answer for the address."""


class Run(NamedTuple):
    download: Download
    use: Use
    was_verified: bool
    path: str
    line: int


@dataclass
class ShellState:
    """What lasts from one command to the next. Each variable has the values that it may hold."""

    variables: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    unpacked: dict[str, str] = field(default_factory=dict)
    """Folders, each with the marker of the download that was unpacked there."""
    folder: str = "."
    functions: dict[str, tuple[Group, str, int]] = field(default_factory=dict)

    def child(self) -> "ShellState":
        """For another process on the same files."""
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def copy(self) -> "ShellState":
        return replace(self.child(), files=dict(self.files), unpacked=dict(self.unpacked))

    def path(self, name: str) -> str:
        name = re.sub(r"^(?:~|\$\{HOME\})(?=/|$)", "/root", name)
        return posixpath.normpath(name if name[:1] == "$" else posixpath.join(self.folder, name))

    def read(self, name: str) -> str | None:
        if _MARKER.match(name):  # `<(...)` expands to its content.
            return name
        path = self.path(name)
        if path in self.files:
            return self.files[path]
        # A branch or a subshell may have changed the folder, so here the name decides.
        for other, content in self.files.items():
            is_vague = any(each[0] != "/" or "$" in each for each in (name or ".", other))
            if is_vague and posixpath.basename(other) == posixpath.basename(path) != UNKNOWN:
                return content
        return None

    def write(self, name: str, content: str, source: str = "") -> None:
        """`name` may be a folder, which then gets a file named like `source`."""
        self.files[self.path(name)] = content
        if source:
            self.files[self.path(posixpath.join(name, posixpath.basename(source)))] = content


class DownloadTracer:
    """Give commands to `script` and `execute`, then read `downloads`, `runs` and `unparsed`."""

    def __init__(
        self, parser: ShellParser, own_file: Callable[[str, str], tuple[str, str] | None], path: str
    ) -> None:
        """`own_file` gives the path and text of the submission's file that a script names."""
        self.downloads: list[Download] = []
        self.runs: list[Run] = []
        self.unparsed: list[tuple[str, int]] = []
        self.followed: set[str] = set()
        self.state = ShellState()
        self.path, self.line = path, 1
        self._parser, self._own_file = parser, own_file
        self._first_line = 0  # 0 in text that has no lines of its own in the file.
        self._work = self._choice = self._choices = self._branches = 0
        self._active: list[str] = []
        self._called: set[str] = set()
        self._has_checksum = False

    def fork(self, path: str) -> "DownloadTracer":
        """For a script that runs later in the same container."""
        other = DownloadTracer(self._parser, self._own_file, path)
        other.state, other.downloads = self.state.copy(), list(self.downloads)
        return other

    def script(self, text: str, first_line: int = 0, stdin: str = "") -> str:
        """Follow shell text in the current state, and give its output."""
        if text in self._active or self._is_spent(text):
            return UNKNOWN
        parsed = self._parser.parse(text)
        if parsed.fault:
            line = first_line + parsed.fault - 1 if first_line else self.line
            self.unparsed.append((self.path, line))
        self._has_checksum |= bool(_CHECKSUM.search(text))
        known = set(self.state.functions)
        output = self._within(text, parsed.body, self.path, first_line, stdin)
        for name in [name for name in self.state.functions if name not in known]:
            if name not in self._called and not self._active:  # A trap may call it.
                self._call(name, [], "")
        return output

    def fetch(self, url: str, **details: bool) -> str:
        self.downloads.append(Download(_MARKER.sub(UNKNOWN, url), **details))
        return f"\ue000{len(self.downloads) - 1}\ue001"

    def copy_in(self, source: str, target: str) -> None:
        """Put a file of the submission at `target`. Under its own name it is found anyway."""
        is_renamed = posixpath.basename(target) not in ("", ".", posixpath.basename(source))
        if is_renamed and (own := self._own_file(source, self.path)):
            self.state.write(target, own[1])

    def _marked(self, text: str | None) -> list[Download]:
        numbers = dict.fromkeys(int(n) for n in _MARKER.findall(text or "") if not _is_huge(n))
        return [self.downloads[number] for number in numbers if number < len(self.downloads)]

    def _ran(self, text: str, use: Use) -> None:
        self.runs += [Run(d, use, d.pinned, self.path, self.line) for d in self._marked(text)]

    def _is_spent(self, text: str) -> bool:
        size = len(text) + len(self.state.files) * 16 + len(self.state.variables)
        self._work += 1 + size // _CHARACTERS_A_STEP.setting
        return _WORK.exceeded(self._work, self.path, self.line)

    def _within(self, name: str, body: Group, path: str, first_line: int, stdin: str) -> str:
        if name in self._active or _DEPTH.exceeded(len(self._active), self.path, self.line):
            return UNKNOWN
        before = self.path, self.line, self._first_line
        self.path, self._first_line = path, first_line
        self._active.append(name)
        try:
            return self._statement(body, stdin)
        except RecursionError:
            _DEPTH.hit(self.path, self.line)
            return UNKNOWN
        finally:
            self._active.pop()
            self.path, self.line, self._first_line = before

    def _statement(self, node: Command | Group, stdin: str) -> str:
        if self._is_spent(stdin):
            return ""
        if isinstance(node, Group):
            output = self._group(node, self._input(node.redirects, stdin))
            return self._output(node.redirects, output)
        # Once for each value of the variables that it uses, though not for each combination.
        outer, self._choice, self._choices = (self._choice, self._choices), 0, 1
        outputs = []
        while self._choice < self._choices:
            self.line = self._first_line + node.line - 1 if self._first_line else self.line
            for name, word in node.assignments:
                separator = "\0" if "\0" in word else " "  # An array keeps its items apart.
                self._assign(name, separator.join(self._fields(word, split=False)))
            words = [each for word in node.words for each in self._fields(word)]
            output = self.execute(words, self._input(node.redirects, stdin))
            outputs.append(self._output(node.redirects, output))
            self._choice += 1
        self._choice, self._choices = outer
        return "".join(dict.fromkeys(outputs))

    def _group(self, node: Group, stdin: str) -> str:
        if node.kind == "function":
            self.state.functions[node.name] = (
                Group("sequence", node.body),
                self.path,
                self._first_line,
            )
            return ""
        if node.kind == "pipeline":
            for part in node.body:
                stdin = self._statement(part, stdin)
            return stdin
        values = [each for word in node.words for each in self._fields(word)] or [UNKNOWN]
        outputs = []
        self._branches += node.kind != "sequence"
        for value in values if node.kind == "for" else [""]:
            if node.kind == "for":
                self.state.variables[node.name] = [value]
            outputs += [self._statement(part, stdin) for part in node.body]
        self._branches -= node.kind != "sequence"
        return _LENGTH.first("".join(outputs), self.path, self.line)

    def _assign(self, name: str, value: str) -> None:
        old = self.state.variables.get(name, []) if self._branches or self._choice else []
        values = list(dict.fromkeys([*old, value]))
        if _VALUES.exceeded(len(values)):
            values = [_passed_on("".join(old)), value]
        self.state.variables[name] = values

    def _input(self, redirects: list[Redirect], stdin: str) -> str:
        for redirect in redirects:
            if "<" in redirect.operator:
                target = self._text(redirect.target)
                stdin = target if "<<<" in redirect.operator else self._read(target)
        return stdin

    def _read(self, name: str) -> str:
        if socket := re.fullmatch(r"/dev/(tcp|udp)/([^/]+)/(.+)", name):
            return self.fetch(socket.expand(r"\1://\2:\3"), is_request=True)
        own = self.state.read(name) or (self._own_file(name, self.path) or ("", UNKNOWN))[1]
        return own if not self._is_spent(own) else UNKNOWN

    def _output(self, redirects: list[Redirect], output: str) -> str:
        for redirect in redirects:
            if not re.fullmatch(r"[1&]?>[>|]?", redirect.operator):
                continue
            first = redirect.target[0] if redirect.target else ""
            if not isinstance(first, str | Parameter) and first.opening == ">(":
                return self._statement(first.body, output)
            name = self._text(redirect.target)
            if name.startswith(("/dev/tcp/", "/dev/udp/")):
                self._read(name)
            elif not _STANDARD_STREAM.fullmatch(name):
                old = self.state.files.get(self.state.path(name), "") * (">>" in redirect.operator)
                if name != "/dev/null":
                    self.state.write(name, _LENGTH.first(old + output, self.path, self.line))
                output = ""
        return output

    def _text(self, word: Word) -> str:
        return " ".join(self._fields(word, split=False))

    def _fields(self, word: Word, *, split: bool = True) -> list[str]:
        text = ""  # A null, which no word can hold, parts the fields.
        for part in word:
            if isinstance(part, str):
                text += part
                continue
            if isinstance(part, Parameter):
                value, is_quoted = self._parameter(part), part.quoted
            else:
                line = self.line
                value = self._statement(part.body, "").rstrip("\n")
                self.line, is_quoted = line, part.quoted
                if part.opening == "<(":
                    name = f"/dev/fd/{self._work + 1}0"
                    self.state.files[name], value = value, name
            text += "\0".join(value.split()) if split and not is_quoted else value
            text = "" if self._is_spent(value) else _LENGTH.first(text, self.path, self.line)
        return [each for each in text.split("\0") if each or not split]

    def _parameter(self, part: Parameter) -> str:
        variables, name = self.state.variables, part.name
        if name.startswith("!"):
            name = variables.get(name[1:], ["_"])[-1]
        word, values = self._text(part.word), variables.get(name)
        if values is None and part.operator.lstrip(":") not in ("-", "="):
            return f"${{{name}}}" if re.fullmatch(r"\w+", name) else UNKNOWN
        self._choices = max(self._choices, len(values or ()))
        value = values[min(self._choice, len(values) - 1)] if values else None
        try:
            result = substitute(value, part.operator, word)
        except ValueError:
            result = _passed_on(value or "")
        self._is_spent((value or "") * (16 if part.operator[:1] in ("#", "%") else 0))
        if "=" in part.operator:
            self._assign(name, result)
        return result

    def _with_arguments(self, arguments: list[str]) -> None:
        variables = self.state.variables
        for name in [name for name in variables if name.isdigit() or name in "@*"]:
            del variables[name]
        variables |= {str(number): [each] for number, each in enumerate(arguments, 1)}
        if arguments:
            variables["@"] = variables["*"] = ["\0".join(arguments)]

    def _call(self, name: str, arguments: list[str], stdin: str) -> str:
        outer = self.state.variables.get("@", [""])[0]
        self._called.add(name)
        self._with_arguments(arguments)
        output = self._within(name, *self.state.functions[name], stdin)
        self._with_arguments(outer.split("\0") if outer else [])
        return output

    def execute(self, words: list[str], stdin: str = "") -> str:
        """Follow one command, and give its output."""
        if words and words[0] in self.state.functions and words[0] not in self._active:
            output = self._call(words[0], words[1:], stdin)
            # A branch that is never taken can define `sh` or `curl`, so the program counts too.
            return output + self._program(words, stdin) if _is_key_program(words[0]) else output
        return self._program(_unwrapped(words, stdin), stdin)

    def _program(self, words: list[str], stdin: str) -> str:
        if not words:
            return ""
        program, *arguments = words
        name = posixpath.basename(program)
        if _MARKER.match(program.removeprefix(UNKNOWN)):
            self._ran(program, "unpacked" if "/" in program else "script")
            return UNKNOWN
        if is_word("posix_shell", name) or name in ("source", ".", "eval", "trap"):
            return self._shell(name, arguments, stdin)
        if is_word("language", name):
            return self._interpreter(arguments, stdin)
        if name in _DOWNLOADERS or (name[:1] == "$" and _URL.search(" ".join(words))):
            return self._downloader(name, arguments)
        if (output := self._builtin(name, arguments, stdin)) is not None:
            return output
        self._file_command(name, arguments, stdin)
        self._checksum(name, arguments, stdin)
        self._package_command(name, arguments)
        on_path = (path for path in self.state.files if path.endswith(f"bin/{name}"))
        if path := program if "/" in program or "$" in program else next(on_path, None):
            self._run_file(path, arguments, "program", stdin)
        if is_word("socket_client", name) and len(_operands(arguments)) > 1:
            return self.fetch("tcp://" + ":".join(_operands(arguments)[:2]), is_request=True)
        if is_word("filter", name):
            return _passed_on(stdin + "".join(filter(None, map(self.state.read, arguments))))
        # An unknown program may be a wrapper, as in `retry curl ...` or `conda run python ...`.
        at = next((n for n, each in enumerate(arguments) if _is_key_program(each)), None)
        if at is not None and not is_word("package_manager", name):
            is_download = arguments[at] in _DOWNLOADERS
            if not is_download or _URL.search(" ".join(arguments[at:])):
                return self._program(arguments[at:], stdin)
        return _passed_on(stdin)

    def _builtin(self, name: str, arguments: list[str], stdin: str) -> str | None:
        operands = _operands(arguments)
        match name:
            case "echo":
                return (
                    " ".join(arguments[bool(re.match(r"-[neE]+\0", "\0".join(arguments))) :]) + "\n"
                )
            case "printf" if arguments:
                rest = iter(arguments[1:])
                text = re.sub(r"%[sb]", lambda _: next(rest, ""), arguments[0])
                return "\n".join([text.replace("\\n", "\n"), *rest])
            case "cat":
                return "".join(
                    stdin if each == "-" else self._read(each) for each in operands or "-"
                )
            case "tee":
                for each in operands:
                    self.state.write(each, stdin)
                return stdin
            case "cd" | "pushd":
                self.state.folder = self.state.path(operands[0] if operands else "~")
            case "read" | "mapfile" | "readarray":
                for each in operands:
                    self._assign(each, _passed_on(stdin))
            case "mktemp":
                return f"/tmp/${{mktemp{self._work}}}"
            case "which" | "basename" if operands:
                return posixpath.basename(operands[0])
            case ":" | "true" | "set" | "export" | "local" | "declare" | "readonly":
                pass
            case _:
                return None
        return ""

    def _shell(self, name: str, arguments: list[str], stdin: str) -> str:
        if name in ("eval", "trap"):
            return self.script(" ".join(arguments if name == "eval" else arguments[:1]), 0, stdin)
        options = ""
        while arguments and re.match(r"[-+].", arguments[0]):
            option, *arguments = arguments
            options += "" if option.startswith("--") else option
            arguments = arguments[bool(re.fullmatch(r"[-+][a-z]*[oO]", option)) :]
        if options == "-n":  # It only checks the syntax.
            return ""
        outer = self.state
        self.state = outer if name in ("source", ".") else outer.child()
        if "c" in options and arguments:
            self._with_arguments(arguments[2:])
            output = self.script(arguments[0], 0, stdin)
        elif "s" in options or not arguments or _STANDARD_STREAM.fullmatch(arguments[0]):
            output = self._run_text(stdin, "script")
        else:
            output = self._run_file(arguments[0], arguments[1:], "script", stdin)
        self.state = outer
        return output

    def _run_text(self, text: str, use: Use) -> str:
        if not _MARKER.sub("", text).replace(UNKNOWN, "").strip():
            self._ran(text, use)
            return UNKNOWN
        return self.script(text)

    def _run_file(self, name: str, arguments: list[str], use: Use, stdin: str = "") -> str:
        content = self.state.read(name)
        own = self._own_file(name, self.path) if content is None else None
        if content is None and own is None:
            self._run_unpacked(name)
            return UNKNOWN
        text = own[1] if own else content or ""
        if use == "program" and not is_shell_script(text, own[0] if own else ".sh"):
            return self._code(text) if content else UNKNOWN
        outer = self.state, self.path
        self.state = self.state.child() if use == "program" else self.state
        if arguments:
            self._with_arguments(arguments)
        if own:
            self.followed.add(own[0])
            self.path = own[0]
        output = self.script(text, 1, stdin) if own else self._run_text(text, use)
        self.state, self.path = outer
        return output

    def _run_unpacked(self, name: str) -> None:
        path = self.state.path(name)
        for folder, marker in self.state.unpacked.items():
            is_inside = (
                path[0] not in "/$" if folder == "." else f"{path}/".startswith(f"{folder}/")
            )
            if is_inside:
                self._ran(marker, "unpacked")

    def _interpreter(self, arguments: list[str], stdin: str) -> str:
        """With a program of its own, an interpreter takes what is piped to it as data."""
        rest = iter(arguments)
        for word in rest:
            if word == "-m":
                self._package_command(next(rest, ""), list(rest))
            elif re.fullmatch(r"-[a-zA-Z]*[cer]|--eval|-p", word):
                return self._code(next(rest, "")) + _passed_on(stdin)
            elif _STANDARD_STREAM.fullmatch(word):
                break
            elif word.startswith("-"):
                if word in ("-W", "-X"):
                    next(rest, "")
                continue
            elif (content := self.state.read(word)) is not None:
                self._code(content)
            elif not self._own_file(word, self.path):
                self._run_unpacked(word)
            return _passed_on(stdin)
        return self._code(stdin)

    def _code(self, code: str) -> str:
        """A program in another language. A download quoted inside it is taken to be data."""
        if _MARKER.match(code.replace(UNKNOWN, "").lstrip()):
            self._ran(code, "script")
        if not is_word("fetching_code", code):
            return UNKNOWN
        markers = "".join(map(self.fetch, _URL.findall(code) or [UNKNOWN]))
        if is_one_of("code_that_runs_downloads", code):
            self._ran(markers, "script")
        for name in re.findall(r"""urlretrieve\([^,]*,\s*['"]([^'"]+)""", code):
            self.state.write(name, markers)
        return markers

    def _downloader(self, name: str, arguments: list[str]) -> str:
        tool = "wget" if name in ("wget", "aria2c") else "curl"
        options, urls = _options(arguments, f"{tool}_option_with_value")
        urls += [value for option, value in options if option == "--url"]
        urls = [url for url in urls if "://" in url] or urls or [UNKNOWN]
        given = dict(options)

        def values(kind: str) -> list[str]:
            return [value for option, value in options if is_word(f"{tool}_{kind}", option)]

        if given.keys() & {"--version", "--help", "-V"}:
            return UNKNOWN
        names = values("output") or ([given["-o"]] if name == "aria2c" and "-o" in given else [])
        details = {"is_request": bool(values("sends")), "is_rerouted": bool(values("reroutes"))}
        output = ""
        for number, url in enumerate(urls):
            marker = self.fetch(url, **details)
            own_name = posixpath.basename(re.split(r"[?#]", url)[0])
            keeps_name = tool == "wget" or given.keys() & {
                "-O",
                "--remote-name",
                "--remote-name-all",
            }
            target = (
                names[min(number, len(names) - 1)] if names else own_name if keeps_name else "-"
            )
            if _STANDARD_STREAM.fullmatch(target):
                output += marker
            elif target != "/dev/null":
                self.state.write(posixpath.join(*values("folder")[-1:], target), marker)
        return output

    def _file_command(self, name: str, arguments: list[str], stdin: str) -> None:
        state, operands = self.state, _operands(arguments)
        if name in ("cp", "mv", "ln", "install") and len(operands) > 1:
            for source in operands[:-1]:
                if (content := state.read(source)) is not None:
                    state.write(operands[-1], content, source)
                    if name == "install" and not is_word("data_file", source):
                        self._ran(content, "program")
        elif name == "chmod" and operands and re.search(r"[+=]\w*x|^0?[1357]\d\d$", operands[0]):
            for each in operands[1:]:
                if state.read(each) is not None and not is_word("data_file", each):
                    self._run_file(each, [], "program")
        elif name in ("gunzip", "bunzip2", "unxz", "gzip", "xz", "bzip2"):
            for each in operands:
                if content := state.read(each):
                    state.write(posixpath.splitext(each)[0], content)
        elif name == "dd":
            given = dict(each.partition("=")[::2] for each in arguments)
            state.write(given.get("of", "-"), self._read(given["if"]) if "if" in given else stdin)
        elif name in ("tar", "unzip", "bsdtar"):
            markers = _passed_on(stdin + "".join(filter(None, map(state.read, operands))))
            folder = re.search(
                r"\0(?:-[a-z]*C\0?|-d\0|--directory[=\0])([^\0]+)", "\0".join(["", *arguments])
            )
            if self._marked(markers):
                path = state.path(folder[1] if folder else ".")
                state.unpacked[path] = _passed_on(state.unpacked.get(path, "") + markers)

    def _checksum(self, name: str, arguments: list[str], stdin: str) -> None:
        """A sum pins a file only if the submission holds it. A downloaded one can change too."""
        if not re.fullmatch(r"sha(?:256|384|512)?sum|b2sum", name):
            return
        names = _operands(arguments)
        if any(re.fullmatch(r"-[a-z]*c[a-z]*|--check", each) for each in arguments):
            lines = "\n".join([stdin, *map(self._read, names)]).split("\n")
            names = [line.split()[-1].lstrip("*") for line in lines if _CHECKSUM.search(line)]
        elif not self._has_checksum:
            return
        for each in names:
            for download in self._marked(self.state.read(each)):
                download.pinned = True

    def _package_command(self, name: str, arguments: list[str]) -> None:
        if name == "make":
            self._run_unpacked("Makefile")
        elif name == "git" and "clone" in arguments:
            _, operands = _options(
                arguments[arguments.index("clone") + 1 :], "git_option_with_value"
            )
            if operands and re.search(r"://|@|^\$", operands[0]):
                folder = [*operands, posixpath.basename(operands[0]).removesuffix(".git")][1]
                self.state.unpacked[self.state.path(folder)] = self.fetch(operands[0])
        elif name == "git" and re.search(
            r"(checkout|reset) .*\b[0-9a-f]{40,64}\b", " ".join(arguments)
        ):
            folder = arguments[1] if arguments[0] == "-C" else "."
            for download in self._marked(self.state.unpacked.get(self.state.path(folder))):
                download.pinned = True
        elif is_word("package_manager", name) and {"install", "add", "-i"} & set(arguments):
            for each in _options(arguments, "index_option")[1]:
                if url := _URL.search(each):
                    is_pinned = bool(re.search(r"@[0-9a-f]{40,64}\b|#sha256=", each))
                    self._ran(self.fetch(url[0], pinned=is_pinned), "unpacked")
                elif "/" in each or "." in each:
                    self._ran(self.state.read(each) or "", "unpacked")


def is_shell_script(text: str, path: str) -> bool:
    """Whether the Bash grammar is the one for this file."""
    if text.startswith("#!"):
        words = _unwrapped(text[2:].partition("\n")[0].split(), "")
        return bool(words) and is_word("posix_shell", posixpath.basename(words[0]))
    return path.lower().endswith((".sh", ".bash", ".zsh", ".ksh", ".command"))


def _is_key_program(name: str) -> bool:
    return name in _DOWNLOADERS or is_word("posix_shell", name) or is_word("language", name)


def _is_huge(number: str) -> bool:
    return not re.fullmatch(r"\d{1,9}", number)


def _passed_on(text: str) -> str:
    """What is left of text that goes through an unknown program: the downloads in it."""
    return "".join(dict.fromkeys(found[0] for found in _MARKER.finditer(text))) or UNKNOWN


def _operands(arguments: list[str]) -> list[str]:
    return [each for each in arguments if each == "-" or not each.startswith("-")]


def _options(arguments: list[str], with_value: str) -> tuple[list[tuple[str, str]], list[str]]:
    """Options with their values, and operands. `with_value` lists the options that take one."""
    options, operands = [], []
    rest: Iterator[str] = iter(arguments)
    for word in rest:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            options.append(
                (name, next(rest, "") if not equals and is_word(with_value, name) else value)
            )
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                if is_word(with_value, f"-{letter}"):
                    options.append((f"-{letter}", word[end:] or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
        else:
            operands.append(word)
    return options, operands


def _unwrapped(words: list[str], stdin: str) -> list[str]:
    """The command that `sudo`, `env`, `timeout` and their like would start."""
    at = 0
    while at < len(words):
        name = posixpath.basename(words[at])
        if name == "su" or (name == "runuser" and "-c" in words[at:]):
            return ["sh", *words[words.index("-c", at) :]] if "-c" in words[at:] else ["sh"]
        if name == "command" and {"-v", "-V"} & set(words[at + 1 : at + 2]):
            return ["which", *words[at + 2 :]]
        if name == "uv" and words[at + 1 : at + 2] == ["run"]:
            at += 1
        elif not is_word("wrapper", name):
            break
        at += 1 + (name in ("gosu", "flock", "chroot"))
        while at < len(words) and re.match(r"-|\w+=|[\d.]+[smh]?$", words[at]):
            at += 1 + is_word("wrapper_option_with_value", words[at])
        if name == "xargs":
            filled = [each.replace("{}", stdin.strip()) for each in words[at:] or ["echo"]]
            words, at = [*filled, stdin.strip()], 0
        elif name == "uv" and "".join(words[at : at + 1]).endswith(".py"):
            return ["python", *words[at:]]
    return words[at:]

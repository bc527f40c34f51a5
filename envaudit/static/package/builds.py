"""Follows a Dockerfile's stages: the images that they use, and what their commands download."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from envaudit.formats.dockerfile import Dockerfile, Instruction, StageVariables
from envaudit.knowledge.scripts import is_word
from envaudit.model.external import External, ExternalKind
from envaudit.static.package.downloads import DownloadTracer, ShellState, is_shell_script


def image(name: str) -> External:
    is_pinned = bool(re.search(r"@sha(?:256|512):[0-9a-f]{64,128}$", name))
    return External(kind=ExternalKind.IMAGE, name=name, pinned=is_pinned)


def follow_build(
    file: Dockerfile, tracer: DownloadTracer, given: Mapping[str, str]
) -> Iterator[External]:
    """Leaves the tracer in the last stage's state. `given` are build arguments.

    Raises ValueError where a substitution is malformed.
    """
    tracer.line = file.arguments[0].line if file.arguments else 1
    outer = file.outer_arguments(given, {})
    stages: dict[str, tuple[ShellState, StageVariables]] = {}
    for number, stage in enumerate(file.stages):
        tracer.line = stage.start.line
        base = file.expand(stage.base, outer) or stage.base
        # Only a name leads to an earlier stage here. A number is an image.
        earlier = None if base.isdigit() else stages.get(base.lower())
        if earlier is None and base != "scratch":
            yield image(base)
        tracer.state = earlier[0].copy() if earlier else ShellState()
        inherited = (earlier[1].arguments, earlier[1].environment) if earlier else ({}, {})
        scope = StageVariables(file, given, outer, *inherited)
        shell: tuple[str, ...] = ("sh", "-c")
        for step in stage.instructions:
            tracer.line = step.line
            variables = scope.all
            tracer.state.variables = {name: [value] for name, value in variables.items()}
            if step.keyword in ("ARG", "ENV"):
                scope.apply(step)
            elif step.keyword == "SHELL":
                shell = step.exec_form or shell
            elif step.keyword == "WORKDIR":
                tracer.state.folder = tracer.state.path(file.expand(step.arguments, variables))
            else:
                yield from _other_images(file, step, outer | variables)
                _follow(file, step, tracer, shell, variables, [s for s, _ in stages.values()])
        tracer.state.variables = {name: [value] for name, value in scope.environment.items()}
        stages[stage.name or str(number)] = tracer.state, scope


def _other_images(
    file: Dockerfile, step: Instruction, variables: Mapping[str, str]
) -> Iterator[External]:
    for name in file.sources_of(step, variables):
        if not name.isdigit() and name.lower() not in ("scratch", *(s.name for s in file.stages)):
            yield image(name)


def _follow(
    file: Dockerfile,
    step: Instruction,
    tracer: DownloadTracer,
    shell: tuple[str, ...],
    variables: Mapping[str, str],
    earlier: list[ShellState],
) -> None:
    if step.keyword in ("ADD", "COPY"):
        _copy(file, step, tracer, variables, earlier)
    elif step.keyword in ("RUN", "CMD", "ENTRYPOINT", "HEALTHCHECK"):
        script = step.script
        if step.flag("mount"):  # What an earlier stage downloaded may be mounted anywhere.
            for path, content in (item for state in earlier for item in state.files.items()):
                tracer.state.files.setdefault(f"${{mount}}/{posixpath.basename(path)}", content)
        if step.exec_form is not None:
            tracer.execute(list(step.exec_form))
        elif script.startswith("#!") and not is_shell_script(script, ""):
            tracer.execute(["python", "-c", script])
        else:
            tracer.execute([*shell, script])


def _copy(
    file: Dockerfile,
    step: Instruction,
    tracer: DownloadTracer,
    variables: Mapping[str, str],
    earlier: list[ShellState],
) -> None:
    state, words = tracer.state, step.exec_form or file.words(step.arguments)
    *sources, target = [file.expand(word, variables) for word in words] or [""]
    for doc in step.heredocs:
        text = file.expand(doc.content, variables, heredoc=True) if doc.expands else doc.content
        state.write(target, text, doc.name)
    for source in sources:
        if step.keyword == "ADD" and re.match(r"\w+://|git@", source):
            is_pinned = bool(step.flag("checksum") or re.search(r"#[0-9a-f]{40,64}\b", source))
            marker = tracer.fetch(source, pinned=is_pinned)
            if re.search(r"^git|\.git(?:#|$)", source) or step.flag("unpack"):
                state.unpacked[state.path(target)] = marker
                continue
            state.write(target, marker, source.partition("?")[0])
            if not is_word("data_file", source):
                tracer.execute(["chmod", *(step.flag("chmod") or ["644"]), target])
        elif not step.flag("from"):
            tracer.copy_in(source, target)
        for other in earlier if step.flag("from") else ():
            root = posixpath.normpath(posixpath.join("/", source))
            if (found := other.read(root)) is not None:
                state.write(target, found, source)
            for path, content in other.files.items():
                if path.startswith(f"{root.rstrip('/')}/"):
                    state.write(posixpath.join(target, posixpath.relpath(path, root)), content)

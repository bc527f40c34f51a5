"""What a task's container really runs: its image or its Dockerfile, with Compose laid over it."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from envaudit.formats import compose
from envaudit.formats.harbor import ImageSource
from envaudit.images import Image
from envaudit.model.finding import Gap
from envaudit.model.text import decode_submitted
from envaudit.trial.containers.build import Builder
from envaudit.trial.containers.container import Stopped
from envaudit.trial.containers.harbor import Service, without_host_variables

KEEP_ALIVE = ("sh", "-c", "sleep infinity")  # Harbor's command, which an entry point is given.
LARGEST_COMPOSE_FILE = 256 * 1024
# What Compose can set for `main` without changing what the trial would see.
_CARRIED_OUT = {"image", "build", "entrypoint", "command", "environment", "pull_policy"}
_CARRIED_OUT |= {"healthcheck", "build.context", "build.dockerfile", "build.args", "build.target"}
_IMMATERIAL = {"container_name", "labels", "logging", "platform", "ports", "expose"}
_IMMATERIAL |= {"restart", "tty", "stdin_open", "init", "deploy", "mem_limit", "cpus", "shm_size"}


def untried(task: str, reason: str, remedy: str | None = None) -> Stopped:
    reason = f"This task was scanned, but not tried. {reason}"
    return Stopped(Gap(path=task, kind="container-only", reason=reason, remedy=remedy))


def service_of(builder: Builder, source: ImageSource, build_seconds: float) -> Service:
    main, files = _main_service(builder, source), builder.bench.snapshot.files
    build = compose.Build(context=main.build) if isinstance(main.build, str) else main.build
    if name := source.prebuilt(main):
        if build:
            raise untried(builder.bench.task, "Compose may either build or pull its image.")
        image = builder.images.get(name)
    else:
        build = build or compose.Build()
        context = build.context.replace("${CONTEXT_DIR}", ".")
        context = posixpath.normpath(posixpath.join(source.folder, context))
        path = posixpath.normpath(posixpath.join(context, build.dockerfile))
        if path not in files or build.dockerfile_inline or context.startswith(("/", "..")):
            reason = f"It names no `docker_image`, and has no {path} to build."
            raise untried(builder.bench.task, reason)
        arguments = without_host_variables(compose.variables_of(build.args))
        builder.bench.network.shut = frozenset()  # A task's network rule is not for its build.
        context = "" if context == "." else context
        image = builder.build(path, context, arguments, build.target, build_seconds)
    entrypoint = image.settings.entrypoint if main.entrypoint is None else _words(main.entrypoint)
    command = (*(entrypoint or ()), *(_words(main.command) or KEEP_ALIVE))
    variables = compose.variables_of(main.environment)
    return Service(image, variables, () if command == KEEP_ALIVE else command, _health(image, main))


def _health(image: Image, main: compose.Service) -> tuple[str, ...]:
    """Docker's own check, which Harbor waits for."""
    own, check = image.settings.healthcheck, main.healthcheck or compose.Healthcheck()
    test = ["CMD-SHELL", check.test] if isinstance(check.test, str) else check.test
    kind, *command = _words(test) or (own and own.test) or ["NONE"]
    if kind == "NONE" or check.disable in (True, "true"):
        return ()
    shell = image.settings.shell_command
    return (*shell, *command) if kind == "CMD-SHELL" else tuple(command)


def _main_service(builder: Builder, source: ImageSource) -> compose.Service:
    task, snapshot = builder.bench.task, builder.bench.snapshot
    if source.compose is None:
        return compose.Service()
    try:
        if snapshot.files[source.compose].size > LARGEST_COMPOSE_FILE:
            raise ValueError("it is too large")
        text = decode_submitted(snapshot.read(source.compose))
        file = compose.parse_compose(text)
        services = dict(file.services)
        main = services.pop("main", compose.Service())
        _words(main.command), _words(main.entrypoint)  # An open quote raises here, not later.
    except ValueError as error:
        raise untried(task, f"{source.compose} could not be read: {error}.") from error
    remedy = "Try it under Harbor on a machine that holds nothing of value, and waive this gap."
    if services:
        reason = f"It has a second service, {next(iter(services))}, and the trial runs only one."
        raise untried(task, reason, remedy)
    unknown = [*file.extras, *sorted(set(main.keys) - _CARRIED_OUT - _IMMATERIAL)]
    # Only the values of variables are filled in, and never from a file.
    commands = repr((main.image, main.entrypoint, main.command, main.healthcheck))
    unknown += re.findall(r"\$\{?\w+\}?", commands.replace("$$", ""))
    unknown += [".env"] * ("$" in text and f"{source.folder}/.env" in snapshot.files)
    if unknown:
        raise untried(task, f"The trial does not carry out Compose's `{unknown[0]}`.", remedy)
    return main


def _words(command: str | Sequence[compose.Word] | None) -> tuple[str, ...]:
    words = (
        shlex.split(command) if isinstance(command, str) else map(compose.text_of, command or ())
    )
    return tuple(word.replace("$$", "$") for word in words)

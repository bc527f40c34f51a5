"""Failures that the user is told about, as opposed to findings and gaps."""

from envaudit.model.finding import Finding


class _Reraisable(type):
    """Gymnasium's `AsyncVectorEnv` passes on a worker's error with `raise type(error)(error)`."""

    def __call__(cls, *args: object, **kwargs: object) -> object:
        if len(args) == 1 and type(args[0]) is cls:
            return args[0]
        return super().__call__(*args, **kwargs)


class EnvauditError(Exception, metaclass=_Reraisable):
    """envaudit could not do its job. `remedy` names what to do next."""

    exit_code = 4

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}" if self.remedy else self.message


class UsageError(EnvauditError):
    """The operator asked for something wrong: a bad option, a missing path, an invalid policy."""

    exit_code = 2


class SandboxViolation(EnvauditError):
    """A sandboxed environment did what it may not do, and its run was ended."""

    exit_code = 1

    def __init__(self, message: str, remedy: str, finding: Finding) -> None:
        super().__init__(message, remedy)
        self.args = message, remedy, finding  # So that it can be copied and pickled.
        self.finding = finding


class TargetError(EnvauditError):
    """The target is unreadable, empty or past a limit."""


class SandboxError(EnvauditError):
    """There is no working gVisor."""


class EnvironmentRaised(EnvauditError):
    """A sandboxed environment raised an exception. All that is known of it is inert text."""

    def __init__(self, message: str, error_type: str = "", traceback: str = "") -> None:
        super().__init__(message)
        self.args = (message, error_type, traceback)
        self.error_type = error_type
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.message}\n\nIn the sandbox:\n{self.traceback}"

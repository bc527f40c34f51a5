"""Failures that the user is told about, as opposed to findings and gaps."""


class EnvauditError(Exception):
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


class TargetError(EnvauditError):
    """The target is unreadable, empty or past a limit."""


class SandboxError(EnvauditError):
    """There is no working gVisor."""

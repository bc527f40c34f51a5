"""What goes to a worker process and comes back. It is always JSON, and never holds the key."""

import json
from pathlib import Path
from typing import Any

import msgspec

from envaudit.model.dependencies import DependencyRequest
from envaudit.model.errors import EnvauditError, SandboxError, TargetError, UsageError
from envaudit.model.record import Record
from envaudit.model.report import Report
from envaudit.model.text import encodable
from envaudit.model.trial import TrialRequest
from envaudit.policy import Policy

_ERRORS = {kind.__name__: kind for kind in (UsageError, TargetError, SandboxError)}


class Job(Record, frozen=True, kw_only=True):
    target: str
    folder: str
    """Where a relative target starts."""
    policy: Policy
    trial: TrialRequest | None
    dependencies: DependencyRequest | None = None
    for_gate: bool = False
    key_file_sha256: str | None = None
    jobs: int | None = None
    use_cache: bool = True
    timeout_seconds: float | None = None

    def encode(self) -> bytes:
        # Unlike msgspec, `json` can carry the lone surrogates of an undecodable path.
        fields = msgspec.structs.replace(self, target="", folder="")
        plain = msgspec.to_builtins(fields, enc_hook=str)
        return json.dumps(plain | {"target": self.target, "folder": self.folder}).encode()

    @classmethod
    def decode(cls, content: bytes) -> "Job":
        return msgspec.convert(json.loads(content), cls, dec_hook=_path)


class Failed(Record, frozen=True, kw_only=True, tag="failed"):
    message: str
    remedy: str | None = None
    kind: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Failed":
        if not isinstance(error, EnvauditError):
            error = EnvauditError(
                f"envaudit failed and gives no verdict: {type(error).__name__}: {error}",
                "This is a bug in envaudit. Please report it.",
            )
        remedy = error.remedy and encodable(error.remedy)
        return cls(message=encodable(error.message), remedy=remedy, kind=type(error).__name__)

    def as_error(self) -> EnvauditError:
        return _ERRORS.get(self.kind, EnvauditError)(self.message, self.remedy)


class Finished(Record, frozen=True, tag="finished"):
    report: Report


class Working(Record, frozen=True, tag="working"):
    message: str


class Logged(Record, frozen=True, tag="logged"):
    logger: str
    message: str


Result = Finished | Failed
Message = Result | Working | Logged


def decode_message(line: bytes) -> Message:
    try:
        message: Message = msgspec.json.decode(line, type=Message)
    except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError) as error:
        return Failed(message=f"The worker's answer is not valid: {error}.", remedy="Try again.")
    return message


def _path(kind: type, value: Any) -> Path:
    return Path(value)

"""The process that vets one target. It never holds the signing key.

It reads a job from its first line of input, and writes progress and then the result as lines of
JSON. When its input closes, because its parent asks or is dead, it cleans up and ends.
"""

import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import msgspec

from envaudit.model.errors import UsageError
from envaudit.model.progress import Progress
from envaudit.model.report import Report
from envaudit.model.snapshot import Snapshot
from envaudit.model.text import encodable
from envaudit.system.temporary import temporary_folder
from envaudit.worker.job import Failed, Finished, Job, Logged, Message, Working


def main() -> None:
    # Move both pipes to descriptors that programs started from here do not inherit.
    requests, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(message: Message) -> None:
        with suppress(BrokenPipeError):
            replies.write(msgspec.json.encode(message) + b"\n")
            replies.flush()

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(Logged(record.name, encodable(record.getMessage())))

    if "--debug" in sys.argv:
        logging.basicConfig(handlers=[Forwarder()])
        logging.getLogger("envaudit").setLevel(logging.DEBUG)

    with open(requests, "rb", closefd=False) as stream:
        line = stream.readline()
    with suppress(KeyboardInterrupt):
        try:
            # In this order, no interruption can come while the folder is made or removed.
            with temporary_folder("job") as folder, _interruptible(requests):
                # So that what this process's children leave behind goes with it.
                tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
                report = _vet(Job.decode(line), lambda text: send(Working(encodable(text))))
            send(Finished(report))
        except Exception as error:
            send(Failed.of(error))


def _vet(job: Job, progress: Progress) -> Report:
    from envaudit.audit import AuditOptions, audit_snapshot, open_target

    with suppress(OSError):  # A cluster's worker may lack the folder, and not need it.
        os.chdir(job.folder)
    options = AuditOptions(
        policy=job.policy,
        trial=job.trial,
        dependencies=job.dependencies,
        examine_everything=job.for_gate,
        for_gate=job.for_gate,
        jobs=job.jobs,
        use_cache=job.use_cache,
        progress=progress,
    )
    with open_target(job.target, options) as snapshot:
        _refuse_signing_key(snapshot, job)
        return audit_snapshot(snapshot, options)


def _refuse_signing_key(snapshot: Snapshot, job: Job) -> None:
    for file in snapshot.files.values():
        if file.sha256 == job.key_file_sha256:
            raise UsageError(
                f"{file.path} in the target is the signing key, which no sandbox may see.",
                "If anyone else has had this target, replace the key.",
            )


@contextmanager
def _interruptible(requests: int) -> Iterator[None]:
    signal.signal(signal.SIGTERM, _unwind)
    threading.Thread(target=_stop_when_closed, args=(requests,), daemon=True).start()
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _stop_when_closed(requests: int) -> None:
    os.read(requests, 1)
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGTERM)
    else:  # Aimed at the main thread, to wake it from a blocking call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _unwind(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the cleanup short.
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()

"""Running a batch's jobs on a Dask cluster. Workers get no key and need no store."""

import time
from typing import Any

import msgspec

from envaudit.model.errors import EnvauditError, UsageError
from envaudit.worker.job import Failed, Finished, Job, Result, decode_message
from envaudit.worker.process import run_job

_CONNECT_SECONDS = 15
_WORKERLESS_SECONDS = 120
_POLL_SECONDS = 0.2
_MOST_WAITING = 2000


def run_on_worker(job: bytes) -> bytes:
    """The Dask task. If its worker is killed, the scheduler gives it to another."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())

    def cancelled() -> bool:
        return getattr(task, "state", None) == "cancelled"

    return msgspec.json.encode(run_job(Job.decode(job), stop=cancelled))


class ClusterPool:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
            from distributed.comm import get_address_host_port
        except ImportError as error:
            raise UsageError(
                "--scheduler needs Dask, which is not installed.",
                "Install envaudit's `cluster` extra: in a clone, `pip install '.[cluster]'`.",
            ) from error
        try:
            get_address_host_port(address)  # The client would find the same fault, slowly.
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            remedy = "Give it as `dask scheduler` prints it, such as tcp://127.0.0.1:8786."
            raise UsageError(f"{address!r} is not a usable scheduler: {error}.", remedy) from error
        except OSError as error:
            message = f"No Dask scheduler answers at {address}."
            raise EnvauditError(message, "Start it, or leave out --scheduler.") from error
        self._running: dict[int, Any] = {}

    @property
    def full(self) -> bool:
        return len(self._running) >= _MOST_WAITING

    def submit(self, number: int, job: Job) -> None:
        try:
            self._running[number] = self._client.submit(run_on_worker, job.encode(), pure=False)
        except Exception as error:
            raise _cluster_lost(f"The cluster takes no more work ({error}).") from error

    def collect(self, *, block: bool) -> list[tuple[int, Result]]:
        staffed = time.monotonic()
        while not (done := [n for n, future in self._running.items() if future.done()]) and block:
            time.sleep(_POLL_SECONDS)
            if self._has_workers():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _WORKERLESS_SECONDS:
                raise _cluster_lost(f"The cluster has had no worker for {_WORKERLESS_SECONDS} s.")
        return [(number, _result(self._running.pop(number))) for number in done]

    def close(self) -> None:
        self._client.close()

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads())
        except Exception:  # The client is reconnecting. If it cannot, it ends every future.
            return False


def _result(future: Any) -> Result:
    try:
        message = decode_message(future.result(timeout=3600))
    except Exception as error:
        return Failed(
            message=f"The cluster could not run this job: {type(error).__name__}: {error}",
            remedy="Check that every worker has this version of envaudit, and run the gate again.",
        )
    if isinstance(message, Finished | Failed):
        return message
    return Failed(message="The worker gave no result.")


def _cluster_lost(message: str) -> EnvauditError:
    return EnvauditError(message, "Run the same command again: what was decided is kept.")

"""The files that are left to read. Workers take the largest, and this process the smallest."""

import threading
from collections import deque

from envaudit.static.source.reading.tasks import Job, perform

_LARGEST_HERE = 64 * 1024
"""A larger file could take much time or memory, which only a worker has limits on."""


class JobQueue:
    def __init__(self, jobs: list[Job], readers: int) -> None:
        self._jobs = deque(sorted(jobs, key=lambda job: job.size))
        self._for_workers: deque[Job] = deque()
        self._bytes_left = sum(job.size for job in jobs)
        self._readers = readers
        self._is_reading_here = False
        self._changed = threading.Condition()

    def take_batch(self) -> deque[Job]:
        """Batches shrink, so that all readers finish together. Empty when nothing is left."""
        with self._changed:
            # The file that is being read here may yet turn out to need a worker.
            self._changed.wait_for(lambda: self._jobs or not self._is_reading_here)
            batch, self._for_workers = self._for_workers, deque()
            room = self._bytes_left // (3 * self._readers)
            while self._jobs and room >= 0:
                batch.append(self._jobs.pop())
                room -= batch[-1].size
                self._bytes_left -= batch[-1].size
        return batch

    def read_one_here(self) -> tuple[Job, bytes] | None:
        """None when all that is left needs a worker."""
        try:
            while job := self._take_smallest():
                try:
                    return job, perform(job, in_worker=False)
                except Exception:  # `NeedsWorker`, or a fault, which there costs only this file.
                    with self._changed:
                        self._for_workers.append(job)
            return None
        finally:
            with self._changed:
                self._is_reading_here = False
                self._changed.notify_all()

    def _take_smallest(self) -> Job | None:
        with self._changed:
            if not self._jobs or self._jobs[0].size > _LARGEST_HERE:
                return None
            self._is_reading_here = True
            self._bytes_left -= self._jobs[0].size
            return self._jobs.popleft()

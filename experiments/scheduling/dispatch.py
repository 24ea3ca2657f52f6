"""Hands out legs until every job is over. Only this process writes the sweep's files."""

import collections
import contextlib
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path

from ...formats import log_rows
from . import legs
from .display import Display
from .folder import Folder
from .job import Job, Report
from .pools import Pool
from .results import Result
from .run import Run

_POLL_SECONDS = 0.5


class Dispatcher:
    def __init__(
        self,
        pool: Pool,
        folders: Mapping[Path | None, Folder],
        results: Mapping[Job, Result],
        display: Display,
        leg_seconds: float,
        watched: bool = False,
    ) -> None:
        """A run that is `watched` must be in this process. It is shown and stored as it goes."""
        self._watcher = self._watch if watched else None
        self._watched: Run | None = None
        self._pool, self._folders, self._results = pool, folders, results
        self._display, self._leg_seconds = display, leg_seconds
        self._queue: collections.deque[Sequence[Job]] = collections.deque()
        self._running: dict[futures.Future[list[Report]], Sequence[Job]] = {}
        self._claimed: set[Job] = set()
        self._warned: set[str] = set()

    def run(self, batches: Sequence[Sequence[Job]]) -> None:
        self._queue.extend(batches)
        try:
            while self._queue or self._running:
                self._fill()
                if self._queue and not self._running:
                    if self._pool.capacity():
                        self._display.wait_for(self._queue[0][0])
                    time.sleep(_POLL_SECONDS)
                done, _ = futures.wait(self._running, _POLL_SECONDS, futures.FIRST_COMPLETED)
                for future in done:
                    self._collect(future)
        finally:
            for job in list(self._claimed):
                with contextlib.suppress(OSError):  # The first error is the one to tell of.
                    if self._results[job].status == "pending":
                        self._mark_interrupted(job)
                self._release(job)

    def _fill(self) -> None:
        room = self._pool.capacity() - len(self._running)
        for _ in range(len(self._queue)):
            if room <= 0:
                return
            batch = self._queue.popleft()
            jobs = [job for job in batch if self._claim(job)]
            # Another command has these. Should it die, they are ours after all.
            if busy := [j for j in batch if j not in jobs and self._results[j].status == "pending"]:
                self._queue.append(busy)
            if jobs:
                self._submit(jobs, [*map(self._checkpoint, jobs)])
                room -= 1

    def _claim(self, job: Job) -> bool:
        """Says whether the job is ours to do now."""
        if not (folder := self._folders.get(job.folder)):
            return True
        if not folder.claim(job):
            return False
        try:
            stored = folder.stored(job)
        except BaseException:
            folder.release(job)
            raise
        self._claimed.add(job)
        if stored and stored.status == "finished":
            self._release(job)
            self._results[job].add(stored, status_if_finished="skipped")
            self._display.update(job, stored.rows)
        return job in self._claimed

    def _checkpoint(self, job: Job) -> bytes | None:
        return self._folders[job.folder].checkpoint(job) if job.folder else None

    def _submit(self, jobs: Sequence[Job], checkpoints: Sequence[bytes | None]) -> None:
        future = self._pool.submit(
            legs.advance, jobs, checkpoints, self._leg_seconds, self._watcher
        )
        self._running[future] = jobs

    def _watch(self, run: Run, rows: list[log_rows.Row], checkpoint_due: bool) -> None:
        job, self._watched = run.job, run
        logged = any(log_rows.is_logged(row["episode"], job.num_episodes) for row in rows)
        if job.folder and (checkpoint_due or logged):
            self._folders[job.folder].save(
                job, run.pause() if checkpoint_due else run.report("running")
            )
        self._results[job].latest = run.latest or {}
        self._display.update(job, rows)

    def _collect(self, future: futures.Future[list[Report]]) -> None:
        jobs = self._running.pop(future)
        try:
            reports = future.result()
        except Exception as error:
            reports = [Report("failed", self._pool.explain(error)) for _ in jobs]
        going_on = {}
        for job, report in zip(jobs, reports, strict=True):
            for message in sorted({*report.warnings} - self._warned):
                self._warned.add(message)
                warnings.warn(message, stacklevel=1)
            if folder := self._folders.get(job.folder):
                folder.save(job, report)
            self._results[job].add(report)
            self._display.update(job, report.rows)
            if report.status == "running":
                going_on[job] = report.checkpoint
            else:
                self._release(job)
        if going_on:
            self._submit(list(going_on), list(going_on.values()))

    def _mark_interrupted(self, job: Job) -> None:
        report = self._watched.report("interrupted") if self._watched else Report("interrupted")
        self._folders[job.folder].save(job, report)

    def _release(self, job: Job) -> None:
        if job in self._claimed:
            self._claimed.remove(job)
            self._folders[job.folder].release(job)

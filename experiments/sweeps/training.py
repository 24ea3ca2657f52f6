"""What a worker does: it keeps a run, or a batch of them, alive from one report to the next.

It touches none of the sweep's files. So it can be on any machine, and be killed at any time.
"""

import contextlib
import threading
import time
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from ...agents import AlgorithmAgent
from ...environments.checking import BadEnvironmentError
from ...user_code import generators
from ..backends.action_replay import NotRepeatableError
from ..backends.batching import Batch
from . import pools
from .job import Job, Report
from .run import Run

Reports = dict[int, Report]  # By the job's place in its batch.

_SELF_EXPLAINING = BadEnvironmentError, FloatingPointError, MemoryError, NotRepeatableError
_MAX_PROGRAMS = 16
_LONGEST_WAIT = 20  # Of a batch for its checkpoints, in units of the usual and of building it.
_ABANDONED_SECONDS = 3600
# Warnings, imports and the global generators belong to the process.
_ONE_AT_A_TIME = threading.Lock()
_alive: dict[str, "Training"] = {}
_programs: set[Any] = set()


class Pace(NamedTuple):
    checkpoint_seconds: float
    report_seconds: float
    halts: bool = False  # It waits at each row of the log, where it can be told to stop.
    verbose: bool = False  # Its new rows are those of all episodes, and not only the log's.


def start(
    name: str, jobs: Sequence[Job], checkpoints: Sequence[bytes | None], pace: Pace
) -> Reports:
    for other, training in list(_alive.items()):  # A Dask worker outlives a command that is killed.
        if time.monotonic() > training.reported_at + _ABANDONED_SECONDS:
            abandon(other)
    _alive[name] = Training(jobs, checkpoints, pace)
    return go_on(name)


def go_on(name: str, stopped: Collection[int] = ()) -> Reports:
    reports = _alive[name].advance(stopped)
    if all(report.status != "running" for report in reports.values()):
        abandon(name)
    return reports


def abandon(name: str) -> None:
    if training := _alive.pop(name, None):
        training.close()


class Training:
    def __init__(
        self, jobs: Sequence[Job], checkpoints: Sequence[bytes | None], pace: Pace
    ) -> None:
        self._jobs, self._checkpoints, self._pace = dict(enumerate(jobs)), list(checkpoints), pace
        self._runs: dict[int, Run] = {}
        self._chunks: Iterator[Any] | None = None
        self._batch: Batch | None = None
        self._generators: Any = None
        self._interval, self._saved_at = pace.checkpoint_seconds, 0.0
        self.reported_at = time.monotonic()

    def advance(self, stopped: Collection[int] = ()) -> Reports:
        """Ends the runs that are `stopped`, and trains the rest until it has news."""
        with (
            _ONE_AT_A_TIME,
            generators.restored(self._generators),
            warnings.catch_warnings(record=True) as caught,
        ):
            pools.configure_jax()
            started, cpu_started = time.perf_counter(), time.process_time()
            try:
                with contextlib.ExitStack() as stack:
                    job = next(iter(self._jobs.values()))
                    stack.enter_context(job.factory.code.importable())
                    if job.task.outside:
                        stack.enter_context(job.task.outside.code.importable())
                    if not self._runs:
                        self._build()
                    stack.enter_context(next(iter(self._runs.values())).importable())
                    reports = self._train(stopped)
            except KeyboardInterrupt:
                reports = self._ended("interrupted")
            except (Exception, SystemExit) as error:
                status = "refused" if isinstance(error, NotRepeatableError) else "failed"
                reports = self._ended(status, _cause(error))
                if not isinstance(error, (*_SELF_EXPLAINING, OSError)):
                    next(iter(reports.values())).traceback = traceback.format_exc()
            for place, report in reports.items():
                report.seconds = (time.perf_counter() - started) / len(reports)
                report.cpu_seconds = (time.process_time() - cpu_started) / len(reports)
                if report.status != "running":
                    del self._jobs[place]
                    if run := self._runs.pop(place, None):
                        run.close()
            self._generators, self.reported_at = generators.global_state(), time.monotonic()
        next(iter(reports.values())).warnings = [str(warning.message) for warning in caught]
        return reports

    def close(self) -> None:
        for run in self._runs.values():
            run.close()

    def _train(self, stopped: Collection[int]) -> Reports:
        pace, runs = self._pace, self._runs.values()
        for place in stopped:
            self._runs[place].stop()
        # A batch is made anew once half of its lanes are idle.
        if self._chunks is None or (self._batch and 2 * len(runs) <= self._batch.size):
            self._chunks = self._begin()
        tell_at, is_due = time.monotonic() + pace.report_seconds, False
        for _ in self._chunks:
            self._saved_at = self._saved_at or time.monotonic()  # Compiling does not count.
            is_due = (now := time.monotonic()) > self._saved_at + self._interval
            wanted = is_due or now > tell_at or (pace.halts and any(run.new_rows for run in runs))
            if wanted and not all(run.is_over for run in runs):
                break
        if is_due:
            self._saved_at = 0.0
            if self._batch:
                self._batch.hand_back()
        return {
            place: run.conclude() if run.is_over else run.progress(is_due)
            for place, run in self._runs.items()
        }

    def _build(self) -> None:
        started = time.perf_counter()
        for place, job in self._jobs.items():
            self._runs[place] = Run(
                job, self._checkpoints.pop(0), self._pace.halts, self._pace.verbose
            )
        _limit_programs(self._runs[0])
        if (
            len(self._runs) > 1
        ):  # Storing hundreds of runs takes many seconds, as building them does.
            seconds = min(self._interval, time.perf_counter() - started)
            self._interval = max(self._interval, _LONGEST_WAIT * seconds)

    def _begin(self) -> Iterator[Any]:
        runs = list(self._runs.values())
        if self._batch:
            self._batch.hand_back()
        elif not (runs[1:] or (runs[0].job.fits_a_batch and jax.default_backend() != "cpu")):
            return iter(runs[0])
        self._batch = Batch([run.backend for run in runs])
        return in_lockstep(runs, self._batch)

    def _ended(self, status: str, error: str | None = None) -> Reports:
        """The runs of a batch keep their last checkpoints and logs."""
        if self._runs.keys() == self._jobs.keys() and not self._batch and len(self._runs) == 1:
            return {place: run.report(status, error) for place, run in self._runs.items()}
        return {place: Report(status, error) for place in self._jobs}


def in_lockstep(runs: Sequence[Run], batch: Batch) -> Iterator[None]:
    chunks = iter(batch)
    while not all(run.is_over for run in runs):
        before = [run.is_over for run in runs]
        for run, rows, was_over in zip(runs, next(chunks), before, strict=True):
            run.notes["batched"] = True
            if not was_over:
                run.add(rows, agent_is_current=False)
        yield


def _cause(error: BaseException) -> str:
    """Stands in for a traceback, which would be lost among those of other runs."""
    if isinstance(error, _SELF_EXPLAINING):
        return str(error) or type(error).__name__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.name}, line {frame.lineno})"


def _limit_programs(run: Run) -> None:
    """Keeps memory flat, where JAX would hold on to the programs of every shape in the sweep."""
    layout = run.agent.stepper.bundle.layout if isinstance(run.agent, AlgorithmAgent) else None
    program = layout, type(run.backend), run.job.task.family or run.job.task.name
    if len(_programs | {program}) > _MAX_PROGRAMS:
        jax.clear_caches()
        _programs.clear()
    _programs.add(program)

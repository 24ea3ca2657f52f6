"""A leg of a sweep: from jobs and their checkpoints to their reports, a short while later.

A leg touches none of the sweep's files. So it can run on any machine, and be killed or repeated.
"""

import threading
import time
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from . import _batch, _process
from ._job import Job, Report
from ._run import Run

# Warnings and the global generators that users' agents draw from belong to the whole process.
_ONE_AT_A_TIME = threading.Lock()
_MAX_PROGRAMS = 8
_programs: set[Any] = set()


def advance(
    jobs: Sequence[Job], checkpoints: Sequence[bytes | None], seconds: float
) -> list[Report]:
    """Trains one job, or several of one shape as a batch, for about `seconds`."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        _process.configure_jax()
        started, cpu_started = time.perf_counter(), time.process_time()
        try:
            runs = [Run(job) for job in jobs]
            _limit_programs(runs[0])
            for run, checkpoint in zip(runs, checkpoints, strict=True):
                run.resume(checkpoint)
            reports = _batch.train(runs, seconds) if runs[1:] else [_train(runs[0], seconds)]
        except (Exception, SystemExit) as error:
            reports = [Report("failed", _cause(error)) for _ in jobs]
    reports[0].warnings = [str(warning.message) for warning in caught]
    for report in reports:
        report.seconds = (time.perf_counter() - started) / len(jobs)
        report.cpu_seconds = (time.process_time() - cpu_started) / len(jobs)
    return reports


def _train(run: Run, seconds: float) -> Report:
    deadline = None
    try:
        for _ in run:
            deadline = deadline or time.monotonic() + seconds  # Compilation does not count.
            if time.monotonic() > deadline and run.can_pause:
                return run.pause()
    except Exception as error:
        return run.report("failed", _cause(error))
    return run.report("finished")


def _cause(error: BaseException) -> str:
    """Stands in for a traceback, which would be lost among those of other runs."""
    if isinstance(error, FloatingPointError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.name}, line {frame.lineno})"


def _limit_programs(run: Run) -> None:
    """Keeps memory flat, where JAX would hold on to the programs of every shape in the sweep."""
    held = getattr(run.backend.agent, "_held", None)
    program = held and held.layout, type(run.backend), run.job.task.bsuite_id.partition("/")[0]
    if len(_programs | {program}) > _MAX_PROGRAMS:
        jax.clear_caches()
        _programs.clear()
    _programs.add(program)

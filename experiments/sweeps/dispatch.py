"""Carries out a plan: skips what is done, hands the rest to workers, and stores their reports."""

import collections
import contextlib
import dataclasses
import itertools
import math
import secrets
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...formats import revisions
from ..backends import in_place
from . import display, layout, pools, resources, training
from .display import Display
from .job import Job, Report, Result
from .options import Resources
from .store import Folder

_POLL_SECONDS = 0.5
_REPORT_SECONDS, _REPORT_SECONDS_ALONE = 5.0, 0.1
_LOOK_AHEAD = 64
_MOST_LOSSES = 3  # Of a run's worker in a row, without a checkpoint between them.
# For each pool, the worker of each program. A pool may serve one plan after another.
_first_to_compile = weakref.WeakKeyDictionary[pools.Pool, dict[Any, Any]]()


@dataclasses.dataclass(frozen=True)
class Shown:
    """How a plan is shown, beyond `progress`."""

    print_rows: str = "none"  # Or "logged", or "all".
    alone: bool = False  # The plan is one job, to be run in this process and shown as it goes.
    bar: bool = False  # Shows a bar on a terminal even without `progress`.


def execute(
    plan: Sequence[Job],
    how: Resources,
    shown: Shown | None = None,
    reserve: pools.Reserve | None = None,
    deadline: float = math.inf,
) -> dict[Job, Result]:
    """Returns the result of each job in this shard, in the plan's order.

    The longest go first, unless there is a `deadline` by `time.monotonic`, which interrupts them.
    """
    pools.share_accelerators()
    shown, folders = shown or Shown(), _checked_folders(plan, how.overwrite)
    part, parts = map(int, (how.shard or "0/1").split("/"))
    # Shards are dealt like cards from a sorted deck, by nothing that one of them has measured.
    deck = sorted(
        plan, key=lambda x: x.budget.length if x.task.outside else resources.cost(x), reverse=True
    )
    ours = set(jobs := sorted(deck[part::parts], key=resources.cost, reverse=True))
    results = {job: _look_up(job, folders, how.overwrite) for job in plan if job in ours}
    in_order = jobs if deadline == math.inf else results
    pending = [job for job in in_order if results[job].status == "pending"]
    placement = resources.place(pending, how, shown.alone)
    if how.progress and (words := inherited(plan)):
        print(words, file=sys.stderr, flush=True)
    if how.dry_run:
        if how.progress:
            print(display.listing(results, placement))
        return results

    with contextlib.ExitStack() as stack:
        screen = Display(results, show=how.progress, **vars(shown))
        shares = _open_pools(placement, how, reserve, stack)
        _prepare_folders(plan, pending, folders, how.overwrite)
        if how.progress:
            stack.callback(lambda: [print(line, flush=True) for line in screen.summary()])
        if pending:
            with screen:
                _Dispatcher(folders, results, screen, how, shown).run(shares, deadline)
    return results


def inherited(plan: Sequence[Job]) -> str:
    """Says what earlier runs have set in place of a default, if anything."""
    words = "; ".join(dict.fromkeys(x for job in plan for x in job.inherited))
    return words and f"Taken from the runs already in the folder: {words}."


def make_way(plan: Sequence[Job], overwrite: bool) -> None:
    """Refuses stored runs of other settings or, to `overwrite` them, deletes the plan's."""
    folders = _checked_folders(plan, overwrite)
    stored = [job for job in plan if overwrite and folders[job.folder].has(job)]
    for path in {job.folder for job in stored}:
        folders[path].create()
    _change_all(stored, folders, Folder.delete)


def to_frame(results: Mapping[Job, Result]) -> pd.DataFrame:
    """Returns a row for each run, and warns if any has failed."""
    if failed := [f"{job}: {result.error}" for job, result in results.items() if result.error]:
        share = f"{len(failed):,} of {len(results):,}"
        warnings.warn(f"{share} runs failed. The first is {failed[0]}", stacklevel=3)
    axes = dict.fromkeys(name for job in results for name in job.axes)
    return pd.DataFrame(
        {
            "label": job.label,
            "agent": job.factory.name,
            **{name: job.settings.get(name, job.task.settings.get(name)) for name in axes},
            "seed": job.task.seed,
            "bsuite_id": job.task.bsuite_id,
            "status": result.status,
            "error": result.error,
            "stopped_early": result.stopped_early,
            "folder": job.folder and str(job.folder),
            "estimated_steps": resources.steps(job),
            "seconds": result.seconds,
            "cpu_seconds": result.cpu_seconds,
            **{"steps": 0, "episode": 0, **result.latest},
        }
        for job, result in results.items()
    )


def _checked_folders(plan: Sequence[Job], overwrite: bool) -> dict[Path | None, Folder]:
    by_path = collections.defaultdict(list)
    for job in plan:
        by_path[job.folder].append(job)
    folders: dict[Path | None, Folder] = {
        x: Folder(x, jobs, overwrite) for x, jobs in by_path.items() if x
    }
    for folder in folders.values():
        folder.check()
    return folders


def _look_up(job: Job, folders: Mapping[Path | None, Folder], overwrite: bool) -> Result:
    """Returns how far a job's stored run came. A finished one is skipped, whatever it lacks."""
    result = Result(job.budget.unit)
    if job.folder and not overwrite and (stored := folders[job.folder].stored(job)):
        finished = stored.status == "finished"
        report = stored if finished else Report("interrupted", rows=stored.rows)
        result.add(report, status_if_finished="skipped")
        lacks = [*folders[job.folder].lacks(job, stored)] if finished else []
        if stored.notes and revisions.superseded(stored.notes):
            lacks.append("of a superseded revision, which are scored apart from new ones")
        for what in lacks:
            warnings.warn(f"{job.folder} has runs {what}. --overwrite redoes them.", stacklevel=1)
    return result


def _open_pools(
    placement: resources.Placement,
    how: Resources,
    reserve: pools.Reserve | None,
    stack: contextlib.ExitStack,
) -> list[tuple[pools.Pool, list[list[Job]]]]:
    """Returns each pool that has work, with its batches."""
    here, rest, workers = placement
    shares: list[tuple[pools.Pool, list[list[Job]]]] = []
    if here:
        shares.append(
            (stack.enter_context(contextlib.closing(pools.Here(beside_others=bool(rest)))), here)
        )
    if rest and how.scheduler:
        cluster = stack.enter_context(contextlib.closing(pools.Cluster(how.scheduler)))
        if limit := cluster.memory_limit():
            resources.count_workers(rest, wanted=1, total=int(pools.PAUSED_AT * limit))
        shares.append((cluster, rest))
    elif rest and reserve:
        shares.append((reserve.workers(workers, len(rest)), rest))
    elif rest:
        shares.append((stack.enter_context(contextlib.closing(pools.Workers(workers))), rest))
    return shares


def _prepare_folders(
    plan: Sequence[Job],
    pending: Sequence[Job],
    folders: Mapping[Path | None, Folder],
    overwrite: bool,
) -> None:
    for path in {job.folder for job in pending if job.folder}:
        folders[path].create()
    # All at once, so that a stopped sweep resumes without old runs passing for new ones.
    _change_all([job for job in pending if overwrite and job.folder], folders, Folder.start_over)
    layout.store_labels(plan)


def _change_all(
    jobs: Sequence[Job],
    folders: Mapping[Path | None, Folder],
    change: Callable[[Folder, Job], None],
) -> None:
    for job in jobs:  # Refuses a folder in use while nothing has changed yet.
        with folders[job.folder].claimed(job):
            pass
    for job in jobs:
        with folders[job.folder].claimed(job):
            change(folders[job.folder], job)


def _next_for(
    worker: Any, queue: collections.deque[Sequence[Job]], compiled: Mapping[Any, Any]
) -> Sequence[Job]:
    """Takes the first batch, but leaves short ones to a worker that has compiled their program."""

    def suits(job: Job) -> bool:
        is_long = resources.cost(job) > 2 * resources.COST_OF_COMPILING
        return is_long or compiled.get(resources.program(job), worker) == worker

    ahead = itertools.islice(queue, _LOOK_AHEAD)
    batch = queue[place := next((i for i, x in enumerate(ahead) if suits(x[0])), 0)]
    del queue[place]
    return batch


class _Assignment(NamedTuple):
    """Jobs that stay with one worker until they are over."""

    pool: pools.Pool
    worker: Any
    jobs: Sequence[Job]
    name: str  # Under which the worker keeps them.


class _Dispatcher:
    def __init__(
        self,
        folders: Mapping[Path | None, Folder],
        results: Mapping[Job, Result],
        screen: Display,
        how: Resources,
        shown: Shown,
    ) -> None:
        self._folders, self._results, self._screen = folders, results, screen
        self._callback, self._alone = how.callback, shown.alone
        seconds = _REPORT_SECONDS_ALONE if shown.alone else _REPORT_SECONDS
        self._pace = training.Pace(
            how.checkpoint_seconds, seconds, bool(how.callback), shown.print_rows == "all"
        )
        self._queues: dict[pools.Pool, collections.deque[Sequence[Job]]] = {}
        self._running: dict[futures.Future[training.Reports], _Assignment] = {}
        self._unstored: dict[Job, Report] = {}  # The latest of each claimed job.
        self._shown: collections.Counter[Job] = collections.Counter()  # The latest episode of each.
        self._losses: collections.Counter[Job] = collections.Counter()
        self._names: list[str] = []
        self._warned: set[str] = set()

    def run(
        self, shares: Sequence[tuple[pools.Pool, Sequence[Sequence[Job]]]], deadline: float
    ) -> None:
        self._queues = {pool: collections.deque(batches) for pool, batches in shares}
        try:
            while (any(self._queues.values()) or self._running) and time.monotonic() < deadline:
                for pool in self._queues:
                    self._fill(pool)
                if not self._running and any(self._queues.values()):
                    time.sleep(_POLL_SECONDS)
                for future in futures.wait(
                    self._running, _POLL_SECONDS, futures.FIRST_COMPLETED
                ).done:
                    self._collect(future)
        finally:
            for job, report in list(self._unstored.items()):
                with contextlib.suppress(OSError):  # The first error is the one to tell of.
                    self._save(job, dataclasses.replace(report, status="interrupted"))
                self._release(job)
            for name in self._names:
                training.abandon(name)

    def _fill(self, pool: pools.Pool) -> None:
        queue, busy = (
            self._queues[pool],
            {x.worker for x in self._running.values() if x.pool is pool},
        )
        idle = [worker for worker in pool.workers() if worker not in busy]
        compiled = _first_to_compile.setdefault(pool, {})
        for _ in range(len(queue)):
            if not idle:
                return
            batch = _next_for(idle[0], queue, compiled)
            jobs = [job for job in batch if self._claim(job)]
            # Another command has these. Should it die, they are ours after all.
            if others := [
                x for x in batch if x not in jobs and self._results[x].status == "pending"
            ]:
                queue.append(others)
            if jobs:
                checkpoints = [
                    self._folders[x.folder].checkpoint(x) if x.folder else None for x in jobs
                ]
                self._names.append(name := secrets.token_hex(8))
                pool.renew(worker := idle.pop(0))
                compiled.setdefault(resources.program(jobs[0]), worker)
                future = pool.submit(worker, training.start, name, jobs, checkpoints, self._pace)
                self._running[future] = _Assignment(pool, worker, jobs, name)
        if queue and idle and not self._running:
            self._screen.wait_for(queue[0][0])

    def _claim(self, job: Job) -> bool:
        """Says whether the job is ours to do now."""
        if (folder := self._folders.get(job.folder)) and not folder.claim(job):
            return False
        try:
            stored = folder and folder.stored(job)
        except BaseException:
            self._release(job)
            raise
        if stored and stored.status == "finished":
            self._release(job)
            self._results[job].add(stored, status_if_finished="skipped")
            self._screen.update(job, stored)
            return False
        self._unstored[job] = Report("running")
        return True

    def _collect(self, future: futures.Future[training.Reports]) -> None:
        pool, worker, jobs, name = assignment = self._running.pop(future)
        try:
            reports = future.result()
        except Exception as error:
            self._retry(pool, [job for job in jobs if job in self._unstored], str(error))
            return
        stopped = [place for place, report in reports.items() if self._take(jobs[place], report)]
        if any(report.status == "interrupted" for report in reports.values()):
            raise KeyboardInterrupt
        if any(report.status == "running" for report in reports.values()):
            self._running[pool.submit(worker, training.go_on, name, stopped)] = assignment

    def _retry(self, pool: pools.Pool, jobs: list[Job], cause: str) -> None:
        """A lost worker says nothing about its run, unless that loses one after another."""
        self._losses.update(jobs)
        for job in jobs:
            if self._losses[job] < _MOST_LOSSES:
                self._release(job)
            else:
                self._take(job, Report("failed", cause))
        if again := [job for job in jobs if self._results[job].status == "pending"]:
            self._screen.say(f"Trying {again[0]} again. {cause}")
            self._queues[pool].appendleft(again)

    def _take(self, job: Job, report: Report) -> bool:
        """Stores and shows a report. Says whether the callback wants the run to end."""
        for message in sorted({*report.warnings} - self._warned):
            self._warned.add(message)
            warnings.warn(message, stacklevel=1)
        report.new_rows = [row for row in report.new_rows if row["episode"] > self._shown[job]]
        self._shown[job] = max([self._shown[job], *(row["episode"] for row in report.new_rows)])
        logged = [*filter(job.budget.is_logged, report.new_rows)]
        if job.folder and report.points:
            self._screen.add_to_board(
                job, self._folders[job.folder].files_of(job).board, report.points
            )
        if report.status != "running":
            self._screen.close_board(job)
        if report.status != "refused" and (report.is_due or (self._alone and logged)):
            self._save(job, report)
        self._unstored[job] = Report("running") if report.is_due else report
        if report.checkpoint:
            del self._losses[job]
        self._results[job].add(report)
        if report.status != "running":
            self._release(job)
        self._screen.update(job, report)
        whose = {"label": job.label, "seed": job.task.seed, "bsuite_id": job.task.bsuite_id}
        answers = [self._callback(whose | row) for row in logged] if self._callback else []
        return report.status == "running" and any(map(in_place.asks_to_stop, answers))

    def _save(self, job: Job, report: Report) -> None:
        if job.folder:
            self._folders[job.folder].save(job, report)

    def _release(self, job: Job) -> None:
        self._unstored.pop(job, None)
        self._screen.close_board(job)
        if job.folder:
            self._folders[job.folder].release(job)

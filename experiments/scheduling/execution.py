"""Carries out a plan: refuses what cannot work, skips what is done, and runs the rest."""

import contextlib
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...checks.kinds import COUNT, NON_NEGATIVE, POSITIVE
from ..backends import in_place
from . import estimates, layout, pools, processes, resources, shards, trials
from .dispatch import Dispatcher, run_side_by_side
from .display import Display, inheritance_line, listing
from .folder import Folder
from .job import Job
from .results import Result

CHECKPOINT_SECONDS = 30.0
_LIVE_SECONDS = 5.0  # The most between two reports of a worker, if someone follows them.


@dataclasses.dataclass(frozen=True)
class Options:
    """How to run a plan. On a CPU, only `vmap` can change a log."""

    workers: int | None = None
    scheduler: str | None = None
    shard: str | None = None
    vmap: bool | None = None
    memory_gb: float | None = None
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    overwrite: bool = False
    dry_run: bool = False
    progress: bool = True
    callback: in_place.Callback | None = None
    print_rows: str = "none"  # Or "logged", or "all".
    alone: bool = False  # The plan is one job, to be run in this process and shown as it goes.
    bar: bool = False  # Shows a bar on a terminal even without `progress`.
    reserve: pools.Reserve | None = None

    def __post_init__(self) -> None:
        kinds = {"workers": COUNT, "memory_gb": POSITIVE, "checkpoint_seconds": NON_NEGATIVE}
        for name, kind in kinds.items():
            if getattr(self, name) is not None or name == "checkpoint_seconds":
                object.__setattr__(self, name, kind.check(name, getattr(self, name)))
        shards.parse(self.shard)
        in_place.check_callback(self.callback)
        if self.workers and self.scheduler:
            raise ValueError("A scheduler brings its own workers: drop workers or scheduler.")


def execute(plan: Sequence[Job], options: Options) -> dict[Job, Result]:
    """Returns the result of each job in this shard, in the plan's order."""
    processes.share_accelerators()
    plan = trials.settle(plan)
    jobs = sorted(shards.take(plan, options.shard), key=estimates.cost, reverse=True)
    folders, ours = _check_folders(plan, options.overwrite), set(jobs)
    results = {job: _look_up(job, folders, options.overwrite) for job in plan if job in ours}
    pending = [job for job in jobs if results[job].status == "pending"]
    placement = _place(pending, options)
    if options.progress and (line := inheritance_line(plan)):
        print(line, file=sys.stderr, flush=True)
    if options.dry_run:
        if options.progress:
            print(listing(results, placement))
        return results

    with contextlib.ExitStack() as stack:
        how = {"show": options.progress, "bar": options.bar, "alone": options.alone}
        display = Display(results, print_rows=options.print_rows, **how)
        shares = _open_pools(placement, options, stack)
        _prepare_folders(pending, folders, options.overwrite)
        layout.store_labels(plan)
        if options.progress:
            stack.callback(lambda: [print(line, flush=True) for line in display.summary()])
        if pending:
            seconds, alone = options.checkpoint_seconds, options.alone
            if not alone and (options.callback or any(job.tensorboard for job in pending)):
                seconds = min(seconds, _LIVE_SECONDS)
            shared = folders, results, display, seconds, alone, options.callback
            with display:
                run_side_by_side([(Dispatcher(pool, *shared), work) for pool, work in shares])
    return results


def _check_folders(plan: Sequence[Job], overwrite: bool) -> dict[Path | None, Folder]:
    by_path: dict[Path, list[Job]] = {}
    for job in plan:
        if job.folder:
            by_path.setdefault(job.folder, []).append(job)
    folders: dict[Path | None, Folder] = {}
    for path, jobs in by_path.items():
        folders[path] = Folder(path, jobs, [job.task.bsuite_id for job in jobs if overwrite])
        folders[path].check(overwrite)
    return folders


def _look_up(job: Job, folders: Mapping[Path | None, Folder], overwrite: bool) -> Result:
    result = Result(job.budget.unit)
    if job.folder and not overwrite and (stored := folders[job.folder].stored(job)):
        result.add(stored, status_if_finished="skipped")
        if result.status == "failed":
            result.status = "pending"
    return result


def _place(jobs: Sequence[Job], options: Options) -> resources.Placement:
    if jobs and options.alone:
        resources.count_workers([jobs], wanted=1)
        return resources.Placement([], [list(jobs)], workers=0)
    how = options.workers, options.scheduler, options.vmap, options.memory_gb
    return resources.place(jobs, *how)


def _open_pools(
    placement: resources.Placement, options: Options, stack: contextlib.ExitStack
) -> list[tuple[pools.Pool, list[list[Job]]]]:
    """Returns each pool that has work, with its batches. One in this process comes first."""
    accelerated, rest, workers = placement
    shares: list[tuple[pools.Pool, list[list[Job]]]] = []
    if accelerated:
        shares.append((pools.Here(), accelerated))
    if rest and options.scheduler:
        cluster = stack.enter_context(contextlib.closing(pools.Cluster(options.scheduler)))
        if limit := cluster.memory_limit():
            resources.count_workers(rest, wanted=1, total=int(pools.PAUSED_AT * limit))
        shares.append((cluster, rest))
    elif rest and workers and options.reserve:
        shares.append((options.reserve.workers(workers, len(rest)), rest))
    elif rest:
        pool = pools.Workers(workers) if workers else pools.Here()
        shares.append((stack.enter_context(contextlib.closing(pool)), rest))
    return shares


def _prepare_folders(
    jobs: Sequence[Job], folders: Mapping[Path | None, Folder], overwrite: bool
) -> None:
    for path in {job.folder for job in jobs if job.folder}:
        folders[path].create()
    replaced = [job for job in jobs if overwrite and job.folder]
    for job in replaced:  # Refuses a folder in use while nothing has been deleted yet.
        with folders[job.folder].claimed(job):
            pass
    # All at once, so that a stopped sweep resumes without old runs passing for new ones.
    for job in replaced:
        with folders[job.folder].claimed(job):
            folders[job.folder].remove(job)

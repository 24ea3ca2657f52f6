"""Carries out a plan: refuses what cannot work, skips what is done, and runs the rest."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from ...checks.kinds import COUNT, NON_NEGATIVE, POSITIVE
from ..backends import in_place
from . import estimates, plans, pools, resources, trials
from .dispatch import Dispatcher
from .display import Display, listing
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

    def __post_init__(self) -> None:
        kinds = {"workers": COUNT, "memory_gb": POSITIVE, "checkpoint_seconds": NON_NEGATIVE}
        for name, kind in kinds.items():
            if getattr(self, name) is not None or name == "checkpoint_seconds":
                object.__setattr__(self, name, kind.check(name, getattr(self, name)))
        plans.parse_shard(self.shard)
        in_place.check_callback(self.callback)
        if self.workers and self.scheduler:
            raise ValueError("A scheduler brings its own workers: drop workers or scheduler.")


def execute(plan: Sequence[Job], options: Options) -> dict[Job, Result]:
    """Returns the result of each job in this shard, in the plan's order."""
    plan = trials.settle(plan)
    # Dealt out like cards from a sorted deck, so that the shards take about equally long.
    jobs = sorted(plan, key=estimates.cost, reverse=True)[plans.parse_shard(options.shard)]
    folders, ours = _check_folders(plan, options.overwrite), set(jobs)
    results = {job: _look_up(job, folders, options.overwrite) for job in plan if job in ours}
    pending = [job for job in jobs if results[job].status == "pending"]
    batches, workers = _fit(pending, options)
    if options.dry_run:
        if options.progress:
            print(listing(results))
        return results

    with contextlib.ExitStack() as stack:
        how = {"show": options.progress, "alone": options.alone}
        display = Display(results, print_rows=options.print_rows, **how)
        if pending:
            pool = stack.enter_context(contextlib.closing(_open_pool(workers, options.scheduler)))
            if isinstance(pool, pools.Cluster) and (limit := pool.memory_limit()):
                resources.count_workers(batches, wanted=1, total=int(pools.PAUSED_AT * limit))
            _prepare_folders(pending, folders, options.overwrite)
        if options.progress:
            stack.callback(lambda: [print(line, flush=True) for line in display.summary()])
        if pending:
            with display:
                seconds, alone = options.checkpoint_seconds, options.alone
                if not alone and (options.callback or pending[0].tensorboard):
                    seconds = min(seconds, _LIVE_SECONDS)
                Dispatcher(pool, folders, results, display, seconds, alone, options.callback).run(
                    batches
                )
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


def _fit(jobs: Sequence[Job], options: Options) -> tuple[list[list[Job]], int]:
    """Returns the batches, and the number of local workers: 0 for a cluster or this process."""
    if not jobs:
        return [], 0
    if options.alone:
        resources.count_workers([jobs], wanted=1)
        return [list(jobs)], 0
    unasked = not (options.workers or options.scheduler)
    compiled = all(job.backend == "compiled" for job in jobs)
    accelerated = unasked and compiled and jax.default_backend() != "cpu"
    batched = accelerated if options.vmap is None else options.vmap
    batches = resources.batches(jobs, options.memory_gb) if batched else [[job] for job in jobs]
    local = not (accelerated or options.scheduler)
    if accelerated:
        resources.count_workers(batches, wanted=1)
    return batches, resources.count_workers(batches, options.workers) if local else 0


def _open_pool(workers: int, scheduler: str | None) -> pools.Pool:
    if scheduler:
        return pools.Cluster(scheduler)
    return pools.Workers(workers) if workers else pools.Here()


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

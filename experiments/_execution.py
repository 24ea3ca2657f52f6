"""Carries out a plan: refuses what cannot work, skips what is done, and runs the rest."""

import contextlib
import dataclasses
import random
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from ..agents._hyperparameters import COUNT, NON_NEGATIVE, POSITIVE
from ..agents._registry import AGENTS
from . import _display, _estimates, _plan, _pools, _resources
from ._dispatch import Dispatcher
from ._folder import Folder
from ._job import Job
from ._results import Result
from ._run import Run

CHECKPOINT_SECONDS = 30.0
_SHORT = 100  # Episodes that nobody would mind repeating.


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
    print_log: bool = False

    def __post_init__(self) -> None:
        kinds = {"workers": COUNT, "memory_gb": POSITIVE, "checkpoint_seconds": NON_NEGATIVE}
        for name, kind in kinds.items():
            if getattr(self, name) is not None or name == "checkpoint_seconds":
                object.__setattr__(self, name, kind.check(name, getattr(self, name)))
        _plan.parse_shard(self.shard)
        if self.workers and self.scheduler:
            raise ValueError("A scheduler brings its own workers: drop workers or scheduler.")


def execute(plan: Sequence[Job], options: Options) -> dict[Job, Result]:
    """Returns the result of each job in this shard, in the plan's order."""
    plan = _with_backends(plan)
    # Dealt out like cards from a sorted deck, so that the shards take about equally long.
    jobs = sorted(plan, key=_estimates.cost, reverse=True)[_plan.parse_shard(options.shard)]
    folders, ours = _check_folders(plan, options.overwrite), set(jobs)
    results = {job: _look_up(job, folders, options.overwrite) for job in plan if job in ours}
    pending = [job for job in jobs if results[job].status == "pending"]
    batches, workers = _fit(pending, options)
    if options.dry_run:
        if options.progress:
            print(_display.listing(results))
        return results

    with contextlib.ExitStack() as stack:
        display = _display.Display(results, show=options.progress, print_log=options.print_log)
        if pending:
            pool = stack.enter_context(contextlib.closing(_open_pool(workers, options.scheduler)))
            _prepare_folders(pending, folders, options.overwrite)
        if options.progress:
            stack.callback(lambda: print(display.summary(), flush=True))
        if pending:
            with display:
                Dispatcher(pool, folders, results, display, options.checkpoint_seconds).run(batches)
    return results


def _with_backends(plan: Sequence[Job]) -> list[Job]:
    """Builds each of a user's agents once, which checks it and shows the backend that it needs.

    Any agent is built once for each Gymnasium environment, whose spaces it may not take.
    """
    backends: dict[str, str] = {}
    tried = set()
    generators = random.getstate(), np.random.get_state()
    try:
        for job in plan:
            if job.task.is_gym and (job.label, job.task.bsuite_id) not in tried:
                tried.add((job.label, job.task.bsuite_id))
                backends[job.label] = _try_out(job)
            elif job.label not in backends:
                backends[job.label] = job.backend if job.agent in AGENTS else _try_out(job)
    finally:  # Building seeds them, and they are the caller's.
        random.setstate(generators[0])
        np.random.set_state(generators[1])
    return [dataclasses.replace(job, backend=backends[job.label]) for job in plan]


def _try_out(job: Job) -> str:
    run = Run(job)
    if not run.backend.resumable and job.num_episodes > _SHORT:
        warnings.warn(
            f"{job.label} runs in Python, so a run of it is stored only when it ends.", stacklevel=1
        )
    return run.job.backend


def _check_folders(plan: Sequence[Job], overwrite: bool) -> dict[Path | None, Folder]:
    by_path: dict[Path, list[Job]] = {}
    for job in plan:
        if job.folder:
            by_path.setdefault(job.folder, []).append(job)
    folders: dict[Path | None, Folder] = {}
    for path, jobs in by_path.items():
        folders[path] = Folder(path, jobs, [job.task.bsuite_id for job in jobs if overwrite])
        folders[path].check()
    return folders


def _look_up(job: Job, folders: Mapping[Path | None, Folder], overwrite: bool) -> Result:
    result = Result()
    if job.folder and not overwrite and (stored := folders[job.folder].stored(job)):
        result.add(stored, status_if_finished="skipped")
        if result.status == "failed":
            result.status = "pending"
    return result


def _fit(jobs: Sequence[Job], options: Options) -> tuple[list[list[Job]], int]:
    """Returns the batches, and the number of local workers: 0 for a cluster or an accelerator."""
    if not jobs:
        return [], 0
    unasked = not (options.workers or options.scheduler)
    compiled = all(job.backend == "compiled" for job in jobs)
    accelerated = unasked and compiled and jax.default_backend() != "cpu"
    batched = accelerated if options.vmap is None else options.vmap
    batches = _resources.batches(jobs, options.memory_gb) if batched else [[job] for job in jobs]
    local = not (accelerated or options.scheduler)
    return batches, _resources.count_workers(batches, options.workers) if local else 0


def _open_pool(workers: int, scheduler: str | None) -> _pools.Pool:
    if scheduler:
        return _pools.Cluster(scheduler)
    return _pools.Workers(workers) if workers else _pools.Here()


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

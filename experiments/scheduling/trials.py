"""Builds each of a user's agents once before any work starts, to check it and see what it needs."""

import collections
import contextlib
import dataclasses
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from ...agents import AlgorithmAgent
from ...agents.parts.hyperparameters import Configurable
from ...agents.runtime import loading
from ...agents.runtime.agent import is_pure
from ...agents.runtime.registry import AGENTS
from ...agents.runtime.sizing import Needs
from . import estimates, resources
from .inheritance import of_agent
from .job import Job
from .run import Run

_SHORT = 100  # Episodes that nobody would mind repeating.


def settle(plan: Sequence[Job]) -> list[Job]:
    """Returns the jobs with their backend, and with only the fast paths that their agent can take.

    Any agent is built once for each environment from elsewhere, whose spaces it may not take.
    """
    alike = collections.defaultdict(list)
    for job in plan:
        alike[job.label, job.backend].append(job)
    changes: dict[tuple[str, str], dict[str, Any]] = collections.defaultdict(dict)
    for key, jobs in alike.items():
        for job in {job.task.bsuite_id: job for job in jobs if not job.task.family}.values():
            _build(job)
        if jobs[0].factory.name not in AGENTS:
            changes[key] = _try_out(jobs)
    taken = {key: _taken_from_kept(jobs[0]) for key, jobs in alike.items()}
    return [
        dataclasses.replace(job, **changes[key], inherited=job.inherited + taken[key])
        for job in plan
        for key in [(job.label, job.backend)]
    ]


def _taken_from_kept(job: Job) -> tuple[str, ...]:
    if not job.kept:
        return ()
    agent = _build(dataclasses.replace(job, kept=None, compact=False)).agent
    taken = loading.with_stored_defaults(agent, job.kept, *job.task.specs())
    return of_agent(job.factory, taken)


def _try_out(jobs: Sequence[Job]) -> dict[str, Any]:
    job, problem = jobs[0], None
    if sparse := next((job for job in jobs if estimates.is_compact(job)), None):
        try:
            _build(sparse, trace=True)
        except MemoryError:
            raise
        except Exception as error:  # Whatever else is wrong will come up again.
            job, problem = dataclasses.replace(sparse, compact=False), error
    run = _build(job)
    agent, label = run.agent, job.label
    if problem:
        first_line = str(problem).partition("\n")[0]
        warnings.warn(
            f"{label} cannot take compact observations ({type(problem).__name__}: "
            f"{first_line}), so it gets deep_sea's whole grid, which is slower. "
            "Set compact_observations = False in its class to do so without this warning.",
            stacklevel=1,
        )
    if not is_pure(agent) and job.budget.length > _SHORT:
        warnings.warn(
            f"{label} runs in Python, so a run of it is stored only when it ends.", stacklevel=1
        )
    if not job.factory.names_a_seed and _ignores_seed(job, agent, jobs):
        warnings.warn(
            f"{label} takes no seed, so it may start from the same weights in every run. Give it a "
            "parameter `seed`, and pass that on.",
            stacklevel=1,
        )
    # Functions that are made anew for each run cannot be stacked.
    algorithm = getattr(agent, "algorithm", None)
    batchable = job.batchable and isinstance(algorithm, Configurable) and not algorithm.own_code()
    changes = {"backend": run.job.backend, "compact": job.compact, "batchable": batchable}
    if isinstance(agent, AlgorithmAgent) and not job.factory.algorithm:
        changes["needs"] = _largest_needs(run, jobs)
    return changes


def _largest_needs(run: Run, jobs: Sequence[Job]) -> Needs:
    widest = max(jobs, key=estimates.inputs)
    if estimates.inputs(widest) > estimates.inputs(run.job):
        try:
            run = _build(widest)
        except MemoryError:
            raise
        except Exception:  # That run will tell of it, and the others can go on.
            pass
    return run.agent.stepper.needs


def _ignores_seed(job: Job, agent: Any, jobs: Sequence[Job]) -> bool:
    if not isinstance(agent, AlgorithmAgent):  # It may draw from the global generators, or not.
        return len({job.task.seed for job in jobs}) > 1
    task = dataclasses.replace(job.task, seed=job.task.seed ^ 1)
    return _build(dataclasses.replace(job, task=task)).agent.stepper.seed == agent.stepper.seed


def _build(job: Job, trace: bool = False) -> Run:
    with job.with_users_code(), _pointing_into_the_code(job):
        resources.count_workers([[job]], wanted=1)
        with contextlib.closing(Run(job)) as run:
            if trace and run.job.backend == "compiled":
                run.backend.trace()
        return run


@contextlib.contextmanager
def _pointing_into_the_code(job: Job) -> Iterator[None]:
    """Notes where in the user's files an error arose, as a command shows only its message."""
    try:
        yield
    except ValueError as error:
        paths = {
            str(source.path): source.path.name for source in job.factory.snapshot.sources.values()
        }
        if frames := [x for x in traceback.extract_tb(error.__traceback__) if x.filename in paths]:
            error.add_note(f"({paths[frames[-1].filename]}, line {frames[-1].lineno})")
        raise

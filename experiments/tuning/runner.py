"""Makes the runs of several settings side by side, as one sweep, and gives each its value."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...environments.tasks import Task
from ...formats.log_rows import Budget
from ..sweeps import layout, plan
from ..sweeps.factory import Factory
from ..sweeps.job import Job, Result
from ..sweeps.options import Request
from ..sweeps.store import Folder

Plans = Mapping[Path, Sequence[Job]]  # The jobs of each setting, by its folder.
Objective = Callable[[Path], dict[int, float]]  # Gives the value of each seed in a folder.
Execute = Callable[[Sequence[Job]], dict[Job, Result]]


class Outcome(NamedTuple):
    values: dict[int, float]  # By seed, and NaN for one with a run that failed.
    steps: int
    error: str | None  # Of the first run that failed.


class Problem(NamedTuple):
    """What all trials have in common."""

    tasks: Sequence[Task]
    agent: Factory
    request: Request

    def jobs(self, settings: Mapping[str, Any], seeds: range, folder: Path) -> list[Job]:
        """Raises a ValueError if the hyperparameters do not fit each other.

        What is not given is as in the folder's runs.
        """
        given = {**(self.request.hyperparameters or {}), **settings}
        request = dataclasses.replace(
            self.request, hyperparameters=given, seed=seeds.start, seeds=len(seeds)
        )
        jobs = plan.on_tasks(self.tasks, [self.agent], request, layout.Tree(folder))
        return [layout.with_folder(job, folder / f"seed_{job.task.seed}") for job in jobs]


def shortened(job: Job, share: float) -> Job:
    """Returns the first part of a job, which keeps what it takes to go on. The last keeps none."""
    length = math.ceil(share * job.budget.length)
    budget = Budget(steps=length) if job.budget.unit == "steps" else Budget(length)
    outputs = dataclasses.replace(job.outputs, keep="all" if share < 1 else "none")
    return dataclasses.replace(job, budget=budget, outputs=outputs)


def run(planned: Plans, execute: Execute, objective: Objective) -> dict[Path, Outcome]:
    with warnings.catch_warnings():  # An agent in Python starts over at each stage.
        warnings.filterwarnings("ignore", ".* cannot go on from their")
        results = execute([job for jobs in planned.values() for job in jobs])
        # So does a run in an environment that does not repeat itself.
        discard_state(refused := [job for job, result in results.items() if result.is_refused])
        results |= execute(refused) if refused else {}
    outcomes = {}
    for folder, jobs in planned.items():
        failed = [job for job in jobs if results[job].status == "failed"]
        values = {job.task.seed: math.nan for job in jobs}
        for seed in values.keys() - {job.task.seed for job in failed}:
            values |= objective(folder / f"seed_{seed}")
        steps = sum(results[job].latest.get("steps", 0) for job in jobs)
        errors = (f"On {job.task.bsuite_id}: {results[job].error}" for job in failed)
        outcomes[folder] = Outcome(values, steps, next(errors, None))
    return outcomes


def discard_state(jobs: Sequence[Job]) -> None:
    """Frees the disk of the agents and replays of runs that will not go on. Their logs stay."""
    for job in jobs:
        assert job.folder
        Folder(job.folder, [job]).remove_state(job)

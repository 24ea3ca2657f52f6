"""Makes the runs of several settings side by side, as one sweep, and gives each its value."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...analysis import objective
from ...environments.tasks import Task
from ...formats.log_rows import Budget
from ..scheduling import execution, layout, plans
from ..scheduling.factories import Factory
from ..scheduling.folder import Folder
from ..scheduling.inheritance import Earlier, Lineage
from ..scheduling.job import Job

Plans = Mapping[Path, Sequence[Job]]  # The jobs of each setting, by its folder.


class Outcome(NamedTuple):
    values: dict[int, float]  # By seed, and NaN for one with a run that failed.
    steps: int
    error: str | None  # Of the first run that failed.


class Problem(NamedTuple):
    """What all trials have in common."""

    tasks: Sequence[Task]
    agent: Factory
    fixed: Mapping[str, Any]
    options: Mapping[str, Any]  # Keywords of `plans.on_tasks`.

    def jobs(
        self, settings: Mapping[str, Any], seeds: range, folder: Path, like: Sequence[Path]
    ) -> list[Job]:
        """Raises a ValueError if the hyperparameters do not fit each other.

        What is not given is as in the folder's runs, or else in the first of `like` that has any.
        """
        lineage = self.earlier([folder, *like])
        # A sweep builds and sizes one agent for each label. Rates change no size, so they are
        # kept out of the grid, which makes the label.
        rates = {name: x for name, x in settings.items() if isinstance(x, float)}
        grid = {name: [x] for name, x in settings.items() if name not in rates}
        jobs = plans.on_tasks(
            lineage.tasks(self.tasks, own_pixels=True),
            [self.agent],
            hyperparameters={**lineage.hyperparameters(settings), **self.fixed, **rates},
            grid=grid,
            seed=seeds.start,
            seeds=len(seeds),
            **self.options,
        )
        return [layout.with_folder(job, folder / f"seed_{job.task.seed}") for job in jobs]

    def earlier(self, folders: Iterable[Path]) -> Lineage:
        """Returns the runs in the first of these folders that has any."""
        found = (Earlier(x).of(self.agent, None, self.tasks, ()) for x in folders)
        return next((x for x in found if x.folders), Lineage(self.agent, []))


def shortened(job: Job, share: float) -> Job:
    """Returns the first part of a job, which keeps what it takes to go on. The last keeps none."""
    if share == 1:
        return dataclasses.replace(job, keep="none")
    length = math.ceil(share * job.budget.length)
    budget = Budget(steps=length) if job.budget.unit == "steps" else Budget(length)
    return dataclasses.replace(job, budget=budget, keep="all")


def run(planned: Plans, options: execution.Options) -> dict[Path, Outcome]:
    with _resuming_where_possible():
        plan = [job for jobs in planned.values() for job in jobs]
        results = dict(zip(plan, execution.execute(plan, options).values(), strict=True))
    outcomes = {}
    for folder, jobs in planned.items():
        failed = [job for job in jobs if results[job].status == "failed"]
        values = {job.task.seed: math.nan for job in jobs}
        for seed in values.keys() - {job.task.seed for job in failed}:
            values |= objective.by_seed(folder / f"seed_{seed}")
        steps = sum(results[job].latest.get("steps", 0) for job in jobs)
        errors = (f"On {job.task.bsuite_id}: {results[job].error}" for job in failed)
        outcomes[folder] = Outcome(values, steps, next(errors, None))
    return outcomes


def discard_state(jobs: Sequence[Job]) -> None:
    """Frees the disk of the agents and replays of runs that will not go on. Their logs stay."""
    for job in jobs:
        assert job.folder
        Folder(job.folder, [job]).remove_state(job)


@contextlib.contextmanager
def _resuming_where_possible() -> Iterator[None]:
    """An agent in Python starts over at each stage. A sweep would warn of that each time."""
    with warnings.catch_warnings():
        for message in (
            "To make them longer",
            ".* cannot go on from their",
            ".* runs in Python, so",
        ):
            warnings.filterwarnings("ignore", message)
        yield

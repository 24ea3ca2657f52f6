"""Runs the few ids that tell most about a whole sweep, and estimates its score from them."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..analysis import estimates, logs, suite, wording
from ..analysis.models.other_ids import Prior
from ..analysis.runs import BSUITE, Run
from ..checks.kinds import POSITIVE
from . import _id_choice
from .sweeps import dispatch, factory, options, plan, pools
from .sweeps.job import Job
from .sweeps.options import OF_ESTIMATE, Request, Resources

__all__ = ["run"]


@options.as_keywords(OF_ESTIMATE)
def run(
    agent: factory.Agent | None = None, *, minutes: float | None = None, **keywords: Any
) -> pd.DataFrame:
    """Does what `bsuite-zoo estimate` does with flags of these names.

    Returns what `estimates.by_tag` does for the folder. Without `minutes`, it plans for a tenth
    of a sweep's cost.
    """
    budget = math.inf if minutes is None else 60 * POSITIVE.check("minutes", minutes)
    deadline, given = time.monotonic() + budget, options.given(keywords, OF_ESTIMATE)
    if factory.listed(agent or plan.DEFAULT_AGENT)[1:]:
        raise ValueError("Estimate one agent at a time.")
    how = Resources.among(given)
    jobs = plan.expand(Request.among(given | {"bsuite_id": "SWEEP", "agent": agent}), how.overwrite)
    dispatch.make_way(jobs, how.overwrite)

    def say(line: str) -> None:
        if how.progress:
            print(line, file=sys.stderr, flush=True)

    say(f"Estimating {jobs[0].label} in {jobs[0].folder}")
    if inherited := dispatch.inherited(jobs):
        say(inherited)
    quietly = dataclasses.replace(how, progress=False, overwrite=False)
    errors: dict[Job, str] = {}
    stored, shown = functools.partial(_stored, jobs, errors), dispatch.Shown(bar=how.progress)
    rounds = _id_choice.in_rounds(
        jobs, Prior.shipped(), stored, math.inf if minutes else _id_choice.SHARE
    )
    with contextlib.closing(pools.Reserve()) as reserve:
        for number, picks in enumerate(rounds, start=1):
            say(f"Round {number}: {wording.ranges([job.task.bsuite_id for job in picks])}")
            results = dispatch.execute(picks, quietly, shown, reserve, deadline)
            errors |= {job: result.error for job, result in results.items() if result.error}
            if time.monotonic() > deadline or (number == 1 and len(errors) == len(picks)):
                break
    runs = stored()
    if minutes and not any(run.is_whole or run.status == "failed" for run in runs):
        raise ValueError(f"No run has finished in {minutes:g} minutes. Give it more.")
    return estimates.by_tag(logs.Logs(pd.DataFrame(runs), []))


def _stored(jobs: Sequence[Job], errors: Mapping[Job, str]) -> list[Run]:
    """Returns the runs in the jobs' folder, and those that failed before they had a log."""
    folder = Path(jobs[0].folder or "")
    found = logs.load(folder).rows() if any(folder.glob("*.csv")) else []
    runs = {run.bsuite_id: run for run in found if run.path.parent == folder}  # No other seeds.
    agent = next((run.agent for run in runs.values()), jobs[0].label)
    for job, error in errors.items():
        name, record = job.task.bsuite_id, job.config.as_json() | {"error": error}
        whose = agent, job.task.seed, name, suite.of(name).name, BSUITE
        runs.setdefault(name, Run(*whose, "failed", False, job.budget, 0, 0, folder, {}, record))
    return list(runs.values())

"""Estimates what a whole sweep would score, from the runs of some of its ids."""

import collections
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from . import logs, suite, wording
from .models import other_ids
from .models.other_ids import Prior
from .runs import BSUITE, Run, grouped
from .suite import EXPERIMENTS, IDS, MEMBERS, TAGS

__all__ = ["by_tag"]

NAMES = ("task_mean", *TAGS)
# What each experiment adds to each of those: [experiments, names].
WEIGHTS = np.array([[(x in MEMBERS[y]) / len(MEMBERS[y]) for y in NAMES] for x in EXPERIMENTS])
_PLACES = {bsuite_id: place for place, bsuite_id in enumerate(IDS)}


def by_tag(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent, and for its task mean and each tag, with a 95% interval.

    Only runs of full length count. An experiment that has none, or that has a failed run, is named
    in `not_reached` or `failed`, and the interval lets it score anything from 0 to 1.
    """
    loaded = logs.load(folders)
    rows = [x for runs in grouped(loaded.rows(BSUITE), "agent").values() for x in _of_agent(runs)]
    if not rows:
        raise ValueError("These logs have none of bsuite's ids, so there is nothing to estimate.")
    return logs.marked(loaded, pd.DataFrame(rows))


def objective(folder: logs.Source) -> dict[int, float]:
    """Is `scores.objective` for the task mean of a whole sweep."""
    values = {}
    for seed, runs in grouped(logs.load(folder).rows(BSUITE), "seed").items():
        so_far = {x.bsuite_id: suite.of(x.bsuite_id).rule.score([x.played_so_far]) for x in runs}
        scores = by_id({bsuite_id: np.nan_to_num(x) for bsuite_id, x in so_far.items()})
        values[seed] = float(np.median(of_experiments(scores, Prior.shipped()).mean(axis=1)))
    return values


def by_id(values: Mapping[str, float]) -> np.ndarray:
    """Returns an array over all ids, with NaN for the others."""
    return np.array([values.get(bsuite_id, math.nan) for bsuite_id in IDS], float)


def known_scores(runs: Sequence[Run]) -> np.ndarray:
    """A run that failed counts as 0."""
    ended = (run for run in runs if run.is_whole or run.status == "failed")
    return by_id({run.bsuite_id: run.score if run.is_whole else 0 for run in ended})


def of_experiments(scores: np.ndarray, prior: Prior, seed: int = 0) -> np.ndarray:
    """Takes a score or NaN for each id, and returns draws [draws, experiments]."""
    sweeps, columns = other_ids.draws(scores, prior, seed), []
    for experiment in EXPERIMENTS.values():
        places = collections.defaultdict(list)
        for bsuite_id in experiment.ids:
            places[experiment.group_of(bsuite_id)].append(_PLACES[bsuite_id])
        columns.append(
            experiment.combined(np.array([sweeps[:, x].mean(1) for x in places.values()]))
        )
    return np.transpose(columns)


def summary(draws: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Returns [estimate, low, high] for each of `NAMES`. Some experiments may be `unknown`."""
    as_shown = (
        (draws, 0.5),
        (np.where(unknown, 0, draws), 0.025),
        (np.where(unknown, 1, draws), 0.975),
    )
    return np.transpose([np.quantile(x @ WEIGHTS, share, axis=0) for x, share in as_shown])


def _of_agent(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    agent, by_seed, each = runs[0].agent, grouped(runs, "seed"), []
    failures = [run for run in runs if run.status == "failed"]
    if not any(run.is_whole for run in runs):
        cause = (
            f" {failures[0].bsuite_id} failed: {failures[0].record['error']}" if failures else ""
        )
        raise ValueError(f"{agent} has no run of full length to estimate from.{cause}")
    failed, reached = {run.experiment for run in failures}, set(EXPERIMENTS)
    for number, own in enumerate(by_seed.values()):
        each.append(of_experiments(known_scores(own), Prior.shipped(), number))
        whole = grouped((run for run in own if run.is_whole), "experiment")
        reached &= whole.keys()
        for column, (name, experiment) in enumerate(EXPERIMENTS.items()):
            if len(whole.get(name, ())) == len(experiment.ids):
                each[-1][:, column] = experiment.score([run.played for run in whole[name]])

    gaps = {"not_reached": EXPERIMENTS.keys() - reached - failed, "failed": failed}
    _name_gaps(agent, gaps["not_reached"], failures)
    unknown = np.array([name in failed or name not in reached for name in EXPERIMENTS])
    for name, figures in zip(NAMES, summary(np.mean(each, axis=0), unknown), strict=True):
        row = {
            "agent": agent,
            "name": name,
            **dict(zip(("estimate", "low", "high"), figures, strict=True)),
        }
        row["runs"] = sum(run.is_whole and run.experiment in MEMBERS[name] for run in runs)
        row["runs_in_sweep"] = len(by_seed) * sum(len(EXPERIMENTS[x].ids) for x in MEMBERS[name])
        yield row | {gap: " ".join(x for x in MEMBERS[name] if x in gaps[gap]) for gap in gaps}


def _name_gaps(agent: str, not_reached: set[str], failures: Sequence[Run]) -> None:
    if not_reached:
        warnings.warn(
            f"{agent} has not reached {', '.join(x for x in EXPERIMENTS if x in not_reached)}. The "
            "estimate has the model's guess for those, and its intervals let each score anything.",
            stacklevel=4,
        )
    if failures:
        warnings.warn(
            f"{agent} failed on {wording.ranges({run.bsuite_id for run in failures})}. The "
            "estimate counts those as 0, and its intervals let their experiments score anything. "
            f"The first error: {failures[0].record['error']}",
            stacklevel=4,
        )

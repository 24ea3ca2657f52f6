"""Summaries across tasks, with intervals over seeds.

Agarwal et al., "Deep Reinforcement Learning at the Edge of the Statistical Precipice", 2021. A task
is one of bsuite's experiments, or an environment that `normalise` gives a range. Each function
takes what `logs.load` takes or gives.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..checks.kinds import Kind
from ..checks.names import explain_unknown
from . import intervals, logs, returns, scores
from .runs import BSUITE, OTHER

__all__ = ["by_agent", "improvement", "profiles"]

# For some environments, the final returns that count as the scores 0 and 1.
Ranges = Mapping[str, tuple[float, float]] | None
_Estimate = tuple[Any, Any, Any]  # A value, and the ends of its interval.

_RANGE = Kind(
    "two finite numbers, the lower one first",
    lambda ends: tuple(map(float, ends)),
    lambda ends: len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf,
)


class Sample(NamedTuple):
    """One agent's results, as `intervals.reach_of_score` takes them."""

    scores: np.ndarray  # [task, seed]
    runs: Any = 1
    independent: bool = True


def by_agent(folders: logs.Source, *, normalise: Ranges = None) -> pd.DataFrame:
    """Returns a row for each agent's interquartile mean, and one for its optimality gap."""
    loaded, rows = logs.load(folders), []
    for agent, own in _scores(loaded, normalise).groupby("agent", sort=False):
        sample, coverage = _sample(loaded, own), _coverage(own)
        for name, statistic in (("iqm", interquartile_mean), ("optimality_gap", _optimality_gap)):
            value, low, high = statistic(sample)
            row = {"agent": agent, "aggregate": name, "value": value, "low": low, "high": high}
            rows.append(row | coverage)
    return logs.marked(loaded, pd.DataFrame(rows))


def improvement(folders: logs.Source, *, normalise: Ranges = None) -> pd.DataFrame:
    """Returns, for each pair, the chance that a run of the agent beats one of the baseline.

    The task is drawn at random, and a tie counts half. A privileged agent meets only its like.
    """
    loaded, rows = logs.load(folders), []
    agents = dict(list(_scores(loaded, normalise).groupby("agent", sort=False)))
    samples = {agent: _sample(loaded, own) for agent, own in agents.items()}
    for a, b in itertools.combinations(agents, 2):
        if loaded.marks[a].privileged == loaded.marks[b].privileged:
            chance, low, high = probability_of_improvement(samples[a], samples[b])
            row = {"agent": a, "baseline": b, "probability": chance, "low": low, "high": high}
            rows.append(row | _coverage(pd.concat([agents[a], agents[b]])))
    columns = ["agent", "baseline", "probability", "low", "high", "tasks", "seeds", "finished"]
    return logs.marked(loaded, pd.DataFrame(rows, columns=columns))


def profiles(folders: logs.Source, *, normalise: Ranges = None) -> pd.DataFrame:
    """Returns the fraction of each agent's runs that score above each of 101 thresholds."""
    loaded, frames = logs.load(folders), []
    table = _scores(loaded, normalise)
    thresholds = np.linspace(min(table.score.min(), 0), max(table.score.max(), 1), 101).round(12)
    for agent, own in table.groupby("agent", sort=False):
        fraction, low, high = fraction_above(thresholds, _sample(loaded, own))
        curve = {"threshold": thresholds, "fraction": fraction, "low": low, "high": high}
        frames.append(pd.DataFrame({"agent": agent, **curve, **_coverage(own)}))
    return logs.marked(loaded, pd.concat(frames, ignore_index=True))


def tasks(loaded: logs.Logs, normalise: Ranges) -> tuple[list[str], list[str]]:
    """Returns the tasks on which all agents have a score, and those on which only some have."""
    return _shared(_all_scores(loaded, normalise))


def is_called_for(loaded: logs.Logs, normalise: Ranges) -> bool:
    """Says whether there is anything to aggregate."""
    return bool(normalise) or len(tasks(loaded, normalise)[0]) > 1


def interquartile_mean(sample: Sample) -> _Estimate:
    """The mean of all scores but the lowest and the highest quarter, each rounded down.

    A task with fewer seeds than another weighs as much, so its scores weigh more.
    """
    present = ~np.isnan(sample.scores)
    values, sizes = sample.scores[present], present.sum(axis=1)
    order = np.argsort(values)
    values, ranks = values[order], np.repeat(1 / sizes / len(sizes), sizes)[order].cumsum()
    mean, exact = (
        np.average(values, weights=np.diff(np.clip(ranks, cut, 1 - cut), prepend=cut))
        for cut in (len(values) // 4 / len(values), 0.25)
    )
    # A score weighs at most twice what it does in the mean, and an outlier only as a quartile.
    lower, upper = values[ranks.searchsorted([0.25, 0.75])]
    tamed = np.clip(sample.scores, min(lower, 0), max(upper, 1))
    reach = 2 * intervals.reach_of_score(tamed, sample.runs, independent=sample.independent)
    return mean, *intervals.around(mean, reach + abs(mean - exact), values)


def _optimality_gap(sample: Sample) -> _Estimate:
    return _mean(sample._replace(scores=np.maximum(1 - sample.scores, 0)))


def probability_of_improvement(ours: Sample, theirs: Sample) -> _Estimate:
    """Each agent adds the error of its seeds' shares of wins (DeLong et al., 1988)."""
    leads = ours.scores[..., :, None] - theirs.scores[..., None, :]
    wins = np.ma.masked_invalid(1 + np.sign(leads)) / 2
    shares = [wins.mean(axis=axis).filled(np.nan) for axis in (-1, -2)]
    reaches = [
        intervals.reach_of_score(own, independent=sample.independent)
        for own, sample in zip(shares, (ours, theirs), strict=True)
    ]
    chance = np.nanmean(shares[0], axis=-1).mean(axis=-1)
    return chance, *intervals.around(chance, np.hypot(*reaches))


def fraction_above(thresholds: np.ndarray, sample: Sample) -> _Estimate:
    above = np.heaviside(-np.subtract.outer(thresholds, sample.scores), 0)
    return _mean(sample._replace(scores=above, runs=1))  # A seed's runs pass or fail together.


def _mean(sample: Sample) -> _Estimate:
    return intervals.of_score(sample.scores, sample.runs, independent=sample.independent)


def _all_scores(loaded: logs.Logs, normalise: Ranges) -> pd.DataFrame:
    """Returns a row for each agent, task and seed."""
    columns, parts = ["agent", "task", "seed", "score", "ids_found", "finished"], []
    if agents := loaded.agents(BSUITE):
        seeds = scores.by_seed(loaded).rename(columns={"experiment": "task"})
        parts.append(seeds[seeds.agent.isin(agents)])
    parts += [_normalised(loaded, name, ends) for name, ends in (normalise or {}).items()]
    table = pd.concat(parts)[columns] if parts else pd.DataFrame(columns=columns)
    return table.assign(finished=table.finished & table.score.notna())


def _shared(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    agents = table.dropna().groupby("task", sort=False).agent.nunique()
    shared = agents == table.agent.nunique()
    return list(agents.index[shared]), list(agents.index[~shared])


def _scores(loaded: logs.Logs, normalise: Ranges) -> pd.DataFrame:
    table = _all_scores(loaded, normalise)
    if shared := _shared(table)[0]:
        return table[table.task.isin(shared)]
    problem = "These logs have no task on which every agent has a score."
    if loaded.agents(OTHER) and not normalise:
        name = loaded.rows(OTHER)[0].bsuite_id
        problem += (
            " To make an environment a task, give the final returns that count as 0 and 1: "
            f"--normalise='{name}=LOW:HIGH', or normalise={{{name!r}: (LOW, HIGH)}}."
        )
    raise ValueError(problem)


def _normalised(loaded: logs.Logs, environment: str, ends: tuple[float, float]) -> pd.DataFrame:
    names = dict.fromkeys(run.bsuite_id for run in loaded.rows(OTHER))
    if environment not in names:
        raise ValueError(explain_unknown("environment to normalise", environment, names))
    low, high = _RANGE.check(f"The range of {environment}", ends)
    runs = returns.by_run(loaded)
    runs = runs[runs.environment == environment]
    score = (runs.final_return - low) / (high - low)
    return runs.assign(
        task=environment, score=score, ids_found=1, finished=runs.status == "finished"
    )


def _sample(loaded: logs.Logs, own: pd.DataFrame) -> Sample:
    table, runs = scores.by_task(own)
    return Sample(table.to_numpy(), runs, logs.is_independent(loaded, own.agent.iloc[0]))


def _coverage(table: pd.DataFrame) -> dict[str, Any]:
    seeds = int(table.groupby(["agent", "task"]).score.count().min())
    return {"tasks": table.task.nunique(), "seeds": seeds, "finished": bool(table.finished.all())}

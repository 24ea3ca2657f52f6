"""Compares agents by their final returns on one environment.

An agent's mean is Student's t about that of its seeds, with the error of `intervals`. The interval
of a difference is then Behrens and Fisher's, so no sampler is needed.
"""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .. import intervals
from ..reading.logged_run import OtherRun
from . import ranking

_DRAWS = 200_000
_DRAWS_TO_RANK = 10_000
_COLUMNS = ["agent", "baseline", "environment", "effect", "low", "high", "p_better", "seeds"]


def compare(runs: Sequence[OtherRun], prob: float, seed: int) -> tuple[pd.DataFrame, list[str]]:
    """Returns a row for each pair of agents on each environment, and sentences on what is not."""
    rows, notes = [], []
    statuses = collections.Counter(run.status for run in runs)
    if short := statuses["short"]:
        notes.append(f"Runs without a final return, as they are short: {short:,}.")
    if failed := statuses["failed"]:
        notes.append(f"Final returns taken where a run failed: {failed:,}.")
    for name, by_agent in _ended(runs).items():
        unlike = []
        finals = {agent: _finals(group) for agent, group in by_agent.items()}
        for (a, ours), (b, theirs) in itertools.combinations(by_agent.items(), 2):
            if len({run.budget for run in (*ours, *theirs)}) > 1:
                unlike.append(f"{a} and {b}")
            else:
                lead = difference(finals[a], finals[b], prob, seed)
                rows.append({"agent": a, "baseline": b, "environment": name, **lead})
        if unlike:
            notes.append(f"Not compared on {name}, as their budgets differ: {'; '.join(unlike)}.")
    return pd.DataFrame(rows, columns=_COLUMNS), notes


def rank(
    runs: Sequence[OtherRun],
    pairs: pd.DataFrame,
    grids: Mapping[str, Sequence[str]],
    prob: float,
    seed: int,
) -> Iterator[dict[str, Any]]:
    """Yields the ranking on each environment. `pairs` is what `compare` returned."""
    for name, by_agent in _ended(runs).items():
        lead = _joint_leads({agent: _finals(group) for agent, group in by_agent.items()}, seed)
        yield from ranking.rank(name, pairs[pairs.environment == name], lead, grids, prob)


def _ended(runs: Sequence[OtherRun]) -> dict[str, dict[str, list[OtherRun]]]:
    """Returns them by environment and agent. Without its failed runs, an agent is flattered."""
    groups: dict[str, dict[str, list[OtherRun]]] = collections.defaultdict(dict)
    for run in runs:
        if run.status != "short":
            groups[run.bsuite_id].setdefault(run.agent, []).append(run)
    return groups


def _finals(runs: Sequence[OtherRun]) -> np.ndarray:
    return np.array([run.final_return for run in runs])


def difference(
    ours: np.ndarray, theirs: np.ndarray, prob: float, seed: int, draws: int = _DRAWS
) -> dict[str, Any]:
    """Takes two agents' final returns by seed."""
    effect, errors = ours.mean() - theirs.mean(), _errors(ours, theirs, draws, seed, (0, 1))
    reach = np.quantile(np.abs(errors), prob)
    p_better = np.nan if np.isnan(reach) else np.mean(effect + errors > 0)
    row = {"effect": effect, "low": effect - reach, "high": effect + reach, "p_better": p_better}
    return row | {"seeds": min(len(ours), len(theirs))}


def _joint_leads(finals: Mapping[str, np.ndarray], seed: int) -> ranking.Lead:
    def lead(a: str, b: str) -> np.ndarray:
        places = [*finals].index(a), [*finals].index(b)
        errors = _errors(finals[a], finals[b], _DRAWS_TO_RANK, seed, places)
        return finals[a].mean() - finals[b].mean() + errors

    return lead


def _errors(
    ours: np.ndarray, theirs: np.ndarray, draws: int, seed: int, places: tuple[int, int]
) -> np.ndarray:
    """Returns draws of the true lead less that of the seeds, or NaN if nothing says how they vary.

    An agent whose seeds all agree, as at the best return, is taken to vary as the other does.
    """
    if min(len(ours), len(theirs)) < 2:
        return np.array([np.nan])
    spreads = np.array([intervals.spread(ours), intervals.spread(theirs)])
    spreads = np.where(np.isnan(spreads), spreads[::-1], spreads)
    first, second = (
        intervals.error_of_mean(spread, len(x)) * _students_t(len(x) - 1, draws, (seed, place))
        for x, spread, place in zip((ours, theirs), spreads, places, strict=True)
    )
    return first - second


@functools.lru_cache(maxsize=8)  # All pairs of a grid need the same draws.
def _students_t(freedom: int, draws: int, seed: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(seed).standard_t(freedom, draws)

"""Compares agents by their final returns on one environment.

An agent's seeds are Normal, with a mean and a deviation of its own and Jeffreys's prior on both.
The posterior of the mean is then a Student's t (Behrens and Fisher), so no sampler is needed.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..reading.logged_run import OtherRun

_DRAWS = 200_000
_COLUMNS = ["agent", "baseline", "environment", "effect", "low", "high", "p_better", "seeds"]


def compare(runs: Sequence[OtherRun], prob: float, seed: int) -> tuple[pd.DataFrame, list[str]]:
    """Returns a row for each pair of agents on each environment, and sentences on what is not."""
    finals: dict[str, dict[str, list[OtherRun]]] = collections.defaultdict(dict)
    for run in runs:
        if run.status == "finished":
            finals[run.bsuite_id].setdefault(run.agent, []).append(run)
    rows, notes = [], []
    if unfinished := sum(run.status != "finished" for run in runs):
        notes.append(f"Runs without a final return, as they failed or are short: {unfinished:,}.")
    for name, by_agent in finals.items():
        unlike = []
        for (a, ours), (b, theirs) in itertools.combinations(by_agent.items(), 2):
            if len({run.budget for run in (*ours, *theirs)}) > 1:
                unlike.append(f"{a} and {b}")
                continue
            both = [np.array([run.final_return for run in group]) for group in (ours, theirs)]
            rows.append(
                {
                    "agent": a,
                    "baseline": b,
                    "environment": name,
                    **_lead(both[0], both[1], prob, seed),
                }
            )
        if unlike:
            notes.append(f"Not compared on {name}, as their budgets differ: {'; '.join(unlike)}.")
    return pd.DataFrame(rows, columns=_COLUMNS), notes


def _lead(ours: np.ndarray, theirs: np.ndarray, prob: float, seed: int) -> dict[str, Any]:
    """With one seed, nothing says how much an agent varies. There is then no interval."""
    row = {"effect": ours.mean() - theirs.mean(), "seeds": min(len(ours), len(theirs))}
    if row["seeds"] < 2:
        return row | dict.fromkeys(("low", "high", "p_better"), np.nan)
    generator = np.random.default_rng(seed)
    errors = sum(
        x.std(ddof=1) / np.sqrt(len(x)) * generator.standard_t(len(x) - 1, _DRAWS)
        for x in (ours, theirs)
    )
    reach, draws = np.quantile(np.abs(errors), prob), row["effect"] + errors
    p_better = np.mean(draws > 0) + np.mean(draws == 0) / 2
    return row | {"low": row["effect"] - reach, "high": row["effect"] + reach, "p_better": p_better}

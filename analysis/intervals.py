"""The 95% intervals of tables and plots: Student's, widened because seeds are not Normal.

benchmarks/calibration.py counts how often they hold the truth. NaN stands for no interval.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def of_mean(values: np.ndarray, runs: int = 1) -> tuple[float, float, float]:
    """Returns the mean of those values that are not NaN, and its interval.

    They need have no range. Each is the mean of so many `runs`.
    """
    values = values[~np.isnan(values)]
    mean = values.mean() if len(values) else math.nan
    reach = _error_of_mean(_spread(values), len(values), runs) * _students(len(values) - 1)
    return mean, mean - reach, mean + reach


def of_difference(
    ours: np.ndarray, theirs: np.ndarray, prob: float, seed: int, draws: int = 200_000
) -> dict[str, Any]:
    """Returns the lead of one mean over another, with Behrens and Fisher's interval.

    Each mean is a Student's t about that of its values, so no sampler is needed.
    """
    effect = ours.mean() - theirs.mean()
    errors = errors_of_difference(ours, theirs, draws, [(seed, 0), (seed, 1)])
    reach = np.quantile(np.abs(errors), prob)
    p_better = np.nan if np.isnan(reach) else np.mean(effect + errors > 0)
    row = {"effect": effect, "low": effect - reach, "high": effect + reach, "p_better": p_better}
    return row | {"seeds": min(len(ours), len(theirs))}


def errors_of_difference(
    ours: np.ndarray, theirs: np.ndarray, draws: int, seeds: Sequence[tuple[int, int]]
) -> np.ndarray:
    """Returns draws of the true lead less the observed one, or NaN if nothing says how it varies.

    Values that all agree, as at the best return, are taken to vary as the others do.
    """
    if min(len(ours), len(theirs)) < 2:
        return np.array([np.nan])
    spreads = np.array([_spread(ours), _spread(theirs)])
    spreads = np.where(np.isnan(spreads), spreads[::-1], spreads)
    first, second = (
        _error_of_mean(spread, len(values)) * _draws_of_t(len(values) - 1, draws, seed)
        for values, spread, seed in zip((ours, theirs), spreads, seeds, strict=True)
    )
    return first - second


@functools.lru_cache(maxsize=8)  # All pairs of a grid need the same draws.
def _draws_of_t(freedom: int, draws: int, seed: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(seed).standard_t(freedom, draws)


def _spread(values: np.ndarray) -> float:
    """Returns the standard deviation. Values that all agree say nothing of it, and give NaN."""
    agree = np.allclose(values, values[:1], rtol=1e-12, atol=0)
    return math.nan if agree else float(values.std(ddof=1))


def _error_of_mean(deviation: float, count: int, runs: int = 1) -> float:
    """Returns the standard error, widened: few skewed values show less spread than there is.

    The factor is about the least that holds the truth 93% of the time, for a log-normal and, with
    under five values, for the runs of the reference results.
    """
    if count < 2:
        return math.nan
    return max(1 + 2.5 / (count * runs) ** 0.5, 10 / (count * runs)) * deviation / count**0.5


def of_score(
    scores: np.ndarray, runs: Any = 1, weights: Any = None, independent: bool = True
) -> tuple[Any, Any, Any]:
    """Returns a weighted mean of tasks' mean scores, and its interval. See `reach_of_score`."""
    mean = np.average(np.nanmean(scores, axis=-1), weights=weights, axis=-1)
    return mean, *around(mean, reach_of_score(scores, runs, weights, independent), scores)


def reach_of_score(
    scores: np.ndarray, runs: Any = 1, weights: Any = None, independent: bool = True
) -> np.ndarray:
    """Returns half the width of the interval for a weighted mean over tasks.

    `scores` are [..., task, seed], with NaN for a missing seed, and each is made of `runs` [task]
    runs. Every task needs two seeds. Unless the tasks are known to be `independent`, a seed may be
    lucky on all of them.

    To Student's reach it adds how far an outcome that no run has shown could move the mean.
    """
    seeds = (~np.isnan(scores)).sum(axis=-1)
    if seeds.min() < 2:
        return np.full(scores.shape[:-2], math.nan)
    weights = np.ones(scores.shape[-2]) if weights is None else weights
    weights = weights / weights.sum()
    errors = np.nan_to_num(scores - np.nanmean(scores, axis=-1, keepdims=True))
    errors *= (weights / np.sqrt(seeds * (seeds - 1)))[..., None]
    reach = _welchs((errors**2).sum(axis=-1), seeds - 1)
    if not independent and scores.shape[-2] > 1:
        together = (errors.sum(axis=-2, keepdims=True) ** 2).sum(axis=-1)
        reach = reach + _welchs(together, seeds.min() - 1)
    # Normalised returns may lie beyond 0 and 1.
    width = np.nanmax(scores, (-2, -1), initial=1) - np.nanmin(scores, (-2, -1), initial=0)
    return np.hypot(reach, width * _unseen_share((runs * seeds / weights).min(axis=-1)))


def around(value: Any, reach: Any, scores: Any = 0) -> tuple[Any, Any]:
    """Returns the interval, cut at 0 and at 1 unless one of the `scores` lies beyond."""
    least = 0 if np.nanmin(scores) >= 0 else -math.inf
    most = 1 if np.nanmax(scores) <= 1 else math.inf
    return np.maximum(value - reach, least), np.minimum(value + reach, most)


def _unseen_share(runs: Any) -> Any:
    """Returns how common an outcome can be, and yet be in none of so many runs: about 3 / runs."""
    return 1 - 0.05 ** (1 / runs)


def _welchs(variances: np.ndarray, freedom: Any) -> np.ndarray:
    """Returns the reach for a sum of independent errors, with Satterthwaite's freedom."""
    variances = variances + 1e-30  # Seeds may agree on every task.
    total = variances.sum(axis=-1)
    return np.sqrt(total) * _students(total**2 / (variances**2 / freedom).sum(axis=-1))


def _students(freedom: Any) -> Any:
    if np.all(freedom <= 0):
        return math.nan
    from scipy import special  # Slow to import, and most sweeps have one seed.

    return special.stdtrit(freedom, 0.975)

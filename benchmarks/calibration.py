"""Counts by simulation how often each kind of 95% interval holds the truth, where there is one.

    python benchmarks/calibration.py [--rounds=N] [scores] [returns] [compare] [suite] [regression]

A world is a population of seeds, whose figures are the truth. A round draws a few seeds from it.
"""

import argparse
import collections
import functools
import itertools
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from bsuite_zoo.analysis import aggregates, discovery, intervals, regression, scores
from bsuite_zoo.analysis.models import hierarchy, nuts
from bsuite_zoo.analysis.suite import EXPERIMENTS

POPULATION = 200
ROUNDS_PER_WORLD = 200  # For scores, whose worlds are slow to make.
SHAPES = "smooth", "skewed", "at a bound", "pass/fail", "collapse", "shipped"


@functools.cache
def shipped_runs() -> np.ndarray:
    """Returns [agent and experiment, 20], from the experiments whose ids differ only in a seed."""
    runs = scores.by_run([f"ref:{agent}" for agent in discovery.reference_agents()]).dropna(
        subset="score"
    )
    basic = runs[[f"{name}_noise" in EXPERIMENTS for name in runs.experiment]]
    groups = basic.groupby(["agent", "experiment"]).score
    return np.array([x.to_numpy()[:20] for _, x in groups if len(x) >= 20])


def world(shape: str, rng: np.random.Generator, tasks: int, ids: int) -> np.ndarray:
    """Returns the scores of runs [task, seed, id]."""
    size, each = (tasks, POPULATION, ids), (tasks, 1, 1)
    level, spread = rng.normal(0, 1, each), np.exp(rng.normal(-0.7, 0.5, each))
    noise, coin = rng.normal(size=size), rng.random(size)
    match shape:
        case "smooth":
            return special.expit(level + spread * noise)
        case "skewed":
            return abs((level > 0) - rng.beta(0.5, 3 / spread, size))
        case "at a bound":  # Half of the runs score exactly 0, or exactly 1.
            return np.clip((level > 0) + 0.2 * spread * noise, 0, 1)
        case "pass/fail":
            return 1.0 * (coin < rng.beta(0.5, 0.5, each))
        case "lucky seeds":
            return special.expit(level + spread * (noise + rng.normal(size=(POPULATION, 1))))
        case "collapse":  # From 5% to 40% of the runs learn nothing.
            return np.where(coin < rng.uniform(0.05, 0.4, each), 0.1, 0.9) + 0.01 * noise
        case "long tail":  # No score, but a return.
            return np.exp(noise)
        case "shipped":
            pools = rng.choice(shipped_runs(), tasks)
            return pools[np.arange(tasks).reshape(each), rng.integers(20, size=size)]
    raise ValueError(shape)


def holds(low: Any, high: Any, truth: Any) -> Any:
    """Gives NaN where there is no interval."""
    return np.where(np.isnan(low), np.nan, (low - 1e-12 <= truth) & (truth <= high + 1e-12))


def of_scores(shape: str, tasks: int, ids: int, seeds: int, rounds: int) -> pd.Series:
    """The mean is an experiment's score, a tag, the task mean or the optimality gap."""
    rng, independent = np.random.default_rng([tasks, ids, seeds]), shape != "lucky seeds"
    found = collections.defaultdict(list)
    for _ in range(rounds // ROUNDS_PER_WORLD):
        a, b = (world(shape, rng, tasks, ids).mean(axis=2) for _ in "ab")
        b = np.where(rng.random((tasks, 1)) < 0.5, a, b)  # On half of the tasks they are equal.
        drawn = rng.integers(POPULATION, size=(2, ROUNDS_PER_WORLD, seeds))
        ours, theirs = (
            aggregates.Sample(np.moveaxis(x[:, chosen], 0, 1), ids, independent)
            for x, chosen in zip((a, b), drawn, strict=True)
        )
        # The IQM takes one sample at a time, so it gets a fifth of the rounds.
        iqms = [aggregates.interquartile_mean(ours._replace(scores=x)) for x in ours.scores[::5]]
        gains = intervals.of_score(ours.scores - theirs.scores, ids, None, independent)
        estimates = {
            "mean": (intervals.of_score(ours.scores, ids, None, independent), a.mean()),
            "IQM": (np.transpose(iqms), stats.trim_mean(a, 0.25, None)),
            "improvement": (
                aggregates.probability_of_improvement(ours, theirs),
                (1 + np.sign(a[:, :, None] - b[:, None]).mean()) / 2,
            ),
            "profile": (aggregates.fraction_above(np.array(0.5), ours), (a > 0.5).mean()),
            "tune's gain": (gains, a.mean() - b.mean()),
        }
        for name, ((_, low, high), truth) in estimates.items():
            found[name].extend(holds(low, high, truth))
    return pd.Series({name: np.nanmean(held) for name, held in found.items()})


def of_returns(shape: str, seeds: int, rounds: int) -> pd.Series:
    """The mean is that of a table, a curve or `evaluate`. `tune`'s gain is a difference."""
    rng, rows = np.random.default_rng(seeds), []
    for a, b in world(shape, rng, 2 * rounds, 1).reshape(rounds, 2, POPULATION):
        ours, theirs = (rng.choice(x, seeds) for x in (a, b))
        # A learning curve of 20 ids has its band over seeds from three on, and else over ids.
        runs = rng.choice(a, (seeds, 20))
        band = intervals.of_mean(runs.mean(1), 20) if seeds > 2 else intervals.of_mean(runs.mean(0))
        lead = intervals.of_difference(ours, theirs, 0.95, 0, draws=4000)
        rows.append(
            {
                "mean": holds(*intervals.of_mean(ours)[1:], a.mean()),
                "band": holds(*band[1:], a.mean()),
                "difference": holds(lead["low"], lead["high"], a.mean() - b.mean()),
            }
        )
    return pd.DataFrame(rows, dtype=float).mean()


def of_comparison(
    worlds: Callable[[np.random.Generator], dict[str, np.ndarray]], seeds: int, rounds: int
) -> pd.Series:
    """Fits two agents as `compare` does. A world has each experiment's [agent, seed, id]."""
    rows = []
    for place in range(rounds):
        rng = np.random.default_rng([place, seeds])
        population, drawn = worlds(rng), rng.integers(POPULATION, size=(2, seeds))
        runs: list = [
            types.SimpleNamespace(
                agent="ab"[agent],
                seed=seed,
                bsuite_id=bsuite_id,
                experiment=name,
                score=float(score),
            )
            for name, values in population.items()
            for (agent, seed), chosen in np.ndenumerate(drawn)
            for bsuite_id, score in zip(EXPERIMENTS[name].ids, values[agent, chosen], strict=False)
        ]
        sampler = nuts.Sampler(place, chains=1, draws=400, warmup=150)
        for row in hierarchy.Leads(runs, ["a", "b"], sampler).summarise([("a", "b")], 0.95):
            names = [x for x in population if row["tag"] in ("overall", *EXPERIMENTS[x].tags)]
            truth = np.mean([population[x][0].mean() - population[x][1].mean() for x in names])
            rows.append({row["tag"]: holds(row["low"], row["high"], truth)})
    return pd.DataFrame(rows, dtype=float).mean()


def of_one_experiment(shape: str, ids: int, seeds: int, rounds: int) -> pd.Series:
    name = "deep_sea" if shape == "pass/fail" else "catch"
    return of_comparison(lambda rng: {name: world(shape, rng, 2, ids)}, seeds, rounds)[["overall"]]


def of_suite(luck: float, seeds: int, rounds: int) -> pd.Series:
    return of_comparison(functools.partial(suite, luck), seeds, rounds)


def suite(luck: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """This is not the model that is fitted: scores are skewed and bounded, and ids get harder."""
    found, shared = {}, luck * rng.normal(size=(2, POPULATION, 1))
    for name, experiment in EXPERIMENTS.items():
        size = 2, POPULATION, len(experiment.ids)
        level = rng.normal(0, 1) + rng.normal([0.2, 0], 0.5)[:, None, None]
        noise = np.exp(rng.normal(-1.2, 0.6) + rng.normal(0, 0.5, (2, 1, 1)))
        chance, slope = shared + luck * rng.normal(size=shared.shape), np.linspace(1, -1, size[2])
        if experiment.rule.solved_or_not:
            both = 1.0 * (rng.random(size) < special.expit(2 * level + 3 * slope + chance))
        else:
            both = special.expit(level + slope + noise * (chance + rng.normal(size=size)))
        found[name] = both
    return found


def of_regression(rows: int, rounds: int) -> pd.Series:
    """Two groups differ by a known effect. The linear one has skewed noise."""
    rng, found, group = np.random.default_rng(rows), [], np.arange(rows) % 2
    for _ in range(rounds):
        chances = rng.beta(0.5, 0.5, 2)
        linear = regression.linear({"x": group}, group + rng.exponential(size=rows))
        logistic = regression.logistic({"x": group}, rng.random(rows) < chances[group])
        found.append(
            {
                "linear": holds(*linear.effect("x")[["low", "high"]], 1),
                "logistic": holds(*logistic.effect("x")[["low", "high"]], chances[1] - chances[0]),
            }
        )
    return pd.DataFrame(found, dtype=float).mean()


# For each part: what names a case, the cases, what measures one, and the rounds of each.
PARTS: dict[str, tuple[list[str], Iterable[Any], Callable[..., pd.Series], int]] = {
    "scores": (
        ["world", "tasks", "ids", "seeds"],
        itertools.product((*SHAPES, "lucky seeds"), (1, 2, 23), (1, 20), (2, 3, 10)),
        of_scores,
        2000,
    ),
    "returns": (
        ["world", "seeds"],
        itertools.product((*SHAPES, "long tail"), (2, 3, 5, 10, 20)),
        of_returns,
        2000,
    ),
    "compare": (
        ["world", "ids", "seeds"],
        [(shape, *size) for size in [(5, 1), (20, 1), (2, 3)] for shape in SHAPES],
        of_one_experiment,
        60,
    ),
    "suite": (["luck", "seeds"], [(0, 1), (0.3, 3)], of_suite, 100),
    "regression": (["rows"], [(10,), (100,)], of_regression, 400),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    for part in options.parts:
        (names, cases, measure, rounds), found = PARTS[part], []
        rounds = options.rounds or rounds
        print(f"{part}, by {', '.join(names)}, in {rounds:,} rounds each")
        for case in cases:
            found.append(measure(*case, rounds))
            print(*case, found[-1].round(3).to_dict(), sep=", ", flush=True)
        print(pd.DataFrame(found).agg(["min", "mean"]).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()

"""A comparison in plain sentences. A difference is called clear only if its interval excludes 0."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import pandas as pd

from ..scoring.suite import EXPERIMENTS
from . import wording

_ALL_PAIRS_UP_TO = 4


class Findings(Protocol):
    """The parts of a `Comparison` that are put into words."""

    @property
    def effects(self) -> pd.DataFrame: ...
    @property
    def hyperparameters(self) -> pd.DataFrame: ...
    @property
    def divergences(self) -> int: ...


def contrasts(result: Findings) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yields the pairs worth showing. Of many agents, only the first is set against the others."""
    effects = result.effects
    few = len({*effects.agent, *effects.baseline}) <= _ALL_PAIRS_UP_TO
    for (a, b), rows in effects.groupby(["agent", "baseline"], sort=False):
        if few or a == effects.agent.iloc[0]:
            yield a, b, rows
    keys = ["agent", "hyperparameter", "value", "baseline_value"]
    for (agent, name, value, baseline), rows in result.hyperparameters.groupby(keys, sort=False):
        yield f"{agent} with {name}={value}", f"{name}={baseline}", rows


def on_effects(result: Findings) -> Iterator[str]:
    return itertools.starmap(_verdict, contrasts(result))


def on_returns(returns: pd.DataFrame) -> Iterator[str]:
    for row in shown_returns(returns).itertuples():
        a, b, lead = (
            row.agent,
            row.baseline,
            wording.amount(row.effect, row.low, row.high, sign="+"),
        )
        if math.isnan(row.low):
            yield (
                f"On {row.environment}, {a} minus {b} is {lead} in final return. One seed cannot "
                "tell that from luck: run more with --seeds."
            )
            continue
        claim = f"{a} and {b} show no clear difference in final return"
        if row.low > 0 or row.high < 0:
            claim = f"{a} has a {'higher' if row.low > 0 else 'lower'} final return than {b}"
        yield f"On {row.environment}, {claim}: {lead}, {_chance_of_beating(a, b, row.p_better)}."


def shown_returns(returns: pd.DataFrame) -> pd.DataFrame:
    """Of many agents, only the first on each environment is set against the others."""
    if returns.empty or len({*returns.agent, *returns.baseline}) <= _ALL_PAIRS_UP_TO:
        return returns
    return returns[returns.agent == returns.groupby("environment").agent.transform("first")]


def on_intervals_of_returns(prob: float) -> str:
    return (
        "A final return is the mean over the last tenth of a run. Its "
        f"{100 * prob:g}% intervals cover the variation between seeds, and each stands alone."
    )


def on_sampling(result: Findings) -> str:
    return (
        f"Sampling: R-hat at most {result.effects.r_hat.max():.3f}, effective sample size at least "
        f"{result.effects.ess.min():,.0f}, {result.divergences:,} divergences."
    )


def on_intervals(seeds: Mapping[str, int], prob: float) -> Iterator[str]:
    size = f"{100 * prob:g}%"
    single = [agent for agent, count in seeds.items() if count == 1]
    if not single:
        yield f"The {size} intervals cover the variation between seeds and between ids."
    elif len(single) == len(seeds):
        yield (
            f"Each agent has one seed, so the {size} intervals cover only the variation between "
            "ids, and not luck that a seed's runs share."
        )
    else:
        yield (
            f"The {size} intervals cover the variation between seeds and between ids, but only "
            f"that between ids for the agents with one seed: {', '.join(single)}."
        )
    yield (
        "Each interval stands alone: between equal agents, up to about "
        f"{100 * (1 - prob):.3g}% of them exclude 0 by chance."
    )
    yield (
        "Effects are in score per run. They can differ from the gap between official scores, which "
        "also punish uneven results across noise levels and scales."
    )


def _verdict(a: str, b: str, rows: pd.DataFrame) -> str:
    overall, *tags = rows.itertuples()
    total = sum(len(experiment.ids) for experiment in EXPERIMENTS.values())
    scope = "overall" if overall.ids == total else f"on {overall.ids} of {total} ids"
    if overall.low > 0 or overall.high < 0:
        claim = f"{a} scores {'higher' if overall.low > 0 else 'lower'} than {b} {scope}"
    else:
        claim = f"{a} and {b} show no clear difference {scope}"
    sentence = (
        f"{claim}: {wording.effect(overall)} per run, {_chance_of_beating(a, b, overall.p_better)}."
    )
    sides = {
        "clearly ahead": [row.tag for row in tags if row.low > 0],
        "clearly behind": [row.tag for row in tags if row.high < 0],
    }
    if clear := [f"{side} on {_listed(names)}" for side, names in sides.items() if names]:
        return f"{sentence} By tag, {a} is {', and '.join(clear)}."
    return f"{sentence} No tag shows a clear difference."


def _chance_of_beating(a: str, b: str, probability: float) -> str:
    chance = wording.chance(probability)
    return f"P({a} beats {b}) {'= ' * chance[0].isdigit()}{chance}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

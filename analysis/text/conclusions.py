"""A comparison in plain sentences. A difference is called clear only if its interval excludes 0."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import pandas as pd

from ..models import ranking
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
    def returns(self) -> pd.DataFrame: ...
    @property
    def ranking(self) -> pd.DataFrame: ...
    @property
    def divergences(self) -> int: ...


def contrasts(result: Findings) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yields the pairs worth showing. Of many agents, only one is set against the others."""
    effects = _shown(result.effects, result.ranking, ranking.BSUITE)
    for (a, b), rows in effects.groupby(["agent", "baseline"], sort=False):
        yield a, b, rows
    keys = ["agent", "hyperparameter", "value", "baseline_value"]
    for (agent, name, value, baseline), rows in result.hyperparameters.groupby(keys, sort=False):
        yield f"{agent} with {name}={value}", f"{name}={baseline}", rows


def on_best(result: Findings) -> Iterator[str]:
    """Names the best of a grid or of three agents and more, and those that are level with it."""
    for environment, ranks in result.ranking.groupby("environment", sort=False):
        overall = result.effects[result.effects.tag == "overall"]
        measure = f"On {environment}, the best final return"
        if environment == ranking.BSUITE:
            measure = "The best score per run"
            if overall.ids.nunique() > 1:
                measure = "On the ids that each pair shares, the best score per run"
        grids = dict(list(ranks.groupby("grid", sort=False)))
        everyone = grids.pop(ranking.ALL)
        if len(everyone) > 2 and all(len(rows) < len(everyone) for rows in grids.values()):
            yield _best(f"{measure} of the {len(everyone)} agents", everyone)
        for name, rows in grids.items():
            yield _best(f"{measure} of {name}'s {len(rows)} settings", rows)
    if (result.ranking.grid != ranking.ALL).any():
        yield (
            "A best setting owes part of its lead to the seeds that chose it. For a figure to "
            "report, run it again with others."
        )


def on_effects(result: Findings) -> Iterator[str]:
    return itertools.starmap(_verdict, contrasts(result))


def on_returns(result: Findings) -> Iterator[str]:
    for row in shown_returns(result).itertuples():
        a, b, lead = (
            row.agent,
            row.baseline,
            wording.amount(row.effect, row.low, row.high, sign="+"),
        )
        if math.isnan(row.low):
            yield (
                f"On {row.environment}, {a} minus {b} is {lead} in final return, which may be "
                f"luck. {wording.NONE_OF_RETURNS}"
            )
            continue
        claim = f"{a} and {b} show no clear difference in final return"
        if row.low > 0 or row.high < 0:
            claim = f"{a} has a {'higher' if row.low > 0 else 'lower'} final return than {b}"
        yield f"On {row.environment}, {claim}: {lead}, {_chance_of_beating(a, b, row.p_better)}."


def shown_returns(result: Findings) -> pd.DataFrame:
    """Of many agents, only one on each environment is set against the others."""
    if result.returns.empty:
        return result.returns
    environments = result.returns.groupby("environment", sort=False)
    return pd.concat(_shown(pairs, result.ranking, name) for name, pairs in environments)


def on_intervals_of_returns(prob: float) -> str:
    size = f"{100 * prob:g}%"
    return (
        f"The returns' {size} intervals cover the variation between seeds, and each stands alone."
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


def _shown(pairs: pd.DataFrame, ranks: pd.DataFrame, environment: str) -> pd.DataFrame:
    """Returns all pairs of few agents, and else those of the first. Given a grid, of the best."""
    if len({*pairs.agent, *pairs.baseline}) <= _ALL_PAIRS_UP_TO:
        return pairs
    ranks = ranks[ranks.environment == environment]
    if (ranks.grid == ranking.ALL).all():
        return pairs[pairs.agent == pairs.agent.iloc[0]]
    best, *others = ranks[ranks.grid == ranking.ALL].agent
    pairs = ranking.both_ways(pairs)
    pairs = pairs[pairs.agent == best]
    return pairs.sort_values("baseline", key=lambda names: names.map(others.index), kind="stable")


def _best(subject: str, ranks: pd.DataFrame) -> str:
    best, others = ranks.agent.iloc[0], ranks.iloc[1:]
    unknown, others = list(others.agent[others.low.isna()]), others[others.low.notna()]
    tied, behind = list(others.agent[others.tied]), list(others.agent[~others.tied])
    parts = [f"{subject} is that of {best}."]
    if tied:
        caveat = f"Allowing for a pick among {len(ranks)}, " * (len(ranks) > 2)
        parts.append(f"{caveat}{_listed(tied)} cannot be told from it.")
    if unknown:
        parts.append(f"Its lead over {_listed(unknown)} has no interval.")
    if behind:
        rest = f"The other {len(behind)} are" if tied or unknown else "All others are"
        parts.append(f"{rest if behind[1:] else f'{behind[0]} is'} clearly behind.")
    return " ".join(parts)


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

"""A comparison, and its sentences. A difference is called clear only if its interval excludes 0."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from . import wording
from .logs import Logs
from .models.ranking import ALL, BSUITE, both_ways
from .suite import IDS

_ALL_PAIRS_UP_TO = 4
CHANGE = ["agent", "hyperparameter", "value", "baseline_value"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as its sentences."""

    effects: pd.DataFrame
    hyperparameters: pd.DataFrame
    returns: pd.DataFrame
    ranking: pd.DataFrame
    episodes: dict[str, int]  # The last one compared, for each id where that is under the budget.
    prob: float
    divergences: int
    notes: list[str]
    warnings: list[str]
    logs: Logs

    @property
    def sentences(self) -> list[str]:
        verdicts = [_verdict(a, b, rows) for a, b, rows in contrasts(self)]
        verdicts += [_verdict_on_return(row) for row in shown_returns(self).itertuples()]
        return [*on_best(self), *verdicts, *on_episodes(self), *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self.sentences)


def is_clear(row: Any) -> bool:
    return row.low > 0 or row.high < 0


def percent(prob: float) -> str:
    return f"{100 * prob:g}%"


def contrasts(result: Comparison) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yields the pairs worth showing, with their effects by tag."""
    effects = _shown(result.effects, result.ranking, BSUITE)
    for (a, b), rows in effects.groupby(["agent", "baseline"], sort=False):
        yield a, b, rows
    for (agent, name, value, baseline), rows in result.hyperparameters.groupby(CHANGE, sort=False):
        yield f"{agent} with {name}={value}", f"{name}={baseline}", rows


def shown_returns(result: Comparison) -> pd.DataFrame:
    if result.returns.empty:
        return result.returns
    environments = result.returns.groupby("environment", sort=False)
    return pd.concat(_shown(pairs, result.ranking, name) for name, pairs in environments)


def on_best(result: Comparison) -> Iterator[str]:
    """Names the best of a grid or of three agents and more, and those that are level with it."""
    for environment, ranks in result.ranking.groupby("environment", sort=False):
        if environment != BSUITE:
            measure = f"On {environment}, the best final return"
        elif result.effects.ids[result.effects.tag == "overall"].nunique() > 1:
            measure = "On the ids that each pair shares, the best score per run"
        else:
            measure = "The best score per run"
        grids = dict(list(ranks.groupby("grid", sort=False)))
        everyone = grids.pop(ALL)
        if len(everyone) > 2 and all(len(rows) < len(everyone) for rows in grids.values()):
            yield _best(f"{measure} of the {len(everyone)} agents", everyone)
        for name, rows in grids.items():
            yield _best(f"{measure} of {name}'s {len(rows)} settings", rows)
    if (result.ranking.grid != ALL).any():
        yield (
            "A best setting owes part of its lead to the seeds that chose it. For a figure to "
            "report, run it again with others."
        )


def on_episodes(result: Comparison) -> list[str]:
    """Says which episodes were compared, unless they are all that bsuite asks for."""
    parts = [
        f"1 to {last:,} of {wording.ranges({x for x, n in result.episodes.items() if n == last})}"
        for last in sorted(set(result.episodes.values()), reverse=True)
    ]
    start = "Some runs are shorter than bsuite's, so every agent is scored on the same episodes"
    return [f"{start}: {'; '.join(parts)}."] if parts else []


def on_sampling(result: Comparison) -> str:
    return (
        f"Sampling: R-hat at most {result.effects.r_hat.max():.3f}, effective sample size at least "
        f"{result.effects.ess.min():,.0f}, {result.divergences:,} divergences."
    )


def on_intervals(seeds: dict[str, int], prob: float) -> list[str]:
    """Says what those of the effects cover, given how many seeds each agent has."""
    single = [agent for agent, count in seeds.items() if count == 1]
    cover = f"The {percent(prob)} intervals cover the variation between seeds and between ids"
    if len(single) == len(seeds):
        cover = (
            f"Each agent has one seed, so the {percent(prob)} intervals cover only the variation "
            "between ids, and not luck that a seed's runs share"
        )
    elif single:
        cover += f", but only that between ids for the agents with one seed: {', '.join(single)}"
    return [
        f"{cover}.",
        "Each interval stands alone: between equal agents, up to about "
        f"{100 * (1 - prob):.3g}% of them exclude 0 by chance.",
        "Effects are in score per run. They can differ from the gap between official scores, which "
        "also punish uneven results across noise levels and scales.",
    ]


def _shown(pairs: pd.DataFrame, ranks: pd.DataFrame, environment: str) -> pd.DataFrame:
    """Returns all pairs of few agents, and else those of the first. Given a grid, of the best."""
    if len({*pairs.agent, *pairs.baseline}) <= _ALL_PAIRS_UP_TO:
        return pairs
    ranks = ranks[ranks.environment == environment]
    if (ranks.grid == ALL).all():
        return pairs[pairs.agent == pairs.agent.iloc[0]]
    best, *others = ranks[ranks.grid == ALL].agent
    pairs = both_ways(pairs)
    pairs = pairs[pairs.agent == best]
    return pairs.sort_values("baseline", key=lambda names: names.map(others.index), kind="stable")


def _best(subject: str, ranks: pd.DataFrame) -> str:
    best, others = ranks.agent.iloc[0], ranks.iloc[1:]
    unknown, others = list(others.agent[others.low.isna()]), others[others.low.notna()]
    tied, behind = list(others.agent[others.tied]), list(others.agent[~others.tied])
    parts = [f"{subject} is that of {best}."]
    if tied:
        caveat = f"Allowing for a pick among {len(ranks)}, " if len(ranks) > 2 else ""
        parts.append(f"{caveat}{_listed(tied)} cannot be told from it.")
    if unknown:
        parts.append(f"Its lead over {_listed(unknown)} has no interval.")
    if len(behind) == 1:
        parts.append(f"{behind[0]} is clearly behind.")
    elif behind:
        rest = f"The other {len(behind)}" if tied or unknown else "All others"
        parts.append(f"{rest} are clearly behind.")
    return " ".join(parts)


def _verdict(a: str, b: str, rows: pd.DataFrame) -> str:
    overall, *tags = rows.itertuples()
    scope = "overall" if overall.ids == len(IDS) else f"on {overall.ids} of {len(IDS)} ids"
    claim = f"{a} and {b} show no clear difference {scope}"
    if is_clear(overall):
        claim = f"{a} scores {'higher' if overall.low > 0 else 'lower'} than {b} {scope}"
    sentence = f"{claim}: {wording.effect(overall)} per run, {_chance(a, b, overall.p_better)}."
    sides = {
        "clearly ahead": [wording.words(row.tag) for row in tags if row.low > 0],
        "clearly behind": [wording.words(row.tag) for row in tags if row.high < 0],
    }
    if clear := [f"{side} on {_listed(names)}" for side, names in sides.items() if names]:
        return f"{sentence} By tag, {a} is {', and '.join(clear)}."
    return f"{sentence} No tag shows a clear difference."


def _verdict_on_return(row: Any) -> str:
    a, b, lead = row.agent, row.baseline, wording.lead(row)
    if math.isnan(row.low):
        claim = f"{a} minus {b} is {lead} in final return, which may be luck"
        return f"On {row.environment}, {claim}. {wording.NONE_OF_RETURNS}"
    claim = f"{a} and {b} show no clear difference in final return"
    if is_clear(row):
        claim = f"{a} has a {'higher' if row.low > 0 else 'lower'} final return than {b}"
    return f"On {row.environment}, {claim}: {lead}, {_chance(a, b, row.p_better)}."


def _chance(a: str, b: str, probability: float) -> str:
    chance = wording.chance(probability)
    return f"P({a} beats {b}) = {chance}" if chance[0].isdigit() else f"P({a} beats {b}) {chance}"


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]

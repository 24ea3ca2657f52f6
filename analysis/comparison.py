"""Compares agents run by run, with a hierarchical model."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from . import logs
from .models import final_returns, hierarchy, nuts, pairing, ranking
from .reading.logged_run import Run
from .scoring.suite import EXPERIMENTS, TAGS
from .text import conclusions, coverages, wording

__all__ = ["Comparison", "compare"]

_MAX_AGENTS = 64
_CHANGE = ("agent", "hyperparameter", "value", "baseline_value")
_MEASURES = ("tag", "effect", "low", "high", "p_better", "ids", "r_hat", "ess")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as its sentences."""

    effects: pd.DataFrame
    hyperparameters: pd.DataFrame
    prob: float
    divergences: int
    _notes: list[str]
    warnings: list[str]
    returns: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    ranking: pd.DataFrame = dataclasses.field(default_factory=lambda: _ranking([]))
    _logs: logs.Logs = dataclasses.field(default_factory=lambda: logs.Logs((), ()))

    @property
    def sentences(self) -> list[str]:
        parts = conclusions.on_best, conclusions.on_effects, conclusions.on_returns
        return [*(sentence for part in parts for sentence in part(self)), *self._notes]

    def __repr__(self) -> str:
        return "\n".join(self.sentences)


class _IncomparableError(ValueError):
    pass


def compare(
    folders: logs._Source,
    *,
    prob: float = 0.95,
    seed: int = 0,
    chains: int = 4,
    draws: int = 400,
    warmup: int = 200,
) -> Comparison:
    """Estimates each agent's lead over each other one.

    On bsuite's ids that is in score per run, overall and by tag. Elsewhere it is in final return.
    """
    nuts.check_prob(prob)
    sampler, loaded = nuts.Sampler(seed, chains, draws, warmup), logs.load(folders)
    others, notes = pairing.on_equal_terms(logs.Logs((), loaded.warnings, loaded._others))
    returns, left_out = final_returns.compare(others._others, prob, seed)
    notes += left_out
    try:
        result = _on_ids(loaded._only(extra=False), prob, sampler)
    except _IncomparableError as error:
        if returns.empty and loaded._others and not loaded._runs:
            problem = "No two agents have finished runs of one length on the same environment."
            raise _IncomparableError(" ".join([problem, *notes])) from None
        if returns.empty:
            raise
        effects = pd.DataFrame(columns=["agent", "baseline", *_MEASURES])
        result = Comparison(effects, pd.DataFrame(columns=[*_CHANGE, *_MEASURES]), prob, 0, [], [])
        notes += [f"On bsuite's ids: {error}"] * bool(loaded._runs)
    if not returns.empty:
        shares = [run.final_share for run in others._others if run.status != "short"]
        notes[:0] = wording.on_returns(shares), conclusions.on_intervals_of_returns(prob)
    compared = [x for table in (result.effects, returns) for x in (*table.agent, *table.baseline)]
    if marked := [title for x in dict.fromkeys(compared) if (title := loaded._title(x)) != x]:
        notes += [f"Marked: {'; '.join(marked)}.", *coverages.on_marks(loaded, compared)]
    ranks = final_returns.rank(
        others._others, returns, pairing.settings_by_agent(others), prob, seed
    )
    return dataclasses.replace(
        result,
        effects=loaded._marked(result.effects),
        returns=loaded._marked(returns),
        ranking=loaded._marked(_ranking([*result.ranking.to_dict("records"), *ranks])),
        _logs=loaded,
        _notes=list(dict.fromkeys(result._notes + notes)),
    )


def _ranking(rows: Iterable[Any]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=ranking.COLUMNS)


def _on_ids(loaded: logs.Logs, prob: float, sampler: nuts.Sampler) -> Comparison:
    if not loaded._runs:
        raise _IncomparableError(
            "A comparison takes bsuite's experiments, and these are all extra."
        )
    loaded, notes = pairing.on_equal_terms(loaded)
    agents = loaded._agents
    if not 2 <= len(agents) <= _MAX_AGENTS:
        raise _IncomparableError(
            f"A comparison takes from 2 to {_MAX_AGENTS} agents, and these logs have "
            f"{len(agents)}. {' '.join(notes) or 'To compare two seeds, name the folder of each.'}"
        )
    runs, unlike = pairing.paired(loaded._runs)
    notes += unlike
    if not runs:
        raise _IncomparableError(
            "No two agents have scored runs of the same id and length, so there is nothing to pair."
        )
    leads = _Leads(runs, agents, sampler)

    effects = pd.DataFrame(
        [
            {"agent": a, "baseline": b, **row}
            for a, b in itertools.combinations(agents, 2)
            for row in leads.summarise([(a, b)], prob)
        ],
        columns=["agent", "baseline", *_MEASURES],
    )
    hyperparameters = pd.DataFrame(
        [
            change | row
            for change, pairs in pairing.grid(loaded)
            for row in leads.summarise(pairs, prob)
        ],
        columns=[*_CHANGE, *_MEASURES],
    )
    counts = collections.Counter((run.agent, run.bsuite_id) for run in runs)
    seeds = {agent: [n for (owner, _), n in counts.items() if owner == agent] for agent in agents}
    if unpaired := [agent for agent in agents if not seeds[agent]]:
        notes.append(f"Not compared, for want of runs to pair: {', '.join(unpaired)}.")
    typical = {agent: statistics.median_low(each) for agent, each in seeds.items() if each}
    notes[:0] = conclusions.on_intervals(typical, prob)
    doubts = nuts.judge(effects, leads.divergences)
    overall, grids = effects[effects.tag == "overall"], pairing.settings_by_agent(loaded)
    ranks = _ranking(ranking.rank(ranking.BSUITE, overall, leads.overall, grids, prob))
    ranks[["low", "high"]] = ranks[["low", "high"]].clip(-1, 1)
    return Comparison(
        effects, hyperparameters, prob, leads.divergences, notes, doubts, ranking=ranks
    )


class _Leads:
    """The posterior of one agent's lead over another, in each experiment."""

    def __init__(self, runs: Sequence[Run], agents: list[str], sampler: nuts.Sampler) -> None:
        self._agents = agents
        self._ids = {
            agent: {run.bsuite_id for run in runs if run.agent == agent} for agent in agents
        }
        self._runs = collections.Counter((run.agent, run.experiment.name) for run in runs)
        results, self._experiments = pairing.tabulate(runs, agents)
        self._lead, self.divergences = hierarchy.fit(results, sampler)

    def summarise(self, pairs: list[tuple[str, str]], prob: float) -> Iterator[dict[str, Any]]:
        """Yields the mean lead within these pairs, overall and for each tag that they share."""
        leads, ids = collections.defaultdict(list), set()
        for a, b in pairs:
            ids |= self._ids[a] & self._ids[b]
            for name, lead in self._by_experiment(a, b).items():
                leads[name].append(lead)
        for tag in ("overall", *TAGS):
            if names := [name for name in leads if tag in ("overall", *EXPERIMENTS[name].tags)]:
                draws = np.mean([np.mean(leads[n], 0) for n in names], 0)
                row = nuts.summarise(self._widened(draws, pairs, names), prob)
                row |= {"effect": row["mean"], "p_better": row["p_positive"]}
                row |= {key: min(max(row[key], -1.0), 1.0) for key in ("effect", "low", "high")}
                count = sum(len(ids.intersection(EXPERIMENTS[name].ids)) for name in names)
                yield {"tag": tag, "ids": count, **row}

    def overall(self, a: str, b: str) -> np.ndarray:
        leads = self._by_experiment(a, b)
        return self._widened(np.mean([*leads.values()], axis=0), [(a, b)], [*leads]).ravel()

    def _widened(
        self, draws: np.ndarray, pairs: list[tuple[str, str]], experiments: list[str]
    ) -> np.ndarray:
        """Stretches them until a 95% interval reaches further by the weight of one run.

        A few runs can hide that scores are skewed, or that some runs learn nothing.
        """
        runs = min(
            sum(self._runs[agent, name] for agent in side for name in experiments)
            for side in map(set, zip(*pairs, strict=True))
        )
        reach = max(1.96 * draws.std(), 1e-12)  # A chain may be stuck.
        return draws.mean() + (1 + 1 / runs / reach) * (draws - draws.mean())

    def _by_experiment(self, a: str, b: str) -> dict[str, np.ndarray]:
        """Returns draws [chains, draws] of a's lead in each experiment where they share an id."""
        shared = {bsuite_id.partition("/")[0] for bsuite_id in self._ids[a] & self._ids[b]}
        lead = self._lead(self._agents.index(a), self._agents.index(b))
        return {name: lead[..., n] for n, name in enumerate(self._experiments) if name in shared}

"""Compares agents: on bsuite's ids with a hierarchical model, and elsewhere by final returns."""

import collections
import functools
import itertools
import json
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from . import conclusions, intervals, logs, suite, wording
from .conclusions import CHANGE, Comparison
from .discovery import natural, printable
from .models import hierarchy, nuts, ranking
from .runs import BSUITE, OTHER, Run, grouped

__all__ = ["Comparison", "compare"]

_MAX_AGENTS = 64
_DRAWS_TO_RANK = 10_000
_EFFECT = ["effect", "low", "high", "p_better"]
_BY_TAG = ["tag", *_EFFECT, "ids", "r_hat", "ess"]
_COLUMNS = {
    "effects": ["agent", "baseline", *_BY_TAG],
    "hyperparameters": [*CHANGE, *_BY_TAG],
    "returns": ["agent", "baseline", "environment", *_EFFECT, "seeds"],
    "ranking": ranking.COLUMNS,
}
_Rows = list[dict[str, Any]]


class IncomparableError(ValueError):
    """The logs are sound, but have no two agents that can be set side by side."""


def compare(
    folders: logs.Source,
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
    found: dict[str, _Rows] = {name: [] for name in _COLUMNS}
    notes: list[str] = []
    episodes: dict[str, int] = {}
    divergences = 0
    found["returns"], ranks_by_return, on_returns = _by_returns(loaded, prob, seed)
    try:
        runs, episodes, notes = _on_ids(loaded, prob)
    except IncomparableError as error:
        has_ids = (loaded.runs.kind != OTHER).any()
        if has_ids and not found["returns"]:
            raise
        if has_ids:
            on_returns.append(f"On bsuite's ids: {error}")
        elif not found["returns"]:
            problem = "No two agents have finished runs of one length on the same environment."
            raise IncomparableError(" ".join([problem, *on_returns])) from None
    else:
        leads = hierarchy.Leads(runs, _on_equal_terms(loaded, BSUITE)[0], sampler)
        found |= _by_scores(loaded, leads, prob)
        divergences = leads.divergences
    found["ranking"] += ranks_by_return
    notes += on_returns

    pairs = found["effects"] + found["returns"]
    compared = dict.fromkeys(row[side] for side in ("agent", "baseline") for row in pairs)
    if marked := [wording.title(loaded, x) for x in compared if wording.on_marks(loaded, [x])]:
        notes += [f"Marked: {'; '.join(marked)}.", *wording.on_marks(loaded, compared)]
    frames = {name: pd.DataFrame(rows, columns=_COLUMNS[name]) for name, rows in found.items()}
    return Comparison(
        effects=logs.marked(loaded, frames["effects"]),
        hyperparameters=frames["hyperparameters"],
        returns=logs.marked(loaded, frames["returns"]),
        ranking=logs.marked(loaded, frames["ranking"]),
        episodes=episodes,
        prob=prob,
        divergences=divergences,
        notes=list(dict.fromkeys(notes)),
        warnings=nuts.judge(frames["effects"], divergences) if found["effects"] else [],
        logs=loaded,
    )


def _on_equal_terms(loaded: logs.Logs, kind: str) -> tuple[list[str], list[str]]:
    """Returns the agents to compare, and a note. Privileged ones meet only each other."""
    agents = loaded.agents(kind)
    privileged = [agent for agent in agents if loaded.marks[agent].privileged]
    if not privileged:
        return agents, []
    if privileged == agents:
        return agents, ["All of these agents are privileged: they read the simulator's true state."]
    ordinary = [agent for agent in agents if agent not in privileged]
    return ordinary, [f"Left out as privileged: {', '.join(privileged)}."]


def _on_ids(loaded: logs.Logs, prob: float) -> tuple[list[Run], dict[str, int], list[str]]:
    """Returns what `paired` does, with all the notes on a comparison of those runs."""
    agents, notes = _on_equal_terms(loaded, BSUITE)
    if not agents:
        raise IncomparableError("A comparison takes bsuite's experiments, and these are all extra.")
    if not 2 <= len(agents) <= _MAX_AGENTS:
        raise IncomparableError(
            f"A comparison takes from 2 to {_MAX_AGENTS} agents, and these logs have "
            f"{len(agents)}. {' '.join(notes) or 'To compare two seeds, name the folder of each.'}"
        )
    runs, episodes, on_pairs = paired([run for run in loaded.rows(BSUITE) if run.agent in agents])
    if not runs:
        problem = "No two agents have scored runs of the same id, so there is nothing to pair."
        raise IncomparableError(" ".join([problem, *on_pairs]))
    seeds = {
        agent: statistics.median_low(map(len, grouped(own, "bsuite_id").values()))
        for agent, own in grouped(runs, "agent").items()
    }
    if unpaired := [agent for agent in agents if agent not in seeds]:
        on_pairs.append(f"Not compared, for want of runs to pair: {', '.join(unpaired)}.")
    return runs, episodes, conclusions.on_intervals(seeds, prob) + notes + on_pairs


def paired(runs: Sequence[Run]) -> tuple[list[Run], dict[str, int], list[str]]:
    """Returns the runs that can meet another agent's, each scored on the episodes that they share.

    With them come `Comparison.episodes`, and sentences on the runs that are left out or flawed.
    """
    kept, episodes = [], {}
    scored = [run for run in runs if _has_score(run)]
    for bsuite_id, group in grouped(scored, "bsuite_id").items():
        alike, last = _on_the_same_episodes(group)
        if len(grouped(alike, "agent")) > 1:
            kept += alike
            if last < suite.of(bsuite_id).budget:
                episodes[bsuite_id] = last
    counts = {
        "Runs left out for being too short for a score": len(runs) - len(scored),
        "Runs left out as no other agent has a run of the same id and episodes": (
            len(scored) - len(kept)
        ),
        "Runs compared as far as they came, though they failed": sum(
            run.status == "failed" for run in kept
        ),
    }
    return kept, episodes, [f"{text}: {count:,}." for text, count in counts.items() if count]


def _on_the_same_episodes(runs: Sequence[Run]) -> tuple[list[Run], int]:
    """Cuts the runs of an id to the shortest, and returns them with the last episode that counts.

    An interrupted run shortens the others only if there would otherwise be no pair.
    """
    uninterrupted = [x for x in runs if x.completed or x.status == "failed" or not x.record]
    deciding = uninterrupted if len(grouped(uninterrupted, "agent")) > 1 else runs
    last = min(run.budget.episodes for run in deciding)
    runs = [run for run in runs if run.budget.episodes >= last]
    if all(run.budget.episodes == last for run in runs):
        return runs, last

    # Totals are known only at a log's rows. A run that failed or was decided may end earlier.
    logged = [set(run.log["episode"]) for run in runs if run.episodes >= last]
    shared = set.intersection(*logged) if logged else {last}
    last = int(max((episode for episode in shared if episode <= last), default=0))
    rule, cut = suite.of(runs[0].bsuite_id).rule, []
    for run in runs:
        if run.log["episode"][0] <= last:
            cut.append(run._replace(score=rule.score([run.played.until(last)])))
    return [run for run in cut if _has_score(run)], last


def _has_score(run: Run) -> bool:
    """One that failed before it had a score counts as 0, or its agent would be flattered."""
    return run.status == "failed" or not math.isnan(run.score)


def _by_scores(loaded: logs.Logs, leads: hierarchy.Leads, prob: float) -> dict[str, _Rows]:
    settings = _settings(loaded, leads.agents)
    effects = [
        {"agent": a, "baseline": b, **row}
        for a, b in itertools.combinations(leads.agents, 2)
        for row in leads.summarise([(a, b)], prob)
    ]
    hyperparameters = [
        change | row
        for change, pairs in changes(loaded, leads.agents)
        for row in leads.summarise(pairs, prob)
    ]
    overall = pd.DataFrame([row for row in effects if row["tag"] == "overall"])
    ranks = list(ranking.rank(ranking.BSUITE, overall, leads.overall, _grids(settings), prob))
    for row in ranks:
        row["low"], row["high"] = np.clip([row["low"], row["high"]], -1, 1)
    return {"effects": effects, "hyperparameters": hyperparameters, "ranking": ranks}


def _by_returns(loaded: logs.Logs, prob: float, seed: int) -> tuple[_Rows, _Rows, list[str]]:
    """Returns the pairs and the ranking on each environment that is no id, and notes on them."""
    agents, notes = _on_equal_terms(loaded, OTHER)
    runs = [run for run in loaded.rows(OTHER) if run.agent in agents]
    ended = [run for run in runs if run.status != "short"]  # Failed runs count against an agent.
    if len(ended) < len(runs):
        notes.append(f"Runs without a final return, as they are short: {len(runs) - len(ended):,}.")
    if failed := sum(run.status == "failed" for run in runs):
        notes.append(f"Final returns taken where a run failed: {failed:,}.")
    pairs: _Rows = []
    ranks: _Rows = []
    grids = _grids(_settings(loaded, agents))
    for name, group in grouped(ended, "bsuite_id").items():
        by_agent, own, unlike = grouped(group, "agent"), [], []
        finals = {agent: np.array([x.final_return for x in by_agent[agent]]) for agent in by_agent}
        for a, b in itertools.combinations(by_agent, 2):
            if len({run.budget for run in by_agent[a] + by_agent[b]}) > 1:
                unlike.append(f"{a} and {b}")
            else:
                lead = intervals.of_difference(finals[a], finals[b], prob, seed)
                own.append({"agent": a, "baseline": b, "environment": name, **lead})
        if unlike:
            notes.append(f"Not compared on {name}, as their budgets differ: {'; '.join(unlike)}.")
        if own:
            pairs += own
            leads = functools.partial(_lead_in_return, finals, seed)
            ranks += ranking.rank(name, pd.DataFrame(own), leads, grids, prob)
    if pairs:
        cover = "intervals cover the variation between seeds, and each stands alone."
        notes[:0] = wording.on_returns(ended), f"The returns' {conclusions.percent(prob)} {cover}"
    return pairs, ranks, notes


def _lead_in_return(finals: dict[str, np.ndarray], seed: int, a: str, b: str) -> np.ndarray:
    """Returns draws of it. An agent has the same luck against each of its rivals."""
    seeds = [(seed, list(finals).index(agent)) for agent in (a, b)]
    errors = intervals.errors_of_difference(finals[a], finals[b], _DRAWS_TO_RANK, seeds)
    return finals[a].mean() - finals[b].mean() + errors


def _settings(loaded: logs.Logs, agents: Sequence[str]) -> dict[str, dict[str, str]]:
    """Returns, as text, the recorded name, code and settings of those that have a record."""
    found: dict[str, dict[str, str]] = {}
    for agent, record in zip(loaded.runs.agent, loaded.runs.record, strict=True):
        if record and agent in agents and agent not in found:
            values = {"agent": record["agent"], "code digest": record.get("code")}
            values |= {key: record[key] for key in ["perturbation"] if key in record}
            found[agent] = {
                key: printable(value if isinstance(value, str) else json.dumps(value))
                for key, value in (values | record["hyperparameters"]).items()
            }
    return found


def _grids(settings: dict[str, dict[str, str]]) -> dict[str, list[str]]:
    """Maps each name in the records that was run with several settings to those agents."""
    agents, variants = collections.defaultdict(list), collections.defaultdict(set)
    for agent, values in settings.items():
        agents[values["agent"]].append(agent)
        variants[values["agent"]].add(frozenset((values | {"code digest": ""}).items()))
    return {name: group for name, group in agents.items() if len(variants[name]) > 1}


def changes(
    loaded: logs.Logs, agents: Sequence[str]
) -> Iterator[tuple[dict[str, str], list[tuple[str, str]]]]:
    """Yields each change of a hyperparameter from its lowest value, with the pairs that show it."""
    settings, pairs = _settings(loaded, agents), collections.defaultdict(list)
    marks = {agent: ("int8" in x.pixels, x.faults) for agent, x in loaded.marks.items()}
    for (a, ours), (b, theirs) in itertools.permutations(settings.items(), 2):
        if ours.keys() == theirs.keys() and marks[a] == marks[b]:
            differing = [key for key in ours if ours[key] != theirs[key]]
            if len(differing) == 1 and differing[0] not in ("agent", "code digest"):
                (key,) = differing
                pairs[ours["agent"], key, ours[key], theirs[key]].append((a, b))
    for change in sorted(pairs, key=lambda parts: list(map(natural, parts))):
        lowest = min((other[3] for other in pairs if other[:2] == change[:2]), key=natural)
        if change[3] == lowest:
            yield dict(zip(CHANGE, change, strict=True)), pairs[change]

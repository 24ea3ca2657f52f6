"""Chooses the runs that can be set side by side, and the agents that differ in one setting."""

import collections
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..logs import Logs
from ..reading import discovery
from ..reading.logged_run import Run
from ..scoring.suite import EXPERIMENTS
from .hierarchy import Results


def on_equal_terms(loaded: Logs) -> tuple[Logs, list[str]]:
    """Leaves out privileged agents, with a sentence that says so, unless there are no others."""
    if not (privileged := loaded._privileged):
        return loaded, []
    parts: Any = loaded._runs, loaded._others
    runs, others = ([run for run in part if run.agent not in privileged] for part in parts)
    if runs or others:
        return Logs(runs, loaded.warnings, others), [
            f"Left out as privileged: {', '.join(privileged)}."
        ]
    return loaded, ["All of these agents are privileged: they read the simulator's true state."]


def paired(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Returns the runs that have a like run of another agent, and a sentence on each other kind."""
    by_id = collections.defaultdict(list)
    left_out: collections.Counter[str] = collections.Counter()
    for run in runs:
        if math.isnan(run.score) and not run.failed:
            left_out["too short for a score"] += 1
        else:
            by_id[run.bsuite_id].append(run)
    kept: list[Run] = []
    for group in by_id.values():
        # The greatest length that two agents reached. Unequal lengths would be unfair.
        lengths = collections.Counter(size for size, _ in {(r.planned, r.agent) for r in group})
        if shared := [size for size, agents in lengths.items() if agents > 1]:
            alike = [run for run in group if run.planned == max(shared)]
            kept += alike
            left_out["of another length than the others on their id"] += len(group) - len(alike)
        else:
            left_out["without another agent's run of the same id and length"] += len(group)
    notes = [
        f"Runs left out for being {why}: {count:,}." for why, count in left_out.items() if count
    ]
    if failed := sum(run.failed for run in kept):
        notes.append(f"Runs compared as far as they came, though they failed: {failed:,}.")
    if short := sum(run.status == "short" for run in kept):
        notes.append(f"Runs compared though short of the episode budget: {short:,}.")
    return kept, notes


def tabulate(runs: Sequence[Run], agents: Sequence[str]) -> tuple[Results, list[str]]:
    """Returns the runs' scores as an array, and the names of its experiments."""

    def places(values: Any) -> dict[Any, int]:
        return {value: place for place, value in enumerate(sorted(set(values)))}

    ids, names = places(r.bsuite_id for r in runs), places(r.experiment.name for r in runs)
    seeds = {agent: places(r.seed for r in runs if r.agent == agent) for agent in agents}
    scores = np.full((len(agents), max(map(len, seeds.values())), len(ids)), np.nan)
    for run in runs:
        place = agents.index(run.agent), seeds[run.agent][run.seed], ids[run.bsuite_id]
        scores[place] = np.nan_to_num(run.score)  # It failed before it had a score.
    experiment = np.array([names[bsuite_id.partition("/")[0]] for bsuite_id in ids])
    solved_or_not = np.array([EXPERIMENTS[name].rule.solved_or_not for name in names])
    return Results(scores, experiment, solved_or_not), list(names)


def grid(loaded: Logs) -> Iterator[tuple[dict[str, str], list[tuple[str, str]]]]:
    """Yields each change of a hyperparameter from its lowest value, with the pairs that show it."""
    settings = {agent: loaded._settings(agent) for agent in loaded._agents}
    texts = {
        agent: {key: _text(value) for key, value in values.items()}
        for agent, values in settings.items()
    }
    marks = {x: ("int8" in loaded._pixels.get(x, ""), loaded._superseded.get(x)) for x in texts}
    changes = collections.defaultdict(list)
    for a, b in itertools.permutations(texts, 2):
        if texts[a].keys() == texts[b].keys() and marks[a] == marks[b]:
            differing = [key for key in texts[a] if texts[a][key] != texts[b][key]]
            if len(differing) == 1 and (key := differing[0]) not in ("agent", "code digest"):
                changes[texts[a]["agent"], key, texts[a][key], texts[b][key]].append((a, b))
    for change in sorted(changes, key=lambda parts: list(map(discovery.natural, parts))):
        lowest = min((c[3] for c in changes if c[:2] == change[:2]), key=discovery.natural)
        if change[3] == lowest:
            names = "agent", "hyperparameter", "value", "baseline_value"
            yield dict(zip(names, change, strict=True)), changes[change]


def settings_by_agent(loaded: Logs) -> dict[str, list[str]]:
    """Maps each name in the records that was run with several settings to those agents."""
    groups: dict[str, dict[str, dict[str, Any]]] = collections.defaultdict(dict)
    for agent in dict.fromkeys(run.agent for run in loaded._all):
        if settings := loaded._settings(agent):
            groups[_text(settings["agent"])][agent] = settings | {"code digest": None}
    return {
        name: list(group)
        for name, group in groups.items()
        if len({json.dumps(settings, sort_keys=True) for settings in group.values()}) > 1
    }


def _text(value: Any) -> str:
    return discovery.printable(value if isinstance(value, str) else json.dumps(value))

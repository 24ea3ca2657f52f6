"""Decides whether one agent's lead in a row of a table is clear enough for bold."""

import collections
import math
from collections.abc import Collection

import pandas as pd

from ...formats import records
from ...formats.log_rows import Budget
from .. import logs
from ..logs import Logs
from ..reading.logged_run import OtherRun, Run

RULE = (
    "The best is in bold only where its interval overlaps no other agent's, and all had the same "
    "tasks and budgets."
)


def leader(loaded: Logs, results: pd.DataFrame, tasks: Collection[str]) -> str | None:
    """Returns the agent whose interval lies above all others, if the contest was fair.

    `results` has `agent`, `low` and `high`, from these experiments or environments.
    """
    ordinary = results[~results.agent.isin(loaded._privileged)]
    ranked = results if ordinary.empty else ordinary
    if len(ranked) < 2 or ranked.low.isna().any():
        return None
    best, *rest = ranked.sort_values("low", ascending=False).itertuples()
    # Equal scores without spread can differ in their last bits.
    clear = all(best.low > other.high and not math.isclose(best.low, other.high) for other in rest)
    return best.agent if clear and _ran_alike(loaded, set(ranked.agent), tasks) else None


def _ran_alike(loaded: Logs, agents: Collection[str], tasks: Collection[str]) -> bool:
    """Says whether all have the same tasks, and each seed of a task the same work."""
    work = collections.defaultdict(set)
    for run in loaded._all:
        task = run.experiment.name if isinstance(run, Run) else run.bsuite_id
        if run.agent in agents and task in tasks:
            if run.status == "failed":
                return False
            seen = run.record.get("perturbation"), logs._pixels(run)
            work[task, run.agent, run.seed].add((run.bsuite_id, _length(run), str(seen)))
    found = {task for task, _, _ in work}
    everywhere = len({(task, agent) for task, agent, _ in work}) == len(found) * len(agents)
    return everywhere and len({frozenset(runs) for runs in work.values()}) == len(found)


def _length(run: Run | OtherRun) -> Budget:
    """Returns the budget of a run that spent it, and how far any other came."""
    if isinstance(run, OtherRun):
        return run.budget if run.status == "finished" else Budget(int(run.log["episode"][-1]))
    if "num_steps" in run.record and run.record["status"] == "finished":
        return records.budget(run.record)
    return Budget(run.planned)

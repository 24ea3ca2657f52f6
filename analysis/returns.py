"""Returns on environments that are no bsuite ids. Each function takes what `logs.load` does."""

from typing import Any

import numpy as np
import pandas as pd

from . import discovery, intervals, logs
from .runs import OTHER, Run, grouped

__all__ = ["by_environment", "by_run", "curves"]

_SPANS = 40
_OF_A_RUN = ("seed", "mean_return", "final_return", "final_share", "steps", "episodes", "status")


def by_run(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent, environment and seed, with its mean and final return."""
    loaded = logs.load(folders)
    rows = [
        {"agent": agent, "environment": name}
        | {column: getattr(run, column) for column in _OF_A_RUN}
        | {"path": str(run.path), "error": run.record.get("error")}
        for (name, agent), runs in _cells(loaded).items()
        for run in runs
    ]
    return logs.marked(loaded, pd.DataFrame(rows))


def by_environment(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent and environment: means over seeds, with 95% intervals."""
    loaded, rows = logs.load(folders), []
    for (name, agent), runs in _cells(loaded).items():
        row: dict[str, Any] = {"agent": agent, "environment": name}
        for kind in ("mean", "final"):
            values = np.array([getattr(run, f"{kind}_return") for run in runs])
            mean, low, high = intervals.of_mean(values)
            row |= {f"{kind}_return": mean, f"{kind}_low": low, f"{kind}_high": high}
        statuses, budgets = [run.status for run in runs], {run.budget for run in runs}
        row |= {"seeds": len(runs), "steps": round(np.mean([run.steps for run in runs]))}
        row |= {"runs_short": statuses.count("short"), "runs_failed": statuses.count("failed")}
        rows.append(row | {"finished": len(budgets) == 1 and set(statuses) == {"finished"}})
    return logs.marked(loaded, pd.DataFrame(rows))


def curves(folders: logs.Source) -> pd.DataFrame:
    """Returns the return against steps: for 40 spans, the mean over seeds with a 95% interval.

    A curve ends with its shortest run.
    """
    loaded, rows = logs.load(folders), []
    for (name, agent), runs in _cells(loaded).items():
        edges = np.linspace(0, min(run.steps for run in runs), _SPANS + 1)
        means = [_gains(x, "total_return", edges) / _gains(x, "episode", edges) for x in runs]
        for steps, values in zip(edges[1:], np.transpose(means), strict=True):
            mean, low, high = intervals.of_mean(values)
            where = {"agent": agent, "environment": name, "steps": steps}
            rows.append(where | {"mean_return": mean, "low": low, "high": high, "seeds": len(runs)})
    return logs.marked(loaded, pd.DataFrame(rows))


def _gains(run: Run, column: str, edges: np.ndarray) -> np.ndarray:
    """Returns what a total gains in each span. Between two rows, it is taken to grow evenly."""
    return np.diff(np.interp(edges, [0, *run.log["steps"]], [0, *run.log[column]]))


def _cells(loaded: logs.Logs) -> dict[tuple[str, str], list[Run]]:
    """Returns the runs of each environment and agent."""
    runs = sorted(loaded.rows(OTHER), key=lambda run: discovery.natural(run.bsuite_id))
    if not runs:
        raise ValueError("These logs are all of bsuite's ids, and so scored. See analysis.scores.")
    return grouped(runs, "bsuite_id", "agent")

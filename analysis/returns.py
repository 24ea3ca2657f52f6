"""Returns on environments that are no bsuite ids. Each function takes what `logs.load` does."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from . import intervals, logs
from .reading import discovery
from .reading.logged_run import OtherRun

__all__ = ["by_environment", "by_run", "curves"]

_BINS = 40


def by_run(folders: logs._Source) -> pd.DataFrame:
    """Returns a row for each agent, environment and seed, with its mean and final return."""
    loaded = logs.load(folders)
    rows = [
        {"agent": agent, "environment": name, "seed": run.seed}
        | {"mean_return": run.mean_return, "final_return": run.final_return}
        | {"final_share": run.final_share}
        | {"steps": int(run.log["steps"][-1]), "episodes": int(run.log["episode"][-1])}
        | {"status": run.status, "path": str(run.path), "error": run.record.get("error")}
        for (name, agent), runs in _cells(loaded).items()
        for run in runs
    ]
    return loaded._marked(pd.DataFrame(rows))


def by_environment(folders: logs._Source) -> pd.DataFrame:
    """Returns a row for each agent and environment: means over seeds, with 95% intervals."""
    loaded, rows = logs.load(folders), []
    for (name, agent), runs in _cells(loaded).items():
        row: dict[str, Any] = {"agent": agent, "environment": name}
        for kind in ("mean", "final"):
            values = np.array([getattr(run, f"{kind}_return") for run in runs])
            row |= zip(
                (f"{kind}_return", f"{kind}_low", f"{kind}_high"),
                intervals.of_mean(values),
                strict=True,
            )
        statuses = collections.Counter(run.status for run in runs)
        row |= {"seeds": len(runs), "steps": round(np.mean([run.log["steps"][-1] for run in runs]))}
        row |= {"runs_short": statuses["short"], "runs_failed": statuses["failed"]}
        alike = len({run.budget for run in runs}) == 1
        rows.append(row | {"finished": alike and statuses["finished"] == len(runs)})
    return loaded._marked(pd.DataFrame(rows))


def curves(folders: logs._Source) -> pd.DataFrame:
    """Returns the return against steps: for 40 spans, the mean over seeds with a 95% interval.

    A curve ends with its shortest run.
    """
    loaded, rows = logs.load(folders), []
    for (name, agent), runs in _cells(loaded).items():
        edges = np.linspace(0, min(run.log["steps"][-1] for run in runs), _BINS + 1)
        for steps, values in zip(edges[1:], _mean_returns(runs, edges).T, strict=True):
            mean, low, high = intervals.of_mean(values)
            where = {"agent": agent, "environment": name, "steps": steps}
            rows.append(where | {"mean_return": mean, "low": low, "high": high, "seeds": len(runs)})
    return loaded._marked(pd.DataFrame(rows))


def _mean_returns(runs: Sequence[OtherRun], edges: np.ndarray) -> np.ndarray:
    """Returns [run, span]. Between two rows of a log, totals are taken to grow evenly."""

    def gained(run: OtherRun, column: str) -> np.ndarray:
        return np.diff(np.interp(edges, [0, *run.log["steps"]], [0, *run.log[column]]))

    return np.array([gained(run, "total_return") / gained(run, "episode") for run in runs])


def _cells(loaded: logs.Logs) -> dict[tuple[str, str], list[OtherRun]]:
    """Returns the runs of each environment and agent."""
    if not loaded._others:
        raise ValueError(
            "These logs are all of bsuite's ids, which have scores. See analysis.scores."
        )
    cells = collections.defaultdict(list)
    for run in sorted(loaded._others, key=lambda run: discovery.natural(run.bsuite_id)):
        cells[run.bsuite_id, run.agent].append(run)
    return cells

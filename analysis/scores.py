"""bsuite's official scores as DataFrames. Each function takes what `logs.load` takes or gives."""

import collections
import math
import statistics
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from . import intervals, logs, suite
from .runs import BSUITE, EXTRA, OTHER, Run, grouped
from .suite import EXPERIMENTS, MEMBERS, TAGS, Experiment

__all__ = ["by_experiment", "by_extra", "by_run", "by_seed", "by_tag", "published"]

CREDIT = (
    'Hafner et al., "Mastering Diverse Domains through World Models" (DreamerV3), '
    "arXiv 2301.04104v2, Table 13"
)


def by_run(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent, seed and id, those without a log included."""
    rows, loaded = [], logs.load(folders)
    for agent, seed, experiment, runs in _cells(loaded, BSUITE):
        found = {run.bsuite_id: run for run in runs}
        for name in experiment.ids:
            row = {"agent": agent, "seed": seed, "experiment": experiment.name, "bsuite_id": name}
            row |= {"score": math.nan, "episodes": 0, "status": "missing"}
            row |= {"path": None, "error": None}
            if run := found.get(name):
                row |= {"score": run.score, "episodes": run.episodes, "status": run.status}
                row["path"] = str(run.path)
                row["error"] = run.record.get("error") if run.status == "failed" else None
            rows.append(row)
    return logs.marked(loaded, pd.DataFrame(rows))


def by_seed(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent, seed and experiment."""
    loaded = logs.load(folders)
    rows = [
        {"agent": agent, "seed": seed, "experiment": experiment.name}
        | {"score": _score(experiment, runs), **_coverage(experiment, runs, seeds=1)}
        for agent, seed, experiment, runs in _cells(loaded, BSUITE)
    ]
    return logs.marked(loaded, pd.DataFrame(rows))


def by_experiment(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent and experiment: the mean over seeds, with a 95% interval."""
    return _over_seeds(logs.load(folders), BSUITE)


def by_extra(folders: logs.Source) -> pd.DataFrame:
    """`by_experiment` for the extra experiments, which have no part in any other score."""
    return _over_seeds(logs.load(folders), EXTRA)


def by_tag(folders: logs.Source) -> pd.DataFrame:
    """Returns a row for each agent and each of the seven tags, `task_mean` and `category_mean`."""
    rows, loaded = [], logs.load(folders)
    for agent, frame in by_seed(loaded).groupby("agent", sort=False):
        table, runs = by_task(frame.rename(columns={"experiment": "task"}))
        independent = logs.is_independent(loaded, agent)
        # What each experiment adds to each tag and mean.
        weights = _with_tags(pd.DataFrame(np.eye(len(table)), columns=table.index))
        for tag, names in MEMBERS.items():
            inside = table.index.isin(names)
            own = table.to_numpy()[inside], runs[inside], weights[tag].to_numpy()[inside]
            row = {"agent": agent, "tag": tag, **_estimate(*own, independent)}
            row |= {"experiments_found": int(inside.sum()), "experiments_expected": len(names)}
            row["finished"] = bool(frame.finished[frame.experiment.isin(names)].all())
            rows.append(row)
    return logs.marked(loaded, pd.DataFrame(rows))


def published() -> pd.DataFrame:
    """Returns six agents' published scores by experiment, with their source. None was rerun."""
    table = published_table()[list(EXPERIMENTS)].rename_axis(index="agent", columns="experiment")
    return table.stack().rename("score").reset_index().assign(source=CREDIT)


def published_table() -> pd.DataFrame:
    """Returns a row for each agent, and a column for each experiment, tag and mean."""
    with resources.files(__package__).joinpath("published_scores.csv").open() as file:
        return _with_tags(pd.read_csv(file, index_col="experiment", comment="#").T)


def objective(folder: logs.Source) -> dict[int, float]:
    """Returns, for each of one agent's seeds, the number that tuning makes as large as it can.

    That is the mean score of its experiments or, off bsuite, its mean final return.
    """
    loaded, values = logs.load(folder), collections.defaultdict(list)
    for (seed, name), runs in grouped(loaded.rows(BSUITE, EXTRA), "seed", "experiment").items():
        experiment = suite.EVERY[name]
        values[seed].append(np.nan_to_num(experiment.score([run.played_so_far for run in runs])))
    for run in loaded.rows(OTHER):
        values[run.seed].append(run.final_return)
    return {seed: statistics.fmean(values[seed]) for seed in sorted(values)}


def by_task(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns one agent's scores [task, seed], and the fewest runs behind a score of each task."""
    scored = frame.dropna(subset="score")
    table = scored.pivot(index="task", columns="seed", values="score").astype(float)
    return table, scored.groupby("task").ids_found.min()[table.index].to_numpy(int)


def that_ran(frame: pd.DataFrame) -> pd.DataFrame:
    """Keeps the experiments that some agent has run, or the tags where one has a score."""
    key, found = ("tag", frame.seeds) if "tag" in frame else ("experiment", frame.ids_found)
    return frame[frame[key].isin(frame[key][found > 0])]


def _with_tags(table: pd.DataFrame) -> pd.DataFrame:
    """Adds to a column for each experiment one for each tag and mean. Gaps are passed over."""
    tags = pd.DataFrame({tag: table.filter(MEMBERS[tag]).mean(axis=1) for tag in TAGS})
    return table.join(tags).assign(task_mean=table.mean(axis=1), category_mean=tags.mean(axis=1))


def _cells(loaded: logs.Logs, kind: str) -> Iterator[tuple[str, int, Experiment, list[Run]]]:
    """Yields the runs of each agent, seed and experiment, even where there are none."""
    on_ids, agents = loaded.rows(BSUITE, EXTRA), loaded.agents(kind)
    if not on_ids:
        raise ValueError("These logs have no bsuite id, and so no score. See analysis.returns.")
    # A seed with only the other kind of experiment must not make this kind look partial.
    counted = [run for run in on_ids if run.kind == kind or run.agent not in agents]
    for (agent, seed), own in grouped(counted, "agent", "seed").items():
        runs = grouped(own, "experiment")
        for name, experiment in (EXPERIMENTS if kind == BSUITE else suite.EXTRA).items():
            yield agent, seed, experiment, runs.get(name, [])


def _over_seeds(loaded: logs.Logs, kind: str) -> pd.DataFrame:
    rows, cells = [], collections.defaultdict(list)
    for agent, _, experiment, runs in _cells(loaded, kind):
        cells[agent, experiment].append(runs)
    for (agent, experiment), seeds in cells.items():
        values = np.array([[_score(experiment, runs) for runs in seeds]])
        estimate = _estimate(values, min((len(runs) for runs in seeds if runs), default=0))
        coverage = _coverage(experiment, [run for runs in seeds for run in runs], len(seeds))
        rows.append({"agent": agent, "experiment": experiment.name, **estimate, **coverage})
    return logs.marked(loaded, pd.DataFrame(rows))


def _score(experiment: Experiment, runs: Sequence[Run]) -> float:
    return experiment.score([run.played for run in runs])


def _coverage(experiment: Experiment, runs: Sequence[Run], seeds: int) -> dict[str, Any]:
    missing = seeds * len(experiment.ids) - len(runs)
    return {
        "ids_found": len({run.bsuite_id for run in runs}),
        "ids_expected": len(experiment.ids),
        "runs_missing": missing,
        "runs_short": sum(run.status == "short" for run in runs),
        "runs_over": sum(run.episodes > experiment.budget for run in runs),
        "finished": not missing and all(run.is_whole for run in runs),
        "runs_failed": sum(run.status == "failed" for run in runs),
    }


def _estimate(
    scores: np.ndarray, runs: Any, weights: Any = None, independent: bool = True
) -> dict[str, Any]:
    """Takes what `intervals.of_score` does."""
    mean = low = high = math.nan
    if seeds := int((~np.isnan(scores)).any(axis=0).sum()):
        mean, low, high = intervals.of_score(scores, runs, weights, independent)
    return {"score": mean, "low": low, "high": high, "seeds": seeds}

"""bsuite's official scores as DataFrames. Each function takes what `logs.load` takes or gives."""

import collections
import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from . import intervals, logs
from .reading.logged_run import Run
from .scoring.suite import EVERY, EXPERIMENTS, EXTRA, TAGS, Experiment

__all__ = ["by_experiment", "by_extra", "by_run", "by_seed", "by_tag", "published"]

_CREDIT = (
    'Hafner et al., "Mastering Diverse Domains through World Models" (DreamerV3), '
    "arXiv 2301.04104v2, Table 13"
)


def by_run(folders: logs._Source) -> pd.DataFrame:
    """Returns a row for each agent, seed and id, those without a log included."""
    rows, loaded = [], logs.load(folders)
    for agent, seed, experiment, runs in _cells(loaded):
        found = {run.bsuite_id: run for run in runs}
        for bsuite_id in experiment.ids:
            row = {"score": math.nan, "episodes": 0, "status": "missing", "path": None}
            if run := found.get(bsuite_id):
                row = {"score": run.score, "episodes": run.episodes, "status": run.status}
                row["path"] = str(run.path)
            row["error"] = run.record.get("error") if run and run.failed else None
            where = {"agent": agent, "seed": seed, "experiment": experiment.name}
            rows.append({**where, "bsuite_id": bsuite_id, **row})
    return _frame(rows, loaded)


def by_seed(folders: logs._Source) -> pd.DataFrame:
    """Returns a row for each agent, seed and experiment."""
    loaded = logs.load(folders)
    rows = [
        {"agent": agent, "seed": seed, "experiment": experiment.name}
        | {"score": _score(experiment, runs), **_coverage(experiment, runs, seeds=1)}
        for agent, seed, experiment, runs in _cells(loaded)
    ]
    return _frame(rows, loaded)


def by_experiment(folders: logs._Source) -> pd.DataFrame:
    """Returns a row for each agent and experiment: the mean over seeds, with a 95% interval."""
    return _by_experiment(logs.load(folders), extra=False)


def by_extra(folders: logs._Source) -> pd.DataFrame:
    """`by_experiment` for the extra experiments, which have no part in any other score."""
    return _by_experiment(logs.load(folders), extra=True)


def _by_experiment(loaded: logs.Logs, extra: bool) -> pd.DataFrame:
    seeds = collections.defaultdict(list)
    for agent, _, experiment, runs in _cells(loaded, extra):
        seeds[agent, experiment.name].append(runs)
    rows = []
    for (agent, name), groups in seeds.items():
        experiment = EVERY[name]
        values = np.array([_score(experiment, runs) for runs in groups])
        coverage = _coverage(experiment, [run for runs in groups for run in runs], len(groups))
        estimate = _over_seeds(values[None], min(filter(None, map(len, groups)), default=0))
        rows.append({"agent": agent, "experiment": name, **estimate, **coverage})
    return _frame(rows, loaded)


def by_tag(folders: logs._Source) -> pd.DataFrame:
    """Returns a row for each agent and each of the seven tags, `task_mean` and `category_mean`."""
    rows, loaded = [], logs.load(folders)
    for agent, frame in by_seed(loaded).groupby("agent", sort=False):
        table, runs = _by_task(frame.rename(columns={"experiment": "task"}))
        # What each experiment adds to each tag and mean.
        weights = _summaries(pd.DataFrame(np.eye(len(table)), columns=table.index))
        for tag, names in _MEMBERS.items():
            inside = table.index.isin(names)
            own = table.to_numpy()[inside], runs[inside], weights[tag].to_numpy()[inside]
            row = _over_seeds(*own, loaded._independent(agent))
            row |= {"experiments_found": int(inside.sum()), "experiments_expected": len(names)}
            finished = bool(frame[frame.experiment.isin(names)].finished.all())
            rows.append({"agent": agent, "tag": tag, **row, "finished": finished})
    return _frame(rows, loaded)


def published() -> pd.DataFrame:
    """Returns six agents' published scores by experiment, with their source. None was rerun."""
    frame = _published().rename_axis(index="agent").stack().rename("score").reset_index()
    return frame.assign(source=_CREDIT)


def _published() -> pd.DataFrame:
    """Returns scores [agent, experiment]."""
    with resources.files(__package__).joinpath("published_scores.csv").open() as file:
        return pd.read_csv(file, index_col="experiment", comment="#").T[list(EXPERIMENTS)]


_MEMBERS = {tag: [name for name, e in EXPERIMENTS.items() if tag in e.tags] for tag in TAGS}
_MEMBERS |= {"task_mean": list(EXPERIMENTS), "category_mean": list(EXPERIMENTS)}


def _summaries(table: pd.DataFrame) -> pd.DataFrame:
    """Maps a column for each experiment to one for each tag and mean. Gaps are passed over."""
    tags = pd.DataFrame({tag: table.filter(_MEMBERS[tag]).mean(axis=1) for tag in TAGS})
    return tags.assign(task_mean=table.mean(axis=1), category_mean=tags.mean(axis=1))


def _by_task(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns one agent's scores [task, seed], and the fewest runs behind a score of each task."""
    scored = frame.dropna(subset="score")
    table = scored.pivot(index="task", columns="seed", values="score").astype(float)
    return table, scored.groupby("task").ids_found.min()[table.index].to_numpy(int)


def _frame(rows: list[dict[str, Any]], loaded: logs.Logs) -> pd.DataFrame:
    if not rows:
        raise ValueError("These logs have no bsuite id, and so no score. See analysis.returns.")
    return loaded._marked(pd.DataFrame(rows))


def _cells(
    loaded: logs.Logs, extra: bool = False
) -> Iterator[tuple[str, int, Experiment, list[Run]]]:
    """Yields the runs of each agent, seed and experiment, even where there are none."""
    seeds: dict[tuple[str, int], dict[str, list[Run]]] = {}
    agents = set(loaded._only(extra=extra)._agents)
    for run in loaded._runs:
        # A seed with only the other kind of experiment must not make this kind look partial.
        if run.experiment.extra == extra or run.agent not in agents:
            cell = seeds.setdefault((run.agent, run.seed), {})
            cell.setdefault(run.experiment.name, []).append(run)
    for (agent, seed), runs in seeds.items():
        for name, experiment in (EXTRA if extra else EXPERIMENTS).items():
            yield agent, seed, experiment, runs.get(name, [])


def _score(experiment: Experiment, runs: Sequence[Run]) -> float:
    return experiment.score([run.played for run in runs])


def _coverage(experiment: Experiment, runs: Sequence[Run], seeds: int) -> dict[str, Any]:
    missing = seeds * len(experiment.ids) - len(runs)
    statuses = collections.Counter(run.status for run in runs)
    return {
        "ids_found": len({run.bsuite_id for run in runs}),
        "ids_expected": len(experiment.ids),
        "runs_missing": missing,
        "runs_short": statuses["short"],
        "runs_over": sum(run.over for run in runs),
        "finished": not (missing or statuses["short"] or statuses["failed"]),
        "runs_failed": statuses["failed"],
    }


def _over_seeds(
    scores: np.ndarray, runs: Any, weights: Any = None, independent: bool = True
) -> dict[str, Any]:
    """Takes what `intervals.of_score` does."""
    mean = low = high = math.nan
    if seeds := int((~np.isnan(scores)).any(axis=0).sum()):
        mean, low, high = intervals.of_score(scores, runs, weights, independent)
    return {"score": mean, "low": low, "high": high, "seeds": seeds}

"""Tunes an agent's hyperparameters, and then tests the winner on seeds that played no part."""

import collections
import contextlib
import dataclasses
import functools
import math
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import intervals
from ..environments.tasks import Task
from ..formats import locks, run_config
from ..formats.tuning_files import FAILED, FINISHED, RUNNING, Trial
from .sweeps import dispatch, factory, layout, options, plan, pools, selection
from .sweeps.factory import Agent
from .sweeps.options import OF_TUNING, Request, Resources
from .tuning import findings, runner, space
from .tuning.findings import Tuning
from .tuning.search import HELD_OUT, Search, stored_keywords

__all__ = ["Tuning", "run"]

_STAGES = (0.25, 0.5, 1)


@options.as_keywords(OF_TUNING)
def run(
    bsuite_id: Any = None, agent: Agent | None = None, *, search: Mapping[str, Any], **keywords: Any
) -> Tuning:
    """Does what `bsuite-zoo tune` does with flags of these names.

    `search` maps each hyperparameter to a range, such as "0:0.2" or "log:1e-5:1e-1", or to a list.
    What is None is as in the tuning that the folder holds, or else has its flag's default.
    """
    given = options.given(keywords | {"agent": agent}, (*OF_TUNING, "agent"))
    how = Resources.among(given)
    if factory.listed(agent or plan.DEFAULT_AGENT)[1:]:
        raise ValueError("Tune one agent at a time. To be fair, give each as many trials.")
    root = Path(given.get("save_path") or _default_root(agent or plan.DEFAULT_AGENT)).expanduser()
    taken = {} if how.overwrite else _taken(stored_keywords(root), given)
    request = Request.among(given | taken | {"bsuite_id": bsuite_id})
    choosing, asked = request.all_seeds, options.Searching.among(given | taken)
    fresh = range(choosing.stop, choosing.stop + asked.held_out)
    found = factory.of(agent := factory.listed(request.agent or plan.DEFAULT_AGENT)[0])
    if estimated := asked.objective == "estimate":
        request, bsuite_id = _on_ids_of_estimate(request), "SWEEP"
    axes, tasks = space.of(search, found, request.hyperparameters or {}), selection.tasks(request)
    problem, defaults = runner.Problem(tasks, found, request), root / HELD_OUT / "defaults"
    # Refuses what is wrong before anything is written.
    plan.on_tasks(
        tasks, [found], dataclasses.replace(request, seed=fresh[-1], seeds=1), layout.Tree(None)
    )
    stages = (1,) if asked.prune is False else _STAGES
    tuner = Search(problem, axes, choosing, stages, root, estimated)

    def say(line: str) -> None:
        if how.progress:
            print(line, file=sys.stderr, flush=True)

    with _alone_in(root), contextlib.closing(pools.Reserve()) as reserve:
        quietly = dataclasses.replace(how, progress=False, overwrite=False)
        shown = dispatch.Shown(bar=how.progress)
        execute = functools.partial(dispatch.execute, how=quietly, shown=shown, reserve=reserve)
        tuner.resume(how.overwrite)
        taken = tuner.inherit() | taken
        over = sum(trial.status != RUNNING for trial in tuner.trials)
        say(f"Tuning {found.name} in {root}: {over} of {max(asked.trials, over)} trials are over")
        if taken:
            say(f"As in its earlier trials: {findings.assignments(taken)}")
        tuner.run(
            asked.trials,
            asked.at_once,
            execute,
            lambda x: say(findings.line(x, tuner.share_run(x))),
        )
        winner = _winner(tuner.trials)
        best, folder = tuner.settings(winner), root / HELD_OUT / f"trial_{winner.number}"
        say(f"Running trial {winner.number} and the defaults on {len(fresh)} new seeds")
        tests = {
            place: tuner.problem.jobs(x, fresh, place)
            for place, x in [(folder, best), (defaults, {})]
        }
        outcomes = runner.run(tests, execute, tuner.objective)
        tuner.drop_replaced()

    flags = findings.naming_flags(bsuite_id or tasks[0].bsuite_id, agent, tasks[0].is_id)
    flags = flags and flags | {
        x: vars(request)[x] for x in OF_TUNING if x in vars(request) and x != "seeds"
    }
    where = {"seed": fresh.start, "save_path": root / "best"}
    where |= {"hyperparameters": {**(tuner.problem.request.hyperparameters or {}), **best}}
    return Tuning(
        best=best,
        best_trial=winner.number,
        value=winner.values[-1],
        held_out={"seeds": list(fresh), **_compared(outcomes[folder], outcomes[defaults], tasks)},
        trials=_frame(tuner),
        measure="estimated " * estimated + "score" if tasks[0].is_id else "final return",
        search={name: axis._asdict() for name, axis in axes.items()},
        command=findings.command(flags | where) if flags else None,
        folder=root,
    )


def _on_ids_of_estimate(request: Request) -> Request:
    """All trials get the same ids, so that none is lucky in those."""
    from ..analysis.models.other_ids import Prior
    from . import _id_choice

    if request.bsuite_id is not None:
        raise ValueError("--objective=estimate chooses its own ids. Drop --bsuite_id or --env.")
    sweep = plan.unsaved(
        Request(
            bsuite_id="SWEEP",
            agent=request.agent,
            backend=request.backend,
            mnist_dir=request.mnist_dir,
        )
    )
    jobs = _id_choice.at_once(sweep, Prior.shipped())
    return dataclasses.replace(request, bsuite_id=[job.task.bsuite_id for job in jobs])


def _default_root(agent: Agent) -> Path:
    return Path("runs", f"tune-{layout.file_name(factory.of(factory.listed(agent)[0]).title)}")


def _taken(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the stored keywords that stand in for a default."""
    defaults = {name: x.default for name, x in options.declared((*OF_TUNING, "agent")).items()}
    fixed = {*given, *(run_config.LENGTH if given.keys() & run_config.LENGTH else ())}
    return {
        k: stored[k]
        for k, x in defaults.items()
        if k not in fixed and stored.get(k) not in (None, x)
    }


@contextlib.contextmanager
def _alone_in(root: Path) -> Iterator[None]:
    if not (lock := locks.acquire(root, "tuning", locks.prepare(root), wait=False)):
        raise FileExistsError(f"Another command is tuning in {root}.")
    try:
        yield
    finally:
        lock.release()


def _winner(trials: list[Trial]) -> Trial:
    if not (finished := [trial for trial in trials if trial.status == FINISHED]):
        first = next(trial for trial in trials if trial.status == FAILED)
        settings = findings.assignments(first.hyperparameters)
        raise ValueError(f"No trial finished. The first to fail had {settings}. {first.error}")
    return max(finished, key=lambda trial: trial.values[-1])


def _compared(
    best: runner.Outcome, defaults: runner.Outcome, tasks: Sequence[Task]
) -> dict[str, Any]:
    """A seed that failed scores 0. Returns have no such floor, so their mean is then unknown."""
    for name, outcome in {"winner": best, "defaults": defaults}.items():
        if outcome.error:
            warnings.warn(f"A new seed failed with the {name}. {outcome.error}", stacklevel=3)
    both = np.array([[*outcome.values.values()] for outcome in (best, defaults)])
    ours, theirs = np.nan_to_num(both) if tasks[0].is_id else both
    values = {"best": ours, "defaults": theirs, "gain": ours - theirs}
    ends = _ends_of_scores(values, tasks) if tasks[0].is_id else _ends_of_returns(ours, theirs)
    found: dict[str, dict[str, Any]] = {}
    for (name, x), pair in zip(values.items(), ends, strict=True):
        low, high = (math.nan, math.nan) if np.isnan(x).any() else map(float, pair)
        found[name] = {"mean": float(x.mean()), "low": low, "high": high, "values": x.tolist()}
    found["best"]["failed"], found["defaults"]["failed"] = np.isnan(both).sum(axis=1).tolist()
    return found


def _ends_of_scores(values: Mapping[str, np.ndarray], tasks: Sequence[Task]) -> Iterator[Any]:
    """A seed gives both the same environment, so the gain is taken seed by seed."""
    ids = collections.Counter(task.bsuite_id.partition("/")[0] for task in tasks)
    runs = len(ids) * min(ids.values())  # No run weighs more in a score than one of so many.
    for x, least in zip(values.values(), (0, 0, -1), strict=True):
        reach = intervals.reach_of_score(x[None], runs)
        yield np.clip([x.mean() - reach, x.mean() + reach], least, 1)


def _ends_of_returns(ours: np.ndarray, theirs: np.ndarray) -> Iterator[Any]:
    yield from (intervals.of_mean(x)[1:] for x in (ours, theirs))
    gain = intervals.of_difference(ours, theirs, prob=0.95, seed=0)
    yield gain["low"], gain["high"]


def _frame(tuner: Search) -> pd.DataFrame:
    return pd.DataFrame(
        {"trial": trial.number, **tuner.settings(trial), "status": trial.status}
        | {"value": math.nan if trial.status == FAILED else trial.values[-1]}
        | {"share_run": tuner.share_run(trial), "steps": trial.steps, "error": trial.error}
        for trial in tuner.trials
    )

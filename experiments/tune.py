"""Tunes an agent's hyperparameters, and then tests the winner on seeds that played no part."""

import collections
import contextlib
import dataclasses
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import intervals
from ..analysis.models import final_returns
from ..checks.kinds import COUNT, FLAG, SEED, WHOLE, Kind
from ..environments import mnist_data
from ..environments.tasks import Task
from ..formats import files, paths, revisions
from ..formats.tuning_files import FAILED, FINISHED, RUNNING, Trial
from .scheduling import execution, factories, layout, locks, plans, pools, selection
from .scheduling.factories import Agent
from .scheduling.inheritance import Lineage
from .tuning import findings, runner, space
from .tuning.findings import Tuning
from .tuning.search import HELD_OUT, Search, stored_keywords

__all__ = ["Tuning", "run"]

_STAGES = (0.25, 0.5, 1)
_DEFAULTS: dict[str, Any] = {"agent": plans.DEFAULT_AGENT, "prune": True, "seed": 0, "seeds": 1}
_DEFAULTS |= {"backend": "auto", "perturb": None, "max_episode_steps": None}
_DEFAULTS |= {"mnist_pixels": mnist_data.DEFAULT_PIXELS}
_OF_JOBS = "num_episodes", "num_steps", "backend", "max_episode_steps"
_TRIALS = Kind("a whole number from 1 to 1,000", WHOLE.convert, lambda n: 1 <= n <= 1000)
_HELD_OUT = Kind("a number of seeds from 2 to 1,000", WHOLE.convert, lambda n: 2 <= n <= 1000)


def run(
    bsuite_id: Any,
    agent: Agent | None = None,
    *,
    search: Mapping[str, Any],
    trials: int = 40,
    at_once: int = 8,
    prune: bool | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    held_out: int = 5,
    save_path: str | os.PathLike[str] | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    env_set: Mapping[str, Any] | None = None,
    perturb: Any = None,
    num_episodes: int | None = None,
    num_steps: int | None = None,
    max_episode_steps: int | None = None,
    backend: str | None = None,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Tuning:
    """Does what `bsuite-zoo tune` does with flags of these names.

    `search` maps each hyperparameter to a range, such as "0:0.2" or "log:1e-5:1e-1", or to a list.
    What is None is as in the tuning that the folder holds, or else has its flag's default.
    """
    trials, at_once = _TRIALS.check("trials", trials), _TRIALS.check("at_once", at_once)
    if plans.agents_in(agent or plans.DEFAULT_AGENT)[1:]:
        raise ValueError("Tune one agent at a time. To be fair, give each as many trials.")
    root = Path(save_path or _default_root(agent or plans.DEFAULT_AGENT)).expanduser()
    stored = {} if overwrite else stored_keywords(root)
    given = {"agent": agent, "prune": prune, "seed": seed, "seeds": seeds, "backend": backend}
    given |= {"perturb": perturb, "mnist_pixels": mnist_pixels}
    given |= {"max_episode_steps": max_episode_steps}
    if num_episodes is None and num_steps is None:
        given |= {"num_episodes": None, "num_steps": None}
    taken = _taken(stored, given)
    how: dict[str, Any] = {"num_episodes": num_episodes, "num_steps": num_steps} | _DEFAULTS
    how |= {name: x for name, x in given.items() if x is not None} | taken

    seed, seeds = SEED.check("seed", how["seed"]), COUNT.check("seeds", how["seeds"])
    choosing = range(seed, seed + seeds)
    fresh = range(choosing.stop, choosing.stop + _HELD_OUT.check("held_out", held_out))
    (agent,) = plans.agents_in(how["agent"])
    factory, fixed = factories.of(agent), dict(hyperparameters or {})
    axes = space.of(search, factory, fixed)
    fixed = {k: x for k, x in stored.get("hyperparameters", {}).items() if k not in axes} | fixed
    how["mnist_dir"] = mnist_dir
    of_tasks = {name: how[name] for name in ("perturb", "mnist_dir", "mnist_pixels")}
    of_jobs = {name: how[name] for name in _OF_JOBS}
    tasks = selection.tasks(bsuite_id, env_set, **of_tasks)
    problem, defaults = runner.Problem(tasks, factory, fixed, of_jobs), root / HELD_OUT / "defaults"
    problem.jobs({}, fresh, defaults, ())  # Refuses what is wrong before anything is written.
    stages = _STAGES if FLAG.check("prune", how["prune"]) else (1,)
    tuner = Search(problem, axes, choosing, stages, root)

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    options = execution.Options(workers, scheduler, progress=False, bar=progress)
    with _alone_in(root), contextlib.closing(pools.Reserve()) as reserve:
        options = dataclasses.replace(options, reserve=reserve)
        tuner.resume(overwrite)
        over = sum(trial.status != RUNNING for trial in tuner.trials)
        say(f"Tuning {factory.name} in {root}: {over} of {max(trials, over)} trials are over")
        earlier = problem.earlier(map(tuner.folder, tuner.trials))
        if taken := earlier.hyperparameters([*axes, *(hyperparameters or {})]) | taken:
            say(f"As in its earlier trials: {findings.assignments(taken)}")
        _warn_if_superseded(earlier)
        tuner.run(
            trials,
            at_once,
            options,
            lambda trial: say(findings.line(trial, tuner.share_run(trial))),
        )
        winner = _winner(tuner.trials)
        best, folder = tuner.settings(winner), root / HELD_OUT / f"trial_{winner.number}"
        say(f"Running trial {winner.number} and the defaults on {len(fresh)} new seeds")
        like = [tuner.folder(winner)]
        rest = problem.earlier(like).hyperparameters(axes)
        # The defaults have none of the winner's searched values.
        plain = problem._replace(fixed=rest | fixed)
        tests = {
            folder: problem.jobs(best, fresh, folder, like),
            defaults: plain.jobs({}, fresh, defaults, ()),
        }
        outcomes = runner.run(tests, options)

    flags = findings.naming_flags(bsuite_id, agent, tasks[0].is_id)
    flags = flags and flags | of_tasks | of_jobs | {"env_set": env_set, "set": rest | fixed | best}
    where = {"seed": fresh.start, "save_path": root / "best"}
    return Tuning(
        best=best,
        best_trial=winner.number,
        value=winner.values[-1],
        held_out={"seeds": list(fresh), **_compared(outcomes[folder], outcomes[defaults], tasks)},
        trials=_frame(tuner),
        measure="score" if tasks[0].is_id else "final return",
        search={name: axis._asdict() for name, axis in axes.items()},
        command=findings.command(flags | where) if flags else None,
        folder=root,
    )


def _default_root(agent: Agent) -> Path:
    title = factories.of(plans.agents_in(agent)[0]).title
    return Path("runs", f"tune-{layout.file_name(title)}")


def _taken(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the stored keywords that stand in for a default."""
    unset = {name: stored.get(name) for name, x in given.items() if x is None}
    if changes := unset.get("perturb"):
        unset["perturb"] = paths.of_perturbation(changes)
    return {name: x for name, x in unset.items() if x not in (None, {}, _DEFAULTS.get(name))}


def _warn_if_superseded(earlier: Lineage) -> None:
    if earlier.folders and (faults := revisions.superseded(earlier.folders[0].runs[0])):
        warnings.warn(
            f"This tuning began with a superseded revision, and any new runs are of today's. "
            f"{' '.join(faults)} To compare like with like, start over with --overwrite.",
            stacklevel=3,
        )


@contextlib.contextmanager
def _alone_in(root: Path) -> Iterator[None]:
    try:
        files.make_folder(root / ".locks")
        supported = locks.are_supported(root)
    except OSError as error:
        problem = f"Cannot write to the folder {root}: {error.strerror}."
        raise OSError(f"{problem} Choose another --save_path.") from error
    if not (lock := locks.acquire(root / ".locks" / "tuning", supported, wait=False)):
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
    gain = final_returns.difference(ours, theirs, prob=0.95, seed=0)
    yield gain["low"], gain["high"]


def _frame(tuner: Search) -> pd.DataFrame:
    return pd.DataFrame(
        {"trial": trial.number, **tuner.settings(trial), "status": trial.status}
        | {"value": math.nan if trial.status == FAILED else trial.values[-1]}
        | {"share_run": tuner.share_run(trial), "steps": trial.steps, "error": trial.error}
        for trial in tuner.trials
    )

"""Takes trials through their stages, a round at a time, and stores each result as it comes."""

import dataclasses
import math
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...analysis import scores
from ...formats import files, paths, records, revisions, run_config, tuning_files
from ...formats.tuning_files import FAILED, FINISHED, PRUNED, RUNNING, Trial
from ..sweeps import layout, store
from ..sweeps.job import Job
from . import runner, strategy
from .space import Space

TRIALS, HELD_OUT = "trials", "held_out"  # Folders.
# See `inherit`.
_ASKED = ("agent", "search", "tasks", "seeds", "stages", "objective", *run_config.LENGTH)
_REPLACED = ".replaced"  # Holds the tuning that --overwrite replaces, until this one has ended.


def stored_keywords(root: Path) -> dict[str, Any]:
    """Returns the keywords of `tune.run` that a tuning under way in this folder was given."""
    if not ((root / tuning_files.NAME).exists() and _is_under_way(root)):
        return {}
    question, _ = tuning_files.read(root / tuning_files.NAME)
    seeds = question.get("seeds") or [0]
    found = {"seed": seeds[0], "seeds": len(seeds), "prune": question.get("stages") != [1]}
    found |= {"perturb": paths.of_perturbation(question.get("perturb") or {}) or None}
    return question | found


def _is_under_way(root: Path) -> bool:
    return any(root.glob(f"{TRIALS}/**/*.csv"))


class Search:
    """`stages` are the shares of each run's length after which a trial is judged. The last is 1."""

    def __init__(
        self,
        problem: runner.Problem,
        space: Space,
        seeds: range,
        stages: Sequence[float],
        root: Path,
        estimated: bool,
    ) -> None:
        self._estimated = estimated
        self.problem, self._space, self._seeds, self._stages = problem, space, seeds, stages
        self._root, self._path = root, root / tuning_files.NAME
        self._question = files.as_read_back(self._describe())
        self.trials: list[Trial] = []
        self._faults: list[str] = []  # Those that its agent had when it began.

    def resume(self, overwrite: bool) -> None:
        """Takes up the stored trials, if they answer the same question."""
        folders = [x for x in (self._root / TRIALS, self._root / HELD_OUT) if x.exists()]
        if not self._path.exists():
            if folders:
                raise FileExistsError(
                    f"{folders[0]} exists, and belongs to no tuning here. Move it, or choose "
                    "another --save_path."
                )
            return
        question, trials = tuning_files.read(self._path)
        found = records.differences(
            *({k: x.get(k) for k in _ASKED} for x in (question, self._question))
        )
        # A tuning that never got under way, as with a fault in the agent, has nothing to lose.
        if overwrite or (found and not _is_under_way(self._root)):
            self._set_aside()
        elif found:
            self._refuse(found)
        else:
            self.trials = trials
        if not self.trials:  # So also after a kill in the midst of overwriting.
            for folder in filter(Path.exists, folders):
                shutil.rmtree(folder)

    def inherit(self) -> dict[str, Any]:
        """Fixes the hyperparameters that the earlier trials had and the command leaves out.

        Returns them. Refuses trials whose configs differ in more than is searched.
        """
        tasks, agent, request = self.problem
        for trial in self.trials:
            folders = layout.Tree(self.folder(trial)).of(agent, None, tasks, range(0))
            if not (earlier := layout.Lineage(agent, folders)).runs:
                continue
            fixed = request.hyperparameters or {}
            taken = earlier.hyperparameters([*self._space, *fixed])
            request = dataclasses.replace(request, hyperparameters={**taken, **fixed})
            tasks = [
                x.as_stored(runs[0]) if (runs := earlier.by_id[x.bsuite_id]) else x for x in tasks
            ]
            self.problem = runner.Problem(tasks, agent, request)
            self._faults = revisions.superseded(earlier.runs[0])
            for job in self.problem.jobs(self.settings(trial), self._seeds[:1], self.folder(trial)):
                for run in earlier.by_id[job.task.bsuite_id][:1]:
                    if found := store.differences(run, job, ("seed", *run_config.LENGTH)):
                        self._refuse(found)
            return taken
        if any(trial.values for trial in self.trials):
            self._refuse([f"the runs in {TRIALS} are gone, so it is unknown what they ran"])
        return {}

    def run(
        self, count: int, at_once: int, execute: runner.Execute, show: Callable[[Trial], None]
    ) -> None:
        """Goes on until there are `count` trials, or no settings are left to try."""
        if self._faults and (self._running() or count > len(self.trials)):
            self._refuse([f"its trials are of an earlier revision. {' '.join(self._faults)[:-1]}"])
        while self._running() or self._begin_round(min(at_once, count - len(self.trials))):
            current = self._running()
            self._advance(current, execute)
            for trial in (trial for trial in current if trial.status != RUNNING):
                show(trial)

    @property
    def objective(self) -> runner.Objective:
        if self._estimated:
            from ...analysis import estimates  # Only this needs NumPyro.

            return estimates.objective
        return scores.objective

    def drop_replaced(self) -> None:
        shutil.rmtree(self._root / _REPLACED, ignore_errors=True)

    def share_run(self, trial: Trial) -> float:
        """Returns how much of its runs' length the trial's last value stands for."""
        return self._stages[len(trial.values) - 1] if trial.values else math.nan

    def settings(self, trial: Trial) -> dict[str, Any]:
        """Returns its hyperparameters as they were given, where the file has lists for tuples."""
        settings = dict(trial.hyperparameters)
        for name, axis in self._space.items():
            for choice in getattr(axis, "values", ()):
                if files.as_read_back(choice) == settings[name]:
                    settings[name] = choice
        return settings

    def folder(self, trial: Trial) -> Path:
        return self._root / TRIALS / f"trial_{trial.number}"

    def _running(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == RUNNING]

    def _begin_round(self, count: int) -> bool:
        if count > 0:
            for settings in strategy.propose(self._space, self.trials, count, self._seeds.start):
                self.trials.append(Trial(len(self.trials), settings))
            self._store()
        return bool(self._running())

    def _advance(self, current: list[Trial], execute: runner.Execute) -> None:
        stage, planned = len(current[0].values), {}
        for trial in current:
            try:
                planned[self.folder(trial)] = self._jobs(trial, self._stages[stage])
            except ValueError as error:
                trial.status, trial.error = FAILED, str(error)
        current = [trial for trial in current if trial.status == RUNNING]
        outcomes = runner.run(planned, execute, self.objective) if planned else {}
        for trial, outcome in zip(current, outcomes.values(), strict=True):
            trial.steps, trial.error = outcome.steps, outcome.error
            if outcome.error:
                trial.status = FAILED
            else:
                trial.values.append(statistics.fmean(outcome.values.values()))

        rivals = [trial.values[stage] for trial in self.trials if trial.values[stage:]]
        for trial in self._running():
            if self._stages[stage] == 1:
                trial.status = FINISHED
            elif strategy.should_prune(trial.values[stage], rivals):
                trial.status = PRUNED
        self._store()
        for trial in (trial for trial in current if trial.status != RUNNING):
            runner.discard_state(planned[self.folder(trial)])

    def _jobs(self, trial: Trial, share: float) -> list[Job]:
        jobs = self.problem.jobs(self.settings(trial), self._seeds, self.folder(trial))
        return [runner.shortened(job, share) for job in jobs]

    def _set_aside(self) -> None:
        """An earlier tuning that is aside already stays, as this one has not ended."""
        if not (aside := self._root / _REPLACED).exists() and _is_under_way(self._root):
            scratch = self._root / f"{_REPLACED}.tmp"
            for name in (x for x in (TRIALS, HELD_OUT) if (self._root / x).exists()):
                shutil.copytree(self._root / name, scratch / name, dirs_exist_ok=True)
            shutil.copy(self._path, scratch)
            scratch.rename(aside)
        self._store()

    def _refuse(self, found: list[str]) -> None:
        raise FileExistsError(
            f"{self._root} holds a tuning with other settings: {'; '.join(found)}. Pass "
            "--overwrite to replace it, or choose another --save_path."
        )

    def _store(self) -> None:
        tuning_files.write(self._path, self._question, self.trials)

    def _describe(self) -> dict[str, Any]:
        """Returns what the command has asked. The trials' records have all the rest."""
        tasks, agent, request = self.problem
        return {
            "agent": agent.name,
            "search": {name: axis._asdict() for name, axis in self._space.items()},
            "tasks": [task.bsuite_id for task in tasks],
            "perturb": tasks[0].perturbation.changes(),
            "mnist_pixels": next((task.mnist.pixels for task in tasks if task.mnist), None),
            "seeds": list(self._seeds),
            "stages": list(self._stages),
            **{x: vars(request)[x] for x in (*run_config.LENGTH, "backend", "max_episode_steps")},
            "num_envs": request.num_envs,
            "objective": "estimate" if self._estimated else None,
        }

"""Takes trials through their stages, a round at a time, and stores each result as it comes."""

import math
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...formats import files, records, tuning_files
from ...formats.tuning_files import FAILED, FINISHED, PRUNED, RUNNING, Trial
from ..scheduling.execution import Options
from ..scheduling.job import Job
from . import runner, strategy
from .space import Space

TRIALS, HELD_OUT = "trials", "held_out"  # Folders.


def stored_keywords(root: Path) -> dict[str, Any]:
    """Returns the keywords of `tune.run` that a tuning under way in this folder was given."""
    if not ((root / tuning_files.NAME).exists() and _is_under_way(root)):
        return {}
    question, _ = tuning_files.read(root / tuning_files.NAME)
    seeds = question.get("seeds") or [0]
    found = {"seed": seeds[0], "seeds": len(seeds), "prune": question.get("stages") != [1]}
    return question | found | {"hyperparameters": question.get("set", {})}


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
    ) -> None:
        self._problem, self._space, self._seeds, self._stages = problem, space, seeds, stages
        self._root, self._path = root, root / tuning_files.NAME
        self._question = files.as_read_back(self._describe())
        self.trials: list[Trial] = []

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
        found = records.differences(question, self._question)
        # A tuning that never got under way, as with a fault in the agent, has nothing to lose.
        if overwrite or (found and not _is_under_way(self._root)):
            self._store()
        elif found:
            raise FileExistsError(
                f"{self._root} holds a tuning with other settings: {'; '.join(found)}. Pass "
                "--overwrite to replace it, or choose another --save_path."
            )
        else:
            self.trials = trials
        if not self.trials:  # So also after a kill in the midst of overwriting.
            for folder in folders:
                shutil.rmtree(folder)

    def run(
        self, count: int, at_once: int, options: Options, show: Callable[[Trial], None]
    ) -> None:
        """Goes on until there are `count` trials, or no settings are left to try."""
        while self._running() or self._begin_round(min(at_once, count - len(self.trials))):
            current = self._running()
            self._advance(current, options)
            for trial in (trial for trial in current if trial.status != RUNNING):
                show(trial)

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

    def _advance(self, current: list[Trial], options: Options) -> None:
        stage, planned = len(current[0].values), {}
        for trial in current:
            try:
                planned[self.folder(trial)] = self._jobs(trial, self._stages[stage])
            except ValueError as error:
                trial.status, trial.error = FAILED, str(error)
        current = [trial for trial in current if trial.status == RUNNING]
        outcomes = runner.run(planned, options) if planned else {}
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
        like = [*map(self.folder, self.trials)]
        jobs = self._problem.jobs(self.settings(trial), self._seeds, self.folder(trial), like)
        return [runner.shortened(job, share) for job in jobs]

    def _store(self) -> None:
        tuning_files.write(self._path, self._question, self.trials)

    def _describe(self) -> dict[str, Any]:
        """Returns all that a trial's value depends on, apart from what is searched."""
        tasks, agent, fixed, options = self._problem
        return {
            "agent": agent.name,
            "code": agent.digest,
            "set": dict(fixed),
            "search": {name: axis._asdict() for name, axis in self._space.items()},
            "tasks": [task.bsuite_id for task in tasks],
            "environment_code": [task.code for task in tasks if task.code],
            "perturb": tasks[0].perturbation.changes(),
            "mnist_pixels": next((task.mnist.pixels for task in tasks if task.mnist), None),
            "seeds": list(self._seeds),
            "stages": list(self._stages),
            **options,
        }

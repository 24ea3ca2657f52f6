"""How bsuite turns logs into a score from 0 to 1.

Osband et al., "Behaviour Suite for Reinforcement Learning", 2020. The constants are bsuite 0.3.6's.
A rule scores runs that share their setting, and so it also scores one run alone.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...formats.log_reader import Log


class Played(NamedTuple):
    """A run as a rule sees it."""

    log: Log  # Cut at the episode budget.
    settings: Mapping[str, Any]
    budget: int


@dataclasses.dataclass(frozen=True)
class Rule:
    column: str  # A running total.
    quantity: str  # What it adds up, per episode.

    solved_or_not: ClassVar[bool] = False

    @property
    def columns(self) -> tuple[str, ...]:
        return "episode", self.column

    def score(self, runs: Sequence[Played]) -> float:
        """Returns NaN if the runs are too short to have a score."""
        raise NotImplementedError

    def decided(self, run: Played) -> bool:
        """Says whether more episodes could not change the score."""
        return bool(run.log["episode"][-1] >= run.budget)

    def average(self, runs: Sequence[Played]) -> float:
        """Returns the quantity per episode. As in bsuite, only the longest runs count."""
        longest = max(run.log["episode"][-1] for run in runs)
        totals = [run.log[self.column][-1] for run in runs if run.log["episode"][-1] == longest]
        return float(np.mean(totals) / longest)


@dataclasses.dataclass(frozen=True)
class Linear(Rule):
    """Places the average between the values that score 0 and 1."""

    zero: float
    one: float

    def score(self, runs: Sequence[Played]) -> float:
        return min(max((self.average(runs) - self.zero) / (self.one - self.zero), 0.0), 1.0)


@dataclasses.dataclass(frozen=True)
class WithGoodEpisode(Linear):
    """Gives half of the score for having had one good episode."""

    good: float

    @property
    def columns(self) -> tuple[str, ...]:
        return *super().columns, "best_episode"

    def score(self, runs: Sequence[Played]) -> float:
        succeeded = [run.log["best_episode"].max() > self.good for run in runs]
        return (super().score(runs) + float(np.mean(succeeded))) / 2


@dataclasses.dataclass(frozen=True)
class WithFinalAccuracy(Linear):
    """Gives half of the score for the accuracy over the last tenth of the episodes."""

    def score(self, runs: Sequence[Played]) -> float:
        regrets = []
        for log, _, budget in runs:
            # bsuite averages rows, which is right only while all logs have them evenly spaced.
            if (late := log["episode"] > 0.9 * budget).any():
                regret, episodes = (np.diff(log[x], prepend=0) for x in (self.column, "episode"))
                regrets.append(regret[late].sum() / episodes[late].sum())
        accuracy = 1 - float(np.mean(regrets)) / 2 if regrets else math.nan  # A mistake costs 2.
        return (super().score(runs) + accuracy) / 2


@dataclasses.dataclass(frozen=True)
class AgainstChance(Rule):
    """For the extra experiments: the share of a random agent's regret that is avoided late on."""

    @property
    def columns(self) -> tuple[str, ...]:
        return *super().columns, "total_chance_regret"

    def score(self, runs: Sequence[Played]) -> float:
        _, regret, chance = np.sum([self.late(run.log) for run in runs], axis=0)
        return float(np.clip(1 - regret / chance, 0, 1)) if chance > 0 else math.nan

    def late(self, log: Log) -> np.ndarray:
        """Returns what each column gains after the last row within four fifths of the run."""
        totals = np.array([[0, *log[name]] for name in self.columns])
        return totals[:, -1] - totals[:, totals[0] <= 0.8 * totals[0, -1]][:, -1]


@dataclasses.dataclass(frozen=True)
class Threshold(Rule):
    """Scores 1 if the average is strictly past a mark."""

    mark: float
    higher_is_better: bool

    solved_or_not = True

    def score(self, runs: Sequence[Played]) -> float:
        average = self.average(runs)
        return float(average > self.mark if self.higher_is_better else average < self.mark)


@dataclasses.dataclass(frozen=True)
class BeatsDithering(Rule):
    """Scores 1 if the share of bad episodes drops below a mark before dithering would get there."""

    mark: float
    first_episode: int  # Earlier rows are too noisy to count.

    solved_or_not = True

    @staticmethod
    def deadline(size: int) -> int:
        return 2**size + 100

    def solves(self, log: Mapping[str, Any]) -> Any:
        """Takes a row or whole columns."""
        episode = log["episode"]
        return (episode >= self.first_episode) & (log[self.column] / episode < self.mark)

    def solved_at(self, log: Log) -> float:
        """Returns the first logged episode at which the run counts as solved, or infinity."""
        return float(log["episode"][self.solves(log)].min(initial=math.inf))

    def score(self, runs: Sequence[Played]) -> float:
        ((log, settings, _),) = runs
        if log["episode"][-1] < self.first_episode:
            return math.nan
        return float(self.solved_at(log) < self.deadline(settings["size"]))

    def decided(self, run: Played) -> bool:
        too_late = run.log["episode"][-1] >= self.deadline(run.settings["size"])
        return bool(too_late or self.solves(run.log).any() or super().decided(run))

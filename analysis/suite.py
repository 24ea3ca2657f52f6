"""bsuite's 23 experiments and the extra ones, and the rules that score their logs from 0 to 1.

Osband et al., "Behaviour Suite for Reinforcement Learning", 2020. The constants are bsuite 0.3.6's.
A rule scores runs that share their setting, and so it also scores one run alone.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from bsuite import sweep

from ..environments import catalogue
from ..formats.log_reader import Log

TAGS = tuple(sweep.TAGS)


class Played(NamedTuple):
    """A run as a rule sees it."""

    log: Log  # Cut at the episode budget.
    settings: Mapping[str, Any]
    budget: int

    def until(self, episode: float) -> Self:
        rows = self.log["episode"].searchsorted(episode, side="right")
        return self._replace(log={name: column[:rows] for name, column in self.log.items()})


def played(bsuite_id: str, log: Log) -> Played:
    whole = Played(log, catalogue.SETTINGS[bsuite_id], catalogue.EPISODES[bsuite_id])
    return whole.until(whole.budget) if log["episode"][-1] > whole.budget else whole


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


@dataclasses.dataclass(frozen=True)
class Experiment:
    name: str
    rule: Rule
    tests: str
    varies: str | None = None  # Runs are scored in groups, one for each value of this setting.
    punishes_spread: bool = False

    @functools.cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(name for name in catalogue.ALL if name.partition("/")[0] == self.name)

    @functools.cached_property
    def tags(self) -> tuple[str, ...]:
        return tuple(tag for tag in TAGS if self.ids[0] in sweep.TAGS[tag])

    @property
    def budget(self) -> int:
        return catalogue.EPISODES[self.ids[0]]

    @property
    def extra(self) -> bool:
        return self.ids[0] in catalogue.EXTRA

    def score(self, runs: Sequence[Played]) -> float:
        """Returns the official score of one seed's runs."""
        groups = collections.defaultdict(list)
        for run in runs:
            groups[self.varies and run.settings[self.varies]].append(run)
        scores = np.array([self.rule.score(group) for group in groups.values()])
        if self.rule.solved_or_not:
            scores = scores[~np.isnan(scores)]
        return float(self.combined(scores)) if scores.size else math.nan

    def group_of(self, bsuite_id: str) -> Any:
        return self.varies and catalogue.SETTINGS[bsuite_id][self.varies]

    def combined(self, scores: np.ndarray) -> Any:
        """Takes those of its groups [groups, ...]."""
        mean = scores.mean(axis=0)
        return (
            (mean + np.clip(mean - scores.std(axis=0), 0, 1)) / 2 if self.punishes_spread else mean
        )


_BASIC = (
    Experiment(
        "bandit",
        Linear("total_regret", "regret", zero=0.5, one=0),
        "Can the agent find the best of 11 arms, each of which always pays the same?",
    ),
    Experiment(
        "mnist",
        WithFinalAccuracy("total_regret", "regret", zero=1.8, one=0),
        "Can it learn to name handwritten digits, told only whether each guess was right?",
    ),
    Experiment(
        "catch",
        Linear("total_regret", "regret", zero=1.6, one=0),
        "Can it move a paddle under a falling ball, with a reward only when the ball lands?",
    ),
    Experiment(
        "mountain_car",
        Linear("raw_return", "return", zero=-1100, one=-100),
        "Can it rock a weak car out of a valley, when every step costs the same?",
    ),
    Experiment(
        "cartpole",
        WithGoodEpisode("raw_return", "return", zero=0, one=1000, good=500),
        "Can it keep a pole upright on a cart for 1,000 steps?",
    ),
)
_ALTERED = (
    ("noise", "noise_scale", "with Gaussian noise of a scale from 0.1 to 10 added to each reward"),
    ("scale", "reward_scale", "with rewards multiplied by a factor from 0.001 to 1,000"),
)
_MEMORY = Threshold("total_perfect", "right answers", mark=0.625, higher_is_better=True)
_UMBRELLA = Threshold("total_regret", "regret", mark=0.5, higher_is_better=False)

_ALL = (
    *_BASIC,
    *(
        Experiment(
            f"{basic.name}_{suffix}",
            basic.rule,
            f"Does it still learn {basic.name} {change}?",
            varies=setting,
            punishes_spread=True,
        )
        for suffix, setting, change in _ALTERED
        for basic in _BASIC
    ),
    Experiment(
        "deep_sea",
        BeatsDithering("total_bad_episodes", "bad episodes", mark=0.9, first_episode=1),
        "Does it explore with purpose? One of 2^N paths through an N×N grid leads to the "
        "treasure, and each step along it has a small cost.",
        varies="size",
    ),
    Experiment(
        "deep_sea_stochastic",
        BeatsDithering("total_bad_episodes", "bad episodes", mark=0.8, first_episode=100),
        "Does it still explore deep_sea when moves can fail and the last rewards are noisy?",
        varies="size",
    ),
    Experiment(
        "cartpole_swingup",
        WithGoodEpisode("total_return", "return", zero=0, one=700, good=100),
        "Does it discover that a hanging pole pays once it is swung up, though moving has a cost?",
        varies="height_threshold",
    ),
    Experiment(
        "umbrella_length",
        _UMBRELLA,
        "Can it credit its first action for a reward that comes up to 100 noisy steps later?",
        varies="chain_length",
    ),
    Experiment(
        "umbrella_distract",
        _UMBRELLA,
        "Can it credit its first action for a late reward, among up to 100 irrelevant features?",
        varies="n_distractor",
    ),
    Experiment(
        "discounting_chain",
        Linear("total_return", "return", zero=1, one=1.1),
        "Will it wait up to 100 steps for a reward that is a tenth larger?",
    ),
    Experiment(
        "memory_len",
        _MEMORY,
        "Can it repeat one bit that it saw up to 100 steps earlier?",
        varies="memory_length",
    ),
    Experiment(
        "memory_size",
        _MEMORY,
        "Can it hold up to 40 bits for two steps, and then give the one that is asked for?",
        varies="num_bits",
    ),
)

_LATE = AgainstChance("total_regret", "regret")
_EXTRA = (
    Experiment(
        "meta_bandit_independent",
        _LATE,
        "Does it learn to find the better of two random arms, anew within each 100 pulls?",
    ),
    Experiment(
        "meta_bandit_dependent",
        _LATE,
        "Does it learn that one of two arms pays with probability p and the other with 1 - p?",
        varies="worse_arm",
    ),
    Experiment(
        "meta_bandit_informative",
        _LATE,
        "Will it spend one of 5 pulls on a poor arm whose payment names the best of ten others?",
    ),
    Experiment(
        "associative_retrieval",
        _LATE,
        "Can it recall which digit followed a letter, as in c9k8j3??k?",
        varies="length",
    ),
    Experiment(
        "associative_retrieval_hard",
        _LATE,
        "Can it still do so when all letters come before all digits, as in ckj983??k?",
        varies="length",
    ),
)

EXPERIMENTS = {experiment.name: experiment for experiment in _ALL}
EXTRA = {experiment.name: experiment for experiment in _EXTRA}
EVERY = EXPERIMENTS | EXTRA
IDS = [bsuite_id for experiment in _ALL for bsuite_id in experiment.ids]
# The experiments of each tag and mean.
MEMBERS = {tag: [x.name for x in _ALL if tag in x.tags] for tag in TAGS}
MEMBERS |= {"task_mean": list(EXPERIMENTS), "category_mean": list(EXPERIMENTS)}


def of(bsuite_id: str) -> Experiment:
    return EVERY[bsuite_id.partition("/")[0]]

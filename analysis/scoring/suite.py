"""bsuite's 23 experiments and the extra ones: what each one tests, what it varies, and its rule."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from bsuite import sweep

from ...environments import catalogue
from . import rules

TAGS = tuple(sweep.TAGS)


@dataclasses.dataclass(frozen=True)
class Experiment:
    name: str
    rule: rules.Rule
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

    def score(self, runs: Sequence[rules.Played]) -> float:
        """Returns the official score of one seed's runs."""
        groups = collections.defaultdict(list)
        for run in runs:
            groups[self.varies and run.settings[self.varies]].append(run)
        scores = np.array([self.rule.score(group) for group in groups.values()])
        if self.rule.solved_or_not:
            scores = scores[~np.isnan(scores)]
        if not scores.size:
            return math.nan
        if self.punishes_spread:
            return float(scores.mean() + np.clip(scores.mean() - scores.std(), 0, 1)) / 2
        return float(scores.mean())


_BASIC = (
    Experiment(
        "bandit",
        rules.Linear("total_regret", "regret", zero=0.5, one=0),
        "Can the agent find the best of 11 arms, each of which always pays the same?",
    ),
    Experiment(
        "mnist",
        rules.WithFinalAccuracy("total_regret", "regret", zero=1.8, one=0),
        "Can it learn to name handwritten digits, told only whether each guess was right?",
    ),
    Experiment(
        "catch",
        rules.Linear("total_regret", "regret", zero=1.6, one=0),
        "Can it move a paddle under a falling ball, with a reward only when the ball lands?",
    ),
    Experiment(
        "mountain_car",
        rules.Linear("raw_return", "return", zero=-1100, one=-100),
        "Can it rock a weak car out of a valley, when every step costs the same?",
    ),
    Experiment(
        "cartpole",
        rules.WithGoodEpisode("raw_return", "return", zero=0, one=1000, good=500),
        "Can it keep a pole upright on a cart for 1,000 steps?",
    ),
)
_ALTERED = (
    ("noise", "noise_scale", "with Gaussian noise of a scale from 0.1 to 10 added to each reward"),
    ("scale", "reward_scale", "with rewards multiplied by a factor from 0.001 to 1,000"),
)
_MEMORY = rules.Threshold("total_perfect", "right answers", mark=0.625, higher_is_better=True)
_UMBRELLA = rules.Threshold("total_regret", "regret", mark=0.5, higher_is_better=False)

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
        rules.BeatsDithering("total_bad_episodes", "bad episodes", mark=0.9, first_episode=1),
        "Does it explore with purpose? One of 2^N paths through an N×N grid leads to the "
        "treasure, and each step along it has a small cost.",
        varies="size",
    ),
    Experiment(
        "deep_sea_stochastic",
        rules.BeatsDithering("total_bad_episodes", "bad episodes", mark=0.8, first_episode=100),
        "Does it still explore deep_sea when moves can fail and the last rewards are noisy?",
        varies="size",
    ),
    Experiment(
        "cartpole_swingup",
        rules.WithGoodEpisode("total_return", "return", zero=0, one=700, good=100),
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
        rules.Linear("total_return", "return", zero=1, one=1.1),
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

_LATE = rules.AgainstChance("total_regret", "regret")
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


def of(bsuite_id: str) -> Experiment:
    return EVERY[bsuite_id.partition("/")[0]]

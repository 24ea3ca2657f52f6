"""Chooses the ids of an estimate, by how much each would narrow it for what it costs.

Costs come from a model of steps and compilations, and not from the clock. So the same agent and
seed get the same ids, whatever else the machine is doing.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..analysis import estimates, suite
from ..analysis.models import other_ids
from ..analysis.models.other_ids import Prior
from ..analysis.runs import Run
from .sweeps import resources
from .sweeps.job import Job

# Of a sweep's cost. The rest of an eighth is for start-up, and for errors in the costs.
SHARE = 0.1
_ROUNDS = 8
_SETTINGS = [*map(other_ids.setting_of, suite.IDS)]
_EXPERIMENTS = np.array([[*suite.EXPERIMENTS].index(suite.of(x).name) for x in suite.IDS])
# What each id adds to the task mean and to each tag, in units of the error that is tolerable there.
_TOLERANCES = [0.02, *[0.06 * len(suite.TAGS) ** 0.5] * len(suite.TAGS)]
_WEIGHTS = (estimates.WEIGHTS / np.bincount(_EXPERIMENTS)[:, None])[_EXPERIMENTS] / _TOLERANCES


def in_rounds(
    sweep: Sequence[Job], prior: Prior, stored: Callable[[], Sequence[Run]], share: float = SHARE
) -> Iterator[list[Job]]:
    """Yields jobs, whose runs must be `stored` by the next round. That makes a bisection.

    It looks at no other runs, or a resumed estimate would go another way.
    """
    chooser, runs, chosen = _Chooser(sweep, prior), list[Run](), set[str]()
    while picks := chooser.choose(runs, SHARE / _ROUNDS, share):
        yield picks
        chosen |= {job.task.bsuite_id for job in picks}
        runs = [run for run in stored() if run.bsuite_id in chosen]


def at_once(sweep: Sequence[Job], prior: Prior) -> list[Job]:
    return _Chooser(sweep, prior).choose([], SHARE, SHARE)


class _Chooser:
    def __init__(self, sweep: Sequence[Job], prior: Prior) -> None:
        by_id, numbers = {job.task.bsuite_id: job for job in sweep}, dict[object, int]()
        self._jobs, self._prior = [by_id[bsuite_id] for bsuite_id in suite.IDS], prior
        programs = map(resources.program, self._jobs)
        self._programs = np.array([numbers.setdefault(x, len(numbers)) for x in programs])
        self._families = np.array([job.task.family for job in self._jobs])
        self._chosen = np.zeros(len(self._jobs), bool)

    def choose(self, runs: Sequence[Run], now: float, in_all: float) -> list[Job]:
        """Spends about this share of a sweep now. Each experiment gets a run, whatever it costs."""
        (training, compiling), covariance = self._costs(runs), self._covariance(runs)
        chosen, picks = self._chosen, list[Job]()
        left = in_all - training[chosen].sum() - compiling * len(set(self._programs[chosen]))
        while True:
            costs = training + compiling * ~np.isin(self._programs, self._programs[chosen])
            unreached = ~np.isin(_EXPERIMENTS, _EXPERIMENTS[chosen])
            allowed = unreached if unreached.any() else ~chosen & (costs <= left)
            if not (unreached.any() or (now > 0 and allowed.any())):
                return picks
            # The variance that a score would take from the estimates, if all were Gaussian.
            variances = covariance.diagonal() + 1e-6
            gains = ((covariance @ _WEIGHTS) ** 2).sum(axis=1) / variances
            best = np.where(allowed, gains / costs, -1).argmax()
            # Of its like the first, so that two agents' estimates have many ids in common.
            best = next(i for i in np.flatnonzero(~chosen) if _SETTINGS[i] == _SETTINGS[best])
            covariance -= np.outer(covariance[best], covariance[best]) / variances[best]
            chosen[best], now, left = True, now - costs[best], left - costs[best]
            picks.append(self._jobs[best])

    def _covariance(self, runs: Sequence[Run]) -> np.ndarray:
        draws = other_ids.draws(estimates.known_scores(runs), self._prior)
        covariance = np.zeros((len(suite.IDS),) * 2)
        for places in (other_ids.GRADED | other_ids.SIZED).values():
            covariance[np.ix_(places, places)] = np.cov(draws[:, places].T)
        return covariance

    def _costs(self, runs: Sequence[Run]) -> tuple[np.ndarray, float]:
        """Returns the share of each run, and of a compilation. A run shows its likes' length."""
        usual = np.array([*map(resources.steps, self._jobs)])
        steps = estimates.by_id({run.bsuite_id: run.steps for run in runs if run.is_whole})
        seen = ~np.isnan(steps)
        for own in (self._families == family for family in set(self._families[seen])):
            steps[own & ~seen] = usual[own & ~seen] * np.mean((steps / usual)[own & seen])
        training = np.array(
            [*map(resources.cost, self._jobs, np.where(np.isnan(steps), usual, steps))]
        )
        compiling = resources.COST_OF_COMPILING
        total = training.sum() + compiling * (self._programs.max() + 1)
        return training / total, compiling / total

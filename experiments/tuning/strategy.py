"""Asks Optuna which settings to try next, and which trials to give up.

Its study is made anew from the stored trials for each question, so a tuning that was resumed goes
on as one that never stopped.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from ...formats import files
from ...formats.tuning_files import FAILED, FINISHED, PRUNED, Trial
from .space import Choices, Range, Space

try:
    import optuna
except ImportError as error:
    raise ImportError("Tuning needs Optuna: pip install 'bsuite-zoo[tune]'.") from error

_RANDOM_TRIALS = 8  # Before TPE has enough to go on.
_FEWEST_TO_PRUNE = 4


def propose(space: Space, past: Sequence[Trial], count: int, seed: int) -> list[dict[str, Any]]:
    """Returns settings that have not been tried: fewer than `count` if no more can be found."""
    distributions = {name: _distribution(axis) for name, axis in space.items()}
    seed = (seed + 7919 * len(past)) % 2**32
    with _quietly():
        study = optuna.create_study(direction="maximize")
        study.add_trials(_for_optuna(trial, space, distributions) for trial in past)
        # With constant_liar, it keeps away from what it has proposed for this round already.
        tpe = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seed, multivariate=True, constant_liar=True
        )
        samplers = [tpe] * 3 * count + [optuna.samplers.RandomSampler(seed)] * 30 * count
        found, seen = [], [files.as_read_back(trial.hyperparameters) for trial in past]
        for sampler in samplers:
            study.sampler = sampler
            drawn = study.ask(distributions).params
            settings = {name: _value(axis, drawn[name]) for name, axis in space.items()}
            if files.as_read_back(settings) not in seen:
                found.append(settings)
                seen.append(files.as_read_back(settings))
            if len(found) == count:
                break
    return found


def should_prune(value: float, rivals: Sequence[float]) -> bool:
    """Takes a trial's value at some stage, and those of all trials there, its own among them."""
    with _quietly():
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_FEWEST_TO_PRUNE)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        study.add_trials(
            optuna.trial.create_trial(value=x, intermediate_values={0: x}) for x in rivals
        )
        trial = study.ask()
        trial.report(value, step=0)
        return trial.should_prune()


def _distribution(axis: Range | Choices) -> Any:
    if isinstance(axis, Choices):  # By place, as Optuna takes no tuples such as layer widths.
        return optuna.distributions.CategoricalDistribution(range(len(axis.values)))
    if axis.whole:
        return optuna.distributions.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return optuna.distributions.FloatDistribution(axis.low, axis.high, log=axis.log)


def _value(axis: Range | Choices, drawn: Any) -> Any:
    return axis.values[drawn] if isinstance(axis, Choices) else axis.rounded(drawn)


def _for_optuna(trial: Trial, space: Space, distributions: dict[str, Any]) -> Any:
    """TPE ranks finished trials first, and then pruned ones by how far they came.

    It would pass over one that failed, and go there again. So that counts as the worst of all.
    """
    params = dict(trial.hyperparameters)
    for name, axis in space.items():
        if isinstance(axis, Choices):
            params[name] = files.as_read_back(axis.values).index(files.as_read_back(params[name]))
    values = [-math.inf] if trial.status == FAILED else trial.values
    states = {FINISHED: "COMPLETE", PRUNED: "PRUNED", FAILED: "PRUNED"}
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState[states[trial.status]],
        params=params,
        distributions=distributions,
        value=values[-1],
        intermediate_values=dict(enumerate(values)),
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)

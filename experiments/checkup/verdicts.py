"""Says from its runs whether a probe is passed, and spends steps and seeds only where it is not."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from ...environments import probes
from .trials import FIRST_STEPS, Outcome, Subject, Trial

OK, FAILED, INFORMATION, MISSING = "ok", "failed", "information", "missing"
_MOST_STEPS = 64_000
_MOST_FAILURES, _LEAD = 4, 2  # A probe fails with so many runs, unless passes first lead by this.
_PATIENCE = 16, 4  # For a probe's runs up to its first failure and after it, in units of the pace.
SIMPLEST = "reward", "early_reward", "observation"
# These show how fast an agent learns. In the later ones, a bug needs about as long to show.
_OF_PACE = *SIMPLEST, "delay"
_OF_VALUES = "values", "discount", "surprise"
_TRAPS = "amount", "best_next", "termination", "truncation", "boundary", "gamble", *_OF_VALUES
_INFORMATIVE = "memory"
_SEEDS_PER_CHECK = 16


class Verdict(NamedTuple):
    name: str
    status: str
    message: str
    runs: tuple[Outcome, ...] = ()

    @classmethod
    def of(cls, name: str, runs: Sequence[Outcome], passed: bool) -> Self:
        table, failures = probes.TABLES[name], [run for run in runs if not run.passed]
        if not runs:
            return cls(name, MISSING, "has no log")
        if errors := [run.error for run in runs if run.error]:
            return cls(name, FAILED, errors[0], tuple(runs))
        if not (table.cases or runs[0].values or failures):
            return cls(name, INFORMATION, "shows no values", tuple(runs))
        if passed:
            return cls(name, OK, "", tuple(runs))
        if name == _INFORMATIVE:
            return cls(name, INFORMATION, table.mistake, tuple(runs))
        what = failures[0].runaway or table.mistake or _values_in_words(failures[0])
        seeds = f"on {len(failures)} of {len(runs)} seed{'s' * (len(runs) > 1)}"
        return cls(name, FAILED, f"{what}, {seeds}", tuple(runs))


def names(subject: Subject) -> list[str]:
    return [x for x in probes.TABLES if x != "bounds" or subject.form["actions"] == "continuous"]


def of_agent(subject: Subject, seed: int, tell: Callable[[str, int], None]) -> Iterator[Verdict]:
    """Yields one for each probe. Before each stretch of training, it tells the probe and steps."""
    pace, cannot_learn, most_failures = FIRST_STEPS, False, _MOST_FAILURES
    for name in names(subject):
        runs: list[Outcome] = []
        for own_seed in itertools.count(seed * _SEEDS_PER_CHECK % 2**32):
            failures = sum(not run.passed for run in runs)
            passed = len(runs) - 2 * failures >= _LEAD
            is_settled = name == _INFORMATIVE and failures
            if passed or is_settled or failures == most_failures or any(x.error for x in runs):
                break
            slowest = max([pace, *(run.steps for run in runs if run.passed)])
            most = slowest * _PATIENCE[bool(failures or cannot_learn or name == _INFORMATIVE)]
            most = _MOST_STEPS if name == "reward" and not runs else min(most, _MOST_STEPS)
            trial, steps = Trial(subject, name, own_seed), min(pace * (1 + (name in _TRAPS)), most)
            while True:
                tell(name, steps)
                run = trial.after(steps)
                if run.passed or run.error or run.runaway or (steps := 2 * steps) > most:
                    break
            runs.append(run)
        if name in _OF_PACE and passed and not cannot_learn:
            pace = max(pace, min(run.steps for run in runs if run.passed))
        if name in SIMPLEST and not passed:
            pace, most_failures = FIRST_STEPS, _LEAD  # It is broken, and neither slow nor unlucky.
        cannot_learn |= name in _OF_PACE and not passed
        yield Verdict.of(name, runs, passed)


def _values_in_words(run: Outcome) -> str:
    shown, true = (
        ", ".join(f"{x:.3g}" for x in column) for column in zip(*run.values, strict=True)
    )
    return f"showed {shown} where the true values are {true}"

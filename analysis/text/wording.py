"""Scores and effects as text, the same in the terminal and in the report."""

import math
from collections.abc import Iterable
from typing import Any

PARTIAL = (
    "* marks a score from missing, short or failed runs. It is not comparable with a full one."
)
EXTRA = (
    "The extra experiments are no part of bsuite or of its score. Their score is the share of a "
    "random agent's regret that is avoided after the last logged row in a run's first four fifths."
)
PRIVILEGED = (
    "A privileged agent reads the simulator's true state, so it is not ranked against the others."
)
PERTURBED = (
    "A perturbed agent saw changed observations, so its scores are NOT official bsuite scores."
)
INT8 = (
    "With int8 pixels, as in all logs that bsuite wrote, MNIST's bright pixels are negative. Such "
    "mnist scores are not comparable with those from unsigned pixels, or with published ones."
)
SUPERSEDED = "Superseded runs are of an earlier revision of their agent, and do not show today's."
UNFINISHED = "* marks returns from short or failed runs, or from runs of different lengths."
INTERVALS = "Brackets give a 95% interval for the mean over seeds."
AGGREGATES = (
    "The interquartile mean (IQM) is the mean of all scores but the lowest and the highest "
    "quarter, each rounded down. The optimality gap is the mean shortfall from a score of 1, so "
    "lower is better."
)
IMPROVEMENT = "The task is drawn at random, and a tie counts half."
ACROSS_TASKS = "Brackets give a 95% interval over seeds, for these very tasks."
NONE_ACROSS_TASKS = "An interval needs two seeds on every task."
NONE_OF_RETURNS = "An interval needs two seeds, and returns that differ."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def score(row: Any) -> str:
    return "-" if math.isnan(row.score) else share(row.score, row, digits=2)


def share(value: float, row: Any, digits: int = 3) -> str:
    """Gives a score or a probability, with the row's interval to so many digits."""
    interval = "" if math.isnan(row.low) else f" [{row.low:z.{digits}f}, {row.high:z.{digits}f}]"
    return f"{value:z.3f}{'' if row.finished else '*'}{interval}"


def amount(value: float, low: float, high: float, sign: str = "") -> str:
    """Gives a return and its interval, if it has one, to the same three or four digits."""
    size = max((abs(x) for x in (value, low, high) if math.isfinite(x)), default=0) or 1
    form = f"{sign}z,.{min(max(2 - math.floor(math.log10(size)), 0), 12)}f"
    return f"{value:{form}}" + ("" if math.isnan(low) else f" [{low:{form}}, {high:{form}}]")


def on_returns(final_shares: Iterable[float]) -> str:
    """Says what they are over, which depends on where the logs have rows."""
    shares = sorted({round(100 * share) for share in final_shares})
    span = f"{shares[0]}% to " * (len(shares) > 1) + f"{shares[-1]}%"
    return (
        "The mean return is over all episodes of a run, and the final return over its last "
        f"{span}. Both include exploration."
    )


def returns(row: Any, kind: str) -> str:
    """Takes a row of `returns.by_environment`, and "mean" or "final"."""
    text = amount(*(getattr(row, f"{kind}_{part}") for part in ("return", "low", "high")))
    return text if row.finished else f"{text} *"


def effect(row: Any) -> str:
    return f"{row.effect:+z.3f} [{row.low:+z.3f}, {row.high:+z.3f}]"


def chance(probability: float) -> str:
    """Never claims certainty, which a finite number of draws cannot give."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.2f}"
    return "< 0.01" if probability < 0.01 else "> 0.99"

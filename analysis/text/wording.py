"""Scores and effects as text, the same in the terminal and in the report."""

import math
from typing import Any

PARTIAL = (
    "* marks a score from missing, short or failed runs. It is not comparable with a full one."
)
EXTRA = (
    "The extra experiments are no part of bsuite or of its score. Their score is the share of a "
    "random agent's regret that is avoided in the last fifth of a run."
)
PRIVILEGED = (
    "A privileged agent reads the simulator's true state, so it is not ranked against the others."
)
INTERVALS = "Brackets give a 95% interval for the mean over seeds."


def score(row: Any) -> str:
    if math.isnan(row.score):
        return "-"
    interval = "" if math.isnan(row.low) else f" [{row.low:.2f}, {row.high:.2f}]"
    return f"{row.score:.3f}{'' if row.finished else '*'}{interval}"


def effect(row: Any) -> str:
    return f"{row.effect:+z.3f} [{row.low:+z.3f}, {row.high:+z.3f}]"


def chance(probability: float) -> str:
    """Never claims certainty, which a finite number of draws cannot give."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.2f}"
    return "< 0.01" if probability < 0.01 else "> 0.99"

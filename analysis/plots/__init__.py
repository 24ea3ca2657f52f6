"""The plots. Each returns a matplotlib figure: a new one, or that of the axes given as `ax`."""

from .curves import diagnostics, learning_curve, returns, scaling
from .summaries import aggregates, experiments, forest, improvement, profiles, radar, tuning

__all__ = [
    "aggregates",
    "diagnostics",
    "experiments",
    "forest",
    "improvement",
    "learning_curve",
    "profiles",
    "radar",
    "returns",
    "scaling",
    "tuning",
]

"""The interval that every table gives for a mean."""

import math

import numpy as np


def of_mean(values: np.ndarray) -> tuple[float, float, float]:
    """Returns the mean of those that are not NaN, and Student's 95% interval, which needs two."""
    values = values[~np.isnan(values)]
    count = len(values)
    mean, reach = values.mean() if count else math.nan, math.nan
    if count > 1:
        from scipy import special  # Slow to import, and most sweeps have one seed.

        reach = special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count)
    return mean, mean - reach, mean + reach

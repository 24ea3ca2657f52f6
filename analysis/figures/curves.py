"""The learning curves of an experiment, or of one of its ids."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from ...checks.kinds import choice
from .. import intervals, logs
from ..reading.logged_run import Run
from . import experiments, theme
from .canvas import Where

# A part of bsuite's logging schedule, which thins out as a run goes on.
_MARKS = np.outer(10.0 ** np.arange(1, 10), [1, 1.4, 2, 3, 4, 5, 7]).ravel().round()
# What an episode can add to the quantity that is scored, by the start of the experiment's name.
_RANGES = {
    ("bandit", "deep_sea", "memory"): (0, 1),
    ("catch", "mnist", "umbrella"): (0, 2),
    ("cartpole_swingup",): (-100.1, 1001),
    ("cartpole",): (0, 1001),
    ("mountain_car",): (-1000, 0),
    ("discounting_chain",): (1, 1.1),
}
_X = choice("episode", "steps")


def learning_curve(
    folders: logs._Source, experiment: str, *, x: str = "episode", ax: Where = None
) -> Figure:
    """Draws what an experiment scores, per episode. It takes "catch", or one id as "catch/0".

    The curve is a mean, and its band a 95% interval for it: over seeds or, with fewer than
    three, over ids. It fades where some of its runs have ended. `x` is "episode" or "steps".
    """
    x = _X.check("x", x)
    canvas, spec, agents = experiments.start(folders, experiment, ax, ids_too=True)
    axes, units = canvas.axes, set()
    limits = next((x for names, x in _RANGES.items() if spec.name.startswith(names)), (0, np.inf))
    for style, runs in agents:
        rates = _rates(runs, x)
        whole, seeds = rates.notna().all(axis=1), [run.seed for run in runs]
        unit = "seeds" if len(set(seeds)) > 2 else "ids"
        samples = rates.T.groupby(seeds if unit == "seeds" else [run.bsuite_id for run in runs])
        each = int(samples.size().min()) if unit == "seeds" else 1
        mean, *ends = np.array([intervals.of_mean(y, each) for y in samples.mean().T.to_numpy()]).T
        low, high = np.clip(ends, *limits)
        faint: theme.Style = style | {"marker": "", "alpha": 0.35}
        axes.plot(rates.index, mean, **faint)
        axes.plot(rates.index[whole], mean[whole], **style, markevery=slice(-1, None, -4))
        if not np.isnan(low[whole]).all():
            theme.band(axes, rates.index[whole], low[whole], high[whole], style)
            units.add(unit)
    theme.logarithmic(axes, "x")
    if x == "steps":
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.set(xlabel=x, ylabel=f"{spec.rule.quantity} per episode")
    over = "seeds (with fewer than three, over ids)" if len(units) > 1 else "".join(units)
    return canvas.finish(over and f"Bands: 95% intervals for the mean over {over}")


def _rates(runs: Sequence[Run], x: str) -> pd.DataFrame:
    """Returns [x, run]: the mean per episode since the row before, or NaN once a run has ended."""
    played = [run.played.log for run in runs]
    for run in runs:
        if x not in run.log:
            raise ValueError(f"{run.path} has no column {x}.")
    longest = max(log[x][-1] for log in played)
    # Single early episodes would show nothing but noise.
    first = max(np.interp(10, [0, *log["episode"]], [0, *log[x]]) for log in played)
    marks = np.array([0, *_MARKS[(first <= _MARKS) & (longest > _MARKS)], longest])

    def gains(column: str) -> np.ndarray:
        return np.diff(
            [np.interp(marks, [0, *y[x]], [0, *y[column]], right=np.nan) for y in played]
        )

    return pd.DataFrame((gains(runs[0].experiment.rule.column) / gains("episode")).T, marks[1:])

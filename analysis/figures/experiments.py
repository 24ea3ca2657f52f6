"""Figures of one experiment."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...environments import catalogue
from .. import logs
from ..reading.logged_run import Run
from ..scoring import rules
from ..scoring.suite import EVERY, Experiment
from . import theme

_HORIZONS = (1, 3, 10, 30, 100)  # discounting_chain's best reward comes after one of these.
_GUIDE: dict[str, Any] = {"color": theme.GREY, "linestyle": ":", "linewidth": 1.4}

_Agents = list[tuple[dict[str, Any], list[Run]]]  # Each one's style and runs.


def learning_curve(folders: logs._Source, experiment: str) -> Figure:
    """Draws what the experiment scores, per episode, as a mean over ids and seeds.

    A curve fades where some of its runs have ended. Up to three get a band between the quartiles.
    """
    figure, axes, spec, agents = _start(folders, experiment)
    for style, runs in agents:
        rates = _rates(runs)
        mean, whole = rates.mean(axis=1), rates.notna().all(axis=1)
        faint: dict[str, Any] = style | {"marker": "", "alpha": 0.35}
        axes.plot(mean, **faint)
        axes.plot(mean[whole], **style, markevery=slice(-1, None, -4))
        if len(agents) <= 3:
            low, high = rates[whole].quantile([0.25, 0.75], axis=1).to_numpy()
            axes.fill_between(rates.index[whole], low, high, color=style["color"], alpha=0.12, lw=0)
    theme.logarithmic(axes, "x")
    axes.set(xlabel="episode", ylabel=f"{spec.rule.quantity} per episode")
    return theme.finish(figure, axes)


def _rates(runs: Sequence[Run]) -> pd.DataFrame:
    """Returns [episode, run]: the mean per episode since the row before, or NaN once ended."""
    spec = runs[0].experiment
    longest = max(run.played.log["episode"][-1] for run in runs)
    # A part of bsuite's logging schedule. Single early episodes would show nothing but noise.
    marks = np.outer([10, 100, 1000, 10_000], [1, 1.4, 2, 3, 4, 5, 7]).ravel().round()
    marks = np.array([0, *marks[marks < longest], longest])
    totals = [
        np.interp(marks, [0, *log["episode"]], [0, *log[spec.rule.column]], right=np.nan)
        for log in (run.played.log for run in runs)
    ]
    return pd.DataFrame((np.diff(totals) / np.diff(marks)).T, index=marks[1:])


def scaling(folders: logs._Source, experiment: str) -> Figure:
    """Draws the result against what the experiment varies, or against the id if that is nothing."""
    figure, axes, spec, agents = _start(folders, experiment)
    if isinstance(spec.rule, rules.BeatsDithering):
        _episodes_to_solve(axes, spec, spec.rule, agents)
    elif isinstance(spec.rule, rules.Threshold):
        _average_by_setting(axes, spec, spec.rule, agents)
    else:
        _score_by_setting(axes, spec, agents)
    label = spec.varies or ("reward delay" if spec.name == "discounting_chain" else "id")
    axes.set_xlabel(label.replace("_", " "))
    settings = sorted({_setting(spec, bsuite_id) for bsuite_id in spec.ids})
    if settings[0] > 0 and settings[-1] / settings[0] >= 40:
        theme.logarithmic(axes, "x")
        axes.set_xlim(settings[0] / 1.25, settings[-1] * 1.25)
    elif label == "id":
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.set_xlim(-0.5, settings[-1] + 0.5)
    return theme.finish(figure, axes)


def _setting(spec: Experiment, bsuite_id: str) -> float:
    settings = catalogue.SETTINGS[bsuite_id]
    if spec.name == "discounting_chain":
        return _HORIZONS[settings["mapping_seed"] % len(_HORIZONS)]
    return settings[spec.varies] if spec.varies else spec.ids.index(bsuite_id)


def _groups(spec: Experiment, runs: Sequence[Run]) -> Iterator[tuple[float, list[rules.Played]]]:
    """Yields the runs of each setting and seed."""
    groups: dict[tuple[float, int], list[rules.Played]] = {}
    for run in runs:
        groups.setdefault((_setting(spec, run.bsuite_id), run.seed), []).append(run.played)
    return ((setting, played) for (setting, _), played in groups.items())


def _mean_over_seeds(points: list[tuple[float, float]]) -> pd.Series:
    return pd.DataFrame(points, columns=["x", "y"]).groupby("x").y.mean()


def _score_by_setting(axes: Axes, spec: Experiment, agents: _Agents) -> None:
    ordered = spec.varies or spec.name == "discounting_chain"
    for style, runs in agents:
        points = [(x, spec.rule.score(played)) for x, played in _groups(spec, runs)]
        axes.plot(_mean_over_seeds(points), **(style if ordered else dict(style, linestyle="")))
    axes.set(ylim=(-0.04, 1.04), ylabel="score")


def _average_by_setting(
    axes: Axes, spec: Experiment, rule: rules.Threshold, agents: _Agents
) -> None:
    for style, runs in agents:
        points = [(x, rule.average(played)) for x, played in _groups(spec, runs)]
        axes.plot(_mean_over_seeds(points), **style)
    axes.axhline(rule.mark, **_GUIDE)
    side = "above" if rule.higher_is_better else "below"
    theme.name(axes, f"score 1 {side}, else 0", **_GUIDE)
    axes.set_ylabel(f"{rule.quantity} per episode")


def _episodes_to_solve(
    axes: Axes, spec: Experiment, rule: rules.BeatsDithering, agents: _Agents
) -> None:
    sizes = np.arange(1, 51)
    axes.plot(sizes, 2.0**sizes, **_GUIDE)
    theme.name(axes, "2^N (dithering)", **_GUIDE)
    theme.name(axes, "hollow: unsolved", color=theme.GREY, marker="o", mfc="white", linestyle="")
    for (style, runs), shift in zip(agents, np.linspace(-1, 1, len(agents) + 2)[1:], strict=False):
        size = np.array([run.played.settings["size"] for run in runs]) + shift * 0.8
        solved = np.array([rule.solved_at(run.played.log) for run in runs])
        ended = np.array([run.played.log["episode"][-1] for run in runs])
        dots: dict[str, Any] = style | {"linestyle": ""}
        unsolved = np.isinf(solved)
        axes.plot(size[unsolved], ended[unsolved], **dots, markerfacecolor="white")
        axes.plot(size[~unsolved], solved[~unsolved], **dots)
    theme.logarithmic(axes, "y")
    lowest = min([100, *(rule.solved_at(run.played.log) for _, runs in agents for run in runs)])
    lowest = min([lowest, *(run.episodes for _, runs in agents for run in runs)])
    axes.set(xlim=(5, 52), ylim=(lowest / 1.5, spec.budget * 1.5), ylabel="episodes to solve")


def _start(folders: logs._Source, name: str) -> tuple[theme.Figure, Axes, Experiment, _Agents]:
    if name not in EVERY:
        raise ValueError(f"Unknown experiment {name!r}: choose from {', '.join(EVERY)}.")
    loaded, spec = logs.load(folders), EVERY[name]
    runs = [run for run in loaded._runs if run.experiment.name == name]
    if not runs:
        raise ValueError(f"These logs have no run of {name}.")
    figure = theme.new(5.2, 3.3)
    axes = figure.add_subplot()
    axes.set_title(name, size=11)
    theme.tidy(axes)
    agents = []
    for agent, style in theme.of(loaded._agents).items():
        if own := [run for run in runs if run.agent == agent]:
            seeds = len(
                {
                    run.seed
                    for run in loaded._runs
                    if run.agent == agent and run.experiment.extra == spec.extra
                }
            )
            whole = sum(not (run.short or run.failed) for run in own) == seeds * len(spec.ids)
            theme.name(axes, loaded._title(agent) + " (partial)" * (not whole), **style)
            agents.append((style, own))
    return figure, axes, spec, agents

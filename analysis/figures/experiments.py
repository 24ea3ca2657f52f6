"""The figure of one experiment across its settings."""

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
from .canvas import Canvas, Where

_HORIZONS = (1, 3, 10, 30, 100)  # discounting_chain's best reward comes after one of these.
_GUIDE: dict[str, Any] = {"color": theme.GREY, "linestyle": ":", "linewidth": 1.4}

_Agents = list[tuple[dict[str, Any], list[Run]]]  # Each one's style and runs.


def scaling(folders: logs._Source, experiment: str, *, ax: Where = None) -> Figure:
    """Draws the result against what the experiment varies, or against the id if that is nothing."""
    canvas, spec, agents = start(folders, experiment, ax)
    axes = canvas.axes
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
    if isinstance(spec.rule, rules.BeatsDithering):
        return canvas.finish("Each point is one run")
    several = any(len({run.seed for run in runs}) > 1 for _, runs in agents)
    return canvas.finish("Means over seeds" * several)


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


def title(loaded: logs.Logs, agent: str, spec: Experiment, ids: Sequence[str]) -> str:
    """Calls the agent partial unless each of its seeds has finished these ids."""
    runs = [run for run in loaded._only(extra=spec.extra)._runs if run.agent == agent]
    whole = sum(run.bsuite_id in ids and not (run.short or run.failed) for run in runs)
    return loaded._title(agent, partial=whole < len({run.seed for run in runs}) * len(ids))


def start(
    folders: logs._Source, name: str, ax: Where, ids_too: bool = False
) -> tuple[Canvas, Experiment, _Agents]:
    """Returns titled axes with a legend's entries, and the runs of an experiment or of an id."""
    is_id = ids_too and name in catalogue.ALL
    if not (is_id or name in EVERY):
        ids = ", or an id such as catch/0" * ids_too
        raise ValueError(f"Unknown experiment {name!r}: choose from {', '.join(EVERY)}{ids}.")
    loaded, spec = logs.load(folders), EVERY[name.partition("/")[0]]
    ids_wanted = [name] if is_id else spec.ids
    if not (runs := [run for run in loaded._runs if run.bsuite_id in ids_wanted]):
        raise ValueError(f"These logs have no run of {name}.")
    canvas, agents = Canvas(ax, (5.2, 3.3)), []
    canvas.axes.set_title(name, size=11)
    theme.tidy(canvas.axes)
    for agent, style in theme.of_logs(loaded).items():
        if own := [run for run in runs if run.agent == agent]:
            theme.name(canvas.axes, title(loaded, agent, spec, ids_wanted), **style)
            agents.append((style, own))
    return canvas, spec, agents

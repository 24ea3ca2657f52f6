"""Plots of one experiment or environment: learning, scaling and diagnostics."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...checks.kinds import choice
from ...checks.names import explain_unknown
from ...environments import catalogue
from .. import discovery, intervals, logs, suite, wording
from ..returns import by_environment, curves
from ..runs import BSUITE, EXTRA, OTHER, Run, grouped, rows
from ..suite import EVERY, Experiment
from . import canvas
from .canvas import Canvas, Where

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
_KEYS = ("agent", "seed", "bsuite_id", "experiment", "steps", "episode")
_COLUMNS = 4
_HORIZONS = (1, 3, 10, 30, 100)  # discounting_chain's best reward comes after one of these.
_GUIDE: dict[str, Any] = {"color": canvas.GREY, "linestyle": ":", "linewidth": 1.4}

_Agents = list[tuple[dict[str, Any], list[Run]]]  # Each one's style and runs.


def learning_curve(
    folders: logs.Source, experiment: str, *, x: str = "episode", ax: Where = None
) -> Figure:
    """Draws what an experiment scores, per episode. It takes "catch", or one id as "catch/0".

    The curve is a mean, and its band a 95% interval for it: over seeds or, with fewer than
    three, over ids. It fades where some of its runs have ended. `x` is "episode" or "steps".
    """
    x = choice("episode", "steps").check("x", x)
    plot, spec, agents = _start(folders, experiment, ax, ids_too=True)
    axes, units = plot.axes, set()
    limits = next((x for names, x in _RANGES.items() if spec.name.startswith(names)), (0, np.inf))
    for style, runs in agents:
        rates = _rates(runs, x)
        whole, seeds = rates.notna().all(axis=1), [run.seed for run in runs]
        unit = "seeds" if len(set(seeds)) > 2 else "ids"
        samples = rates.T.groupby(seeds if unit == "seeds" else [run.bsuite_id for run in runs])
        each = int(samples.size().min()) if unit == "seeds" else 1
        mean, *ends = np.array([intervals.of_mean(y, each) for y in samples.mean().T.to_numpy()]).T
        low, high = np.clip(ends, *limits)
        faint: canvas.Style = style | {"marker": "", "alpha": 0.35}
        axes.plot(rates.index, mean, **faint)
        axes.plot(rates.index[whole], mean[whole], **style, markevery=slice(-1, None, -4))
        if not np.isnan(low[whole]).all():
            canvas.band(axes, rates.index[whole], low[whole], high[whole], style)
            units.add(unit)
    canvas.logarithmic(axes, "x")
    if x == "steps":
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.set(xlabel=x, ylabel=f"{spec.rule.quantity} per episode")
    over = "seeds (with fewer than three, over ids)" if len(units) > 1 else "".join(units)
    return plot.finish(over and f"Bands: 95% intervals for the mean over {over}")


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

    return pd.DataFrame(
        (gains(EVERY[runs[0].experiment].rule.column) / gains("episode")).T, marks[1:]
    )


def scaling(folders: logs.Source, experiment: str, *, ax: Where = None) -> Figure:
    """Draws the result against what the experiment varies, or against the id if that is nothing."""
    plot, spec, agents = _start(folders, experiment, ax)
    axes = plot.axes
    rule, several = spec.rule, any(len(grouped(runs, "seed")) > 1 for _, runs in agents)
    note = "Means over seeds" if several else ""
    if isinstance(rule, suite.BeatsDithering):
        _episodes_to_solve(axes, spec, rule, agents)
        note = "Each point is one run"
    elif isinstance(rule, suite.Threshold):
        _by_setting(axes, spec, agents, rule.average)
        axes.axhline(rule.mark, **_GUIDE)
        side = "above" if rule.higher_is_better else "below"
        canvas.name(axes, f"score 1 {side}, else 0", **_GUIDE)
        axes.set_ylabel(f"{rule.quantity} per episode")
    else:
        _by_setting(axes, spec, agents, rule.score)
        axes.set(ylim=(-0.04, 1.04), ylabel="score")
    label = spec.varies or ("reward delay" if spec.name == "discounting_chain" else "id")
    axes.set_xlabel(wording.words(label))
    settings = sorted({_setting(spec, bsuite_id) for bsuite_id in spec.ids})
    if settings[0] > 0 and settings[-1] / settings[0] >= 40:
        canvas.logarithmic(axes, "x")
        axes.set_xlim(settings[0] / 1.25, settings[-1] * 1.25)
    elif label == "id":
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.set_xlim(-0.5, settings[-1] + 0.5)
    return plot.finish(note)


def _setting(spec: Experiment, bsuite_id: str) -> float:
    settings = catalogue.SETTINGS[bsuite_id]
    if spec.name == "discounting_chain":
        return _HORIZONS[settings["mapping_seed"] % len(_HORIZONS)]
    return settings[spec.varies] if spec.varies else spec.ids.index(bsuite_id)


def _by_setting(
    axes: Axes, spec: Experiment, agents: _Agents, measure: Callable[[list[suite.Played]], float]
) -> None:
    """Measures the runs of each setting and seed together, and draws the mean over seeds."""
    ordered = spec.varies or spec.name == "discounting_chain"
    for style, runs in agents:
        groups: dict[tuple[float, int], list[suite.Played]] = {}
        for run in runs:
            groups.setdefault((_setting(spec, run.bsuite_id), run.seed), []).append(run.played)
        values = pd.Series({key: measure(played) for key, played in groups.items()})
        line: dict[str, Any] = style if ordered else style | {"linestyle": ""}
        axes.plot(values.groupby(level=0).mean(), **line)


def _episodes_to_solve(
    axes: Axes, spec: Experiment, rule: suite.BeatsDithering, agents: _Agents
) -> None:
    sizes = np.arange(1, 51)
    axes.plot(sizes, 2.0**sizes, **_GUIDE)
    canvas.name(axes, "2^N (dithering)", **_GUIDE)
    canvas.name(axes, "hollow: unsolved", color=canvas.GREY, marker="o", mfc="white", linestyle="")
    lowest, shifts = 100, np.linspace(-1, 1, len(agents) + 2)[1:-1]
    for (style, runs), shift in zip(agents, shifts, strict=True):
        size = np.array([run.played.settings["size"] for run in runs]) + shift * 0.8
        solved = np.array([rule.solved_at(run.played.log) for run in runs])
        ended = np.array([run.played.log["episode"][-1] for run in runs])
        dots: dict[str, Any] = style | {"linestyle": ""}
        unsolved = np.isinf(solved)
        axes.plot(size[unsolved], ended[unsolved], **dots, markerfacecolor="white")
        axes.plot(size[~unsolved], solved[~unsolved], **dots)
        lowest = min(lowest, solved.min(), ended.min())
    canvas.logarithmic(axes, "y")
    axes.set(xlim=(5, 52), ylim=(lowest / 1.5, spec.budget * 1.5), ylabel="episodes to solve")


def _title(loaded: logs.Logs, agent: str, ids: Sequence[str]) -> str:
    """Calls the agent partial unless each of its seeds has finished these ids."""
    kind = EXTRA if ids[0] in catalogue.EXTRA else BSUITE
    own = loaded.runs[(loaded.runs.agent == agent) & (loaded.runs.kind == kind)]
    whole = sum(run.is_whole for run in rows(own[own.bsuite_id.isin(ids)]))
    return wording.title(loaded, agent, partial=whole < own.seed.nunique() * len(ids))


def _start(
    folders: logs.Source, name: str, ax: Where, ids_too: bool = False
) -> tuple[Canvas, Experiment, _Agents]:
    """Returns titled axes with a legend's entries, and the runs of an experiment or of an id."""
    is_id = ids_too and name in catalogue.ALL
    if not (is_id or name in EVERY):
        ids = ", or an id such as catch/0" if ids_too else ""
        raise ValueError(f"Unknown experiment {name!r}: choose from {', '.join(EVERY)}{ids}.")
    loaded, spec = logs.load(folders), EVERY[name.partition("/")[0]]
    ids_wanted = [name] if is_id else spec.ids
    runs = grouped(rows(loaded.runs[loaded.runs.bsuite_id.isin(ids_wanted)]), "agent")
    if not runs:
        raise ValueError(f"These logs have no run of {name}.")
    plot, agents = Canvas(ax, (5.2, 3.3)), []
    plot.axes.set_title(name if is_id else wording.words(name), size=11)
    canvas.tidy(plot.axes)
    for agent, style in canvas.styles(loaded.agents()).items():
        if agent in runs:
            canvas.name(plot.axes, _title(loaded, agent, ids_wanted), **style)
            agents.append((style, runs[agent]))
    return plot, spec, agents


def returns(folders: logs.Source, environment: str | None = None, *, ax: Where = None) -> Figure:
    """Draws each agent's return against steps, with a 95% band for the mean over seeds."""
    loaded = logs.load(folders)
    table = curves(loaded)
    names = list(table.environment.unique())
    if environment is None and names[1:]:
        raise ValueError(f"Name one of these environments: {', '.join(names)}.")
    name = environment or names[0]
    if name not in names:
        raise ValueError(explain_unknown("environment", name, names))
    plot, styles = Canvas(ax, (5.2, 3.3)), canvas.styles(loaded.agents())
    axes, table = plot.axes, table[table.environment == name]
    finished = by_environment(loaded).set_index(["environment", "agent"]).finished
    for agent, own in table.groupby("agent", sort=False):
        style = styles[str(agent)]
        axes.plot(own.steps, own.mean_return, **style, markevery=slice(-1, None, -8))
        canvas.band(axes, own.steps, own.low, own.high, style)
        canvas.name(axes, wording.title(loaded, str(agent), not finished[name, agent]), **style)
    axes.set(xlabel="steps", ylabel="return", xlim=(0, None))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    canvas.literal(axes.set_title(canvas.shorten(name), size=11))
    canvas.tidy(axes)
    note = "Bands: 95% intervals for the mean over seeds"
    return plot.finish(note if table.low.notna().any() else "")


def diagnostics(folders: logs.Source, experiment: str, *, ax: Where = None) -> Figure:
    """Draws each diagnostic against the episode, as a median over ids and seeds.

    Values and logits have their mean as a line, and a band from their least to their greatest.
    A model's errors have a line for each depth, which is fainter for a deeper one.
    """
    loaded = logs.load(folders)
    frame = loaded.diagnostics()
    frame = frame[frame.experiment == experiment].dropna(axis=1, how="all")
    if not (names := _panels(frame)):
        raise ValueError(f"These logs have no diagnostics of {experiment}. Run with --diagnostics.")
    frame = frame.replace([np.inf, -np.inf], np.nan)
    columns = min(len(names), _COLUMNS)
    size = 2.6 * columns, 2.0 * math.ceil(len(names) / columns) + 0.3
    plot = Canvas(ax, size, len(names), columns)
    if plot.is_ours:
        shown = wording.words(experiment) if experiment in EVERY else experiment
        canvas.literal(plot.figure.suptitle(f"{shown}: diagnostics", size=11))
    styles = {a: s for a, s in canvas.styles(loaded.agents()).items() if (frame.agent == a).any()}
    medians = {a: _medians(frame[frame.agent == a]) for a in styles}
    for place, (name, lines) in enumerate(names.items(), start=1):
        axes = plot.panels[place - 1]
        stem = name.removesuffix("_mean")
        for agent, style in styles.items():
            own = medians[agent]
            for line, alpha in zip(lines, np.linspace(1, 0.25, len(lines)), strict=True):
                axes.plot(own[line], **style, alpha=alpha, markevery=slice(-1, None, -8))
            if f"{stem}_min" in own and f"{stem}_max" in own:
                canvas.band(axes, own.index, own[f"{stem}_min"], own[f"{stem}_max"], style)
        canvas.tidy(axes)
        canvas.logarithmic(axes, "x")
        axes.xaxis.set_major_locator(ticker.LogLocator(numticks=4))
        drawn = pd.concat(own[line] for own in medians.values() for line in lines)
        if drawn.min() > 0 and drawn.max() > 100 * drawn.min() and stem == name:
            canvas.logarithmic(axes, "y")
        axes.tick_params(labelsize=8)
        axes.set_xlim(frame.episode.min() / 1.3, frame.episode.max() * 1.3)
        axes.set_xlabel("episode" if place > len(names) - columns else "", size=9)
        canvas.literal(axes.set_title(canvas.shorten(stem.replace("_", " "), 30), size=9.5))
    for agent, style in styles.items():
        if experiment in EVERY:
            title = _title(loaded, agent, EVERY[experiment].ids)
        else:
            runs = [x for x in loaded.rows(OTHER) if (x.agent, x.experiment) == (agent, experiment)]
            title = wording.title(loaded, agent, not all(run.is_whole for run in runs))
        canvas.name(plot.axes, title, **style)
    note = "Medians over runs"
    if any(panel.collections for panel in plot.panels):
        note += ". Bands: from the least to the greatest in a batch"
    return plot.finish(note)


def _medians(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns [episode, diagnostic]. Runs may have rows at different episodes, so each is
    interpolated to those of the others, from its first row to its last."""
    episodes = np.unique(frame.episode)
    runs = [
        own.set_index("episode").select_dtypes("number").reindex(episodes)
        for _, own in frame.groupby(["seed", "bsuite_id"])
    ]
    aligned = [run.interpolate("index", limit_area="inside") for run in runs]
    return pd.concat(aligned).groupby(level=0).median()


def _panels(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Returns each panel's name, with the columns that it draws as lines."""
    means = [name.removesuffix("_mean") for name in frame if name.endswith("_mean")]
    bands = {f"{stem}_{end}" for stem in means for end in ("min", "max")}
    panels: dict[str, list[str]] = {}
    for name in sorted(
        frame, key=lambda name: discovery.natural(name) if "_depth_" in name else []
    ):
        if name not in (*_KEYS, *bands):
            panels.setdefault(re.sub(r"_depth_[0-9]+$", "_by_depth", name), []).append(name)
    return panels

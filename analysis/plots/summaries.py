"""Plots of summaries: scores, aggregates, a comparison's effects and a tuning's trials."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...formats.tuning_files import FAILED, FINISHED, PRUNED
from .. import aggregates as across_tasks
from .. import conclusions, logs, scores, wording
from ..aggregates import Ranges
from ..conclusions import Comparison
from ..suite import TAGS
from . import canvas
from .canvas import Canvas, Where

_PUBLISHED = "Published (Hafner et al., DreamerV3)"
_TITLES = {"iqm": "interquartile mean", "optimality_gap": "optimality gap (lower is better)"}
_POINTS: dict[str, canvas.Style] = {
    FINISHED: {"marker": "o", "color": "#0072B2"},
    PRUNED: {"marker": "o", "color": canvas.GREY, "markerfacecolor": "white"},
    FAILED: {"marker": "x", "color": "#D55E00"},
    "best": {"marker": "*", "color": "#E69F00", "markeredgecolor": "black", "markersize": 13},
}
_LABELS = {PRUNED: "pruned, as far as it came"}


def radar(folders: logs.Source, *, published: bool = False, ax: Where = None) -> Figure:
    """Draws each agent's seven tags. `published` adds a second radar, of the published scores."""
    loaded = logs.load(folders)
    tags = scores.by_tag(loaded)
    unfinished = set(tags.agent[~tags.finished])
    tags["agent"] = [wording.title(loaded, agent, agent in unfinished) for agent in tags.agent]
    table = tags.pivot(index="agent", columns="tag", values="score").loc[tags.agent.unique()]
    partial = tags[~tags.finished].groupby("agent").tag.agg(set).to_dict()
    radars = [("These logs", table, partial)]
    if published:
        radars.append((_PUBLISHED, scores.published_table(), {}))
    if ax is not None:
        plot = Canvas(ax, (0, 0), len(radars), len(radars), polar=True)
        for axes, (title, rows, gaps) in zip(plot.panels, radars, strict=True):
            _radar(axes, rows, gaps, dashed=title == _PUBLISHED)
            axes.set_title(title if published else "", size=11)
            canvas.legend_within(axes)
        return plot.figure
    # Each radar has a subfigure, so that each can have a legend below it.
    figure, room = canvas.new(5.6 * len(radars), 4.6), 0.0
    panels = figure.subfigures(1, len(radars), squeeze=False)[0]
    for panel, (title, rows, gaps) in zip(panels, radars, strict=True):
        axes = panel.add_subplot(polar=True)
        _radar(axes, rows, gaps, dashed=title == _PUBLISHED)
        room = max(room, canvas.legend(panel, axes, 5.6))
        if published:
            panel.suptitle(title)
    figure.set_figheight(4.6 + room)
    return figure


def _radar(
    axes: Any, table: pd.DataFrame, partial: Mapping[str, Collection[str]], dashed: bool
) -> None:
    axes.set(theta_offset=np.pi / 2, theta_direction=-1)
    angles = np.linspace(0, 2 * np.pi, len(TAGS) + 1)
    outside = {"clip_on": False, "in_layout": False}  # A score of 1 lies on the rim.
    for agent, style in canvas.styles(table.index).items():
        style |= {"linestyle": "--", "linewidth": 1.2} if dashed else {}
        values = table.loc[agent, [*TAGS, TAGS[0]]].to_numpy(float)
        hollow = [tag in partial.get(agent, ()) for tag in [*TAGS, TAGS[0]]]
        axes.plot(angles, values, **style, **outside)
        dots = style | {"linestyle": "", "markerfacecolor": "white", "markersize": 6}
        axes.plot(angles[hollow], values[hollow], **dots, **outside)
        if len(table) <= 3 and not np.isnan(values).any():
            axes.fill(angles, values, color=style["color"], alpha=0.1)
        canvas.name(axes, agent, **style, markerfacecolor="white" if any(hollow) else None)
    axes.set_xticks(angles[:-1], [tag.replace("_", "\n") for tag in TAGS])
    for label, angle in zip(axes.get_xticklabels(), angles[:-1], strict=True):
        label.set_horizontalalignment(
            "center" if not angle else "left" if angle < np.pi else "right"
        )
    axes.tick_params(axis="x", pad=1)
    axes.set_ylim(0, 1)
    axes.set_yticks([0.25, 0.5, 0.75, 1], ["0.25", "0.5", "0.75", "1"], color=canvas.GREY, size=8)
    axes.set_rlabel_position(180 / len(TAGS))
    axes.grid(color="#e0e0e0")
    axes.spines["polar"].set_color("#bbbbbb")


def experiments(folders: logs.Source, *, published: bool = False, ax: Where = None) -> Figure:
    """Draws each experiment that was run, with its interval over seeds. Partial ones are hollow."""
    loaded = logs.load(folders)
    table = scores.that_ran(scores.by_experiment(loaded))
    names = list(table.experiment.unique())
    table["agent"] = [wording.title(loaded, agent) for agent in table.agent]
    styles = canvas.styles(table.agent.unique())
    plot = Canvas(ax, (8, 1 + len(names) * min(0.2 + 0.035 * len(styles), 0.6)))
    axes, places = plot.axes, np.arange(len(names))
    for place in places[::2]:
        axes.axhspan(place - 0.5, place + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    tick: dict[str, Any] = {"marker": "|", "linestyle": "", "color": "#999999", "markersize": 12}
    if published:
        axes.plot(scores.published_table()[names].T.to_numpy(), places, **tick)
    offsets = np.linspace(-0.5, 0.5, len(styles) + 2)[1:-1]
    for (agent, style), offset in zip(styles.items(), offsets, strict=True):
        rows, y = table[table.agent == agent], places + offset
        style = style | {"linestyle": "", "markersize": 5.5}
        axes.hlines(y, rows.low, rows.high, color=style["color"], linewidth=1.2)
        axes.plot(rows.score.where(rows.finished), y, **style)
        axes.plot(rows.score.mask(rows.finished), y, **style, markerfacecolor="white")
        canvas.name(axes, agent, **style)
    if (~table.finished & table.score.notna()).any():
        hollow = tick | {"marker": "o", "markersize": 5.5, "markerfacecolor": "white"}
        canvas.name(axes, "hollow: partial", **hollow)
    if published:
        canvas.name(axes, _PUBLISHED, **tick)
    axes.set_yticks(places, map(wording.words, names))
    axes.set(xlim=(-0.02, 1.02), ylim=(len(places) - 0.5, -0.5), xlabel="score")
    canvas.tidy(axes, grid="x")
    note = "Lines: 95% intervals for the mean over seeds"
    return plot.finish(note if table.low.notna().any() else "")


def forest(comparison: Comparison, *, ax: Where = None) -> Figure:
    """Draws each effect with its interval. A filled point's interval excludes 0."""
    contrasts = list(conclusions.contrasts(comparison))
    if not contrasts:
        raise ValueError("A forest plot shows bsuite's tags, and this comparison is of returns.")
    columns = min(len(contrasts), 3)
    rows = math.ceil(len(contrasts) / columns)
    tags = [tag for tag in ("overall", *TAGS) if (comparison.effects.tag == tag).any()]
    size = 2.2 + 3.1 * max(columns, 1.5), 0.4 + (0.9 + 0.225 * len(tags)) * rows
    plot = Canvas(ax, size, len(contrasts), columns)
    partial = {x.agent for x in wording.coverages(comparison.logs) if not x.full}
    for place, (*pair, effects) in enumerate(contrasts):
        axes = plot.panels[place]
        if place and plot.is_ours:
            axes.sharex(plot.axes)
        axes.axvline(0, color=canvas.GREY, linewidth=1)
        for row in effects.itertuples():
            y, overall = tags.index(row.tag), row.tag == "overall"
            colour = "#000000" if overall else "#0072B2"
            face = colour if conclusions.is_clear(row) else "white"
            axes.plot([row.low, row.high], [y, y], color=colour, linewidth=1.8)
            axes.plot(row.effect, y, "D" if overall else "o", color=colour, mfc=face, markersize=5)
        a, b = (canvas.title(comparison.logs, x, x in partial, width=36) for x in pair)
        canvas.literal(axes.set_title(f"{a}\nminus {b}", size=9.5))
        axes.set_yticks(range(len(tags)), map(wording.words, tags))
        axes.set_ylim(len(tags) - 0.5, -0.5)
        axes.tick_params(labelleft=place % columns == 0)
        canvas.tidy(axes, grid="x")
    label = f"difference in score per run, with {conclusions.percent(comparison.prob)} interval"
    if comparison.episodes:
        label += (
            f"\nshortened ids: their first {wording.span(comparison.episodes.values())} episodes"
        )
    (plot.figure.supxlabel if plot.is_ours else plot.panels[-1].set_xlabel)(label, size=10)
    return plot.figure


def aggregates(folders: logs.Source, *, normalise: Ranges = None, ax: Where = None) -> Figure:
    """Draws each agent's interquartile mean and optimality gap, in two panels."""
    loaded = logs.load(folders)
    table = across_tasks.by_agent(loaded, normalise=normalise)
    agents, styles = table.agent.unique(), canvas.styles(loaded.agents())
    plot = Canvas(ax, (8, 1.1 + 0.28 * len(agents)), count=2, columns=2)
    for axes, (name, title) in zip(plot.panels, _TITLES.items(), strict=True):
        rows = table[table["aggregate"] == name]
        labels = [*_titles(loaded, rows).values()] if axes is plot.axes else []
        _intervals(axes, rows.value, rows, [styles[agent] for agent in agents], labels)
        axes.set_title(title, size=10)
        axes.set_xlabel("score")
    return plot.finish(_note("Lines", table))


def improvement(folders: logs.Source, *, normalise: Ranges = None, ax: Where = None) -> Figure:
    """Draws, for each pair of agents, the chance that a run of the first beats one of the other."""
    loaded = logs.load(folders)
    table = across_tasks.improvement(loaded, normalise=normalise)
    if table.empty:
        raise ValueError("No two of these agents can be set against each other.")
    plot, styles = Canvas(ax, (6.5, 1 + 0.4 * len(table))), canvas.styles(loaded.agents())
    titles = _titles(loaded, across_tasks.by_agent(loaded, normalise=normalise))
    labels = [f"{titles[x.agent]}\nover {titles[x.baseline]}" for x in table.itertuples()]
    _intervals(plot.axes, table.probability, table, [styles[a] for a in table.agent], labels)
    plot.axes.axvline(0.5, color=canvas.GREY, linewidth=1)
    plot.axes.set(xlim=(-0.02, 1.02), xlabel="probability of improvement")
    return plot.finish(_note("Lines", table))


def profiles(folders: logs.Source, *, normalise: Ranges = None, ax: Where = None) -> Figure:
    """Draws the fraction of each agent's runs that score above each threshold."""
    loaded = logs.load(folders)
    table = across_tasks.profiles(loaded, normalise=normalise)
    plot, styles = Canvas(ax, (5.2, 3.3)), canvas.styles(loaded.agents())
    for agent, rows in table.groupby("agent", sort=False):
        style = styles[str(agent)]
        plot.axes.plot(rows.threshold, rows.fraction, **style, markevery=10)
        canvas.band(plot.axes, rows.threshold, rows.low, rows.high, style)
        canvas.name(plot.axes, wording.title(loaded, str(agent), not rows.finished.all()), **style)
    plot.axes.set(xlabel="score", ylabel="fraction of runs above it", ylim=(-0.02, 1.02))
    canvas.tidy(plot.axes)
    return plot.finish(_note("Bands", table))


def _intervals(
    axes: Axes,
    values: pd.Series,
    ends: pd.DataFrame,
    styles: Sequence[canvas.Style],
    labels: Sequence[str],
) -> None:
    for y, (value, row) in enumerate(zip(values, ends.itertuples(), strict=True)):
        axes.hlines(y, row.low, row.high, color=styles[y]["color"], linewidth=2)
        axes.plot(value, y, **styles[y], markerfacecolor=None if row.finished else "white")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(values) - 0.5, -0.5)
    canvas.literal(*axes.get_yticklabels())
    canvas.tidy(axes, grid="x")


def _titles(loaded: logs.Logs, table: pd.DataFrame) -> dict[str, str]:
    return {x.agent: canvas.title(loaded, x.agent, not x.finished, 48) for x in table.itertuples()}


def _note(marks: str, table: pd.DataFrame) -> str:
    scope = f"Across {wording.counted(table.tasks.max(), 'task')}"
    return f"{scope}. {marks}: 95% intervals over seeds" if table.low.notna().any() else scope


def tuning(result: Any, *, ax: Where = None) -> Figure:
    """Draws a `Tuning`'s values against each hyperparameter. Failed trials lie on the axis."""
    trials, count = result.trials, len(result.search)
    columns = min(count, 3)
    plot = Canvas(ax, (1.8 + 2.8 * columns, 2.8 * math.ceil(count / columns)), count, columns)
    kinds = trials.status.mask(trials.trial == result.best_trial, "best")
    for place, (name, axis) in enumerate(result.search.items()):
        axes, x = plot.panels[place], trials[name]
        if choices := [str(value) for value in axis.get("values", ())]:
            x = x.map(lambda value, among=axis["values"]: among.index(value))
            axes.set_xticks(range(len(choices)), [canvas.shorten(text, 16) for text in choices])
            axes.set_xlim(-0.5, len(choices) - 0.5)
            canvas.literal(*axes.get_xticklabels())
        elif axis["log"]:
            canvas.logarithmic(axes, "x")
        for kind, style in _POINTS.items():
            chosen, style = kinds == kind, {"linestyle": "", "markersize": 5} | style
            if not chosen.any():
                continue
            if kind == FAILED:
                on_axis = {"transform": axes.get_xaxis_transform(), "clip_on": False}
                axes.plot(x[chosen], [0] * chosen.sum(), **style, **on_axis)
            else:
                axes.plot(x[chosen], trials.value[chosen], **style)
            if axes is plot.axes:
                canvas.name(axes, _LABELS.get(kind, kind), **style)
        canvas.literal(axes.set_xlabel(name))
        axes.set_ylabel("" if place % columns else result.measure)
        canvas.tidy(axes)
    return plot.finish()

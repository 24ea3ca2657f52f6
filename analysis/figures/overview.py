"""Figures of the whole suite."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .. import logs, scores
from ..scoring.suite import TAGS
from ..tabular.of_scores import that_ran
from ..text import conclusions, coverages
from . import theme
from .canvas import Canvas, Where

if TYPE_CHECKING:
    from ..comparison import Comparison

_PUBLISHED = "Published (Hafner et al., DreamerV3)"


def radar(folders: logs._Source, *, published: bool = False, ax: Where = None) -> Figure:
    """Draws each agent's seven tags. `published` adds a second radar, of the published scores."""
    loaded = logs.load(folders)
    tags = scores.by_tag(loaded)
    unfinished = set(tags.agent[~tags.finished])
    tags["agent"] = [loaded._title(agent, agent in unfinished) for agent in tags.agent]
    table = tags.pivot(index="agent", columns="tag", values="score").loc[tags.agent.unique()]
    partial = tags[~tags.finished].groupby("agent").tag.agg(set).to_dict()
    radars = [("These logs", table, partial)]
    if published:
        radars.append((_PUBLISHED, scores._summaries(scores._published()), {}))
    if ax is not None:
        canvas = Canvas(ax, (0, 0), len(radars), len(radars), polar=True)
        for axes, (title, rows, gaps) in zip(canvas.panels, radars, strict=True):
            _radar(axes, rows, gaps, dashed=title == _PUBLISHED)
            axes.set_title(title * published, size=11)
            theme.legend_within(axes)
        return canvas.figure
    # Each radar has a subfigure, so that each can have a legend below it.
    figure, room = theme.new(5.6 * len(radars), 4.6), 0.0
    panels = figure.subfigures(1, len(radars), squeeze=False)[0]
    for panel, (title, rows, gaps) in zip(panels, radars, strict=True):
        _radar(axes := panel.add_subplot(polar=True), rows, gaps, dashed=title == _PUBLISHED)
        room = max(room, theme.legend(panel, axes, 5.6))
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
    for agent, style in theme.of(table.index).items():
        style |= {"linestyle": "--", "linewidth": 1.2} if dashed else {}
        values = table.loc[agent, [*TAGS, TAGS[0]]].to_numpy(float)
        hollow = [tag in partial.get(agent, ()) for tag in [*TAGS, TAGS[0]]]
        axes.plot(angles, values, **style, **outside)
        dots = style | {"linestyle": "", "markerfacecolor": "white", "markersize": 6}
        axes.plot(angles[hollow], values[hollow], **dots, **outside)
        if len(table) <= 3 and not np.isnan(values).any():
            axes.fill(angles, values, color=style["color"], alpha=0.1)
        theme.name(axes, agent, **style, markerfacecolor="white" if any(hollow) else None)
    axes.set_xticks(angles[:-1], [tag.replace("_", "\n") for tag in TAGS])
    for label, angle in zip(axes.get_xticklabels(), angles[:-1], strict=True):
        label.set_horizontalalignment(
            "center" if not angle else "left" if angle < np.pi else "right"
        )
    axes.tick_params(axis="x", pad=1)
    axes.set_ylim(0, 1)
    axes.set_yticks([0.25, 0.5, 0.75, 1], ["0.25", "0.5", "0.75", "1"], color=theme.GREY, size=8)
    axes.set_rlabel_position(180 / len(TAGS))
    axes.grid(color="#e0e0e0")
    axes.spines["polar"].set_color("#bbbbbb")


def experiments(folders: logs._Source, *, published: bool = False, ax: Where = None) -> Figure:
    """Draws each experiment that was run, with its interval over seeds. Partial ones are hollow."""
    loaded = logs.load(folders)
    table = that_ran(scores.by_experiment(loaded))
    names = list(table.experiment.unique())
    table["agent"] = table.agent.map(loaded._title)
    styles = theme.of(table.agent.unique())
    canvas = Canvas(ax, (8, 1 + len(names) * min(0.2 + 0.035 * len(styles), 0.6)))
    axes, places = canvas.axes, np.arange(len(names))
    for place in places[::2]:
        axes.axhspan(place - 0.5, place + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    tick: dict[str, Any] = {"marker": "|", "linestyle": "", "color": "#999999", "markersize": 12}
    for _, row in scores._published()[names].iterrows() if published else ():
        axes.plot(row, places, **tick)
    offsets = np.linspace(-0.5, 0.5, len(styles) + 2)[1:-1]
    for (agent, style), offset in zip(styles.items(), offsets, strict=True):
        rows, y = table[table.agent == agent], places + offset
        style = style | {"linestyle": "", "markersize": 5.5}
        axes.hlines(y, rows.low, rows.high, color=style["color"], linewidth=1.2)
        axes.plot(rows.score.where(rows.finished), y, **style)
        axes.plot(rows.score.mask(rows.finished), y, **style, markerfacecolor="white")
        theme.name(axes, agent, **style)
    if (~table.finished & table.score.notna()).any():
        theme.name(
            axes, "hollow: partial", **tick | {"marker": "o", "markersize": 5.5}, mfc="white"
        )
    if published:
        theme.name(axes, _PUBLISHED, **tick)
    axes.set_yticks(places, names)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(places) - 0.5, -0.5), xlabel="score")
    theme.tidy(axes, grid="x")
    return canvas.finish(
        "Lines: 95% intervals for the mean over seeds" * bool(table.low.notna().any())
    )


def forest(comparison: "Comparison", *, ax: Where = None) -> Figure:
    """Draws each effect with its interval. A filled point's interval excludes 0."""
    if not (contrasts := list(conclusions.contrasts(comparison))):
        raise ValueError(
            "A forest plot shows bsuite's tags, and this comparison is of returns alone."
        )
    columns = min(len(contrasts), 3)
    rows = -(-len(contrasts) // columns)
    tags = [tag for tag in ("overall", *TAGS) if (comparison.effects.tag == tag).any()]
    size = 2.2 + 3.1 * max(columns, 1.5), 0.4 + (0.9 + 0.225 * len(tags)) * rows
    canvas = Canvas(ax, size, len(contrasts), columns)
    partial = {x.agent for x in coverages.describe(comparison._logs) if not x.full}
    for place, (*pair, effects) in enumerate(contrasts):
        if (axes := canvas.panels[place]) is not canvas.axes and canvas.is_ours:
            axes.sharex(canvas.axes)
        axes.axvline(0, color=theme.GREY, linewidth=1)
        for row in effects.itertuples():
            y, overall = tags.index(row.tag), row.tag == "overall"
            colour = "#000000" if overall else "#0072B2"
            face = colour if row.low > 0 or row.high < 0 else "white"
            axes.plot([row.low, row.high], [y, y], color=colour, linewidth=1.8)
            axes.plot(row.effect, y, "D" if overall else "o", color=colour, mfc=face, markersize=5)
        a, b = (theme.title(comparison._logs, x, x in partial, width=36) for x in pair)
        theme.literal([axes.set_title(f"{a}\nminus {b}", size=9.5)])
        axes.set_yticks(range(len(tags)), tags)
        axes.set_ylim(len(tags) - 0.5, -0.5)
        axes.tick_params(labelleft=place % columns == 0)
        theme.tidy(axes, grid="x")
    label = f"difference in score per run, with {100 * comparison.prob:g}% interval"
    (canvas.figure.supxlabel if canvas.is_ours else canvas.panels[-1].set_xlabel)(label, size=10)
    return canvas.figure

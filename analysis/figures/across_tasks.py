"""Figures of the summaries in `aggregates`."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import aggregates as summaries
from .. import logs
from ..text import wording
from . import theme
from .canvas import Canvas, Where

_TITLES = {"iqm": "interquartile mean", "optimality_gap": "optimality gap (lower is better)"}


def aggregates(
    folders: logs._Source, *, normalise: summaries.Ranges = None, ax: Where = None
) -> Figure:
    """Draws each agent's interquartile mean and optimality gap, in two panels."""
    loaded = logs.load(folders)
    table = summaries.by_agent(loaded, normalise=normalise)
    agents, styles = table.agent.unique(), theme.of_logs(loaded)
    canvas = Canvas(ax, (8, 1.1 + 0.28 * len(agents)), count=2, columns=2)
    for axes, (name, title) in zip(canvas.panels, _TITLES.items(), strict=True):
        rows = table[table["aggregate"] == name]
        labels = [*_titles(loaded, rows).values()] if axes is canvas.axes else []
        _intervals(axes, rows.value, rows, [styles[agent] for agent in agents], labels)
        axes.set_title(title, size=10)
        axes.set_xlabel("score")
    return canvas.finish(_note("Lines", table))


def improvement(
    folders: logs._Source, *, normalise: summaries.Ranges = None, ax: Where = None
) -> Figure:
    """Draws, for each pair of agents, the chance that a run of the first beats one of the other."""
    loaded = logs.load(folders)
    if (table := summaries.improvement(loaded, normalise=normalise)).empty:
        raise ValueError("No two of these agents can be set against each other.")
    canvas, styles = Canvas(ax, (6.5, 1 + 0.4 * len(table))), theme.of_logs(loaded)
    titles = _titles(loaded, summaries.by_agent(loaded, normalise=normalise))
    labels = [f"{titles[x.agent]}\nover {titles[x.baseline]}" for x in table.itertuples()]
    _intervals(canvas.axes, table.probability, table, [styles[a] for a in table.agent], labels)
    canvas.axes.axvline(0.5, color=theme.GREY, linewidth=1)
    canvas.axes.set(xlim=(-0.02, 1.02), xlabel="probability of improvement")
    return canvas.finish(_note("Lines", table))


def profiles(
    folders: logs._Source, *, normalise: summaries.Ranges = None, ax: Where = None
) -> Figure:
    """Draws the fraction of each agent's runs that score above each threshold."""
    loaded = logs.load(folders)
    table = summaries.profiles(loaded, normalise=normalise)
    canvas, styles = Canvas(ax, (5.2, 3.3)), theme.of_logs(loaded)
    for agent, rows in table.groupby("agent", sort=False):
        style = styles[str(agent)]
        canvas.axes.plot(rows.threshold, rows.fraction, **style, markevery=10)
        theme.band(canvas.axes, rows.threshold, rows.low, rows.high, style)
        theme.name(canvas.axes, loaded._title(str(agent), not rows.finished.all()), **style)
    canvas.axes.set(xlabel="score", ylabel="fraction of runs above it", ylim=(-0.02, 1.02))
    theme.tidy(canvas.axes)
    return canvas.finish(_note("Bands", table))


def _intervals(
    axes: Axes,
    values: pd.Series,
    ends: pd.DataFrame,
    styles: Sequence[theme.Style],
    labels: Sequence[str],
) -> None:
    for y, (value, row) in enumerate(zip(values, ends.itertuples(), strict=True)):
        axes.hlines(y, row.low, row.high, color=styles[y]["color"], linewidth=2)
        axes.plot(value, y, **styles[y], markerfacecolor=None if row.finished else "white")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(values) - 0.5, -0.5)
    theme.literal(axes.get_yticklabels())
    theme.tidy(axes, grid="x")


def _titles(loaded: logs.Logs, table: pd.DataFrame) -> dict[str, str]:
    return {x.agent: theme.title(loaded, x.agent, not x.finished, 48) for x in table.itertuples()}


def _note(marks: str, table: pd.DataFrame) -> str:
    scope = f"Across {wording.counted(table.tasks.max(), 'task')}"
    return scope + f". {marks}: 95% intervals over seeds" * bool(table.low.notna().any())

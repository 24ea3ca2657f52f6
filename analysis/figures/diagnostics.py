"""The figure of an experiment's diagnostics."""

import re

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from .. import logs, returns
from ..reading import discovery
from ..scoring.suite import EVERY
from . import experiments, theme
from .canvas import Canvas, Where

_KEYS = ("agent", "seed", "bsuite_id", "experiment", "steps", "episode")
_COLUMNS = 4


def diagnostics(folders: logs._Source, experiment: str, *, ax: Where = None) -> Figure:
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
    rows = -(-len(names) // columns)
    canvas = Canvas(ax, (2.6 * columns, 2.0 * rows + 0.3), len(names), columns)
    if canvas.is_ours:
        canvas.figure.suptitle(f"{experiment}: diagnostics", size=11)
    styles = {a: s for a, s in theme.of(loaded._agents).items() if (frame.agent == a).any()}
    medians = {a: _medians(frame[frame.agent == a]) for a in styles}
    for place, (name, lines) in enumerate(names.items(), start=1):
        axes = canvas.panels[place - 1]
        stem = name.removesuffix("_mean")
        for agent, style in styles.items():
            own = medians[agent]
            for line, alpha in zip(lines, np.linspace(1, 0.25, len(lines)), strict=True):
                axes.plot(own[line], **style, alpha=alpha, markevery=slice(-1, None, -8))
            if f"{stem}_min" in own and f"{stem}_max" in own:
                theme.band(axes, own.index, own[f"{stem}_min"], own[f"{stem}_max"], style)
        theme.tidy(axes)
        theme.logarithmic(axes, "x")
        axes.xaxis.set_major_locator(ticker.LogLocator(numticks=4))
        drawn = pd.concat(own[line] for own in medians.values() for line in lines)
        if drawn.min() > 0 and drawn.max() > 100 * drawn.min() and stem == name:
            theme.logarithmic(axes, "y")
        axes.tick_params(labelsize=8)
        axes.set_xlim(frame.episode.min() / 1.3, frame.episode.max() * 1.3)
        axes.set_xlabel("episode" if place > len(names) - columns else "", size=9)
        theme.literal([axes.set_title(theme.shorten(stem.replace("_", " "), 30), size=9.5)])
    for agent, style in styles.items():
        theme.name(canvas.axes, _title(loaded, agent, experiment), **style)
    banded = any(panel.collections for panel in canvas.panels)
    return canvas.finish(
        "Medians over runs" + ". Bands: from the least to the greatest in a batch" * banded
    )


def _title(loaded: logs.Logs, agent: str, experiment: str) -> str:
    if spec := EVERY.get(experiment):
        return experiments.title(loaded, agent, spec, spec.ids)
    rows = returns.by_environment(loaded)
    own = (rows.agent == agent) & (rows.environment.str.partition("(")[0] == experiment)
    return loaded._title(agent, partial=not rows.finished[own].all())


def _medians(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns [episode, diagnostic]. Runs may have rows at different episodes, so each is
    interpolated to those of the others, from its first row to its last."""
    episodes = np.unique(frame.episode)
    runs = [
        rows.set_index("episode").select_dtypes("number").reindex(episodes)
        for _, rows in frame.groupby(["seed", "bsuite_id"])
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

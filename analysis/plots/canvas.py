"""The look that all plots share, where a plot goes, and how it is saved."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import figure, text, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.lines import Line2D

from .. import wording
from ..logs import Logs

# Okabe and Ito's colours for colour-blind readers, with an indigo for their yellow, which is faint
# on white. Markers differ too, so that no reading rests on colour alone.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#332288")
_MARKERS = "osD^vPX*h"
_LINES = ("-", "--", "-.")
GREY = "#666666"

Style = dict[str, Any]  # Keywords for `plot`.
Where = Axes | Sequence[Axes] | np.ndarray | None

# The same figure gives the same bytes, and an SVG's text stays text.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "bsuite-zoo"}
_SAVING: dict[str, Any] = {
    "svg": {"metadata": {"Date": None, "Creator": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": 200},
}


class Figure(figure.Figure):
    """Unknown to pyplot, so it needs no screen and no closing, yet a notebook shows it."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Embeds TrueType fonts, as journals refuse Type 3. `PdfPages` embeds its own, later."""
        fonts: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
        with mpl.rc_context({} if isinstance(fname, PdfPages) else fonts):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        return _drawn(self, format="png")


class Canvas:
    """Has `count` panels, in rows of `columns`. `size` is that of a figure of its own, in inches.

    Given one `Axes` for several panels, or for a polar one, it puts new ones in its place.
    """

    def __init__(
        self,
        ax: Where,
        size: tuple[float, float],
        count: int = 1,
        columns: int = 1,
        polar: bool = False,
    ) -> None:
        self.is_ours, self.panels = ax is None, _given(ax, count)
        self.figure: figure.Figure = new(*size) if ax is None else self.panels[0].figure.figure
        shape = math.ceil(count / columns), columns
        if len(self.panels) == count:
            self.panels = [
                _replace(x, (1, 1), 1, polar)[0] if polar and x.name != "polar" else x
                for x in self.panels
            ]
        elif self.panels:
            self.panels = _replace(self.panels[0], shape, count, polar)
        else:
            self.panels = [
                self.figure.add_subplot(*shape, 1 + n, polar=polar) for n in range(count)
            ]
        self.axes = self.panels[0]

    def finish(self, note: str = "") -> figure.Figure:
        """Adds the legend of the first panel, with a note on what is drawn."""
        if self.is_ours:
            width, height = self.figure.get_size_inches()
            room = legend(self.figure, self.axes, width, note)
            self.figure.set_size_inches(width, height + room)
        else:
            legend_within(self.axes, note)
        return self.figure


def _given(ax: Where, count: int) -> list[Any]:
    given = [] if ax is None else list(np.array(ax, object).flat)
    if ax is not None and not (given and all(isinstance(x, Axes) for x in given)):
        raise ValueError(f"ax must be matplotlib's Axes, as from plt.subplots(), not {ax!r}.")
    if len(given) not in (0, 1, count):
        raise ValueError(f"This plot takes one Axes or {count}, not {len(given)}.")
    return given


def _replace(old: Axes, shape: tuple[int, int], count: int, polar: bool) -> list[Axes]:
    if (place := old.get_subplotspec()) is None:
        kind = "polar Axes" if polar else "Axes"
        raise ValueError(f"This plot takes {count} {kind}, or one from plt.subplots() to replace.")
    parent, grid = old.figure, place.subgridspec(*shape)
    old.remove()
    return [parent.add_subplot(grid[n], polar=polar) for n in range(count)]


def as_files(made: figure.Figure, suffixes: Sequence[str] = ("pdf", "png")) -> dict[str, bytes]:
    """Returns the content of a finished figure's files. Its layout is then fixed."""
    with warnings.catch_warnings(), mpl.rc_context(_SVG):
        if list(suffixes) == ["svg"]:  # A browser's fonts draw what matplotlib's lack.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        # `savefig` would lay it out for each file, which takes longer than drawing it.
        if engine := made.get_layout_engine():
            engine.execute(made)
            made.set_layout_engine(None)
        return {suffix: _drawn(made, format=suffix, **_SAVING[suffix]) for suffix in suffixes}


def _drawn(made: figure.Figure, **options: Any) -> bytes:
    content = io.BytesIO()
    made.savefig(content, **options)
    return content.getvalue()


def new(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def styles(agents: Iterable[str]) -> dict[str, Style]:
    """The same list gives an agent the same look in all plots."""
    return {
        agent: {
            "color": _COLOURS[n % len(_COLOURS)],
            "marker": _MARKERS[n % len(_MARKERS)],
            "linestyle": _LINES[n // len(_COLOURS) % len(_LINES)],
            "markersize": 4.5,
            "linewidth": 1.6,
        }
        for n, agent in enumerate(agents)
    }


def band(axes: Axes, x: Any, low: Any, high: Any, style: Style) -> None:
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def tidy(axes: Axes, grid: Any = "both") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="#e6e6e6")
    axes.set_axisbelow(True)


def logarithmic(axes: Axes, which: str) -> None:
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.minorticks_off()  # They would take a third of the time that a plot takes to draw.


def legend(where: Any, axes: Axes, width: float, note: str = "") -> float:
    """Puts the labels of `axes` below a figure of this width, and returns their height."""
    lines, labels = _named(axes)
    if not (lines or note):
        return 0
    longest = max(map(len, labels), default=0)
    columns = max(1, min(len(lines), int(width / (0.6 + 0.075 * longest))))
    _add_legend(where, lines, labels, note, loc="outside lower center", ncols=columns, fontsize=9)
    return 0.2 * (math.ceil(len(lines) / columns) + bool(note))


def legend_within(axes: Axes, note: str = "") -> None:
    lines, labels = _named(axes)
    if lines or note:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "ncols": 2}
        place = below if axes.name == "polar" or not lines else {}
        _add_legend(axes, lines, labels, textwrap.fill(note, 36), fontsize=8, **place)


def _named(axes: Axes) -> tuple[list[Line2D], list[str]]:
    lines = [line for line in axes.get_lines() if line.get_gid() == "named"]
    # The marks after a name are never cut.
    labels = [re.split(r"(?= \([^()]*\)$)", str(line.get_label())) for line in lines]
    return lines, [shorten(name) + "".join(marks) for name, *marks in labels]


def _add_legend(
    where: Any, lines: list[Line2D], labels: list[str], note: str, **options: Any
) -> None:
    made = where.legend(lines, labels, title=note, title_fontsize=8, frameon=False, **options)
    made.get_title().set_color(GREY)
    literal(made.get_title(), *made.get_texts())


def name(axes: Axes, label: str, **style: Any) -> None:
    """Adds an entry for `legend`."""
    axes.plot([], [], label=label, gid="named", **style)


def title(loaded: Logs, agent: str, partial: bool, width: int) -> str:
    """Returns the agent's title in lines of this width. Only its name is shortened."""
    marks = wording.title(loaded, agent, partial).removeprefix(agent)
    return textwrap.fill(shorten(agent, width) + marks, width)


def shorten(label: str, length: int = 60) -> str:
    half = length // 2
    return label if len(label) <= length else f"{label[: half - 1]}…{label[-half:]}"


def literal(*labels: text.Text) -> None:
    """Keeps users' labels from being read as TeX or as matplotlib's imitation of it."""
    for one in labels:
        one.set_parse_math(False)
        one.set_usetex(False)

"""The look that all figures share."""

import io
import itertools
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
from matplotlib import figure, text, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.lines import Line2D

from ..logs import Logs

# Okabe and Ito's colours for colour-blind readers, with an indigo for their yellow, which is faint
# on white. Markers differ too, so that no reading rests on colour alone.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#332288")
_MARKERS = "osD^vPX*h"
_LINES = ("-", "--", "-.")
GREY = "#666666"

Style = dict[str, Any]  # Keywords for `plot`.


class Figure(figure.Figure):
    """Unknown to pyplot, so it needs no screen and no closing, yet a notebook shows it."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Embeds TrueType fonts, as journals refuse Type 3. `PdfPages` embeds its own, later."""
        fonts: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
        with mpl.rc_context({} if isinstance(fname, PdfPages) else fonts):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        return drawn(self, format="png")


def for_print(made: figure.Figure) -> dict[str, bytes]:
    """Returns the content of its files, by suffix. The same figure gives the same bytes."""
    return {
        "pdf": drawn(made, format="pdf", metadata={"CreationDate": None}),
        "png": drawn(made, format="png", dpi=200),
    }


def drawn(made: figure.Figure, **options: Any) -> bytes:
    content = io.BytesIO()
    made.savefig(content, **options)
    return content.getvalue()


def new(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def of(agents: Iterable[str]) -> dict[str, Style]:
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


def of_logs(loaded: Logs) -> dict[str, Style]:
    """Gives an agent the same look in all plots of these logs."""
    return of(dict.fromkeys(run.agent for run in loaded._all))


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
    axis.set_minor_formatter(ticker.NullFormatter())


def legend(where: Any, axes: Axes, width: float, note: str = "") -> float:
    """Puts the labels of `axes` below a figure of this width, and returns their height."""
    lines, labels = _named(axes)
    if not (lines or note):
        return 0
    longest = max(map(len, labels), default=0)
    columns = max(1, min(len(lines), int(width / (0.6 + 0.075 * longest))))
    _add_legend(where, lines, labels, note, loc="outside lower center", ncols=columns, fontsize=9)
    return 0.2 * (-(-len(lines) // columns) + bool(note))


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
    literal([made.get_title()], made.get_texts())


def name(axes: Axes, label: str, **style: Any) -> None:
    """Adds an entry for `legend`."""
    axes.plot([], [], label=label, gid="named", **style)


def title(loaded: Logs, agent: str, partial: bool, width: int) -> str:
    """Returns the agent's title in lines of this width. Only its name is shortened."""
    marks = loaded._title(agent, partial).removeprefix(agent)
    return textwrap.fill(shorten(agent, width) + marks, width)


def shorten(label: str, length: int = 60) -> str:
    half = length // 2
    return label if len(label) <= length else f"{label[: half - 1]}…{label[-half:]}"


def literal(*groups: Iterable[text.Text]) -> None:
    """Keeps users' labels from being read as TeX or as matplotlib's imitation of it."""
    for one in itertools.chain(*groups):
        one.set_parse_math(False)
        one.set_usetex(False)

"""The look that all figures share."""

import io
import itertools
from collections.abc import Iterable
from typing import Any

from matplotlib import figure, text, ticker
from matplotlib.axes import Axes

# Okabe and Ito's colours for colour-blind readers, with an indigo for their yellow, which is faint
# on white. Markers differ too, so that no reading rests on colour alone.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#332288")
_MARKERS = "osD^vPX*h"
_LINES = ("-", "--", "-.")
GREY = "#666666"


class Figure(figure.Figure):
    """Unknown to pyplot, so it needs no screen and no closing, yet a notebook shows it."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def of(agents: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns each agent's keywords for `plot`."""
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


def tidy(axes: Axes, grid: Any = "both") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="#e6e6e6")
    axes.set_axisbelow(True)


def logarithmic(axes: Axes, which: str) -> None:
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def legend(where: Any, axes: Axes, width: float) -> float:
    """Puts the labels of `axes` below a figure of this width, and returns their height."""
    lines = [line for line in axes.get_lines() if line.get_gid() == "named"]
    labels = [shorten(str(line.get_label())) for line in lines]
    if not lines:
        return 0
    columns = max(1, min(len(lines), int(width / (0.6 + 0.075 * max(map(len, labels))))))
    made = where.legend(
        lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )
    literal(made.get_texts())
    return 0.2 * -(-len(lines) // columns)


def finish(made: Figure, axes: Axes) -> Figure:
    """Adds the legend, and room for it."""
    width, height = made.get_size_inches()
    made.set_size_inches(width, height + legend(made, axes, width))
    return made


def name(axes: Axes, label: str, **style: Any) -> None:
    """Adds an entry for `legend`."""
    axes.plot([], [], label=label, gid="named", **style)


def shorten(label: str, length: int = 60) -> str:
    half = length // 2
    return label if len(label) <= length else f"{label[: half - 1]}…{label[-half:]}"


def literal(*groups: Iterable[text.Text]) -> None:
    """Keeps users' labels from being read as TeX or as matplotlib's imitation of it."""
    for one in itertools.chain(*groups):
        one.set_parse_math(False)
        one.set_usetex(False)

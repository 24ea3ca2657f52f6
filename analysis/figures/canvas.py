"""Where a plot goes: into a figure of its own, or into axes that the user gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import theme

Where = Axes | Sequence[Axes] | np.ndarray | None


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
        self.figure: Figure = theme.new(*size) if ax is None else self.panels[0].figure.figure
        shape = -(-count // columns), columns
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

    def finish(self, note: str = "") -> Figure:
        """Adds the legend of the first panel, with a note on what is drawn."""
        if self.is_ours:
            width, height = self.figure.get_size_inches()
            room = theme.legend(self.figure, self.axes, width, note)
            self.figure.set_size_inches(width, height + room)
        else:
            theme.legend_within(self.axes, note)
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

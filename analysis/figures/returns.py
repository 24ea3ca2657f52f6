"""The learning curves of an environment that is no bsuite id."""

from matplotlib import ticker
from matplotlib.figure import Figure

from ...checks.names import explain_unknown
from .. import logs
from ..returns import by_environment, curves
from . import theme
from .canvas import Canvas, Where


def returns(folders: logs._Source, environment: str | None = None, *, ax: Where = None) -> Figure:
    """Draws each agent's return against steps, with a 95% band for the mean over seeds."""
    loaded = logs.load(folders)
    table = curves(loaded)
    names = list(table.environment.unique())
    if environment is None and names[1:]:
        raise ValueError(f"Name one of these environments: {', '.join(names)}.")
    if (name := environment or names[0]) not in names:
        raise ValueError(explain_unknown("environment", name, names))
    canvas, styles = Canvas(ax, (5.2, 3.3)), theme.of_logs(loaded)
    axes, finished = (
        canvas.axes,
        by_environment(loaded).set_index(["environment", "agent"]).finished,
    )
    for agent, rows in table[table.environment == name].groupby("agent", sort=False):
        style = styles[str(agent)]
        axes.plot(rows.steps, rows.mean_return, **style, markevery=slice(-1, None, -8))
        theme.band(axes, rows.steps, rows.low, rows.high, style)
        theme.name(axes, loaded._title(str(agent), not finished[name, agent]), **style)
    banded = table[table.environment == name].low.notna().any()
    axes.set(xlabel="steps", ylabel="return", xlim=(0, None))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    theme.literal([axes.set_title(theme.shorten(name), size=11)])
    theme.tidy(axes)
    return canvas.finish("Bands: 95% intervals for the mean over seeds" * bool(banded))

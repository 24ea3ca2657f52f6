"""The learning curves of an environment that is no bsuite id."""

from matplotlib import ticker
from matplotlib.figure import Figure

from ...checks.names import explain_unknown
from .. import logs
from ..returns import curves
from . import theme


def returns(folders: logs._Source, environment: str | None = None) -> Figure:
    """Draws each agent's return against steps, with a 95% band for the mean over seeds."""
    loaded = logs.load(folders)
    table = curves(loaded)
    names = list(table.environment.unique())
    if environment is None and names[1:]:
        raise ValueError(f"Name one of these environments: {', '.join(names)}.")
    if (name := environment or names[0]) not in names:
        raise ValueError(explain_unknown("environment", name, names))
    figure = theme.new(5.2, 3.3)
    axes = figure.add_subplot()
    styles = theme.of(dict.fromkeys(run.agent for run in loaded._all))
    for agent, rows in table[table.environment == name].groupby("agent", sort=False):
        style = styles[str(agent)]
        axes.plot(rows.steps, rows.mean_return, **style, markevery=slice(-1, None, -8))
        axes.fill_between(rows.steps, rows.low, rows.high, color=style["color"], alpha=0.15, lw=0)
        theme.name(axes, loaded._title(str(agent)), **style)
    banded = table[table.environment == name].low.notna().any()
    axes.set(xlabel="steps", ylabel="return" + ", with 95% interval" * bool(banded), xlim=(0, None))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    theme.literal([axes.set_title(theme.shorten(name), size=11)])
    theme.tidy(axes)
    return theme.finish(figure, axes)

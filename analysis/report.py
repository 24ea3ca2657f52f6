"""Writes scores, plots and a comparison as one page that needs no other file."""

import base64
import collections
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

from ..formats import files, paths
from . import aggregates, logs, plots, returns, scores
from .figures import theme
from .scoring.suite import EXPERIMENTS, EXTRA
from .tabular import of_comparison, of_scores
from .tabular.table import Table
from .text import conclusions, coverages, wording

if TYPE_CHECKING:
    from .comparison import Comparison

__all__ = ["write"]

# Text stays text, and the same logs give the same bytes.
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "bsuite-zoo"}
_MOST_ROWS = 64  # The pairs of a large grid would fill pages.


def write(
    folders: logs._Source,
    out: str | os.PathLike[str] = "report.html",
    *,
    figures: str | os.PathLike[str] | None = None,
    published: bool = False,
    compare: "bool | Comparison" = True,
    normalise: aggregates.Ranges = None,
) -> Path:
    """Writes the page to `out`, and each plot as PDF and PNG to the folder `figures`.

    `compare` says whether to compare the agents, or is a comparison of them made earlier.
    `normalise` is that of `aggregates`.
    """
    return _write(folders, out, figures, published, compare, {}, normalise)


def _write(
    folders: logs._Source,
    out: str | os.PathLike[str],
    figures: str | os.PathLike[str] | None,
    published: bool,
    compare: "bool | Comparison",
    sampling: Mapping[str, Any],
    normalise: aggregates.Ranges,
) -> Path:
    loaded = logs.load(folders)
    page, folder = _destinations(out, figures)
    across = _across_tasks(loaded, normalise)
    compared, why_not = _compare(loaded, compare, sampling)
    pictures = {}
    for name, figure in _figures(loaded, published, compared, normalise):
        pictures[name] = _embedded(figure)
        if folder:
            for suffix, content in theme.for_print(figure).items():
                files.write(folder / f"{name}.{suffix}", content)

    source = resources.files(__package__).joinpath("report.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    table, ran = scores._published(), {run.experiment.name for run in loaded._runs}
    html = environment.from_string(source).render(
        agents=loaded._agents,
        title=loaded._title,
        experiments={name: x for name, x in EXPERIMENTS.items() if name in ran},
        extra={name: x for name, x in EXTRA.items() if name in ran},
        # The tags of a few experiments would only repeat their scores.
        broad=2 * len(ran & EXPERIMENTS.keys()) > len(EXPERIMENTS),
        across=across,
        rankings=of_comparison.of_rankings(compared) if compared else [],
        **_tables(loaded),
        environments=_environments(loaded),
        marks=coverages.on_marks(loaded, loaded._agents),
        perturbed=loaded._perturbed.keys() & loaded._agents,
        settings={
            agent: _recorded(loaded, agent) for agent in dict.fromkeys(r.agent for r in loaded._all)
        },
        warnings=[
            *loaded.warnings,
            *loaded._diagnosed[1],
            *(compared.warnings if compared else ()),
        ],
        published=table.join(scores._summaries(table)) if published else None,
        credit=scores._CREDIT,
        comparison=compared,
        why_not=why_not,
        pictures=pictures,
        conclusions=conclusions,
        wording=wording,
        version=metadata.version("bsuite-zoo"),
    )
    files.write(page, html.encode())
    return page


def _tables(loaded: logs.Logs) -> dict[str, Any]:
    tables: dict[str, Any] = {"coverages": coverages.describe(loaded)}
    for name in ("by_extra", "by_experiment", "by_tag") if loaded._runs else ():
        tables[name] = of_scores.that_ran(getattr(scores, name)(loaded))
    tables["failures"] = coverages.failures_elsewhere(loaded)
    return tables | {"returns": of_scores.of_returns(loaded) if loaded._others else None}


def _across_tasks(loaded: logs.Logs, normalise: aggregates.Ranges) -> list[Table]:
    if not aggregates._called_for(loaded, normalise):
        return []
    tables = of_scores.of_aggregates(loaded, normalise), of_scores.of_improvement(loaded, normalise)
    return [table for table in tables if 0 < len(table.rows) <= _MOST_ROWS]


def _environments(loaded: logs.Logs) -> dict[str, str]:
    """Maps each environment that is no id to the name of its picture."""
    names = returns.by_environment(loaded).environment.unique() if loaded._others else ()
    stems = {run.bsuite_id: paths.name_below(run.path) for run in loaded._others}
    counts = collections.Counter(stems.values())  # Two folders may use one file's name differently.
    return {
        name: f"{stems[name]}{f'-{n}' * (counts[stems[name]] > 1)}_returns"
        for n, name in enumerate(names)
    }


def _destinations(
    out: str | os.PathLike[str], figures: str | os.PathLike[str] | None
) -> tuple[Path, Path | None]:
    """Refuses a bad place now, and not after a minute of work."""
    page, folder = Path(out).expanduser(), None if figures is None else Path(figures).expanduser()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise ValueError(f"The report is an HTML file, such as report.html, not {str(out)!r}.")
    for place in filter(None, (page.parent, folder)):
        try:
            files.make_folder(place)
        except OSError as error:
            raise OSError(f"Cannot make the folder {place}: {error.strerror}.") from error
        if not os.access(place, os.W_OK):
            raise PermissionError(f"Cannot write to the folder {place}.")
    return page, folder


def _compare(
    loaded: logs.Logs, how: "bool | Comparison", sampling: Mapping[str, Any]
) -> tuple["Comparison | None", str | None]:
    """Returns the comparison, or the reason why several agents have none."""
    agents = {*loaded._only(extra=False)._agents, *(run.agent for run in loaded._others)}
    if len(agents) <= 1 or not how:
        return None, None
    from . import comparison  # Imports JAX.

    if isinstance(how, comparison.Comparison):
        compared = {
            name for table in (how.effects, how.returns) for name in (*table.agent, *table.baseline)
        }
        if strangers := compared - {run.agent for run in loaded._all}:
            raise ValueError(f"The comparison is of other logs: these lack {min(strangers)}.")
        return how, None
    try:
        return comparison.compare(loaded, **sampling), None
    except comparison._IncomparableError as error:
        warnings.warn(str(error), stacklevel=4)
        return None, str(error)


def _figures(
    loaded: logs.Logs,
    published: bool,
    comparison: "Comparison | None",
    normalise: aggregates.Ranges,
) -> Iterator[tuple[str, Figure]]:
    if loaded._only(extra=False)._runs:
        yield "radar", plots.radar(loaded, published=published)
        yield "experiments", plots.experiments(loaded, published=published)
    if aggregates._called_for(loaded, normalise):
        yield "aggregates", plots.aggregates(loaded, normalise=normalise)
        yield "profiles", plots.profiles(loaded, normalise=normalise)
    if comparison and not comparison.effects.empty:
        yield "forest", plots.forest(comparison)
    for name in dict.fromkeys(run.experiment.name for run in loaded._runs):
        yield f"{name}_learning", plots.learning_curve(loaded, name)
        yield f"{name}_scaling", plots.scaling(loaded, name)
    measured = loaded.diagnostics().set_index("experiment").loc[:, "episode":].iloc[:, 1:]
    for name, picture in _environments(loaded).items():
        yield picture, plots.returns(loaded, name)
    for name in measured.dropna(how="all").index.unique().intersection([*EXPERIMENTS, *EXTRA]):
        yield f"{name}_diagnostics", plots.diagnostics(loaded, name)


def _embedded(figure: Figure) -> str:
    with warnings.catch_warnings(), mpl.rc_context(_SAVING):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts draw these.
        svg = theme.drawn(figure, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _recorded(loaded: logs.Logs, agent: str) -> dict[str, str]:
    """Returns each setting in the agent's records, with all the values that it has there."""
    values: dict[str, dict[str, None]] = {}
    for run in loaded._all:
        if run.agent == agent and (record := run.record):
            settings = {"agent": record["agent"], "seed": record["seed"]}
            settings |= record["hyperparameters"]
            settings |= {"mnist_pixels": record["mnist"]["pixels"]} if record["mnist"] else {}
            settings |= {
                key: record[key] for key in ("perturbation", "backend", "device") if key in record
            }
            settings |= record["versions"] if isinstance(record.get("versions"), dict) else {}
            for key, value in settings.items():
                text = value if isinstance(value, str) else json.dumps(value)
                values.setdefault(key, {})[text] = None
    return {key: ", ".join(texts) for key, texts in values.items()}

"""Writes scores, plots and a comparison as one page that needs no other file."""

import base64
import collections
import functools
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ..formats import files, paths
from . import aggregates, conclusions, discovery, logs, plots, scores, suite, tables, wording
from .aggregates import Ranges
from .conclusions import Comparison
from .plots import canvas
from .runs import BSUITE, EXTRA, OTHER, Run, grouped

__all__ = ["write"]

_MOST_ROWS = 64  # The pairs of a large grid would fill pages.


def write(
    folders: logs.Source,
    out: str | os.PathLike[str] = "report.html",
    *,
    figures: str | os.PathLike[str] | None = None,
    published: bool = False,
    compare: bool | Comparison = True,
    normalise: Ranges = None,
    sampling: dict[str, Any] | None = None,
) -> Path:
    """Writes the page to `out`, and each plot as PDF and PNG to the folder `figures`.

    `compare` says whether to compare the agents, or is a comparison of them made earlier.
    `normalise` is that of `aggregates`, and `sampling` has keywords for `comparison.compare`.
    """
    loaded = logs.load(folders)
    page, folder = _destinations(out, figures)
    across = []
    if aggregates.is_called_for(loaded, normalise):
        across = [tables.of_aggregates(loaded, normalise), tables.of_improvement(loaded, normalise)]
    compared, why_not = _compare(loaded, compare, sampling or {})

    on_ids, ran = loaded.agents(BSUITE, EXTRA), {x.experiment for x in loaded.rows(BSUITE, EXTRA)}
    # The tags of a few experiments would only repeat their scores.
    broad = 2 * len(ran & suite.EXPERIMENTS.keys()) > len(suite.EXPERIMENTS)
    pictures = {}
    for name, figure in _figures(loaded, published, compared, bool(across), normalise):
        contents = canvas.as_files(figure, ["svg", "pdf", "png"] if folder else ["svg"])
        svg = base64.b64encode(contents.pop("svg")).decode()
        pictures[name] = f"data:image/svg+xml;base64,{svg}"
        if folder:
            for suffix, content in contents.items():
                files.write(folder / f"{name}.{suffix}", content)

    source = resources.files(__package__).joinpath("report.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    levels = ("by_extra", "by_experiment", "by_tag") if on_ids else ()
    html = environment.from_string(source).render(
        **{level: scores.that_ran(getattr(scores, level)(loaded)) for level in levels},
        agents=on_ids,
        title=functools.partial(wording.title, loaded),
        experiments={name: x for name, x in suite.EXPERIMENTS.items() if name in ran},
        extra={name: x for name, x in suite.EXTRA.items() if name in ran},
        broad=broad,
        across=[table for table in across if 0 < len(table.rows) <= _MOST_ROWS],
        rankings=list(tables.of_rankings(compared)) if compared else [],
        returns=tables.of_returns(loaded) if loaded.agents(OTHER) else None,
        environments=_environments(loaded),
        coverages=wording.coverages(loaded),
        failures=wording.failures_elsewhere(loaded),
        marks=wording.on_marks(loaded, on_ids),
        settings={agent: _recorded(own) for agent, own in grouped(loaded.rows(), "agent").items()},
        warnings=loaded.warnings + (compared.warnings if compared else []),
        published=scores.published_table() if published else None,
        credit=scores.CREDIT,
        comparison=compared,
        why_not=why_not,
        pictures=pictures,
        conclusions=conclusions,
        wording=wording,
        version=metadata.version("bsuite-zoo"),
    )
    files.write(page, html.encode())
    return page


def _destinations(
    out: str | os.PathLike[str], figures: str | os.PathLike[str] | None
) -> tuple[Path, Path | None]:
    """Refuses a bad place now, and not after the work."""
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
    loaded: logs.Logs, how: bool | Comparison, sampling: dict[str, Any]
) -> tuple[Comparison | None, str | None]:
    """Returns the comparison, or the reason why several agents have none."""
    if not how or len(loaded.agents(BSUITE, OTHER)) <= 1:
        return None, None
    if isinstance(how, Comparison):
        if strangers := set(how.ranking.agent) - set(loaded.agents()):
            raise ValueError(f"The comparison is of other logs: these lack {min(strangers)}.")
        return how, None
    from . import comparison  # Imports JAX.

    try:
        return comparison.compare(loaded, **sampling), None
    except comparison.IncomparableError as error:
        warnings.warn(str(error), stacklevel=3)
        return None, str(error)


def _figures(
    loaded: logs.Logs, published: bool, compared: Comparison | None, across: bool, normalise: Ranges
) -> Iterator[tuple[str, Figure]]:
    if loaded.agents(BSUITE):
        yield "radar", plots.radar(loaded, published=published)
        yield "experiments", plots.experiments(loaded, published=published)
    if across:
        yield "aggregates", plots.aggregates(loaded, normalise=normalise)
        yield "profiles", plots.profiles(loaded, normalise=normalise)
    if compared and not compared.effects.empty:
        yield "forest", plots.forest(compared)
    diagnostics = loaded.diagnostics()
    measured = diagnostics.loc[:, "episode":].iloc[:, 1:].notna().any(axis=1)
    diagnosed = set(diagnostics.experiment[measured])
    for name in grouped(loaded.rows(BSUITE, EXTRA), "experiment"):
        yield f"{name}_learning", plots.learning_curve(loaded, name)
        yield f"{name}_scaling", plots.scaling(loaded, name)
        if name in diagnosed:
            yield f"{name}_diagnostics", plots.diagnostics(loaded, name)
    for name, picture in _environments(loaded).items():
        yield picture, plots.returns(loaded, name)


def _environments(loaded: logs.Logs) -> dict[str, str]:
    """Maps each environment that is no id to the name of its picture."""
    stems = {run.bsuite_id: paths.name_below(run.path) for run in loaded.rows(OTHER)}
    counts = collections.Counter(stems.values())  # Two folders may use one file's name differently.
    pictures = {}
    for place, name in enumerate(sorted(stems, key=discovery.natural)):
        stem = stems[name]
        pictures[name] = f"{stem}-{place}_returns" if counts[stem] > 1 else f"{stem}_returns"
    return pictures


def _recorded(runs: Sequence[Run]) -> dict[str, str]:
    """Returns each setting in these runs' records, with all the values that it has there."""
    values = collections.defaultdict(list)
    for record in (run.record for run in runs if run.record):
        settings = {"agent": record["agent"], "seed": record["seed"], **record["hyperparameters"]}
        if record["mnist"]:
            settings["mnist_pixels"] = record["mnist"]["pixels"]
        settings |= {x: record[x] for x in ("perturbation", "backend", "device") if x in record}
        if isinstance(record.get("versions"), dict):
            settings |= record["versions"]
        for key, value in settings.items():
            values[key].append(value if isinstance(value, str) else json.dumps(value))
    return {key: ", ".join(dict.fromkeys(texts)) for key, texts in values.items()}

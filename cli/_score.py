"""Give bsuite's official scores for folders of logs, or the returns on other environments."""

import functools
import sys
import warnings
from typing import TYPE_CHECKING

from absl import flags

from . import _errors, _tables

if TYPE_CHECKING:
    import pandas as pd

    from ..analysis.logs import Logs

OPERANDS = _tables.OPERANDS
_LEVELS = ("experiment", "tag", "seed", "run", "extra")
_LEVELS_OF_RETURNS = {"environment": "by_environment", "environment_run": "by_run"}


def define_flags(values: flags.FlagValues) -> None:
    _tables.define_format(values)
    flags.DEFINE_enum(
        "by",
        "experiment",
        [*_LEVELS, *_LEVELS_OF_RETURNS],
        "What a row of the CSV is.",
        flag_values=values,
    )
    _tables.define_skip_bad(values)


def main(values: flags.FlagValues, *folders: str) -> None:
    from ..analysis import logs

    if values["by"].present and values.format != "csv":
        sys.exit("Error: --by needs --format=csv.")
    with _errors.refusing(ValueError, OSError):
        loaded = logs.load(folders, skip_bad=values.skip_bad)
        if values.format == "csv":
            _print_csv(loaded, values.by if values["by"].present else None)
            return
    if values.format == "json":
        levels = [*_LEVELS * bool(loaded._runs), *(_LEVELS_OF_RETURNS if loaded._others else ())]
        parts = {f"by_{level}": _frame(loaded, level) for level in levels}
        _tables.print_json({**parts, "warnings": loaded.warnings})
        return
    if loaded._runs:
        _print_scores(loaded)
    if loaded._others:
        _print_returns(loaded)


def _frame(loaded: "Logs", level: str) -> "pd.DataFrame":
    from ..analysis import returns, scores

    if level in _LEVELS_OF_RETURNS:
        return getattr(returns, _LEVELS_OF_RETURNS[level])(loaded)
    return getattr(scores, f"by_{level}")(loaded)


def _print_csv(loaded: "Logs", level: str | None) -> None:
    if not loaded._runs:
        level = {None: "environment", "run": "environment_run", "seed": "environment_run"}.get(
            level, level
        )
    elif loaded._others and not level:
        warnings.warn(
            "Other environments are left out. --by=environment gives their returns.", stacklevel=1
        )
    _tables.print_csv(_frame(loaded, level or "experiment"))


def _print_returns(loaded: "Logs") -> None:
    from ..analysis import returns
    from ..analysis.reading import discovery
    from ..analysis.text import wording

    table = returns.by_environment(loaded)
    rows = [
        [
            row.environment,
            loaded._title(row.agent),
            str(row.seeds),
            f"{row.steps:,}",
            wording.returns(row, "mean"),
            wording.returns(row, "final"),
        ]
        for row in table.itertuples()
    ]
    print("\n" * bool(loaded._runs), end="")
    _tables.print_table(
        ["", "agent", "seeds", "steps", "mean return", "final return"], [*rows, None]
    )
    notes = {
        wording.RETURNS: True,
        wording.UNFINISHED: not table.finished.all(),
        wording.PRIVILEGED: table.privileged.any(),
        wording.INTERVALS: table.final_low.notna().any(),
    }
    for note in filter(notes.get, notes):
        _tables.print_wrapped(note)
    for run in returns.by_run(loaded).query("status == 'failed'").itertuples():
        where = f"{run.agent} on {run.environment}, seed {run.seed}"
        _tables.print_wrapped(f"Failed: {where}: {discovery.printable(str(run.error))}")


def _print_scores(loaded: "Logs") -> None:
    from ..analysis.text import coverages, wording

    frame = functools.partial(_frame, loaded)
    shown = [frame("experiment"), frame("tag")] if loaded._only(extra=False)._runs else []
    covered = coverages.describe(frame("run")) if shown else []
    if extra := loaded._only(extra=True)._runs:
        shown.append(frame("extra"))
    rows: list[list[str] | None] = []
    for table in shown:
        for name, group in table.groupby(table.columns[1], sort=False):
            rows.append([str(name), *map(wording.score, group.itertuples())])
        rows.append(None)
    _tables.print_table(["", *map(loaded._title, loaded._agents)], rows)
    if not all(table.finished.all() for table in shown):
        print(wording.PARTIAL)
    if loaded._privileged:
        print(wording.PRIVILEGED)
    if loaded._perturbed.keys() & loaded._agents:
        print(wording.PERTURBED)
    if extra:
        _tables.print_wrapped(wording.EXTRA)
    if any(table.low.notna().any() for table in shown):
        print(wording.INTERVALS)
    for coverage in covered:
        print(f"{coverage.agent}: {coverage.headline}.")
        for detail in coverage.details:
            _tables.print_wrapped(f"  {detail}")

"""Give bsuite's official scores for folders of logs, or the returns on other environments."""

import sys
import warnings
from typing import TYPE_CHECKING

from absl import flags

from . import _errors, _tables

if TYPE_CHECKING:
    import pandas as pd

    from ..analysis.aggregates import Ranges
    from ..analysis.logs import Logs

OPERANDS = _tables.OPERANDS
_LEVELS = ("experiment", "tag", "seed", "run", "extra")
_LEVELS_OF_RETURNS = {"environment": "by_environment", "environment_run": "by_run"}
_LEVELS_ACROSS_TASKS = {
    "aggregate": "by_agent",
    "improvement": "improvement",
    "profile": "profiles",
}


def define_flags(values: flags.FlagValues) -> None:
    _tables.define_format(values, *_tables.DOCUMENTS)
    levels = [*_LEVELS, *_LEVELS_OF_RETURNS, *_LEVELS_ACROSS_TASKS]
    flags.DEFINE_enum("by", None, levels, "Give only this table.", flag_values=values)
    _tables.define_normalise(values)
    _tables.define_skip_bad(values)


def main(values: flags.FlagValues, *folders: str) -> None:
    from ..analysis import logs, tables

    if values.by not in (None, *tables.LEVELS) and values.format not in ("csv", "json"):
        sys.exit(f"Error: --by={values.by} needs --format=csv or --format=json.")
    one_table = values.by or values.format == "csv"
    if values.normalise and one_table and values.by not in _LEVELS_ACROSS_TASKS:
        sys.exit("Error: --normalise changes only --by=aggregate, improvement and profile.")
    with _errors.refusing(ValueError, OSError):
        ranges = _tables.ranges(values)
        loaded = logs.load(folders, skip_bad=values.skip_bad)
        if values.format == "csv":
            _print_csv(loaded, values.by, ranges)
        elif values.format == "json":
            _print_json(loaded, values.by, ranges)
        elif values.format in _tables.DOCUMENTS:
            write = getattr(tables, values.format)
            _tables.print_document(write(loaded, by=values.by, normalise=ranges))
        else:
            for place, table in enumerate(tables.of_logs(loaded, values.by, ranges)):
                if place:
                    print()
                _tables.print_results(table)
            _print_coverage(loaded)


def _has_scores(loaded: "Logs") -> bool:
    return bool(loaded.agents("bsuite", "extra"))


def _has_returns(loaded: "Logs") -> bool:
    return bool(loaded.agents("other"))


def _frame(loaded: "Logs", level: str, ranges: "Ranges") -> "pd.DataFrame":
    from ..analysis import aggregates, returns, scores

    if level in _LEVELS_ACROSS_TASKS:
        return getattr(aggregates, _LEVELS_ACROSS_TASKS[level])(loaded, normalise=ranges)
    if not _has_scores(loaded) and level in ("run", "seed"):
        level = "environment_run"
    if level in _LEVELS_OF_RETURNS:
        return getattr(returns, _LEVELS_OF_RETURNS[level])(loaded)
    return getattr(scores, f"by_{level}")(loaded)


def _print_csv(loaded: "Logs", level: str | None, ranges: "Ranges") -> None:
    if _has_scores(loaded) and _has_returns(loaded) and not level:
        warnings.warn(
            "Other environments are left out. --by=environment gives their returns.", stacklevel=1
        )
    level = level or ("experiment" if _has_scores(loaded) else "environment")
    _tables.print_csv(_frame(loaded, level, ranges))


def _print_json(loaded: "Logs", level: str | None, ranges: "Ranges") -> None:
    from ..analysis import aggregates

    levels = [level] if level else []
    if not level:
        levels += _LEVELS if _has_scores(loaded) else ()
        levels += _LEVELS_OF_RETURNS if _has_returns(loaded) else ()
        levels += ["aggregate"] if aggregates.is_called_for(loaded, ranges) else []
    parts = {f"by_{name}": _frame(loaded, name, ranges) for name in levels}
    _tables.print_json({**parts, "warnings": loaded.warnings})


def _print_coverage(loaded: "Logs") -> None:
    from ..analysis import wording

    covered, failures = wording.coverages(loaded), wording.failures_elsewhere(loaded)
    if covered or failures:
        print()
    for coverage in covered:
        _tables.print_wrapped(f"{coverage.agent}: {coverage.headline}.")
        for detail in coverage.details:
            _tables.print_wrapped(f"  {detail}")
    if not all(coverage.full for coverage in covered):
        _tables.print_wrapped(wording.SEE_ESTIMATE)
    for failure in failures:
        _tables.print_wrapped(failure)

"""Give bsuite's official scores for folders of logs."""

import sys
from typing import TYPE_CHECKING

from absl import flags

from . import _errors, _tables

if TYPE_CHECKING:
    import pandas as pd

OPERANDS = _tables.OPERANDS
_LEVELS = ("experiment", "tag", "seed", "run", "extra")


def define_flags(values: flags.FlagValues) -> None:
    _tables.define_format(values)
    flags.DEFINE_enum("by", "experiment", _LEVELS, "What a row of the CSV is.", flag_values=values)
    _tables.define_skip_bad(values)


def main(values: flags.FlagValues, *folders: str) -> None:
    from ..analysis import logs, scores
    from ..analysis.text import coverages, wording

    if values["by"].present and values.format != "csv":
        sys.exit("Error: --by needs --format=csv.")
    with _errors.refusing(ValueError, OSError):
        loaded = logs.load(folders, skip_bad=values.skip_bad)

    def frame(level: str) -> "pd.DataFrame":
        return getattr(scores, f"by_{level}")(loaded)

    if values.format == "csv":
        _tables.print_csv(frame(values.by))
        return
    if values.format == "json":
        parts = {f"by_{level}": frame(level) for level in _LEVELS}
        _tables.print_json({**parts, "warnings": loaded.warnings})
        return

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
    if extra:
        _tables.print_wrapped(wording.EXTRA)
    if any(table.low.notna().any() for table in shown):
        print(wording.INTERVALS)
    for coverage in covered:
        print(f"{coverage.agent}: {coverage.headline}.")
        for detail in coverage.details:
            _tables.print_wrapped(f"  {detail}")

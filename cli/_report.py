"""Write scores, plots and a comparison as one HTML page."""

from typing import Any

from absl import flags

from . import _compare, _errors, _tables

OPERANDS = _tables.OPERANDS


def define_flags(values: flags.FlagValues) -> None:
    ours: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("out", "report.html", "The page to write.", **ours)
    flags.DEFINE_string("figures", None, "A folder for each plot as PDF and PNG.", **ours)
    flags.DEFINE_boolean("published", False, "Show published scores too.", **ours)
    flags.DEFINE_boolean("compare", True, "Compare the agents, if there are several.", **ours)
    _tables.define_normalise(values)
    _tables.define_skip_bad(values)
    _compare.define_sampling(values)


def main(values: flags.FlagValues, *folders: str) -> None:
    from ..analysis import logs, report

    with _errors.refusing(ValueError, OSError, MemoryError):
        page = report.write(
            logs.load(folders, skip_bad=values.skip_bad),
            values.out,
            figures=values.figures,
            published=values.published,
            compare=values.compare,
            sampling=_compare.sampling(values),
            normalise=_tables.ranges(values),
        )
    print(f"Report: {page}")
    if values.figures:
        print(f"Figures: {values.figures}")

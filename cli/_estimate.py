"""Estimate an agent's whole bsuite score from a few ids, which it runs or finds in logs."""

import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from ..experiments.sweeps.options import OF_ESTIMATE
from . import _assignments, _errors, _tables

if TYPE_CHECKING:
    import pandas as pd

OPERANDS = "[[NAME=]DIR...]"
_AS_FOR_RUN = (*OF_ESTIMATE, "agent")


def define_flags(values: flags.FlagValues) -> None:
    overwrite = "Start by deleting the folder's runs of bsuite's ids."
    _assignments.define(
        values, _AS_FOR_RUN, overwrite=overwrite, save_path="By default, runs/AGENT."
    )
    meaning = "Train for so long. By default, for about a tenth of a sweep."
    flags.DEFINE_float("minutes", None, meaning, flag_values=values)
    _tables.define_format(values)


def main(values: flags.FlagValues, *folders: str) -> None:
    from ..experiments.sweeps import pools

    pools.configure_jax()
    with _errors.refusing(ValueError, OSError, MemoryError, ImportError):
        given: dict[str, Any] = _assignments.given(values, _AS_FOR_RUN)
        if folders and (given or values.minutes is not None):
            raise ValueError(
                "With folders it runs nothing, and takes only --format. To add runs to one, name "
                "it as --save_path."
            )
        if folders:
            from ..analysis import estimates

            found = estimates.by_tag(folders)
        else:
            from ..experiments import estimate

            found = estimate.run(**given, minutes=values.minutes)
    if values.format == "csv":
        _tables.print_csv(found)
    elif values.format == "json":
        _tables.print_json({"estimates": found})
    else:
        _print_table(found)
    if not folders and found.failed.any():
        sys.exit(1)


def _print_table(found: "pd.DataFrame") -> None:
    from ..analysis import wording

    for _, own in found.groupby("agent", sort=False):
        first = own.iloc[0]
        perturbation = "" if first.perturbation == "none" else first.perturbation
        title = wording.with_marks(
            first.agent, first.privileged, perturbation, first.mnist_pixels, first.superseded
        )
        print(f"{title}: estimates from {first.runs:,} of {first.runs_in_sweep:,} runs")
        rows = [
            [
                wording.words(x.name),
                f"{x.estimate:.3f}",
                f"[{x.low:.3f}, {x.high:.3f}]",
                _unknown(x),
            ]
            for x in own.itertuples()
        ]
        _tables.print_table(["", "estimate", "95% interval", ""], rows)
        for what, names in {"Not reached": first.not_reached, "Failed": first.failed}.items():
            if names:
                _tables.print_wrapped(f"{what}: {', '.join(names.split())}.")
        print()
    _tables.print_wrapped(wording.ESTIMATES)


def _unknown(row: Any) -> str:
    count = len(row.not_reached.split() + row.failed.split())
    return f"{count} of its experiments unknown" if count else ""

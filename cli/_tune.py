"""Search for an agent's best hyperparameters, and test them on new seeds."""

import sys
from typing import Any

from absl import flags

from ..experiments.sweeps import options
from . import _assignments, _errors, _tables

_AS_FOR_RUN = (*options.OF_TUNING, "agent", "bsuite_id", "env")


def define_flags(values: flags.FlagValues) -> None:
    ours: dict[str, Any] = {"flag_values": values}
    _assignments.define(values, _AS_FOR_RUN, save_path="The folder. By default, runs/tune-AGENT.")
    flags.DEFINE_multi_string(
        "search", [], "name=low:high, name=log:low:high or name=value1,value2", **ours
    )
    flags.DEFINE_enum("format", "table", ["table", "json"], "Of the output.", **ours)


def main(values: flags.FlagValues) -> None:
    from ..analysis import plots
    from ..analysis.plots import canvas
    from ..experiments.sweeps import pools
    from ..formats import files

    pools.configure_jax()
    with _errors.refusing(ValueError, OSError, MemoryError, ImportError):
        from ..experiments import tune

        given = _assignments.given(values, _AS_FOR_RUN)
        options.Request.among(given)  # Refuses both --env and --bsuite_id.
        given["bsuite_id"] = given.pop("env", given.get("bsuite_id"))
        result = tune.run(search=_assignments.search(values.search), **given)
        for suffix, content in canvas.as_files(plots.tuning(result)).items():
            files.write(result.folder / f"tuning.{suffix}", content)
    print(f"Plot: {result.folder / 'tuning.pdf'}", file=sys.stderr)
    if values.format == "json":
        _tables.print_json(vars(result) | {"folder": str(result.folder)})
    else:
        print(result)

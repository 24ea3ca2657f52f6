"""Search for an agent's best hyperparameters, and test them on new seeds."""

import os
import sys
from typing import Any

from absl import flags

from . import _assignments, _errors, _run, _tables

_AS_FOR_RUN = (
    *("agent", "seed", "seeds", "num_episodes", "num_steps", "max_episode_steps", "backend"),
    *("perturb", "mnist_dir", "mnist_pixels", "workers", "scheduler", "overwrite"),
)
_OWN = ("trials", "at_once", "prune", "held_out", "save_path")


def define_flags(values: flags.FlagValues) -> None:
    of_run = flags.FlagValues()
    _run.define_flags(of_run)
    ours: dict[str, Any] = {"flag_values": values}
    for name in (*_AS_FOR_RUN, "bsuite_id", "env", "env_set", "set"):
        flags.DEFINE_flag(of_run[name], **ours)
    flags.DEFINE_multi_string(
        "search", [], "name=low:high, name=log:low:high or name=value1,value2", **ours
    )
    flags.DEFINE_integer("trials", 40, "How many settings to try.", **ours)
    flags.DEFINE_integer("at_once", 8, "How many of them run side by side.", **ours)
    flags.DEFINE_boolean("prune", True, "Give up on trials that start badly.", **ours)
    flags.DEFINE_integer("held_out", 5, "New seeds on which the winner is tested.", **ours)
    flags.DEFINE_string("save_path", None, "By default, runs/tune-AGENT.", **ours)
    flags.DEFINE_enum("format", "table", ["table", "json"], "Of the output.", **ours)


def main(values: flags.FlagValues) -> None:
    from ..analysis import plots
    from ..analysis.figures import theme
    from ..experiments.scheduling import processes
    from ..formats import files

    processes.configure_jax()
    if ":" in values.agent or not values["agent"].present:  # A stored tuning may name a module.
        sys.path.insert(0, os.getcwd())
    typed = [name for name in (*_AS_FOR_RUN, *_OWN) if values[name].present]
    given: dict[str, Any] = {name: values[name].value for name in typed}
    with _errors.refusing(ValueError, OSError, MemoryError, ImportError):
        from ..experiments import tune

        result = tune.run(
            _assignments.ids_or_environments(values),
            search=_assignments.search(values.search),
            hyperparameters=_assignments.settings(values.set),
            env_set=_assignments.settings(values.env_set, flag="--env_set"),
            **given,
        )
        for suffix, content in theme.for_print(plots.tuning(result)).items():
            files.write(result.folder / f"tuning.{suffix}", content)
    print(f"Plot: {result.folder / 'tuning.pdf'}", file=sys.stderr)
    if values.format == "json":
        _tables.print_json(vars(result) | {"folder": str(result.folder)})
    else:
        print(result)

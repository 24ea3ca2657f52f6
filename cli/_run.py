"""Train an agent on one bsuite id."""

import ast
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from absl import flags


def define_flags(values: flags.FlagValues) -> None:
    ours: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("bsuite_id", "catch/0", "The environment, as experiment/index.", **ours)
    flags.DEFINE_string(
        "agent", "dqn", "An agent from `bsuite-zoo list`, or my_module:my_factory.", **ours
    )
    flags.DEFINE_multi_string("set", [], "A hyperparameter, as name=value", **ours)
    flags.DEFINE_integer("num_ensemble", None, "The same as --set num_ensemble=N.", **ours)
    flags.DEFINE_integer("seed", 0, "Fixes both agent and environment.", **ours)
    flags.DEFINE_integer("num_episodes", None, "By default, the experiment's length.", **ours)
    flags.DEFINE_enum(
        "backend",
        "auto",
        ["auto", "compiled", "dm_env"],
        "auto is compiled, except for an agent that runs in Python.",
        **ours,
    )
    flags.DEFINE_string("save_path", None, "The log's folder. By default, runs/AGENT.", **ours)
    flags.DEFINE_enum("logging_mode", "csv", ["csv", "terminal"], "terminal saves nothing.", **ours)
    flags.DEFINE_boolean("overwrite", False, "Replace an existing log.", **ours)
    flags.DEFINE_boolean("verbose", False, "Print a line after every episode.", **ours)
    flags.DEFINE_string(
        "mnist_dir",
        None,
        "MNIST's folder. By default $BSUITE_ZOO_MNIST_DIR, or a download.",
        **ours,
    )
    flags.DEFINE_enum(
        "mnist_pixels",
        "int8",
        ["int8", "unsigned"],
        "int8 is bsuite's reading, in which bright pixels are negative.",
        **ours,
    )


def main(values: flags.FlagValues) -> None:
    from ..experiments._recorder import Recorder
    from ..experiments._run import Run
    from ._progress import Progress

    if ":" in values.agent:
        sys.path.insert(0, os.getcwd())
    folder = Path(values.save_path or Path("runs", values.agent.replace(":", "."))).expanduser()
    try:
        run = Run.prepare(
            values.bsuite_id,
            values.agent,
            settings=_settings(values),
            seed=values.seed,
            backend=values.backend,
            num_episodes=values.num_episodes,
            mnist_dir=values.mnist_dir,
            mnist_pixels=values.mnist_pixels,
        )
        saving = values.logging_mode == "csv"
        recorder = Recorder(folder, run.description, values.overwrite) if saving else None
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"Error: {error}")

    title = f"{values.agent} on {run.bsuite_id} ({run.backend}, seed {values.seed})"
    progress = Progress(title, run.num_episodes, verbose=values.verbose, print_log=not saving)
    try:
        with recorder or contextlib.nullcontext(), progress:
            for rows in run.rows:
                if recorder:
                    recorder.add(rows)
                progress.add(rows)
    except BrokenPipeError:
        raise
    except (FloatingPointError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(progress.summary())
    print(f"Log: {recorder.log_path}" if recorder else "Nothing saved (--logging_mode=terminal).")


def _settings(values: flags.FlagValues) -> dict[str, Any]:
    settings = {} if values.num_ensemble is None else {"num_ensemble": values.num_ensemble}
    for assignment in values.set:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise ValueError(f"--set takes name=value, not {assignment!r}.")
        value = _literal(text)
        if name in settings and settings[name] != value:
            raise ValueError(f"{name} is set twice, to {settings[name]!r} and to {value!r}.")
        settings[name] = value
    return settings


def _literal(text: str) -> Any:
    """Reads 3, 1e-3, 64,64, true or None as Python values, and leaves anything else as text."""
    try:
        return ast.literal_eval(text.title() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return text

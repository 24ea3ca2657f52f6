"""Train agents on one bsuite id or environment, or sweep many."""

import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from . import _assignments, _errors

if TYPE_CHECKING:
    from ..experiments.scheduling.job import Job

# The flags that are passed on under their own names.
_WHAT = (
    *("bsuite_id", "agent", "seed", "seeds", "num_episodes", "num_steps", "backend", "perturb"),
    *("stop_when_solved", "diagnostics", "record_episodes", "max_episode_steps", "keep"),
    *("evaluate_every", "tensorboard", "save_path", "mnist_dir", "mnist_pixels"),
)
_HOW = (
    *("workers", "scheduler", "shard", "vmap", "memory_gb"),
    *("checkpoint_seconds", "overwrite", "dry_run"),
)


def define_flags(values: flags.FlagValues) -> None:
    ours: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string(
        "study", None, "A TOML file of agents, environments and seeds. Flags override it.", **ours
    )
    flags.DEFINE_string(
        "bsuite_id",
        "catch/0",
        "Ids (catch/0), ranges (catch/0-5), experiments, tags, quick, SWEEP or EXTRA, joined by "
        "commas.",
        **ours,
    )
    _assignments.define_environment(values)
    flags.DEFINE_multi_string("env_grid", [], "Settings to try, as name=value1,value2", **ours)
    flags.DEFINE_string(
        "agent", "dqn", "Names from `bsuite-zoo list`, my_agent.py or my_module:my_factory.", **ours
    )
    flags.DEFINE_multi_string("set", [], "A hyperparameter, as name=value", **ours)
    flags.DEFINE_multi_string("grid", [], "Values to try, as name=value1,value2", **ours)
    flags.DEFINE_integer("num_ensemble", None, "The same as --set num_ensemble=N.", **ours)
    flags.DEFINE_integer("seed", 0, "Fixes both agent and environment.", **ours)
    flags.DEFINE_integer("seeds", 1, "How many seeds, counting up from --seed.", **ours)
    flags.DEFINE_integer("num_episodes", None, "By default, the experiment's length.", **ours)
    flags.DEFINE_float("num_steps", None, "A budget in steps, such as 1e6, in its place.", **ours)
    flags.DEFINE_integer("max_episode_steps", None, "With --env: cut episodes off here.", **ours)
    flags.DEFINE_enum(
        "backend",
        "auto",
        ["auto", "compiled", "dm_env"],
        "auto is compiled, except for an agent that runs in Python.",
        **ours,
    )
    flags.DEFINE_string("save_path", None, "By default, runs/AGENT or runs/sweep.", **ours)
    flags.DEFINE_enum("logging_mode", "csv", ["csv", "terminal"], "terminal saves nothing.", **ours)
    flags.DEFINE_boolean("overwrite", False, "Redo runs in place of resuming.", **ours)
    flags.DEFINE_boolean("verbose", False, "Print a line after every episode.", **ours)
    flags.DEFINE_string(
        "mnist_dir",
        None,
        "MNIST's folder. By default $BSUITE_ZOO_MNIST_DIR, or a download.",
        **ours,
    )
    flags.DEFINE_enum(
        "mnist_pixels",
        "unsigned",
        ["unsigned", "int8"],
        "int8 is bsuite's reading, in which bright pixels are negative.",
        **ours,
    )
    flags.DEFINE_boolean("diagnostics", False, "Also save losses, norms and statistics.", **ours)
    flags.DEFINE_integer("record_episodes", 0, "Also save this many of the last episodes.", **ours)
    flags.DEFINE_enum(
        "keep",
        "policy",
        ["policy", "all", "none"],
        "Of a trained agent. policy has no replay.",
        **ours,
    )
    flags.DEFINE_float(
        "evaluate_every",
        0,
        "Play greedily after every N episodes, or with --num_steps steps.",
        **ours,
    )
    flags.DEFINE_boolean(
        "tensorboard", False, "Also write returns and losses as they come.", **ours
    )
    flags.DEFINE_boolean("dry_run", False, "List the work, and do none of it.", **ours)
    flags.DEFINE_boolean(
        "stop_when_solved", False, "End a deep_sea run once its score is decided.", **ours
    )
    flags.DEFINE_integer("workers", None, "Processes. By default, one for each core.", **ours)
    flags.DEFINE_string("scheduler", None, "The address of a Dask scheduler to run on.", **ours)
    flags.DEFINE_string("shard", None, "i/n: do part i of n, counting from 0.", **ours)
    flags.DEFINE_boolean("vmap", None, "Batch runs. By default, only on an accelerator.", **ours)
    flags.DEFINE_float("memory_gb", None, "The memory budget of a batch.", **ours)
    flags.DEFINE_float("checkpoint_seconds", 30, "Training time between checkpoints.", **ours)


def main(values: flags.FlagValues) -> None:
    from ..experiments.scheduling import execution, processes

    processes.configure_jax()
    if ":" in values.agent or not values["agent"].present:  # A stored run may name a module.
        sys.path.insert(0, os.getcwd())
    given: dict[str, Any] = values.flag_values_dict()
    saving = values.logging_mode == "csv"
    with _errors.refusing(ValueError, OSError, MemoryError):
        plan = _plan(values, saving)
        for name in ("diagnostics", "record_episodes", "tensorboard"):
            if not saving and any(getattr(job, name) for job in plan):
                raise ValueError(f"--{name} writes files. Drop --logging_mode=terminal.")
        if not saving:
            plan = [dataclasses.replace(job, folder=None) for job in plan]
        elsewhere = values.dry_run or values.workers is not None or values.scheduler or values.shard
        if plan[0].backend == "compiled" and processes.may_use_accelerator():
            elsewhere = True  # A lone run is quicker in a CPU worker, and gives the usual bytes.
        options = execution.Options(
            **{name: given[name] for name in _HOW},
            print_rows="all" if values.verbose else "none" if saving else "logged",
            alone=len(plan) == 1 and not elsewhere,
        )
        results = execution.execute(plan, options)

    if errors := [result.error for result in results.values() if result.status == "failed"]:
        summary = (
            errors[0] if options.alone else f"{len(errors):,} of {len(results):,} runs failed."
        )
        sys.exit(f"Error: {summary}")
    if options.alone:
        _name_files(plan[0])


def _plan(values: flags.FlagValues, saving: bool) -> list["Job"]:
    from ..experiments.scheduling import plans, studies

    given: dict[str, Any] = {name: values[name].value for name in _WHAT if values[name].present}
    if values.study is None or values.env is not None:
        given["bsuite_id"] = _assignments.ids_or_environments(values)
    settings: dict[str, Any] = {
        "hyperparameters": _assignments.settings(values.set, values.num_ensemble),
        "grid": _assignments.grid(values.grid),
        "env_set": _assignments.settings(values.env_set, flag="--env_set"),
        "env_grid": _assignments.grid(values.env_grid, "--env_grid"),
    }
    if values.study is not None:
        return studies.expand(values.study, given | settings, values.overwrite, saving).plan
    if saving:
        return plans.expand(**given, **settings, overwrite=values.overwrite)
    return plans.jobs(**{name: x for name, x in given.items() if name != "save_path"}, **settings)


def _name_files(job: "Job") -> None:
    from ..formats import paths

    if not job.folder:
        print("Nothing saved (--logging_mode=terminal).")
        return
    log = job.folder / f"{paths.file_stem(job.task.bsuite_id)}.csv"
    if job.tensorboard:
        print(f"Curves: {paths.tensorboard_path(log).parent}")
    if paths.agent_path(log).exists():
        print(f"Agent: {paths.agent_path(log)}")
    print(f"Log: {log}")
    if job.record_episodes and paths.episodes_path(log).exists():
        print(f"Episodes: {paths.episodes_path(log)}")

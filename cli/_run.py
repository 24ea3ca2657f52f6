"""Train agents on one bsuite id or environment, or sweep many."""

import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from ..experiments.sweeps.options import Request, Resources
from . import _assignments, _errors

if TYPE_CHECKING:
    from ..experiments.sweeps.job import Job


def define_flags(values: flags.FlagValues) -> None:
    ours: dict[str, Any] = {"flag_values": values}
    _assignments.define(values)
    flags.DEFINE_string(
        "study", None, "A TOML file of agents, environments and seeds. Flags override it.", **ours
    )
    flags.DEFINE_integer("num_ensemble", None, "The same as --set num_ensemble=N.", **ours)
    flags.DEFINE_enum("logging_mode", "csv", ["csv", "terminal"], "terminal saves nothing.", **ours)
    flags.DEFINE_boolean("verbose", False, "Print a line after every episode.", **ours)


def main(values: flags.FlagValues) -> None:
    from ..experiments.sweeps import pools

    pools.configure_jax()
    from ..experiments import study
    from ..experiments.sweeps import dispatch, plan

    if values.num_ensemble is not None:
        values["set"].parse(f"num_ensemble={values.num_ensemble}")
    saving = values.logging_mode == "csv"
    with _errors.refusing(ValueError, OSError, MemoryError):
        how = Resources.among(given := _assignments.given(values))
        if values.study is not None:
            jobs = study.expand(values.study, given, how.overwrite, saving)
        else:
            request = Request.among(given)
            jobs = plan.expand(request, how.overwrite) if saving else plan.unsaved(request)
        for name in ("diagnostics", "record_episodes", "tensorboard"):
            if not saving and any(getattr(job.outputs, name) for job in jobs):
                raise ValueError(f"--{name} writes files. Drop --logging_mode=terminal.")
        elsewhere = how.dry_run or how.workers or how.scheduler or how.shard
        if jobs[0].backend == "compiled" and pools.may_use_accelerator():
            elsewhere = True  # A lone run is quicker in a CPU worker, and gives the usual bytes.
        rows = "all" if values.verbose else "none" if saving else "logged"
        shown = dispatch.Shown(rows, alone=len(jobs) == 1 and not elsewhere)
        results = dispatch.execute(jobs, how, shown)

    if errors := [result.error for result in results.values() if result.status == "failed"]:
        summary = errors[0] if shown.alone else f"{len(errors):,} of {len(results):,} runs failed."
        sys.exit(f"Error: {summary}")
    if shown.alone:
        _name_files(jobs[0])


def _name_files(job: "Job") -> None:
    from ..formats import paths

    if not job.folder:
        print("Nothing saved (--logging_mode=terminal).")
        return
    log = job.folder / f"{paths.file_stem(job.task.bsuite_id)}.csv"
    if job.outputs.tensorboard:
        print(f"Curves: {paths.tensorboard_path(log).parent}")
    if paths.agent_path(log).exists():
        print(f"Agent: {paths.agent_path(log)}")
    print(f"Log: {log}")
    if job.outputs.record_episodes and paths.episodes_path(log).exists():
        print(f"Episodes: {paths.episodes_path(log)}")

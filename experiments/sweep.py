"""Trains agents on many bsuite ids, in parallel and resumably."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from .scheduling import execution, plans
from .scheduling.factories import Agent
from .scheduling.results import to_frame

__all__ = ["run"]


def run(
    bsuite_id: str | Iterable[str],
    agent: Agent | Iterable[Agent] = "dqn",
    *,
    save_path: str | os.PathLike[str] | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seed: int = 0,
    seeds: int = 1,
    num_episodes: int | None = None,
    backend: str = "auto",
    stop_when_solved: bool = False,
    diagnostics: bool = False,
    record_episodes: int = 0,
    max_episode_steps: int | None = None,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str = "int8",
    workers: int | None = None,
    scheduler: str | None = None,
    shard: str | None = None,
    vmap: bool | None = None,
    memory_gb: float | None = None,
    checkpoint_seconds: float = execution.CHECKPOINT_SECONDS,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Does what `bsuite-zoo run` does with flags of these names. Returns a row for each run.

    An agent is a name, a file, an algorithm's class, or a function from (obs_spec, action_spec) to
    an agent. A run that fails raises nothing: it gets a warning, and its `status` and `error`.
    """
    options = execution.Options(
        workers=workers,
        scheduler=scheduler,
        shard=shard,
        vmap=vmap,
        memory_gb=memory_gb,
        checkpoint_seconds=checkpoint_seconds,
        overwrite=overwrite,
        dry_run=dry_run,
        progress=progress,
    )
    plan = plans.expand(
        bsuite_id,
        agent,
        hyperparameters=hyperparameters,
        grid=grid,
        seed=seed,
        seeds=seeds,
        num_episodes=num_episodes,
        backend=backend,
        stop_when_solved=stop_when_solved,
        diagnostics=diagnostics,
        record_episodes=record_episodes,
        max_episode_steps=max_episode_steps,
        save_path=save_path,
        mnist_dir=mnist_dir,
        mnist_pixels=mnist_pixels,
    )
    results = execution.execute(plan, options)
    if failed := [f"{job}: {result.error}" for job, result in results.items() if result.error]:
        warnings.warn(f"{len(failed)} runs failed. The first is {failed[0]}", stacklevel=2)
    return to_frame(results, grid or {})

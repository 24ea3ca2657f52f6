"""Trains agents on many ids or environments, in parallel and resumably."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import dm_env
import pandas as pd

from .backends.in_place import Callback
from .scheduling import execution, plans, trials
from .scheduling.factories import Agent
from .scheduling.results import to_frame, warn_of_failures
from .scheduling.run import build_agent

__all__ = ["build", "run"]


def run(
    bsuite_id: Any,
    agent: Agent | Iterable[Agent] | None = None,
    *,
    save_path: str | os.PathLike[str] | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    env_set: Mapping[str, Any] | None = None,
    env_grid: Mapping[str, Iterable[Any]] | None = None,
    perturb: str | Mapping[str, Any] | None = None,
    seed: int | None = None,
    seeds: int = 1,
    num_episodes: int | None = None,
    num_steps: int | None = None,
    backend: str = "auto",
    keep: str = "policy",
    evaluate_every: int = 0,
    tensorboard: bool = False,
    callback: Callback | None = None,
    stop_when_solved: bool | None = None,
    diagnostics: bool = False,
    record_episodes: int = 0,
    max_episode_steps: int | None = None,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str | None = None,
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

    `bsuite_id` also takes what `--env` does, environments, and their classes or factories. An agent
    is a name, a file, an algorithm's class, or a function from (obs_spec, action_spec) to an agent.
    `callback` gets each row of each log, in this process, and returns True to stop that run. A run
    that fails raises nothing: it gets a warning, and its `status` and `error`.

    A setting that is not given is that of the runs already in the folder, or else the default, such
    as dqn, seed 0 and unsigned MNIST.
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
        callback=callback,
    )
    plan = plans.expand(
        bsuite_id,
        agent,
        hyperparameters=hyperparameters,
        grid=grid,
        env_set=env_set,
        env_grid=env_grid,
        perturb=perturb,
        seed=seed,
        seeds=seeds,
        num_episodes=num_episodes,
        num_steps=num_steps,
        backend=backend,
        keep=keep,
        evaluate_every=evaluate_every,
        tensorboard=tensorboard,
        stop_when_solved=stop_when_solved,
        diagnostics=diagnostics,
        record_episodes=record_episodes,
        max_episode_steps=max_episode_steps,
        save_path=save_path,
        overwrite=overwrite,
        mnist_dir=mnist_dir,
        mnist_pixels=mnist_pixels,
    )
    results = execution.execute(plan, options)
    warn_of_failures(results)
    return to_frame(results, grid or {}, env_grid or {})


def build(
    bsuite_id: Any,
    agent: Agent = "dqn",
    *,
    hyperparameters: Mapping[str, Any] | None = None,
    env_set: Mapping[str, Any] | None = None,
    perturb: str | Mapping[str, Any] | None = None,
    seed: int = 0,
    backend: str = "auto",
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str | None = None,
) -> tuple[Any, dm_env.Environment]:
    """Returns the untrained agent and the environment of the one run that these arguments name.

    `compiled.run` on them gives that run's log. So does `experiment.run`, for backend="dm_env".
    """
    problem: dict[str, Any] = {
        "env_set": env_set,
        "perturb": perturb,
        "mnist_dir": mnist_dir,
        "mnist_pixels": mnist_pixels,
    }
    plan = plans.jobs(
        bsuite_id, agent, hyperparameters=hyperparameters, seed=seed, backend=backend, **problem
    )
    if len(plan) != 1:
        raise ValueError(
            f"Name one agent and one id or environment. These make {len(plan):,} runs."
        )
    (job,) = trials.settle(plan)
    with job.with_users_code():
        environment = job.task.real()
        return build_agent(job, None if job.backend == "compiled" else environment)[0], environment

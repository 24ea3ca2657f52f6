"""Trains an agent of the zoo on a bsuite id, with agent and environment in one compiled loop."""

import os

import pandas as pd

from ..agents import AlgorithmAgent
from ..checks.kinds import COUNT
from ..environments.tasks import Task
from ..formats import log_rows
from .backends.compiled_backend import Compiled

__all__ = ["run"]


def run(
    agent: AlgorithmAgent,
    bsuite_id: str,
    num_episodes: int | None = None,
    *,
    seed: int = 0,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str = "int8",
) -> pd.DataFrame:
    """Trains `agent` in place, and returns the rows that bsuite would log.

    `num_episodes` defaults to the experiment's length. `seed` fixes the environment's draws,
    which go on from the agent's step count.
    """
    task = Task.create(bsuite_id, seed, mnist_dir, mnist_pixels)
    total = task.num_episodes if num_episodes is None else COUNT.check("num_episodes", num_episodes)
    return pd.DataFrame(
        log_rows.typed(row)
        for rows in Compiled(agent, task, total)
        for row in rows
        if log_rows.is_logged(row["episode"], total)
    )

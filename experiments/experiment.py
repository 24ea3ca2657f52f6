"""The Python loop that trains any agent on any dm_env."""

import numbers

import dm_env

from ..agents import base
from ..formats import log_rows
from .backends import dm_env_backend

__all__ = ["run"]


def run(
    agent: base.Agent,
    environment: dm_env.Environment,
    num_episodes: int,
    verbose: bool = False,
    max_episode_steps: int | None = None,
) -> None:
    """Trains `agent` for some episodes. With `verbose`, prints a line after each.

    The agent may be one of bsuite's: only `select_action` and `update` are called.
    """
    if not isinstance(num_episodes, numbers.Integral) or num_episodes < 0:
        raise ValueError(f"num_episodes must be a whole number from 0 up, not {num_episodes!r}.")
    totals = log_rows.Totals()
    for row in dm_env_backend.episodes(agent, environment, num_episodes, totals, max_episode_steps):
        if verbose:
            print(log_rows.describe(row))

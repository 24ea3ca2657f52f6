"""The Python loop that trains any agent on any environment."""

import numbers

import dm_env
import pandas as pd

from ..agents import AlgorithmAgent, base
from ..checks.kinds import SEED
from ..environments import inspection
from ..environments.base import Environment, is_pure
from ..environments.stepped import Stepped
from ..formats.log_rows import Budget
from .backends import in_place
from .backends.dm_env_backend import DmEnv

__all__ = ["run"]


def run(
    agent: base.Agent,
    environment: dm_env.Environment | Environment,
    num_episodes: int | None = None,
    verbose: bool = False,
    max_episode_steps: int | None = None,
    *,
    num_steps: int | None = None,
    seed: int = 0,
    callback: in_place.Callback | None = None,
) -> pd.DataFrame:
    """Trains `agent` for some episodes or steps, and returns the log.

    The agent may be one of bsuite's: only `select_action` and `update` are called. `seed` fixes the
    draws of a pure environment. `callback` gets each row of the log, and returns True to stop.
    With `verbose`, a line is printed after each episode.
    """
    if num_steps is None and (not isinstance(num_episodes, numbers.Integral) or num_episodes < 0):
        raise ValueError(f"num_episodes must be a whole number from 0 up, not {num_episodes!r}.")
    nothing = num_episodes == 0 and num_steps is None
    budget = Budget(0) if nothing else Budget.of(num_episodes, num_steps)
    if is_pure(environment):
        # The draws go on from the agent's step count, so that training on meets new episodes.
        done = agent.stepper.steps if isinstance(agent, AlgorithmAgent) else 0
        pure = inspection.checked_pure(environment)
        environment = Stepped(pure, SEED.check("seed", seed), 2 * done)
    backend = DmEnv(agent, environment, budget, max_episode_steps)
    return in_place.train(agent, backend, callback, verbose)

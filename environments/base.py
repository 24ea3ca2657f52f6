"""An environment as pure functions, which can be compiled into one loop with an agent."""

import inspect
from typing import Any, Protocol

import dm_env
import jax
import jax.numpy as jnp

from ..networks.pure import Observation, Spec

State = Any  # A pytree of arrays, whose shapes and dtypes never change.
# On a CPU, JAX's default generator runs a loop for each draw, which costs more than a small
# network does. Philox fuses into the code around it.
GENERATOR = "philox4x32"


class Environment(Protocol):
    """Needs no base class. If it is a pytree, its leaves are traced.

    It may also have `log_columns(state, key, action)`, `failed(state)`, `compact()`,
    `picture(observation)`, `reward_spec()` and `max_episode_steps`.
    """

    def observation_spec(self) -> Spec: ...

    def action_spec(self) -> Spec: ...

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        """Starts an episode. `dm_env.restart(observation)` makes its timestep."""

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        """Takes an action. After a last step it does not start a new episode: the caller does."""


def transition(
    reward: Any, observation: Observation, terminated: Any = False, truncated: Any = False
) -> dm_env.TimeStep:
    """Returns a timestep from flags that may be traced. Only a termination has discount 0."""
    last = jnp.logical_or(terminated, truncated)
    step_type = jnp.where(last, int(dm_env.StepType.LAST), int(dm_env.StepType.MID))
    return dm_env.TimeStep(step_type, reward, jnp.where(terminated, 0.0, 1.0), observation)


def is_pure(environment: Any) -> bool:
    """Tells a pure environment from one that keeps its own state, whose `reset` needs no key."""
    reset = getattr(environment, "reset", None)
    if isinstance(environment, type) or not callable(reset):
        return False
    try:
        inspect.signature(reset).bind()
    except TypeError:
        return True
    return False

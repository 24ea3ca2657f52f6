"""A twin in the state that a real environment is in now, for agents that plan with the truth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import jax
import numpy as np

from . import tasks
from .base import Complete, State
from .stepped import Stepped


class Simulator(NamedTuple):
    twin: Complete
    state: State

    def step(
        self, state: State, key: jax.Array, action: jax.Array
    ) -> tuple[State, dm_env.TimeStep]:
        return self.twin.step(state, key, action)

    def failed(self) -> bool:
        return bool(self.twin.failed(self.state))


def task_of(environment: Any) -> tasks.Task | None:
    """Returns the task that made an environment, if one did."""
    task = getattr(environment, "_zoo_task", None)
    return task if isinstance(task, tasks.Task) else None


def twin_of(environment: Any) -> Complete | None:
    if isinstance(environment, Stepped):
        return environment.pure
    task = task_of(environment)
    return task.twin() if task and task.has_twin else None


def follower(environment: Any, compact: bool = False) -> Callable[[], Simulator] | None:
    """Returns a function that gives the environment's simulator, or None if it has no twin."""
    if (found := twin_of(environment)) is None:
        return None
    twin, real = jax.device_put(found.compact() if compact else found), environment
    while hasattr(real, "raw_env") and real.raw_env is not real:
        real = real.raw_env
    if isinstance(real, Stepped):
        return lambda: Simulator(twin, real.state)
    plain = twin
    while hasattr(plain, "plain"):  # A change of rewards or observations adds nothing to the state.
        plain = plain.plain
    like, _ = jax.eval_shape(twin.reset, jax.random.key(0))

    def simulator() -> Simulator:
        state = jax.tree.map(lambda leaf, x: np.asarray(x, leaf.dtype), like, plain.state_of(real))
        return Simulator(twin, state)

    return simulator

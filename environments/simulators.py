"""A twin in the state that a real environment is in now, for agents that plan with the truth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import jax
import numpy as np

from . import tasks
from .base import State
from .complete import Complete
from .stepped import Stepped
from .twins import (
    cartpole,
    catch,
    deep_sea,
    discounting_chain,
    memory_chain,
    mountain_car,
    umbrella_chain,
)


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
    read = _READERS[environment._zoo_task.family]
    like, _ = jax.eval_shape(twin.reset, jax.random.key(0))

    def simulator() -> Simulator:
        state = jax.tree.map(lambda leaf, value: np.asarray(value, leaf.dtype), like, read(real))
        return Simulator(twin, state)

    return simulator


def _pole(real: Any) -> cartpole.State:
    position, velocity, angle, spin, seconds = real._state
    angle -= 2 * np.pi * round(angle / (2 * np.pi))
    return cartpole.State(position, velocity, angle, spin, round(seconds / real._timescale))


def _diver(real: Any) -> deep_sea.State:
    return deep_sea.State(real._row, real._column, real._bad_episode)


def _memory(real: Any) -> memory_chain.State:
    return memory_chain.State(memory_chain.Cue(real._context, real._query), real._timestep)


def _umbrella(real: Any) -> umbrella_chain.State:
    return umbrella_chain.State(real._need_umbrella, real._has_umbrella, real._timestep)


# These read private attributes of bsuite, whose version is pinned.
_READERS: dict[str, Callable[[Any], Any]] = {
    "bandit": lambda real: (),
    "cartpole": _pole,
    "cartpole_swingup": _pole,
    "catch": lambda real: catch.State(real._ball_y, real._ball_x, real._paddle_x),
    "deep_sea": _diver,
    "deep_sea_stochastic": _diver,
    "discounting_chain": lambda real: discounting_chain.State(real._context, real._timestep),
    "memory_len": _memory,
    "memory_size": _memory,
    "mnist": lambda real: real._correct_label,
    "mountain_car": lambda real: mountain_car.State(real._position, real._velocity, real._timestep),
    "umbrella_distract": _umbrella,
    "umbrella_length": _umbrella,
}

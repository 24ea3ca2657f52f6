"""A twin in the state that a real environment is in now, for agents that plan with the truth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from . import (
    _cartpole,
    _catch,
    _deep_sea,
    _discounting_chain,
    _memory_chain,
    _mountain_car,
    _suite,
    _umbrella_chain,
)
from ._stepped import Stepped
from ._twin import Outcome, Twin


class Simulator(NamedTuple):
    twin: Twin
    state: Any

    def step(self, state: Any, key: jax.Array, action: jax.Array) -> Outcome:
        return self.twin.step(state, key, action)

    def failed(self) -> bool:
        return bool(self.twin.failed(self.state))


def follower(environment: Any) -> Callable[[], Simulator] | None:
    """Returns a function that gives the environment's simulator, or None if it has no twin."""
    task = getattr(environment, "_zoo_task", None)
    if not isinstance(task, _suite.Task):
        return None
    twin = jax.device_put(task.twin())
    if isinstance(environment, Stepped):
        return lambda: Simulator(twin, environment._state)
    read = _READERS[_suite.family_name(task.bsuite_id)]
    like, _ = jax.eval_shape(twin.reset, jax.random.key(0))
    real = getattr(environment, "raw_env", environment)

    def simulator() -> Simulator:
        state = jax.tree.map(lambda leaf, value: np.asarray(value, leaf.dtype), like, read(real))
        return Simulator(twin, state)

    return simulator


def _pole(real: Any) -> _cartpole.State:
    position, velocity, angle, spin, seconds = real._state
    angle -= 2 * np.pi * round(angle / (2 * np.pi))
    return _cartpole.State(position, velocity, angle, spin, round(seconds / real._timescale))


def _diver(real: Any) -> _deep_sea.State:
    return _deep_sea.State(real._row, real._column, real._bad_episode)


def _memory(real: Any) -> _memory_chain.State:
    return _memory_chain.State(_memory_chain.Cue(real._context, real._query), real._timestep)


def _umbrella(real: Any) -> _umbrella_chain.State:
    return _umbrella_chain.State(real._need_umbrella, real._has_umbrella, real._timestep)


# These read private attributes of bsuite, whose version is pinned.
_READERS: dict[str, Callable[[Any], Any]] = {
    "bandit": lambda real: (),
    "cartpole": _pole,
    "cartpole_swingup": _pole,
    "catch": lambda real: _catch.State(real._ball_y, real._ball_x, real._paddle_x),
    "deep_sea": _diver,
    "deep_sea_stochastic": _diver,
    "discounting_chain": lambda real: _discounting_chain.State(real._context, real._timestep),
    "memory_len": _memory,
    "memory_size": _memory,
    "mnist": lambda real: real._correct_label,
    "mountain_car": lambda real: _mountain_car.State(
        real._position, real._velocity, real._timestep
    ),
    "umbrella_distract": _umbrella,
    "umbrella_length": _umbrella,
}

"""Offers a pure environment as a dm_env."""

import operator
from typing import Any

import dm_env
import jax
import numpy as np

from .twins.base import Twin


class Stepped(dm_env.Environment):
    """All that outlasts an episode is a number in an attribute, where `real_state` finds it."""

    def __init__(self, twin: Twin, seed: int) -> None:
        self._twin, self._seed, self._calls = twin, seed, 0
        self._state: Any = None
        self._over = True
        for name in twin.columns:
            setattr(self, name, 0.0)

    def observation_spec(self) -> Any:
        return self._twin.observation_spec()

    def action_spec(self) -> Any:
        return self._twin.action_spec()

    def bsuite_info(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self._twin.columns}

    def reset(self) -> dm_env.TimeStep:
        self._state, timestep = _reset(self._twin, self._next_key())
        self._over = False
        return dm_env.restart(np.array(timestep.observation))

    def step(self, action: int) -> dm_env.TimeStep:
        if self._over:
            return self.reset()
        if not 0 <= operator.index(action) < (count := self.action_spec().num_values):
            raise ValueError(f"action must be from 0 to {count - 1}, not {action!r}.")
        outcome = _step(self._twin, self._state, self._next_key(), np.int32(action))
        self._state, self._over = outcome.state, bool(outcome.last)
        for name, value in zip(self._twin.columns, outcome.tally, strict=True):
            setattr(self, name, getattr(self, name) + float(value))
        make = dm_env.termination if self._over else dm_env.transition
        return make(float(outcome.reward), np.array(outcome.observation, np.float32))

    def _next_key(self) -> np.ndarray:
        self._calls += 1
        return np.array([self._seed, self._calls], np.uint32)


@jax.jit
def _reset(twin: Twin, key: jax.Array) -> Any:
    return twin.reset(jax.random.wrap_key_data(key, impl="philox4x32"))


@jax.jit
def _step(twin: Twin, state: Any, key: jax.Array, action: jax.Array) -> Any:
    return twin.step(state, jax.random.wrap_key_data(key, impl="philox4x32"), action)

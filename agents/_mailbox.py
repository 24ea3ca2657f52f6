"""Carries a transition and a timestep to act on from Python into one jitted call."""

from typing import Any

import dm_env
import jax
import jax.numpy as jnp
import numpy as np

from . import _bundle, _specs


class Mailbox:
    """Arrays that are allocated once and rewritten in place, packed as `jit` takes them."""

    def __init__(self, obs_spec: Any) -> None:
        # One row for each of the old timestep, the new one, and the one to act on:
        # [is it there?, step type, reward, discount, action].
        rows = np.zeros((3, 5), np.float32)
        self.message = _bundle.pack((rows, [_specs.zeros(obs_spec) for _ in rows]), np)
        self._rows, self._observations = _bundle.unpack(self.message)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A deep copy of a view is no view, so the copy makes its own."""
        self.message = state["message"]
        self._rows, self._observations = _bundle.unpack(self.message)

    @property
    def has_transition(self) -> bool:
        return self._rows[1, 0] > 0

    def put_transition(self, old: dm_env.TimeStep, action: int, new: dm_env.TimeStep) -> None:
        self._put(0, old, action)
        self._put(1, new)

    def put_timestep(self, timestep: dm_env.TimeStep) -> None:
        self._put(2, timestep)

    def clear(self) -> None:
        self._rows[:, 0] = 0

    def _put(self, slot: int, timestep: dm_env.TimeStep, action: int = 0) -> None:
        step_type, reward, discount, observation = timestep
        _specs.write(self._observations[slot], observation)
        self._rows[slot] = 1, step_type, reward or 0, 1 if discount is None else discount, action


def transition(message: _bundle.Bundle) -> tuple[jax.Array, tuple[Any, jax.Array, Any]]:
    """Returns whether the message has a transition, and its (timestep, action, new timestep)."""
    _, old, action = _read(message, 0)
    present, new, _ = _read(message, 1)
    return present, (old, action, new)


def timestep(message: _bundle.Bundle) -> tuple[jax.Array, dm_env.TimeStep]:
    """Returns whether the message has a timestep to act on, and that timestep."""
    return _read(message, 2)[:2]


def _read(message: _bundle.Bundle, slot: int) -> tuple[jax.Array, dm_env.TimeStep, jax.Array]:
    rows, observations = _bundle.unpack(message)
    present, step_type, reward, discount, action = rows[slot]
    step = dm_env.TimeStep(jnp.int32(step_type), reward, discount, observations[slot])
    return present > 0, step, jnp.int32(action)

"""Carries a transition and a timestep to act on from Python into one jitted call."""

import struct
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
import numpy as np

from ..base import Spec
from ..parts import spaces
from . import bundles

# One row for each of the old timestep, the new one, and the one to act on:
# [is it there?, step type, reward, discount, x], where x is the old one's action, if that is a
# number, and whether the new one is a failure. `struct` writes it quicker than NumPy.
_ROW = struct.Struct("5f")
_EMPTY = bytes(3 * _ROW.size)


class Mailbox:
    """Arrays that are allocated once and rewritten in place, packed as `jit` takes them."""

    def __init__(self, obs_spec: Spec, action_size: int | None = None) -> None:
        rows = np.zeros((3, 5), np.float32)
        vector = np.zeros(action_size, np.float32) if action_size else None
        message = bundles.pack((rows, [spaces.zeros(obs_spec) for _ in rows], vector), np)
        self.__setstate__({"message": message, "has_transition": False})

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the views of the message, as a copy needs views of its own."""
        return {"message": self.message, "has_transition": self.has_transition}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.message: bundles.Bundle = state["message"]
        self.has_transition: bool = state["has_transition"]
        rows, self._observations, self._vector = bundles.unpack(self.message)
        self._rows = rows.ravel().view(np.uint8).data

    def put_transition(
        self, old: dm_env.TimeStep, action: Any, new: dm_env.TimeStep, failed: bool
    ) -> None:
        if self._vector is not None:
            self._vector[:], action = action, 0
        self._put(0, old, action)
        self._put(1, new, failed)
        self.has_transition = True

    def put_timestep(self, timestep: dm_env.TimeStep) -> None:
        self._put(2, timestep)

    def clear(self) -> None:
        self._rows[:] = _EMPTY
        self.has_transition = False

    def _put(self, slot: int, timestep: dm_env.TimeStep, action: int = 0) -> None:
        step_type, reward, discount, observation = timestep
        spaces.write(self._observations[slot], observation)
        row = 1, step_type, reward or 0, 1 if discount is None else discount, action
        _ROW.pack_into(self._rows, slot * _ROW.size, *row)


def transition(message: bundles.Bundle) -> tuple[jax.Array, tuple[Any, ...]]:
    """Returns whether there is a transition, and its (timestep, action, new timestep, failed)."""
    _, old, action = _read(message, 0)
    present, new, failed = _read(message, 1)
    vector = bundles.unpack(message)[2]
    return present, (old, action if vector is None else vector, new, failed > 0)


def timestep(message: bundles.Bundle) -> tuple[jax.Array, dm_env.TimeStep]:
    """Returns whether the message has a timestep to act on, and that timestep."""
    return _read(message, 2)[:2]


def _read(message: bundles.Bundle, slot: int) -> tuple[jax.Array, dm_env.TimeStep, jax.Array]:
    rows, observations, _ = bundles.unpack(message)
    present, step_type, reward, discount, action = rows[slot]
    step = dm_env.TimeStep(jnp.int32(step_type), reward, discount, observations[slot])
    return present > 0, step, jnp.int32(action)

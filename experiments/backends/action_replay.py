"""Brings a new environment in Python to where another was, by taking the same actions."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ...agents.runtime.stepper import Stepper
from ...environments.checking import CheckedEnvironment
from ...formats import archive, checkpoints

_ACTIONS = "actions/"
_AS_BYTES = struct.Struct("<d").pack


class NotRepeatableError(Exception):
    """The same seed and actions have led somewhere else."""

    def __init__(self) -> None:
        super().__init__(
            "It cannot go on: with the run's seed and stored actions, a new environment gave "
            "other episodes than before. The checkpoint is kept. Put back any data or library that "
            "has changed since, or pass --overwrite to start over. To be resumable, an environment "
            "must draw only from what the seed reaches, such as a parameter `seed`."
        )


class ActionReplay:
    """All actions of a run, and a checksum of the return and last observation of each episode."""

    def __init__(self, stored: Mapping[str, np.ndarray] | None = None) -> None:
        self._stored = dict(stored or {})
        self._checksum = 0
        self.actions: list[Any] = []  # Those since the latest `arrays`.

    def end_episode(self, episode_return: float, observation: Any) -> None:
        self._checksum = zlib.crc32(_AS_BYTES(episode_return), self._checksum)
        for leaf in (
            (observation,) if type(observation) is np.ndarray else jax.tree.leaves(observation)
        ):
            self._checksum = zlib.crc32(np.asarray(leaf).tobytes(), self._checksum)

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns an array [steps, ...] for each part of an action, and the checksum."""
        if self.actions and isinstance(self.actions[0], int):
            new = [np.array(self.actions, np.min_scalar_type(max(self.actions)))]
        else:
            new = [*map(np.array, zip(*map(jax.tree.leaves, self.actions), strict=True))]
        for place, array in enumerate(new):
            name = f"{_ACTIONS}{place}"
            self._stored[name] = np.concatenate([self._stored.get(name, array[:0]), array])
        self.actions.clear()
        return self._stored | {"checksum": np.array(self._checksum, np.uint32)}

    def play(self, environment: CheckedEnvironment, stepper: Stepper) -> None:
        if any(not x.startswith((_ACTIONS, checkpoints.START, "checksum")) for x in self._stored):
            raise ValueError("it is of the compiled backend")
        timestep, episode_return = None, 0.0
        for action in self._stored_actions(stepper):
            try:
                if timestep is None:
                    environment.reset()
                timestep = environment.step(action)
            except ValueError as error:  # Such as an action that is forbidden this time.
                raise NotRepeatableError from error
            episode_return += timestep.reward
            if timestep.last():
                self.end_episode(episode_return, timestep.observation)
                timestep, episode_return = None, 0.0
        if timestep is not None or self._checksum != self._stored.get("checksum", 0):
            raise NotRepeatableError

    def _stored_actions(self, stepper: Stepper) -> Iterator[Any]:
        parts = archive.under(_ACTIONS, self._stored)
        for leaves in zip(*(parts[str(place)] for place in range(len(parts))), strict=True):
            yield stepper.space.structure.unflatten(leaves) if stepper.space else int(leaves[0])

"""Gathers steps into episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import jax
import numpy as np

from ...formats.episode_files import OWN_RETURN, Episode


class Recorder:
    """Keeps whole episodes. It passes over the rest of one whose start it did not see."""

    def __init__(self) -> None:
        self.episodes: list[Episode] = []
        self._observations: list[Any] = []
        self._steps: list[Any] = []
        self._outputs: Any = {}

    def before(self, timestep: dm_env.TimeStep, outputs: Mapping[str, np.ndarray]) -> None:
        if timestep.first():
            self._observations, self._steps = [_copied(timestep.observation)], []
        self._outputs = outputs

    def after(self, action: Any, new: dm_env.TimeStep, own_return: float | None = None) -> None:
        if not self._observations:
            return
        self._observations.append(_copied(new.observation))
        discount = 1 if new.discount is None else new.discount
        own = {} if own_return is None else {OWN_RETURN: float(own_return)}
        step = action, np.float32(new.reward or 0), np.float32(discount), self._outputs | own
        self._steps.append(_copied(step))
        if new.last():
            self.episodes.append(Episode(_stacked(self._observations), *_stacked(self._steps)))
            self._observations = []


def _copied(tree: Any) -> Any:
    """Gives NumPy arrays in plain dicts, which an agent cannot change afterwards."""
    if isinstance(tree, Mapping):
        return {name: _copied(inner) for name, inner in tree.items()}
    return jax.tree.map(np.array, tree)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

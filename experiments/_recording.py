"""Gathers steps into episodes, and turns those into the bytes of an npz file and back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import jax
import numpy as np
from dm_env import specs

from ..agents import _arrays, _specs
from . import _archive

_KIND, _VERSION = "episode file", 1


class Episode(NamedTuple):
    """T steps. Observations and actions are arrays, or dicts and tuples of them."""

    observations: Any  # [T + 1, ...]
    actions: Any  # [T, ...]
    rewards: np.ndarray  # [T]
    discounts: np.ndarray  # [T]. The last is 0 after a termination, and not after a truncation.
    outputs: dict[str, np.ndarray]  # [T, ...]: the agent's values or logits before each action.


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

    def after(self, action: Any, new: dm_env.TimeStep) -> None:
        if not self._observations:
            return
        self._observations.append(_copied(new.observation))
        discount = 1 if new.discount is None else new.discount
        step = action, np.float32(new.reward or 0), np.float32(discount), self._outputs
        self._steps.append(_copied(step))
        if new.last():
            self.episodes.append(Episode(_stacked(self._observations), *_stacked(self._steps)))
            self._observations = []


def _copied(tree: Any) -> Any:
    """An environment may write its next observation into the same array."""
    if isinstance(tree, Mapping):
        return {name: _copied(inner) for name, inner in tree.items()}
    return jax.tree.map(np.array, tree)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def encode(episodes: Sequence[Episode], bsuite_id: str | None) -> bytes:
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *episodes)
    layout = jax.tree.map(lambda leaf: specs.Array(leaf.shape[1:], leaf.dtype), joined)
    index = {"format": f"bsuite-zoo {_KIND}", "version": _VERSION, "bsuite_id": bsuite_id}
    index |= {
        "lengths": [len(e.rewards) for e in episodes],
        "specs": _specs.to_json(layout._asdict()),
    }
    arrays = {_arrays.name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(joined)}
    return _archive.encode(index, arrays, compress=True)


def decode(content: bytes) -> tuple[list[Episode], str | None]:
    """Returns the episodes and their id. A file that does not add up raises a `DamagedError`."""
    index, arrays = _archive.decode(content, _KIND, _VERSION)
    try:
        layout, lengths = Episode(**_specs.from_json(index["specs"])), np.array(index["lengths"])
        if not (len(lengths) and lengths.min() > 0):
            raise ValueError("it has an episode without steps")

        def split(path: Any, spec: specs.Array) -> list[np.ndarray]:
            name = _arrays.name_of(path)
            array, ends = arrays[name], (lengths + (path[0].name == "observations")).cumsum()
            if array.shape != (ends[-1], *spec.shape):
                raise ValueError(f"{name} does not fit the lengths of the episodes")
            return np.split(array, ends[:-1])

        leaves, structure = jax.tree.flatten_with_path(layout)
        each = zip(*(split(*leaf) for leaf in leaves), strict=True)
        return [jax.tree.unflatten(structure, own) for own in each], index["bsuite_id"]
    except KeyError as error:
        raise _archive.DamagedError(f"it lacks {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise _archive.DamagedError(str(error)) from error

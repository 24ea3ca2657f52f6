"""Recorded episodes as the bytes of one npz file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree
from dm_env import specs

from . import json_specs
from .versions import DamagedError, Format

FORMAT = Format("episode file", 1)
OWN_RETURN = "own_return"  # An output wherever a wrapper keeps the return so far.


class Episode(NamedTuple):
    """T steps. Observations and actions are arrays, or dicts and tuples of them."""

    observations: Any  # [T + 1, ...]
    actions: Any  # [T, ...]
    rewards: np.ndarray  # [T]
    discounts: np.ndarray  # [T]. The last is 0 after a termination, and not after a truncation.
    outputs: dict[str, np.ndarray]  # [T, ...]: the agent's values or logits before each action.

    @property
    def episode_return(self) -> float:
        """The environment's own, as in a log. `rewards` are those that the agent was given."""
        own = self.outputs.get(OWN_RETURN)
        return float(np.sum(self.rewards, dtype=float) if own is None else own[-1])


def encode(episodes: Sequence[Episode], bsuite_id: str | None) -> bytes:
    joined = tree.map_structure(lambda *leaves: np.concatenate(leaves), *episodes)
    layout = tree.map_structure(lambda leaf: specs.Array(leaf.shape[1:], leaf.dtype), joined)
    lengths = [len(episode.rewards) for episode in episodes]
    index = {"bsuite_id": bsuite_id, "lengths": lengths, "specs": json_specs.dump(layout._asdict())}
    arrays = {_name(path): leaf for path, leaf in tree.flatten_with_path(joined)}
    return FORMAT.to_npz(index, arrays, compress=True)


def decode(content: bytes) -> tuple[list[Episode], str | None]:
    """Returns the episodes and their id. A file that does not add up raises a `DamagedError`."""
    index, arrays = FORMAT.read_npz(content)
    try:
        layout, lengths = Episode(**json_specs.load(index["specs"])), np.array(index["lengths"])
        if not (len(lengths) and lengths.min() > 0):
            raise ValueError("it has an episode without steps")

        def split(path: tuple[Any, ...], spec: specs.Array) -> list[np.ndarray]:
            array, ends = arrays[_name(path)], (lengths + (path[0] == "observations")).cumsum()
            if array.shape != (ends[-1], *spec.shape):
                raise ValueError(f"{_name(path)} does not fit the lengths of the episodes")
            return np.split(array, ends[:-1])

        each = zip(*(split(*leaf) for leaf in tree.flatten_with_path(layout)), strict=True)
        return [tree.unflatten_as(layout, own) for own in each], index["bsuite_id"]
    except KeyError as error:
        raise DamagedError(f"it lacks {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise DamagedError(str(error)) from error


def count(path: Path) -> int:
    """Returns the number of episodes in a file without reading them, or 0 if it holds none."""
    try:
        index, _ = FORMAT.read_npz(path, only_index=True)
        return len(index["lengths"])
    except (DamagedError, KeyError):
        return 0


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))

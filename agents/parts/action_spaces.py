"""Actions with several parts, or continuous ones. An algorithm sees them as one float32 vector."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from dm_env import specs

from ..base import Spec


class Part(NamedTuple):
    """One array of an action, with the bounds of each entry."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def kind(self) -> str:
        if np.dtype(self.dtype).kind == "f":
            return "beta"
        binary = self.shape and set(self.low) == {0} and set(self.high) == {1}
        return "bernoulli" if binary else "categorical"

    @property
    def widths(self) -> list[int]:
        """The network's outputs for each entry."""
        fixed = {"beta": 2, "bernoulli": 1}.get(self.kind)
        return [fixed or int(b - a) + 1 for a, b in zip(self.low, self.high, strict=True)]


@dataclasses.dataclass(frozen=True)
class ActionSpace:
    structure: Any
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, action_spec: Spec) -> Self:
        leaves, structure = jax.tree.flatten(_plain(action_spec))
        if not leaves:
            raise ValueError(f"The action spec {action_spec!r} has no array.")
        return cls(structure, tuple(map(_part, leaves)))

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @property
    def size(self) -> int:
        return sum(math.prod(part.shape) for part in self.parts)

    @property
    def num_outputs(self) -> int:
        return sum(sum(part.widths) for part in self.parts)

    def spec(self) -> Spec:
        return self.structure.unflatten(
            specs.BoundedArray(shape, dtype, *(np.reshape(bound, shape) for bound in bounds))
            for shape, dtype, *bounds in self.parts
        )

    def to_vector(self, action: Any) -> np.ndarray:
        """Refuses an action that is not in the space."""
        try:
            arrays = [np.asarray(x, float) for x in self.structure.flatten_up_to(_plain(action))]
        except (TypeError, ValueError):
            arrays = []
        if not arrays or not all(map(_holds, self.parts, arrays)):
            raise ValueError(f"action must fit {self.spec()!r}, not {action!r}.")
        return np.concatenate([array.ravel() for array in arrays], dtype=np.float32)

    def from_vector(self, vector: Any) -> Any:
        ends = np.cumsum([math.prod(part.shape) for part in self.parts])
        pieces = np.split(np.asarray(vector, float), ends[:-1])
        # Rounding to float32 can carry an entry just past a float64 bound.
        return self.structure.unflatten(
            piece.clip(part.low, part.high).reshape(part.shape).astype(part.dtype)[()]
            for piece, part in zip(pieces, self.parts, strict=True)
        )


def _plain(tree: Any) -> Any:
    """JAX tells a dict from other mappings, and users need not."""
    if isinstance(tree, Mapping):
        return {name: _plain(inner) for name, inner in tree.items()}
    return tuple(map(_plain, tree)) if type(tree) is tuple else tree


def _part(spec: Spec) -> Part:
    if isinstance(spec, specs.BoundedArray) and spec.dtype.kind in "biuf":
        low, high = (
            np.broadcast_to(x, spec.shape).astype(float).ravel()
            for x in (spec.minimum, spec.maximum)
        )
        if np.isfinite([low, high]).all() and (spec.dtype.kind != "f" or (low < high).all()):
            return Part(spec.shape, spec.dtype.name, tuple(low.tolist()), tuple(high.tolist()))
    raise ValueError(
        f"No agent of the zoo can take the actions {spec!r}. Give each of them finite bounds, "
        "with room between them, and use ppo or actor_critic."
    )


def _holds(part: Part, array: np.ndarray) -> bool:
    if array.shape != part.shape:
        return False
    flat = array.ravel()
    whole = part.kind == "beta" or (flat % 1 == 0).all()
    return bool(whole and (flat >= part.low).all() and (flat <= part.high).all())

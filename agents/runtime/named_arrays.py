"""A pytree as NumPy arrays named by their paths, which is how state is stored."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ...formats import revisions
from ...formats.saved_agents import PIXEL_RANGES
from ..parts.hyperparameters import Configurable
from . import bundles, calls
from .stepper import Stepper


def named(tree: Any) -> dict[str, np.ndarray]:
    return {name_of(at): _to_numpy(leaf) for at, leaf in jax.tree.leaves_with_path(tree)}


def filled(like: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Returns a tree like this one from the arrays, which must match its leaves one for one."""
    expected = named(like)
    for name in sorted(expected.keys() | arrays.keys()):
        saved, needed = (_describe(group.get(name)) for group in (arrays, expected))
        if saved != needed:
            raise ValueError(f"its {name} is {saved}, where this one's is {needed}")
    return jax.tree.map_with_path(lambda at, leaf: _from_numpy(arrays[name_of(at)], leaf), like)


def of_agent(stepper: Stepper) -> dict[str, np.ndarray]:
    """Returns a copy of all that changes as the agent learns, and the scale that it learned in."""
    ranges = stepper.algorithm.pixel_ranges if isinstance(stepper.algorithm, Configurable) else ()
    return named(_carry(stepper)) | ({PIXEL_RANGES: np.array(ranges)} if ranges else {})


def into_agent(stepper: Stepper, arrays: Mapping[str, np.ndarray]) -> None:
    """The agent goes on to scale pixels as the stored one did, or its weights would not fit."""
    like = _carry(stepper)
    arrays = revisions.completed_arrays(arrays, named(like))
    ranges = tuple(np.asarray(arrays.pop(PIXEL_RANGES, ())).tolist())
    stepper.bundle = calls.with_leaves(stepper.bundle, jax.tree.leaves(filled(like, arrays)))
    if isinstance(stepper.algorithm, Configurable) and ranges != stepper.algorithm.pixel_ranges:
        algorithm, carry = bundles.unpack(stepper.bundle)
        stepper.bundle = bundles.pack((algorithm.with_pixel_ranges(ranges), carry))
        stepper.algorithm = stepper.algorithm.with_pixel_ranges(ranges)


def _carry(stepper: Stepper) -> Any:
    """Unpacks a copy in NumPy, as JAX would take 0.4 s to compile that for each new shape."""
    copy = jax.tree.map(lambda x: x.copy() if _is_key(x) else np.array(x), stepper.catch_up())
    return bundles.unpack(copy)[1]


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def is_under(name: str, part: str) -> bool:
    return f"{name}/".startswith(f"{part}/")


def _describe(array: np.ndarray | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_numpy(leaf: jax.Array) -> np.ndarray:
    """Stores what npz has no type for, such as keys and bfloat16, as unsigned integers."""
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array


def _from_numpy(array: Any, like: jax.Array) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(like))
    return array.view(like.dtype)

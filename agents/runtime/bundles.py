"""The arrays of a pytree, as they cross `jit`'s boundary: loose, or packed into one per dtype.

Each array that enters or leaves a jitted call costs microseconds. With dozens of them, that is
more than the work of a small agent's step. But packing takes XLA long to compile, so a loop that
is called seldom is better off without it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from . import xla

# Packing copies. Above this many elements the copy costs more than it saves.
_SMALL = 8192
_TRAINING = jax.tree_util.GetAttrKey("training")


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    structure: Any
    leaves: tuple[tuple[tuple[int, ...], Any], ...]  # The shape and dtype of each.
    is_packed: bool

    def __deepcopy__(self, memo: Any) -> "Layout":
        return self

    @functools.cached_property
    def groups(self) -> list[dict[int, slice]]:
        """For each array, the index of each leaf in it and where that leaf lies."""
        groups: dict[Any, dict[int, slice]] = {}
        for path, index in jax.tree.leaves_with_path(
            self.structure.unflatten(range(len(self.leaves)))
        ):
            shape, dtype = self.leaves[index]
            size = math.prod(shape)
            # Parameters lie apart, or XLA would copy them on steps that only store a transition.
            apart = _TRAINING in path and dtype == jnp.float32
            shares = self.is_packed and size <= _SMALL
            group = groups.setdefault((str(dtype), apart) if shares else index, {})
            start = max((place.stop for place in group.values()), default=0)
            group[index] = slice(start, start + size)
        return list(groups.values())


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Bundle:
    arrays: list[Any]  # A leaf that has an array to itself keeps its shape.
    layout: Layout = dataclasses.field(metadata={"static": True})


@functools.cache
def _shared_layout(structure: Any, leaves: Any, is_packed: bool, classes: Any) -> Layout:
    """Makes equal layouts one object, so that `jit` can compare them by identity."""
    return Layout(structure, leaves, is_packed)


def layout_of(tree: Any, is_packed: bool = False) -> Layout:
    leaves, structure = jax.tree.flatten(tree)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return _shared_layout(structure, shapes, is_packed, tuple(_classes(structure)))


def _classes(structure: Any) -> Iterator[type]:
    """JAX takes two dataclasses with like fields for equal, so their classes are compared too."""
    if node := structure.node_data():
        yield node[0]
    for child in structure.children():
        yield from _classes(child)


def loose(tree: Any) -> Bundle:
    tree = jax.tree.map(_strongly_typed, tree)
    return Bundle(jax.tree.leaves(tree), layout_of(tree))


def pack(tree: Any, numpy: Any = jnp) -> Bundle:
    """Packs with `jax.numpy` or with NumPy. For the latter, `unpack` returns writable views."""
    layout = layout_of(tree, is_packed=True)
    return Bundle(arrange(tree, layout, numpy), layout)


def arrange(tree: Any, layout: Layout, numpy: Any = jnp) -> list[Any]:
    """Returns the arrays of a bundle with this layout."""
    leaves = jax.tree.leaves(tree)
    return [_join([leaves[index] for index in group], numpy) for group in layout.groups]


def unpack(bundle: Bundle) -> Any:
    layout, leaves = bundle.layout, {}
    for array, group in zip(bundle.arrays, layout.groups, strict=True):
        for index, place in group.items():
            shape, _ = layout.leaves[index]
            leaves[index] = array[place].reshape(shape) if len(group) > 1 else array
    return layout.structure.unflatten([leaves[index] for index in sorted(leaves)])


def modify(bundle: Bundle, step: Callable[[Any, Any], tuple[Any, Any]]) -> tuple[Bundle, Any]:
    """Applies `(algorithm, carry) -> (new carry, result)`, and writes back only what it changed."""
    algorithm, carry = unpack(bundle)
    new_carry, result = step(algorithm, carry)
    old = jax.tree.leaves((algorithm, carry))
    new = jax.tree.leaves((algorithm, jax.tree.map(_like, carry, new_carry)))
    arrays = []
    for array, group in zip(bundle.arrays, bundle.layout.groups, strict=True):
        changed = [index for index in group if new[index] is not old[index]]
        if 2 * sum(new[index].size for index in changed) >= array.size:
            array = _join([new[index] for index in group], jnp)
        else:
            for index in changed:
                start = group[index].start
                array = jax.lax.dynamic_update_slice(array, new[index].ravel(), [start])
        arrays.append(array)
    return Bundle(arrays, bundle.layout), result


def reader(function: Callable[..., Any], jit: Any = jax.jit, **options: Any) -> Any:
    """Jits a function of (algorithm, carry, ...), to be called with (their bundle, ...)."""

    def unpacking(bundle: Bundle, *arguments: Any) -> Any:
        return function(*unpack(bundle), *arguments)

    unpacking.__name__ = function.__name__
    return jit(unpacking, **options)


brief_reader = functools.partial(reader, jit=xla.jit_unoptimised)


def _join(leaves: list[Any], numpy: Any) -> Any:
    if len(leaves) == 1:
        return leaves[0]
    return _concatenate(leaves) if numpy is jnp else numpy.concatenate(leaves, axis=None)


@functools.partial(jax.jit, inline=True)
def _concatenate(leaves: list[jax.Array]) -> jax.Array:
    return jnp.concatenate([leaf.ravel() for leaf in leaves])


def _like(old: jax.Array, new: Any) -> jax.Array:
    if new is old:
        return old
    if jnp.shape(new) != old.shape or jnp.result_type(old, new) != old.dtype:
        raise ValueError(
            "An algorithm's state must keep its shapes and dtypes, but an array of "
            f"{jax.typeof(old)} became {jax.typeof(new)}."
        )
    return jnp.asarray(new, old.dtype)


def _strongly_typed(leaf: Any) -> jax.Array:
    """A leaf that lost its weak type in a call would cause a second compilation."""
    array = jnp.asarray(leaf)
    return jnp.asarray(array, array.dtype) if jax.typeof(array).weak_type else array

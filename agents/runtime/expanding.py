"""Turns the arrays of an agent that learned from `OneHot`s into those of one that takes grids."""

from collections.abc import Mapping

import numpy as np


def expanded(
    compact: Mapping[str, np.ndarray],
    fresh: Mapping[str, np.ndarray],
    possible: np.ndarray,
    size: int,
) -> dict[str, np.ndarray]:
    """Takes the compact arrays, and those of a new agent for grids with the same seed.

    A cell that is never 1 gets no gradient. Its weights are thus still those of the new agent.
    """
    arrays = dict(compact)
    places = np.append(possible, size)  # A standardised input has one further entry, at its end.
    for name, like in fresh.items():
        if (stored := arrays.pop(f"{name}/place", None)) is not None:
            cells = places[np.minimum(stored.astype(int), len(possible))]
            arrays[name] = (
                (cells[..., None] == np.arange(size)).reshape(like.shape).astype(like.dtype)
            )
        elif name in arrays and arrays[name].ndim == like.ndim and arrays[name].shape != like.shape:
            axis = np.flatnonzero(np.subtract(like.shape, arrays[name].shape))[0]
            rows = places[: arrays[name].shape[axis]]
            if like.shape[axis] - size == len(rows) - len(possible):
                whole = like.copy()
                np.moveaxis(whole, axis, 0)[rows] = np.moveaxis(arrays[name], axis, 0)
                arrays[name] = whole
    return arrays

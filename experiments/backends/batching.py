"""Trains several compiled runs of one shape together, under `vmap`."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...agents.runtime import bundles, xla
from ...formats.log_rows import Row
from . import compiled_loop
from .compiled_backend import Compiled, chunk_lengths


class Batch:
    """Iterating trains the runs a chunk at a time, without end, and yields each one's new rows."""

    def __init__(self, backends: Sequence[Compiled]) -> None:
        self._backends = backends
        lanes = list(backends) + [backends[-1]] * (count_lanes(len(backends)) - len(backends))
        self._bundle, self._setup, self._env = jax.tree.map(
            lambda *leaves: jnp.stack(leaves), *((b.stepper.bundle, b.setup, b.env) for b in lanes)
        )

    def __iter__(self) -> Iterator[list[list[Row]]]:
        chunk = xla.jit_in_place(compiled_loop.batched_chunk)
        for length in chunk_lengths():
            before = np.asarray(self._env.steps)
            arrays, (trace, healthy, *leaves) = chunk(self._bundle, self._setup, self._env, length)
            self._bundle = bundles.Bundle(arrays, self._bundle.layout)
            self._env = jax.tree.unflatten(jax.tree.structure(self._env), leaves)
            trace, steps = np.asarray(trace), np.asarray(self._env.steps) - before
            for backend, sound in zip(self._backends, np.asarray(healthy), strict=False):
                backend.diverged = not sound
            yield [b.rows_of(trace[i, : steps[i]]) for i, b in enumerate(self._backends)]

    def hand_back(self) -> None:
        """Gives each backend its state as it now is."""
        for lane, backend in enumerate(self._backends):
            backend.stepper.bundle, backend.env = _lane((self._bundle, self._env), lane)


def count_lanes(runs: int) -> int:
    """Rounds up to 1, 2, 4, 8, 16, 20, 24, 28, 32, 40, and so on. The last run fills spare lanes.

    Each count needs a compilation, and a batch shrinks as its runs end, so counts are kept few.
    """
    power = 2 ** (runs - 1).bit_length()
    step = power if power <= 16 else power // 8
    return -(-runs // step) * step


@jax.jit
def _lane(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)

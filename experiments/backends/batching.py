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
    """Iterating trains the runs a chunk at a time, without end, and yields each one's new rows.

    A backend gets its state back when it reaches its `stop`, or fails.
    """

    def __init__(self, backends: Sequence[Compiled]) -> None:
        self._backends = backends
        self._lanes = list(backends) + [backends[-1]] * (count_lanes(len(backends)) - len(backends))
        self._bundle, self._setup, self._env = jax.tree.map(
            lambda *leaves: jnp.stack(leaves),
            *((b.stepper.bundle, b.setup, b.env) for b in self._lanes),
        )
        self._over: set[int] = set()

    def __iter__(self) -> Iterator[list[list[Row]]]:
        chunk = xla.jit_in_place(compiled_loop.batched_chunk)
        for length in chunk_lengths():
            stops = np.array([np.minimum(lane.stop, lane.budget) for lane in self._lanes], np.int32)
            setup = self._setup._replace(num_episodes=stops[:, 0], num_steps=stops[:, 1])
            before = np.asarray(self._env.steps)
            arrays, (trace, healthy, *leaves) = chunk(self._bundle, setup, self._env, length)
            self._bundle = bundles.Bundle(arrays, self._bundle.layout)
            self._env = jax.tree.unflatten(jax.tree.structure(self._env), leaves)
            steps = np.asarray(self._env.steps) - before
            sound = np.broadcast_to(setup.twin.is_sound(self._env.state), steps.shape)
            each = zip(np.asarray(trace), steps, np.asarray(healthy), sound, strict=True)
            yield [
                self._rows(lane, *own)
                for lane, own in zip(range(len(self._backends)), each, strict=False)
            ]

    def _rows(
        self, lane: int, trace: np.ndarray, steps: int, healthy: bool, sound: bool
    ) -> list[Row]:
        if lane in self._over:
            return []
        backend, failed = self._backends[lane], not (healthy and sound)
        if failed:
            self._hand_back(lane)
        rows = backend.rows_of(trace[:steps], healthy, sound)
        if rows and (backend.stop.is_spent(rows[-1]) or backend.budget.is_spent(rows[-1])):
            self._hand_back(lane)
        if failed:
            self.retire(backend)
        return rows

    def retire(self, backend: Compiled) -> None:
        """Leaves it with the state that it has now, as its lane goes on with nonsense."""
        self._over.add(self._backends.index(backend))

    def hand_back(self) -> None:
        """Gives each backend that is not over its state as it now is."""
        for lane in set(range(len(self._backends))) - self._over:
            self._hand_back(lane)

    def _hand_back(self, lane: int) -> None:
        backend = self._backends[lane]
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

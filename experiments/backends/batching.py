"""Trains several compiled runs of one shape together, under `vmap`."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...agents.runtime import bundles, xla
from ...formats.log_rows import Row
from . import compiled_loop
from .compiled_backend import Compiled

_SECONDS = 1.0  # Of the device's time in a chunk. The host's work for each lane comes after that.
_MOST_BLOCKS = 64  # In a chunk, which bounds its traces.


class Batch:
    """Iterating trains the runs a chunk at a time, without end, and yields each one's new rows.

    A lane stands still at its backend's `stop`, or when it fails. The backend then gets its state.
    """

    def __init__(self, backends: Sequence[Compiled]) -> None:
        self._backends, self.size = backends, len(backends)
        self._lanes = list(backends) + [backends[-1]] * (count_lanes(len(backends)) - len(backends))
        self._bundle, self._setup, self._env = jax.tree.map(
            lambda *leaves: jnp.stack(leaves),
            *((b.stepper.pack(), b.setup, b.env) for b in self._lanes),
        )

    def __iter__(self) -> Iterator[list[list[Row]]]:
        blocks = 1
        while True:
            started = time.perf_counter()
            trace, taken, healthy = self._advance(blocks)
            seconds = time.perf_counter() - started
            busy = int(taken.reshape(len(taken), blocks, -1).any(axis=(0, 2)).sum())
            blocks = min(max(int(busy * min(_SECONDS / seconds, 2)), 1), _MOST_BLOCKS)
            sound = np.broadcast_to(self._setup.twin.is_sound(self._env.state), healthy.shape)
            yield [
                self._rows(lane, trace[lane, taken[lane]], healthy[lane], sound[lane])
                for lane in range(len(self._backends))
            ]

    def _advance(self, blocks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Queues all the blocks before it waits for any, so that the device never waits."""
        block = xla.jit_in_place(compiled_loop.batched_block)
        stops = np.array([np.minimum(lane.stop, lane.budget) for lane in self._lanes], np.int32)
        episodes, steps = jax.device_put(tuple(stops.T))
        setup, results = self._setup._replace(num_episodes=episodes, num_steps=steps), []
        for _ in range(blocks):
            arrays, self._env, result = block(self._bundle, setup, self._env)
            self._bundle = bundles.Bundle(arrays, self._bundle.layout)
            results.append(result)
        traces, taken, healthy = zip(*jax.device_get(results), strict=True)
        return np.hstack(traces), np.hstack(taken), healthy[-1]

    def _rows(self, lane: int, trace: np.ndarray, healthy: bool, sound: bool) -> list[Row]:
        backend, failed = self._backends[lane], not (healthy and sound)
        if backend.failure or not (len(trace) or failed):
            return []
        if failed:
            self._hand_back(lane)
        rows = backend.rows_of(trace, healthy, sound)
        if rows and (backend.stop.is_spent(rows[-1]) or backend.budget.is_spent(rows[-1])):
            self._hand_back(lane)
        return rows

    def hand_back(self) -> None:
        """Gives each backend its state as it now is."""
        for lane in range(len(self._backends)):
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

"""Trains several compiled runs of one shape together, under `vmap`."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..agents import _bundle, _xla
from . import _loop
from ._compiled_backend import chunk_lengths
from ._job import Report
from ._run import Run


def train(runs: Sequence[Run], seconds: float) -> list[Report]:
    """Trains until all runs are over, or for about `seconds` after compilation."""
    batch, deadline = Batch(runs), None
    for _ in batch:
        deadline = deadline or time.monotonic() + seconds
        if time.monotonic() > deadline:
            break
    return batch.reports()


class Batch:
    """Iterating trains the runs a chunk at a time, and adds to their logs."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, backends = runs, [run.backend for run in runs]
        lanes = backends + backends[-1:] * (count_lanes(len(runs)) - len(runs))
        self._held, self._course, self._world = jax.tree.map(
            lambda *leaves: jnp.stack(leaves), *((b.agent._held, b.course, b.world) for b in lanes)
        )
        self._healthy = np.ones(len(lanes), bool)

    def __iter__(self) -> Iterator[None]:
        for length in chunk_lengths():
            before = np.asarray(self._world.steps)
            trace = self._advance(length)
            steps = np.asarray(self._world.steps) - before
            for lane, run in enumerate(self._runs):
                if not run.stopped_early:
                    run.add(run.backend.rows_of(trace[lane, : steps[lane]]))
            yield
            if not any(run.can_pause and self._healthy[i] for i, run in enumerate(self._runs)):
                return

    def reports(self) -> list[Report]:
        """Gives each run its state back, and says where it stands."""
        reports = []
        for lane, run in enumerate(self._runs):
            agent, run.notes["batched"] = run.backend.agent, True
            agent._held, run.backend.world = _lane((self._held, self._world), lane)
            if not (self._healthy[lane] or run.stopped_early):
                reports.append(run.report("failed", str(agent._divergence())))
            else:
                reports.append(run.pause() if run.can_pause else run.report("finished"))
        return reports

    def _advance(self, length: int) -> np.ndarray:
        chunk = _xla.jit_in_place(_loop.batched_chunk)
        arrays, (trace, healthy, *leaves) = chunk(self._held, self._course, self._world, length)
        self._held = _bundle.Bundle(arrays, self._held.layout)
        self._world = jax.tree.unflatten(jax.tree.structure(self._world), leaves)
        self._healthy = np.asarray(healthy)
        return np.asarray(trace)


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

"""Trains several compiled runs of one shape together, under `vmap`."""

import time
from collections.abc import Sequence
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
    backends = [run.backend for run in runs]
    # Each number of lanes needs a compilation, so the last run is repeated up to a power of two.
    lanes = backends + backends[-1:] * (2 ** (len(runs) - 1).bit_length() - len(runs))
    held, course, world = jax.tree.map(
        lambda *leaves: jnp.stack(leaves), *((b.agent._held, b.course, b.world) for b in lanes)
    )
    deadline = None
    for length in chunk_lengths():
        before = np.asarray(world.steps)
        held, world, trace, healthy = _advance(held, course, world, length)
        for lane, steps in enumerate((np.asarray(world.steps) - before)[: len(runs)]):
            if not runs[lane].stopped_early:
                runs[lane].add(backends[lane].rows_of(trace[lane, :steps]))
        deadline = deadline or time.monotonic() + seconds
        live = any(run.can_pause and healthy[lane] for lane, run in enumerate(runs))
        if not live or time.monotonic() > deadline:
            break

    reports = []
    for lane, run in enumerate(runs):
        agent, run.notes["batched"] = run.backend.agent, True
        agent._held, run.backend.world = _lane((held, world), lane)
        if not (healthy[lane] or run.stopped_early):
            reports.append(run.report("failed", str(agent._divergence())))
        else:
            reports.append(run.pause() if run.can_pause else run.report("finished"))
    return reports


def _advance(
    held: _bundle.Bundle, course: _loop.Course, world: _loop.World, length: int
) -> tuple[_bundle.Bundle, _loop.World, np.ndarray, np.ndarray]:
    chunk = _xla.jit_in_place(_loop.batched_chunk)
    arrays, (trace, healthy, *leaves) = chunk(held, course, world, length)
    world = jax.tree.unflatten(jax.tree.structure(world), leaves)
    return _bundle.Bundle(arrays, held.layout), world, np.asarray(trace), np.asarray(healthy)


@jax.jit
def _lane(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)

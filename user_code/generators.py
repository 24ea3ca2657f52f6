"""The random generators that other people's code draws from, and how a run's seed reaches them."""

import contextlib
import gc
import random
import types
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

KINDS = (np.random.Generator, np.random.RandomState, random.Random)
_SHARED = (type, types.ModuleType, types.FunctionType, types.FrameType)


def seed_global(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def global_state() -> Any:
    return random.getstate(), np.random.get_state()


def set_global_state(state: Any) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


@contextlib.contextmanager
def restored(state: Any = None) -> Iterator[None]:
    """Gives the caller the global generators back as they were. Until then they have `state`."""
    before = global_state()
    try:
        set_global_state(state or before)
        yield
    finally:
        set_global_state(before)


def seed_held(owners: Iterable[Any], seed: int) -> None:
    """Gives a stream of its own to each generator that these objects hold."""
    streams = np.random.default_rng(seed)
    for held in _held_by(owners):
        if isinstance(held, np.random.Generator):
            held.bit_generator.state = type(held.bit_generator)(streams.integers(2**63)).state
        elif isinstance(held, (np.random.RandomState, random.Random)):
            held.seed(int(streams.integers(2**32)))


def holds_key(owner: Any) -> bool:
    """A JAX key cannot be seeded from outside, as it may stand for a fixed thing such as a maze."""
    arrays = (x for x in _held_by([owner]) if isinstance(x, jax.Array))
    return any(
        jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        or (x.dtype, x.shape) == (np.uint32, (2,))
        for x in arrays
    )


def _held_by(owners: Iterable[Any]) -> list[Any]:
    found = {id(owner): owner for owner in owners}
    queue = list(found.values())
    for owner in queue:
        if not isinstance(owner, (*_SHARED, *KINDS)):
            new = {id(x): x for x in gc.get_referents(owner) if id(x) not in found}
            found |= new
            queue += new.values()
    return queue

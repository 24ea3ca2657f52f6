"""Sorts observations into cells. Two share a cell if they differ by no more than noise would.

Nothing says which entries are noisy. But noise changes an entry from each step to the next, and
also from each episode's start to the next. So the smaller of those two mean changes bounds it. An
entry that always starts alike, or stays as it starts, must then match exactly. A coin is ignored.

Each cell is its first observation, as in the leader algorithm (Hartigan, "Clustering algorithms",
1975). A wide observation is sketched first (Charikar et al., "Finding frequent items in data
streams", 2002).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...networks.standardise import Moments

_WIDEST = 128
_COPIES = 4  # Places of a sketch that each entry is added to. A few noisy ones spoil few of them.
_BLOCK = 64  # Cells that are compared at a time.
_WARM_UP = 20  # Episodes. With a worse estimate of the noise, one state would get several cells.


def sketch(entries: jax.Array) -> jax.Array:
    """Returns a narrow vector as it is, and a wide one as sums of its entries with random signs."""
    if len(entries) <= _WIDEST:
        return entries
    generator, shape = np.random.default_rng(0), (_COPIES, len(entries))
    places, signs = generator.integers(_WIDEST, size=shape), generator.choice([-1, 1], shape)
    return jnp.zeros(_WIDEST, jnp.float32).at[places].add(np.float32(signs) * entries)


class Noise(NamedTuple):
    between_steps: Moments  # Of the size of each entry's change.
    between_starts: Moments
    latest_start: jax.Array
    episodes: jax.Array

    @classmethod
    def start(cls, size: int) -> "Noise":
        moments = Moments.start(size)
        return cls(moments, moments, jnp.zeros(size, jnp.float32), jnp.int32(0))

    def add(self, old: jax.Array, new: jax.Array, first: jax.Array) -> "Noise":
        """Takes the sketches before and after a step."""
        restarted = first & (self.episodes > 0)
        return Noise(
            self.between_steps.add_one(jnp.abs(new - old)),
            self.between_starts.add_one(jnp.abs(old - self.latest_start), restarted),
            jnp.where(first, old, self.latest_start),
            self.episodes + first,
        )

    @property
    def bound(self) -> jax.Array:
        return jnp.minimum(self.between_steps.mean, self.between_starts.mean)

    @property
    def is_known(self) -> jax.Array:
        return self.episodes > _WARM_UP


class Cells(NamedTuple):
    leaders: jax.Array  # [blocks, entries, _BLOCK]
    taken: jax.Array

    @classmethod
    def empty(cls, most: int, size: int) -> "Cells":
        blocks = math.ceil(most / _BLOCK)
        return cls(jnp.zeros((blocks, size, _BLOCK), jnp.float32), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(self.leaders) * _BLOCK

    @property
    def has_room(self) -> jax.Array:
        return self.taken < self.capacity

    def find(self, vector: jax.Array, tolerance: jax.Array) -> jax.Array:
        """Returns the oldest cell that is that near in every entry, or else the next free one.

        Once all cells are taken it finds none, and takes no time.
        """

        def is_unfinished(search: tuple[jax.Array, jax.Array]) -> jax.Array:
            block, found = search
            return self.has_room & (block * _BLOCK < found)

        def search_block(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            block, found = search
            near = jnp.abs(self.leaders[block] - vector[:, None]) <= tolerance[:, None]
            cells = block * _BLOCK + jnp.arange(_BLOCK, dtype=jnp.int32)
            return block + 1, jnp.minimum(found, jnp.where(near.all(axis=0), cells, found).min())

        return jax.lax.while_loop(is_unfinished, search_block, (jnp.int32(0), self.taken))[1]

    def admit(self, vector: jax.Array, cell: jax.Array, wanted: jax.Array) -> "Cells":
        """Makes the vector a leader if `find` gave it a free cell."""
        # Free cells are never found, so the next one may hold anything.
        block, place = jnp.divmod(jnp.minimum(self.taken, self.capacity - 1), _BLOCK)
        start = block, jnp.int32(0), place
        leaders = jax.lax.dynamic_update_slice(self.leaders, vector[None, :, None], start)
        return Cells(leaders, self.taken + (wanted & (cell == self.taken) & self.has_room))

"""Reads a ring of `steps.Entry` as transitions that each span up to n steps."""

from typing import Any

import jax
import jax.numpy as jnp

from . import _checks, storage, uniform
from .steps import Step, following

__all__ = ["read", "sample"]


def sample(ring: uniform.Ring, key: jax.Array, batch_size: int, n: int, discount: Any) -> Step:
    """`read` from slots drawn uniformly."""
    return read(ring, uniform.draw_slots(ring, key, batch_size), n, discount)


def read(ring: uniform.Ring, slots: Any, n: int, discount: Any) -> Step:
    """Folds the steps from each of the slots [B] on into one. Each leaf is [B, ...].

    A span is cut at the end of its episode and at the newest step. Over k steps, `r_t` is the
    discounted sum of their rewards and `d_t` is discount^(k - 1) times their own discounts. So the
    target is that of a single step, and it bootstraps at a truncation.
    """
    slots, mask = following(ring, slots, _checks.count("n", n))
    steps = ring.items.step
    r_t, d_t, ends = steps.r_t[slots[:, 0]], steps.d_t[slots[:, 0]], slots[:, 0]

    def extend(k: jax.Array, folded: Any) -> Any:
        r_t, d_t, _ = folded
        slot, weight = slots[:, k], discount * d_t
        longer = r_t + weight * steps.r_t[slot], weight * steps.d_t[slot], slot
        return jax.tree.map(lambda new, old: jnp.where(mask[:, k], new, old), longer, folded)

    r_t, d_t, ends = jax.lax.fori_loop(1, n, extend, (r_t, d_t, ends), unroll=8)
    o_tm1, a_tm1 = storage.take((steps.o_tm1, steps.a_tm1), slots[:, 0])
    return Step(o_tm1, a_tm1, r_t, d_t, storage.take(steps.o_t, ends))

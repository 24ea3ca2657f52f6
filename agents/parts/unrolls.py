"""What a model should predict at each depth, when it is unrolled along a stored sequence."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ...replay import prioritised, sequences, uniform
from ...replay.sequences import Sequences
from ..base import Observation
from . import policies

__all__ = ["Batch", "Targets", "read"]


class Targets(NamedTuple):
    """For K steps. After a termination come absorbing states, whose rewards and values are 0.

    A truncation, or the newest step, leads to one more state with a value, and nothing after it.
    """

    actions: jax.Array  # [K], random in absorbing states.
    rewards: jax.Array  # [K]
    values: jax.Array  # [K + 1], n-step returns.
    policies: jax.Array  # [K + 1, num_actions], those of the search.
    acted: jax.Array  # [K + 1], whether the agent acted in this state.
    absorbing: jax.Array  # [K + 1]
    observed: jax.Array  # [K + 1], whether the state was seen, and is not terminal.

    @property
    def known(self) -> jax.Array:
        """Whether the action in a state has a reward."""
        return self.acted | self.absorbing

    @property
    def valued(self) -> jax.Array:
        """Whether a state has a value. The one in which a time limit struck has, but no action."""
        return self.observed | self.absorbing


class Batch(NamedTuple):
    """Sequences of K steps, with the targets at each depth."""

    observations: Observation  # [B, K + 1, ...]
    targets: Targets  # [B, ...]
    slots: jax.Array  # [B], and the rest as in a `prioritised.Sample`.
    weights: jax.Array
    probabilities: jax.Array


def read(
    ring: uniform.Ring,
    drawn: prioritised.Sample,
    key: jax.Array,
    values: Callable[[Observation], jax.Array],
    depth: int,
    n: int,
    discount: float,
) -> Batch:
    """Reads `depth` steps on from the drawn entries, whose extras are the search's policies.

    Returns span `n` steps, and bootstrap from `values`, a function of a batch of observations.
    """
    stored = sequences.read(ring, drawn.slots, depth + n)
    rows = jax.vmap(functools.partial(bootstrap_rows, depth=depth, n=n))(stored)
    take = jax.vmap(functools.partial(jnp.take, axis=0))
    bootstraps = hk.BatchApply(values)(jax.tree.map(lambda x: take(x, rows), stored.observations))
    actions = policies.random_actions(key, stored.extras.shape[-1], (len(rows), depth))
    made = jax.vmap(functools.partial(targets, n=n, discount=discount))(stored, bootstraps, actions)
    observations = jax.tree.map(lambda x: x[:, : depth + 1], stored.observations)
    return Batch(observations, made, drawn.slots, drawn.weights, drawn.probabilities)


def bootstrap_rows(sequence: Sequences, depth: int, n: int) -> jax.Array:
    """Returns the row [K + 1] of the observation that each return bootstraps from."""
    return jnp.minimum(np.arange(depth + 1) + n, sequence.length)


def targets(
    sequence: Sequences, bootstraps: jax.Array, random_actions: jax.Array, n: int, discount: float
) -> Targets:
    """Takes one sequence of K + n steps, the values at its `bootstrap_rows`, and actions [K]."""
    depth = len(random_actions)
    # Padding has no reward and no discount, so a return that reaches into it is just shorter.
    discounts = jnp.where(sequence.mask, discount * sequence.discounts, 1)
    values = _n_step_returns(sequence.rewards, discounts, bootstraps, n)

    acted = sequence.mask[: depth + 1]
    terminated = (sequence.mask & (sequence.discounts == 0)).any()
    absorbing = terminated & ~acted
    observed = (jnp.arange(depth + 1) <= sequence.length) & ~absorbing
    return Targets(
        actions=jnp.where(acted[:-1], sequence.actions[:depth], random_actions),
        rewards=sequence.rewards[:depth],
        values=jnp.where(observed, values, 0),
        policies=sequence.extras[: depth + 1],
        acted=acted,
        absorbing=absorbing,
        observed=observed,
    )


def _n_step_returns(rewards: Any, discounts: Any, bootstraps: jax.Array, n: int) -> jax.Array:
    """Maps K + n steps, and the values [K + 1] that lie n steps on, to the first K + 1 returns.

    RLax's computes a return for every step, which slows all of AlphaZero by up to a tenth.
    """
    returns, starts = bootstraps, np.arange(len(bootstraps))
    for step in reversed(range(n)):
        returns = rewards[starts + step] + discounts[starts + step] * returns
    return returns

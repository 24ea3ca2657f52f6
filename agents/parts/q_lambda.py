"""Q(λ) on stretches of a `replay.stream`, whose `extras` say which actions were exploratory.

Watkins, "Learning from delayed rewards", 1989, for traces that stop at exploration.
Bellemare et al., "Increasing the action gap", 2016.
"""

import jax
import jax.numpy as jnp
import rlax

from ...replay import stream

__all__ = ["mean_over_steps", "targets"]


def targets(
    rows: stream.Row,
    rewards: jax.Array,
    best: jax.Array,
    taken: jax.Array,
    discount: float,
    td_lambda: float,
    action_gap: float,
) -> jax.Array:
    """Maps rewards [T, B], and the best values and those taken [T + 1, B], to targets [T, B].

    A return stops before a row without an action, and before an exploratory action. A target loses
    the share `action_gap` of its action's gap to the best.
    """
    lambda_ = td_lambda * (rows.acted & ~rows.extras)[1:]
    each = jax.vmap(rlax.lambda_returns, in_axes=1, out_axes=1)
    returns = each(rewards, discount * rows.discount[:-1], best[1:], lambda_)
    return returns - action_gap * (best - taken)[:-1]


def mean_over_steps(rows: stream.Row, values: jax.Array) -> jax.Array:
    """Averages values [T, B] over the rows that have an action."""
    acted = rows.acted[:-1]
    return jnp.sum(acted / jnp.maximum(acted.sum(dtype=jnp.float32), 1) * values)

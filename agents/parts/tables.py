"""A table of the observations seen so far, with a model of what followed, and optimistic values.

It makes first for the nearest action that it has never tried, and then for the best sum of value
and uncertainty. It knows nothing of an observation that it has not seen exactly.

Brafman and Tennenholtz, "R-max", 2002.
Barto et al., "Learning to act using real-time dynamic programming", 1995.
O'Donoghue et al., "The uncertainty Bellman equation and exploration", 2018.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...replay import uniform
from .policies import only

__all__ = ["Outlook", "Table", "TablePlanner", "Visit", "empty_trail"]

_WAYS = 8  # Cells in which an observation may lie. A newcomer evicts the least visited.
_SUCCESSORS = 3  # Kept for each action.
_TRAIL = 128  # Most steps that wait for the table.
_FADING, _OUT_OF_REACH = 0.95, 1e-3  # An untried action draws the agent from 130 steps away.


class Visit(NamedTuple):
    """A step, with fingerprints for its observations."""

    here: Any
    action: Any
    reward: Any
    discount: Any
    there: Any
    allowed: Any  # The mask here, or None.


def empty_trail(allowed: Any) -> uniform.Ring:
    """Returns the ring in which `Visit`s wait. `allowed` is any mask of theirs, or None."""
    mark, number = jnp.uint32(0), jnp.float32(0)
    return uniform.init(Visit(mark, jnp.int32(0), number, number, mark, allowed), _TRAIL)


class Outlook(NamedTuple):
    """What the model expects from a cell, or from each of its actions."""

    value: Any
    variance: Any  # Of that value, as an estimate.
    frontier: Any  # 1 at an untried action, and fading with the distance to one.


class Table(NamedTuple):
    fingerprints: jax.Array  # [cells]
    visits: jax.Array  # [cells]
    outlooks: jax.Array  # [cells, 3], the fields of an `Outlook`.
    rewards: jax.Array  # [cells, num_actions, 3]: count, mean, and sum of squared deviations.
    successors: jax.Array  # [cells, num_actions, _SUCCESSORS], as cells.
    weights: jax.Array  # Like `successors`: the summed discounts of the steps to each.
    span: jax.Array  # [2], the least and the greatest of 0 and all rewards.
    admitted: jax.Array  # Observations so far, evicted ones included.

    @classmethod
    def empty(cls, size: int, num_actions: int) -> "Table":
        cells = math.ceil(size / _WAYS) * _WAYS
        return cls(
            fingerprints=jnp.zeros(cells, jnp.uint32),
            visits=jnp.zeros(cells, jnp.int32),
            outlooks=jnp.zeros((cells, 3), jnp.float32),
            rewards=jnp.zeros((cells, num_actions, 3), jnp.float32),
            successors=jnp.zeros((cells, num_actions, _SUCCESSORS), jnp.int32),
            weights=jnp.zeros((cells, num_actions, _SUCCESSORS), jnp.float32),
            span=jnp.zeros(2, jnp.float32),
            admitted=jnp.int32(0),
        )

    @property
    def has_room(self) -> jax.Array:
        """Beyond a quarter full it starts to evict, and would discover the same things again."""
        return self.admitted < len(self.visits) // 4

    def is_surprised_by(self, visit: Visit) -> jax.Array:
        """Says whether that action has been tried there, with another reward."""
        cell, known = _find(self, visit.here)
        count, mean, _ = self.rewards[cell, visit.action]
        return known & (count > 0) & (visit.reward != mean)


class TablePlanner(NamedTuple):
    """The settings by which a `Table` is filled and read."""

    discount: float
    optimism: float  # Deviations added to a value.
    prior_spread: float  # A new reward's deviation, as a share of the range of all rewards.

    def preferences(
        self, table: Table, fingerprint: jax.Array, mask: Any, greedy: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Returns a rank for each action, and whether the table has any to offer."""
        cell, known = _find(table, fingerprint)
        outlook, tried = self.action_outlooks(table, cell)
        if greedy:
            return only(outlook.value, tried), known & tried.any()
        drawn = only(outlook.frontier, mask).max() > _OUT_OF_REACH
        return jnp.where(drawn, outlook.frontier, self.upper_bounds(outlook, tried)), known

    def action_outlooks(self, table: Table, cell: jax.Array) -> tuple[Outlook, jax.Array]:
        """Returns each action's outlook by the model, and whether it has been tried."""
        count, mean, squares = table.rewards[cell].T
        tried, count = count > 0, jnp.maximum(count, 1)
        chances = table.weights[cell] / count[:, None]
        later = table.outlooks[table.successors[cell]]  # [num_actions, _SUCCESSORS, 3]
        value, variance, frontier = (chances[..., None] * later).sum(axis=1).T
        prior = (self.prior_spread * (table.span[1] - table.span[0])) ** 2
        return Outlook(
            value=mean + self.discount * value,
            variance=(squares + prior) / count**2 + self.discount**2 * variance,
            frontier=jnp.where(tried, _FADING * frontier, 1),
        ), tried

    def upper_bounds(self, outlook: Outlook, tried: jax.Array) -> jax.Array:
        return only(outlook.value + self.optimism * jnp.sqrt(outlook.variance), tried)

    def absorb_when_due(
        self, table: Table, trail: uniform.Ring, episode_ended: jax.Array
    ) -> tuple[Table, uniform.Ring, jax.Array]:
        """Empties a trail that has ended or is full, newest step first, so that values flow back.

        Also returns the number of steps from an observation that was new.
        """
        due = jnp.where(episode_ended | (trail.added == _TRAIL), trail.added, 0)

        def absorb(index: jax.Array, carry: tuple[Table, jax.Array]) -> tuple[Table, jax.Array]:
            visit = jax.tree.map(lambda x: x[due - 1 - index], trail.items)
            table, novel = self.absorb(carry[0], visit)
            return table, carry[1] + novel

        table, novel = jax.lax.fori_loop(0, due, absorb, (table, jnp.float32(0)))
        return table, trail._replace(added=trail.added - due), novel

    def absorb(self, table: Table, visit: Visit) -> tuple[Table, jax.Array]:
        """Adds a step to the model and backs its cell up. Says whether the cell was new."""
        table, there = _admit(table, visit.there, visit.discount > 0)
        table, here = _admit(table, visit.here, jnp.bool(1))
        new, pair = table.rewards[here, :, 0].sum() == 0, (here, visit.action)

        count, mean, squares = table.rewards[pair]
        gap = visit.reward - mean
        moments = count + 1, mean + gap / (count + 1), squares + gap**2 * count / (count + 1)
        # An unlisted successor takes over the place and the weight of the rarest.
        successors, weights = table.successors[pair], table.weights[pair]
        place = jnp.argmin(jnp.where((successors == there) & (weights > 0), -1, weights))
        chosen = (jnp.arange(_SUCCESSORS) == place) & (visit.discount > 0)
        least, greatest = table.span
        table = table._replace(
            rewards=_put(table.rewards, pair, jnp.stack(moments)),
            successors=_put(table.successors, pair, jnp.where(chosen, there, successors)),
            weights=_put(table.weights, pair, weights + chosen * visit.discount),
            span=jnp.stack([jnp.minimum(least, visit.reward), jnp.maximum(greatest, visit.reward)]),
        )

        outlook, tried = self.action_outlooks(table, here)
        best = jnp.argmax(self.upper_bounds(outlook, tried))
        frontier = only(outlook.frontier, visit.allowed).max()
        backed_up = jnp.stack([outlook.value[best], outlook.variance[best], frontier])
        return table._replace(outlooks=_put(table.outlooks, (here,), backed_up)), new


def _find(table: Table, fingerprint: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the cell that has the fingerprint or else would get it, and whether it has it."""
    start = (fingerprint % (len(table.visits) // _WAYS)).astype(jnp.int32) * _WAYS
    stored = jax.lax.dynamic_slice_in_dim(table.fingerprints, start, _WAYS)
    visits = jax.lax.dynamic_slice_in_dim(table.visits, start, _WAYS)
    matches = (stored == fingerprint) & (visits > 0)
    return start + jnp.argmin(jnp.where(matches, -1, visits)).astype(jnp.int32), matches.any()


def _admit(table: Table, fingerprint: jax.Array, wanted: jax.Array) -> tuple[Table, jax.Array]:
    """Counts a visit if it is wanted, in a cell that is cleared first if it held another."""
    cell, known = _find(table, fingerprint)

    def cleared(column: jax.Array, blank: Any) -> jax.Array:
        return _put(column, (cell,), jnp.where(wanted & ~known, blank, column[cell]))

    visits = cleared(table.visits, 0)
    return table._replace(
        fingerprints=cleared(table.fingerprints, fingerprint),
        visits=_put(visits, (cell,), visits[cell] + wanted),
        outlooks=cleared(table.outlooks, jnp.float32([0, 0, 1])),
        rewards=cleared(table.rewards, 0),
        weights=cleared(table.weights, 0),
        admitted=table.admitted + (wanted & ~known),
    ), cell


def _put(column: jax.Array, index: tuple[jax.Array, ...], value: jax.Array) -> jax.Array:
    """`column.at[index].set(value)`, without the scatter that makes that slower."""
    start = *index, *[jnp.int32(0)] * value.ndim
    return jax.lax.dynamic_update_slice(column, value[(None,) * len(index)], start)

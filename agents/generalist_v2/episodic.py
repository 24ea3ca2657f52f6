"""The agent's other learner: a table over cells of observations, and the arbiter that lets it play.

It suits a world of few states, which it explores completely. It retires when its cells run out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...replay import uniform
from ..base import Observation, Transition
from ..parts import policies
from ..parts.arbiter import Arbiter
from ..parts.tables import Table, TablePlanner, Visit, empty_trail
from .cells import Cells, Noise, sketch
from .inputs import dense


class Tally(NamedTuple):
    """Of the current episode."""

    rewards: jax.Array
    steps: jax.Array
    novel_steps: jax.Array


class Knowledge(NamedTuple):
    noise: Noise
    cells: Cells
    table: Table
    trail: uniform.Ring
    rewards_vary: jax.Array  # Whether any action has had two different rewards in one cell.
    arbiter: Arbiter
    tally: Tally

    @classmethod
    def start(cls, blank: Observation, most_cells: int, num_actions: int) -> "Knowledge":
        size, zero = len(sketch(dense(blank))), jnp.float32(0)
        cells = Cells.empty(most_cells, size)
        table = Table.empty(cells.capacity, num_actions)
        trail, tally = empty_trail(policies.allowed(blank)), Tally(zero, zero, zero)
        return cls(Noise.start(size), cells, table, trail, jnp.bool(0), Arbiter.start(), tally)

    def plays(self, key: jax.Array) -> jax.Array:
        """Says whether the table gets the next episode."""
        return self.cells.has_room & self.arbiter.picks_table(key, self.cells.has_room)

    @property
    def is_trusted(self) -> jax.Array:
        """The same, without exploration."""
        return self.cells.has_room & self.arbiter.trusts_table()


class EpisodicLearner(NamedTuple):
    planner: TablePlanner
    tolerance: float  # Of a cell, as a multiple of the bound on noise.

    def cell_of(self, knowledge: Knowledge, observation: Observation) -> jax.Array:
        tolerance = self.tolerance * knowledge.noise.bound
        return knowledge.cells.find(sketch(dense(observation)), tolerance)

    def planner_for(self, knowledge: Knowledge) -> TablePlanner:
        """While no reward has varied, one try of an action tells all about its reward."""
        prior_spread = self.planner.prior_spread * knowledge.rewards_vary
        return self.planner._replace(prior_spread=prior_spread)  # type: ignore[arg-type]

    def preferences(
        self, knowledge: Knowledge, cell: jax.Array, observation: Observation, greedy: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Returns a rank for each action, and whether the table has any to offer."""
        planner, mask = self.planner_for(knowledge), policies.allowed(observation)
        return planner.preferences(knowledge.table, jnp.uint32(cell), mask, greedy)

    def observe(
        self, knowledge: Knowledge, here: jax.Array, transition: Transition, by_table: jax.Array
    ) -> Knowledge:
        """Takes in a step from the cell `here`. The table waits until the noise is known."""
        old, action, new, _ = transition
        before, after = sketch(dense(old.observation)), sketch(dense(new.observation))
        in_use = knowledge.noise.is_known & knowledge.cells.has_room
        cells = knowledge.cells.admit(before, here, in_use)
        there = cells.find(after, self.tolerance * knowledge.noise.bound)
        cells = cells.admit(after, there, in_use & (new.discount > 0))

        mask = policies.allowed(old.observation)
        visit = Visit(jnp.uint32(here), action, new.reward, new.discount, jnp.uint32(there), mask)
        rewards_vary = knowledge.rewards_vary | knowledge.table.is_surprised_by(visit)
        trail = uniform.add(knowledge.trail, visit)
        trail = trail._replace(added=jnp.where(in_use, trail.added, 0))
        planner = self.planner_for(knowledge)
        table, trail, novel = planner.absorb_when_due(knowledge.table, trail, new.last())

        rewards, steps, novel_steps = (jnp.where(old.first(), 0, x) for x in knowledge.tally)
        tally = Tally(rewards + new.reward, steps + 1, novel_steps + novel)
        novelty, is_due = tally.novel_steps / tally.steps, new.last() & in_use
        arbiter = knowledge.arbiter.record(by_table, tally.rewards, novelty, is_due)
        noise = knowledge.noise.add(before, after, old.first())
        return Knowledge(noise, cells, table, trail, rewards_vary, arbiter, tally)

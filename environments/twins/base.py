"""What the JAX twins of bsuite's environments have in common.

A twin keeps chance apart from dynamics: `draw_*` turns a key into random draws, and `start` and
`advance` are deterministic in those draws. Real bsuite can thus be fed the very same draws.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp

from ..base import Complete, State

Draws = Any  # A pytree of arrays, of a form that each twin chooses.


class Outcome(NamedTuple):
    """The result of one action."""

    state: State
    observation: Any
    reward: jax.Array
    last: jax.Array
    tally: tuple[jax.Array, ...] = ()  # What this step adds to each of the twin's `column_names`.

    @property
    def timestep(self) -> dm_env.TimeStep:
        # bsuite never truncates: even its time limits end with discount 0.
        step_type = jnp.where(self.last, int(dm_env.StepType.LAST), int(dm_env.StepType.MID))
        return _timestep(step_type, self.reward, ~self.last, self.observation)


class Twin(Complete):
    """Its `column_names` are the keys of the real environment's `bsuite_info()`."""

    def draw_start(self, key: jax.Array) -> Draws:
        """Returns the random draws that `start` needs."""
        return ()

    @abc.abstractmethod
    def start(self, draws: Draws) -> tuple[State, jax.Array]:
        """Returns the first state and observation of an episode."""

    def draw_step(self, key: jax.Array) -> Draws:
        """Returns the random draws that `advance` may need."""
        return ()

    @abc.abstractmethod
    def advance(self, state: State, draws: Draws, action: jax.Array) -> Outcome:
        """Takes an action. After a last step the caller must start a new episode."""

    def state_of(self, real: Any) -> State:
        """Reads the state of bsuite's own class from its private attributes. bsuite is pinned."""
        raise NotImplementedError

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        state, observation = self.start(self.draw_start(key))
        return state, _timestep(int(dm_env.StepType.FIRST), 0.0, 1.0, observation)

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        outcome = self.advance(state, self.draw_step(key), action)
        return outcome.state, outcome.timestep

    def log_columns(self, state: State, key: jax.Array, action: Any) -> dict[str, Any]:
        """XLA sees that this is the same work as `step`, and does it once."""
        tally = self.advance(state, self.draw_step(key), action).tally
        return dict(zip(self.column_names, tally, strict=True))


def drawn_if(needed: Any, draw: Callable[[], Draws]) -> Draws:
    """Gives zeros otherwise. A draw can cost more than all the rest of a step."""
    return jax.lax.cond(needed, draw, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(draw)))


def row(*entries: Any) -> jax.Array:
    """Joins scalars and vectors into a float32 observation [1, n], bsuite's usual shape."""
    return jnp.hstack([jnp.asarray(entry, jnp.float32) for entry in entries])[None]


def _timestep(step_type: Any, reward: Any, discount: Any, observation: Any) -> dm_env.TimeStep:
    return dm_env.TimeStep(
        jnp.asarray(step_type, jnp.int32),
        jnp.asarray(reward, jnp.float32),
        jnp.asarray(discount, jnp.float32),
        jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), observation),
    )

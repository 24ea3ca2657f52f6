"""What DQN and bootstrapped DQN share: replayed steps, TD errors, target networks."""

from typing import Any, NamedTuple

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import rlax

from ..networks import _mlp
from ..replay import _ring
from ._hyperparameters import COUNT, FRACTION, SIZE, hyperparameter
from ._learner import Learner
from .base import AgentState, Transition


class Step(NamedTuple):
    """A transition as it is replayed."""

    o_tm1: Any
    a_tm1: Any
    r_t: Any
    d_t: Any
    o_t: Any

    @classmethod
    def spec(cls, obs_spec: Any) -> "Step":
        scalar = jax.ShapeDtypeStruct((), jnp.float32)
        return cls(obs_spec, jax.ShapeDtypeStruct((), jnp.int32), scalar, scalar, obs_spec)

    @classmethod
    def of(cls, transition: Transition) -> "Step":
        old, new = transition.timestep, transition.new_timestep
        return cls(old.observation, transition.action, new.reward, new.discount, new.observation)


class QLearner(Learner):
    """Learns action values from a replay ring, against a periodically copied target network."""

    discount: float = hyperparameter(FRACTION, "discount per step", default=0.99)
    replay_capacity: int = hyperparameter(COUNT, "transitions kept", default=10_000)
    min_replay_size: int = hyperparameter(SIZE, "transitions before learning starts", default=100)
    sgd_period: int = hyperparameter(COUNT, "environment steps per SGD step", default=1)
    target_update_period: int = hyperparameter(COUNT, "SGD steps per target copy", default=4)

    mlp = _mlp.q_values

    def check_together(self) -> None:
        if self.min_replay_size > self.replay_capacity:
            raise ValueError(
                f"min_replay_size ({self.min_replay_size}) must be at most replay_capacity "
                f"({self.replay_capacity}), or learning would never start."
            )

    def ready(self, state: AgentState) -> jax.Array:
        filled = _ring.size(state.buffer) >= self.min_replay_size
        return filled & (state.buffer.added % self.sgd_period == 0)

    def td_errors(self, q_tm1: jax.Array, q_t: jax.Array, batch: Step) -> jax.Array:
        """Maps online values and target values [B, num_actions] to TD errors [B]."""
        chex.assert_shape([q_tm1, q_t], (len(batch.a_tm1), self.num_actions))
        # This is `rlax.q_learning`, whose indexing would make the gradient a slow scatter.
        taken = jnp.where(batch.a_tm1[:, None] == jnp.arange(self.num_actions), q_tm1, 0).sum(1)
        return jax.vmap(rlax.td_learning)(taken, batch.r_t, self.discount * batch.d_t, q_t.max(1))

    def next_target(self, params: hk.Params, target: hk.Params, step: jax.Array) -> hk.Params:
        """Returns the target parameters after SGD step number `step`."""
        due = step % self.target_update_period == 0
        return jax.lax.cond(due, lambda: params, lambda: target)

"""What DQN and bootstrapped DQN share: when to learn, TD errors, target networks."""

import chex
import haiku as hk
import jax
import rlax

from ..replay.steps import Step
from ._hyperparameters import COUNT, FRACTION, SIZE, hyperparameter
from ._learner import Learner
from ._policies import pick


class QLearner(Learner):
    """Learns action values from replay, against a periodically copied target network."""

    discount: float = hyperparameter(FRACTION, "discount per step", default=0.99)
    replay_capacity: int = hyperparameter(COUNT, "transitions kept", default=10_000)
    min_replay_size: int = hyperparameter(SIZE, "transitions before learning starts", default=100)
    sgd_period: int = hyperparameter(COUNT, "environment steps per SGD step", default=1)
    target_update_period: int = hyperparameter(COUNT, "SGD steps per target copy", default=4)

    def check_together(self) -> None:
        super().check_together()
        if self.min_replay_size > self.replay_capacity:
            raise ValueError(
                f"min_replay_size ({self.min_replay_size}) must be at most replay_capacity "
                f"({self.replay_capacity}), or learning would never start."
            )

    def is_due(self, steps: jax.Array) -> jax.Array:
        """Says whether to learn after this many steps of the environment."""
        return (steps >= self.min_replay_size) & (steps % self.sgd_period == 0)

    def td_errors(self, q_tm1: jax.Array, v_t: jax.Array, batch: Step) -> jax.Array:
        """Maps online values [B, num_actions] and next states' values [B] to TD errors [B]."""
        chex.assert_shape(q_tm1, (len(batch.a_tm1), self.num_actions))
        # This is `rlax.q_learning`, whose indexing would make the gradient a slow scatter.
        taken = pick(q_tm1, batch.a_tm1)
        return jax.vmap(rlax.td_learning)(taken, batch.r_t, self.discount * batch.d_t, v_t)

    def next_target(self, params: hk.Params, target: hk.Params, step: jax.Array) -> hk.Params:
        """Returns the target parameters after SGD step number `step`."""
        due = step % self.target_update_period == 0
        return jax.lax.cond(due, lambda: params, lambda: target)

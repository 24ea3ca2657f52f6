"""Munchausen DQN: DQN with a soft bootstrap, and its own log-policy added to the reward.

Vieillard, Pietquin and Geist, "Munchausen reinforcement learning", 2020.

    bsuite-zoo run --agent=examples/munchausen_dqn.py --bsuite_id=catch/0 --set tau=0.1
"""

import haiku as hk
import jax
import jax.numpy as jnp

from bsuite_zoo.agents import dqn
from bsuite_zoo.agents.base import Aux
from bsuite_zoo.agents.parts import hyperparameters as hp
from bsuite_zoo.agents.parts import policies, replays


class Munchausen(dqn.Algorithm):
    tau: float = hp.positive(0.03, "temperature of the policy")
    alpha: float = hp.fraction(0.9, "weight of the log-policy in the reward")
    clip: float = hp.positive(1.0, "the most that the scaled log-policy falls below 0")

    def loss(
        self, params: hk.Params, state: dqn.TrainingState, batch: replays.Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        o_tm1, a_tm1, r_t, d_t, o_t = batch.steps

        # The policy is a softmax of the target network's values, at the temperature tau.
        target_tm1 = policies.masked(self.network.apply(state.target_params, o_tm1), o_tm1)
        target_t = policies.masked(self.network.apply(state.target_params, o_t), o_t)
        log_policy = policies.pick(jax.nn.log_softmax(target_tm1 / self.tau), a_tm1)
        bonus = self.alpha * jnp.maximum(self.tau * log_policy, -self.clip)
        soft_v_t = self.tau * jax.nn.logsumexp(target_t / self.tau, axis=1)
        targets = r_t + bonus + self.discount * d_t * soft_v_t

        q_tm1 = self.network.training(key).apply(params, o_tm1)
        td_errors = targets - policies.pick(q_tm1, a_tm1)
        return jnp.mean(batch.weights * td_errors**2), {"td_errors": td_errors}

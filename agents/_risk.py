"""A critic of the chance that an action leads to a failure, and the mask that follows from it.

Srinivasan et al., "Learning to be safe: deep RL with a safety critic", 2020.
"""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from ..networks import _mlp
from ..networks._pure import Network
from ..replay.steps import Step
from ._adam import adam
from ._hyperparameters import COUNT, FRACTION, LAYERS, POSITIVE, Hyperparameters, hyperparameter
from ._policies import allowed, masked, pick

_FIRST_LOGIT = -4.0  # Nothing is forbidden before a failure has been seen.
_TARGET_RATE, _DOUBT = 0.05, 0.03


class Critic(NamedTuple):
    params: hk.Params
    target_params: hk.Params
    opt_state: optax.OptState


class Risk(Hyperparameters):
    risk_threshold: float = hyperparameter(FRACTION, "the most risk that is allowed", default=0.3)
    risk_discount: float = hyperparameter(FRACTION, "discount of a later failure", default=0.99)
    risk_noise: float = hyperparameter(FRACTION, "share of later actions at random", default=0.9)
    risk_hidden_sizes: tuple[int, ...] = hyperparameter(
        LAYERS, "the critic's widths", default=(64, 64)
    )
    risk_learning_rate: float = hyperparameter(POSITIVE, "the critic's step size", default=5e-4)
    risk_batch_size: int = hyperparameter(COUNT, "the critic's transitions per step", default=32)
    risk_capacity: int = hyperparameter(COUNT, "transitions kept for the critic", default=100_000)

    @property
    def risk_network(self) -> Network:
        return Network(
            lambda x: _mlp.q_values(x, self.risk_hidden_sizes, self.num_actions) + _FIRST_LOGIT
        )

    def init_critic(self, key: jax.Array, obs_spec: Any) -> Critic:
        params = self.risk_network.init(key, obs_spec)
        return Critic(params, params, adam(self.risk_learning_rate).init(params))

    def risks(self, critic: Critic, observation: Any) -> jax.Array:
        return jax.nn.sigmoid(self.risk_network.apply_one(critic.params, observation))

    def permitted(self, risks: jax.Array, observation: Any) -> jax.Array:
        """Maps risks [..., num_actions] to a mask: those within the threshold, or the safest."""
        safety = masked(-risks, allowed(observation))
        return safety >= jnp.minimum(-self.risk_threshold, safety.max(axis=-1, keepdims=True))

    def risk_loss(self, params: hk.Params, target_params: hk.Params, batch: Step) -> jax.Array:
        """In the batch a reward is 1 for a failure.

        Later actions count as mostly random. Were they the safest, risk would stay at 0 up to the
        point of no return, and leave no margin for the critic's errors.
        """
        later = jax.nn.sigmoid(self.risk_network.apply(target_params, batch.o_t))
        mask = allowed(batch.o_t)
        safest = later.min(axis=1, where=mask, initial=1)
        ahead = safest + self.risk_noise * (later.mean(axis=1, where=mask) - safest)
        targets = batch.r_t + (1 - batch.r_t) * self.risk_discount * batch.d_t * ahead
        logits = self.risk_network.apply(params, batch.o_tm1)
        fit = optax.sigmoid_binary_cross_entropy(pick(logits, batch.a_tm1), targets)
        # A forbidden action brings no new data, so its risk sinks until it is tried again.
        least = jax.lax.stop_gradient(jax.nn.sigmoid(logits).min(axis=1, keepdims=True))
        return fit.mean() + _DOUBT * optax.sigmoid_binary_cross_entropy(logits, least).mean()

    def train_critic(self, critic: Critic, batch: Step) -> tuple[Critic, jax.Array]:
        loss, gradients = jax.value_and_grad(self.risk_loss)(
            critic.params, critic.target_params, batch
        )
        updates, opt_state = adam(self.risk_learning_rate).update(gradients, critic.opt_state)
        target_params = optax.incremental_update(critic.params, critic.target_params, _TARGET_RATE)
        return Critic(optax.apply_updates(critic.params, updates), target_params, opt_state), loss

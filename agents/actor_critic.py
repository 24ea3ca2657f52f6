"""Advantage actor-critic, with TD(λ) errors as both the critic's error and the advantage.

Mnih et al., "Asynchronous methods for deep reinforcement learning", 2016.
Schulman et al., "High-dimensional continuous control using generalized advantage estimation", 2016.
"""

import functools
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import optax
import rlax

from ..networks import _mlp
from ..networks._pure import Network
from ..replay import _window
from . import _learner
from ._hyperparameters import COUNT, FRACTION, LAYERS, NON_NEGATIVE, POSITIVE, hyperparameter
from ._policy_learner import PolicyAgent, PolicyLearner, TrainingState
from .base import AgentState, Metrics, Transition

__all__ = ["ActorCritic", "TrainingState", "default_agent"]

_WORTH_HALVING = 16


class _Algorithm(PolicyLearner):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "torso widths", default=(64, 64))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=3e-3)
    sequence_length: int = hyperparameter(COUNT, "most steps per SGD step", default=32)
    discount: float = hyperparameter(FRACTION, "discount per step", default=0.99)
    td_lambda: float = hyperparameter(FRACTION, "trace decay of the TD errors", default=0.9)
    entropy_cost: float = hyperparameter(NON_NEGATIVE, "weight of the entropy bonus", default=0.0)

    def default_network(self) -> Network:
        return self.mlp(_mlp.logits_and_value)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        memory = self.network.initial_memory
        window = _window.init(obs_spec, self.sequence_length, memory, self.action_size)
        return AgentState(self.init_training(key, obs_spec), memory, window)

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=_window.add(state.buffer, *transition))

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.closed

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        training, metrics = self.sgd_step(state.training, state.buffer)
        return state._replace(training=training), metrics

    def outputs(self, params: hk.Params, window: _window.Window) -> tuple[jax.Array, jax.Array]:
        """Returns logits [T + 1, num_actions] and values [T + 1]."""
        outputs, _ = self.network.unroll(params, window.observations, window.memory)
        return self.within_mask(outputs, window.observations)

    def loss(self, params: hk.Params, window: _window.Window) -> tuple[jax.Array, Metrics]:
        logits, values = self.outputs(params, window)
        t = jnp.arange(len(window.actions))
        # From the last valid step on λ is 0, so that step bootstraps and ignores the padding.
        lambda_ = jnp.where(t < window.length - 1, self.td_lambda, 0.0)
        discounts = self.discount * window.discounts
        v_tm1, v_t = values[:-1], jax.lax.stop_gradient(values[1:])
        td_errors = rlax.td_lambda(v_tm1, window.rewards, discounts, v_t, lambda_)
        # These make a mean over all T steps one over the valid ones.
        weights = (t < window.length) * (len(t) / window.length)

        critic_loss = jnp.mean(weights * td_errors**2)
        # RLax's policy losses take only a softmax.
        policy, advantages = self.head(logits[:-1]), jax.lax.stop_gradient(td_errors)
        actor_loss = jnp.mean(-policy.log_prob(window.actions) * advantages * weights)
        entropy = jnp.mean(policy.entropy() * weights)
        loss = actor_loss + critic_loss - self.entropy_cost * entropy
        return loss, {
            "loss": loss,
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
        }

    def cuts(self) -> list[int]:
        """Returns the lengths to which a short window is cut, to spare work on its padding."""
        rows = self.sequence_length + 1
        return [rows // 2 - 1] if rows >= _WORTH_HALVING else []

    def sgd_step(
        self, state: TrainingState, window: _window.Window
    ) -> tuple[TrainingState, Metrics]:
        gradient = functools.partial(jax.grad(self.loss, has_aux=True), state.params)
        gradients, metrics = _window.with_less_padding(gradient, window, self.cuts())
        return TrainingState(*self.descend(state.params, state.opt_state, gradients)), metrics

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        params, window = state.training.params, state.buffer
        gradients, _ = jax.grad(self.loss, has_aux=True)(params, window)
        mask = jnp.arange(self.sequence_length + 1) < window.length
        return self.describe(params, gradients, self.outputs(params, window), mask)


class ActorCritic(PolicyAgent):
    """Actor-critic with your own network, from observations to logits [B, A] and values [B]."""

    def __init__(
        self,
        obs_spec: Any,
        action_spec: Any,
        network: Callable[[Any], tuple[jax.Array, jax.Array]],
        optimizer: optax.GradientTransformation,
        rng: hk.PRNGSequence,
        sequence_length: int,
        discount: float,
        td_lambda: float,
        entropy_cost: float = 0.0,
    ) -> None:
        algorithm = _Algorithm.for_actions(action_spec)
        algorithm = algorithm.using(network, optimizer).configure(
            sequence_length=sequence_length,
            discount=discount,
            td_lambda=td_lambda,
            entropy_cost=entropy_cost,
        )
        super().__init__(algorithm, obs_spec, action_spec, _learner.seed_from(rng))


def default_agent(
    obs_spec: Any, action_spec: Any, seed: int = 0, **hyperparameters: Any
) -> ActorCritic:
    """Returns actor-critic with an MLP and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm.for_actions(action_spec).configure(**hyperparameters)
    return ActorCritic._around(algorithm, obs_spec, action_spec, seed)

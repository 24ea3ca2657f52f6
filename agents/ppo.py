"""PPO: several epochs over each rollout, on an objective that stops rewarding large changes.

Schulman et al., "Proximal policy optimization algorithms", 2017.
Schulman et al., "High-dimensional continuous control using generalized advantage estimation", 2016.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax
import rlax
from dm_env import specs

from ..networks import _mlp, _recurrent
from ..networks._pure import Network
from ..replay import _columns, _rollout
from . import _learner, _specs
from ._hyperparameters import (
    COUNT,
    FLAG,
    FRACTION,
    LAYERS,
    NON_NEGATIVE,
    POSITIVE,
    choice,
    hyperparameter,
)
from ._policies import pick
from ._policy_learner import PolicyAgent, PolicyLearner, TrainingState
from .base import AgentState, Metrics, Transition

__all__ = ["PPO", "TrainingState", "default_agent"]


class _Batch(NamedTuple):
    """Rows of a rollout, with what the policy that collected them made of them. Each is [N, ...]."""

    observations: Any
    first: jax.Array
    memories: Any  # Before each observation.
    mask: jax.Array
    actions: jax.Array
    log_probs: jax.Array
    values: jax.Array
    advantages: jax.Array
    returns: jax.Array


class _Algorithm(PolicyLearner):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(64, 64))
    core: str = hyperparameter(choice("none", "lstm", "gru"), "none, lstm or gru", default="none")
    core_size: int = hyperparameter(COUNT, "units of the core", default=64)
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    rollout_length: int = hyperparameter(COUNT, "observations per update", default=256)
    num_epochs: int = hyperparameter(COUNT, "passes over each rollout", default=4)
    num_minibatches: int = hyperparameter(COUNT, "SGD steps per pass", default=4)
    discount: float = hyperparameter(FRACTION, "discount per step", default=0.99)
    gae_lambda: float = hyperparameter(FRACTION, "trace decay of the advantages", default=0.95)
    standardise_advantages: bool = hyperparameter(FLAG, "within each rollout", default=True)
    clip_epsilon: float = hyperparameter(POSITIVE, "how far a ratio may stray", default=0.2)
    clip_value: bool = hyperparameter(FLAG, "clip the critic's change as well", default=False)
    value_cost: float = hyperparameter(NON_NEGATIVE, "weight of the critic's loss", default=0.5)
    entropy_cost: float = hyperparameter(NON_NEGATIVE, "weight of the entropy bonus", default=0.01)

    def check_together(self) -> None:
        if self.rollout_length % self.num_minibatches:
            raise ValueError(
                f"rollout_length ({self.rollout_length}) must be a multiple of num_minibatches "
                f"({self.num_minibatches})."
            )

    def default_network(self) -> Network:
        if self.core == "none":
            return self.mlp(_mlp.separate_logits_and_value)
        sizes = self.hidden_sizes, self.core, self.core_size, self.num_actions
        return _recurrent.logits_and_value(*sizes)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        memory = self.network.initial_memory
        rollout = _rollout.init(obs_spec, self.rollout_length, memory)
        return AgentState(self.init_training(key, obs_spec), memory, rollout)

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=_rollout.add(state.buffer, *transition))

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.closed

    def advantages(self, values: jax.Array, rollout: _rollout.Rollout) -> jax.Array:
        """Maps values [T + 1] to GAE [T], which is 0 in masked rows.

        A step bootstraps from the next row, which at an episode's end is its final observation. That
        row is masked, so the trace stops there whether the episode terminated or was truncated.
        """
        lambda_ = self.gae_lambda * rollout.mask[1:]
        discounts = self.discount * rollout.discounts
        estimates = rlax.truncated_generalized_advantage_estimation(
            rollout.rewards, discounts, lambda_, values
        )
        return jnp.where(rollout.mask[:-1], estimates, 0)

    def prepare(self, params: hk.Params, rollout: _rollout.Rollout) -> _Batch:
        """Recomputes what the actor saw. It used these parameters throughout the rollout."""
        observations, first, mask, actions, *_, memory, _, _ = rollout
        (logits, values), after = self.network.unroll(params, observations, memory, first)
        memories = jax.tree.map(
            lambda x, rest: jnp.concatenate([x[None], rest[:-1]]), memory, after
        )
        advantages = self.advantages(values, rollout)
        observations, first, memories, mask, logits, values = jax.tree.map(
            lambda x: x[:-1], (observations, first, memories, mask, logits, values)
        )
        returns = values + advantages
        if self.standardise_advantages:
            advantages -= _mean(advantages, mask)
            advantages /= jnp.sqrt(_mean(advantages**2, mask)) + 1e-8
        log_probs = pick(jax.nn.log_softmax(logits), actions)
        return _Batch(
            observations, first, memories, mask, actions, log_probs, values, advantages, returns
        )

    def outputs(self, params: hk.Params, batch: _Batch) -> tuple[jax.Array, jax.Array]:
        memory = jax.tree.map(lambda x: x[0], batch.memories)
        return self.network.unroll(params, batch.observations, memory, batch.first)[0]

    def loss(self, params: hk.Params, batch: _Batch) -> tuple[jax.Array, Metrics]:
        logits, values = self.outputs(params, batch)
        log_ratios = pick(jax.nn.log_softmax(logits), batch.actions) - batch.log_probs
        log_ratios = jnp.where(batch.mask, log_ratios, 0)
        ratios = jnp.exp(log_ratios)
        # RLax averages over all rows; these weights make that a mean over the unmasked ones.
        weights = _weights(batch.mask)
        actor_loss = rlax.clipped_surrogate_pg_loss(
            ratios, weights * batch.advantages, self.clip_epsilon
        )
        entropy = -rlax.entropy_loss(logits, weights)

        errors = (values - batch.returns) ** 2
        if self.clip_value:
            change = jnp.clip(values - batch.values, -self.clip_epsilon, self.clip_epsilon)
            errors = jnp.maximum(errors, (batch.values + change - batch.returns) ** 2)
        critic_loss = _mean(errors, batch.mask)

        loss = actor_loss + self.value_cost * critic_loss - self.entropy_cost * entropy
        return loss, {
            "loss": loss,
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "approx_kl": _mean(jnp.expm1(log_ratios) - log_ratios, batch.mask),
            "clip_fraction": _mean(jnp.abs(ratios - 1) > self.clip_epsilon, batch.mask),
        }

    def sgd_step(self, state: TrainingState, batch: _Batch) -> tuple[TrainingState, Metrics]:
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.params, batch)
        return TrainingState(*self.descend(state.params, state.opt_state, gradients)), metrics

    def minibatches(self, key: jax.Array) -> jax.Array:
        """Returns the rows of each SGD step. With memory, they are consecutive."""
        size = self.rollout_length // self.num_minibatches
        together = size if jax.tree.leaves(self.network.initial_memory) else 1
        pieces = jnp.arange(self.rollout_length).reshape(-1, together)
        keys = jax.random.split(key, self.num_epochs)
        return jax.vmap(lambda key: jax.random.permutation(key, pieces))(keys).reshape(-1, size)

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = self.prepare(state.training.params, state.buffer)
        training, metrics = jax.lax.scan(
            lambda training, rows: self.sgd_step(training, _columns.take(batch, rows)),
            state.training,
            self.minibatches(key),
        )
        return state._replace(training=training), jax.tree.map(jnp.mean, metrics)

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        params = state.training.params
        batch = self.prepare(params, state.buffer)
        gradients, _ = jax.grad(self.loss, has_aux=True)(params, batch)
        return self.describe(params, gradients, self.outputs(params, batch), batch.mask)


def _weights(mask: jax.Array) -> jax.Array:
    return mask * (len(mask) / jnp.maximum(mask.sum(dtype=jnp.float32), 1))


def _mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns the mean of the unmasked values, or 0 if there are none."""
    return jnp.mean(_weights(mask) * values)


class PPO(PolicyAgent):
    """PPO with your own network, from observations [B, ...] to logits [B, A] and values [B].

    With an `initial_rnn_state` the network is recurrent, and takes what `ActorCriticRNN`'s does.
    """

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        network: Callable[..., Any],
        optimizer: optax.GradientTransformation,
        rng: hk.PRNGSequence,
        *,
        initial_rnn_state: Any = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec))
        algorithm = algorithm.using(network, optimizer, initial_rnn_state)
        algorithm = algorithm.configure(**hyperparameters)
        super().__init__(algorithm, obs_spec, action_spec, _learner.seed_from(rng))


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> PPO:
    """Returns PPO with MLPs and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
    return PPO._around(algorithm, obs_spec, action_spec, seed)

"""PPO: several epochs over each rollout, on an objective that stops rewarding large changes.

Schulman et al., "Proximal policy optimization algorithms", 2017.
Schulman et al., "High-dimensional continuous control using generalized advantage estimation", 2016.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax

from ..networks import _mlp, _recurrent, _standardise
from ..networks._pure import Network
from ..networks._standardise import Moments
from ..replay import _columns, _minibatches, _rollout
from . import _learner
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
from ._policy_learner import PolicyAgent, PolicyLearner
from .base import AgentState, Metrics, Transition
from .distribution import Distribution

__all__ = ["PPO", "TrainingState", "default_agent"]


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState
    inputs: Moments | None  # If they are standardised.
    returns: Moments


class _Batch(NamedTuple):
    """Rows [N, ...] of a rollout, with what the policy that collected them made of them."""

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
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "torso widths", default=(64, 64))
    core: str = hyperparameter(choice("none", "lstm", "gru"), "none, lstm or gru", default="none")
    core_size: int = hyperparameter(COUNT, "units of the core", default=64)
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    rollout_length: int = hyperparameter(COUNT, "most observations per update", default=4096)
    rollout_episodes: int = hyperparameter(COUNT, "most episodes per update", default=64)
    num_epochs: int = hyperparameter(COUNT, "passes over each rollout", default=8)
    minibatch_size: int = hyperparameter(COUNT, "most steps per SGD step", default=256)
    discount: float = hyperparameter(FRACTION, "discount per step", default=0.99)
    gae_lambda: float = hyperparameter(FRACTION, "trace decay of the advantages", default=0.95)
    clip_epsilon: float = hyperparameter(POSITIVE, "how far a ratio may stray", default=0.2)
    clip_value: bool = hyperparameter(FLAG, "clip the critic's change as well", default=False)
    value_cost: float = hyperparameter(NON_NEGATIVE, "weight of the critic's loss", default=0.5)
    entropy_cost: float = hyperparameter(NON_NEGATIVE, "weight of the entropy bonus", default=0.01)
    standardise_inputs: bool = hyperparameter(FLAG, "and mark first steps", default=True)
    standardise_advantages: bool = hyperparameter(FLAG, "within each rollout", default=True)
    scale_values: bool = hyperparameter(FLAG, "by the size of all returns so far", default=True)

    def replaced(self) -> dict[str, tuple[str, ...]]:
        replaced = super().replaced()
        if self.own_network:
            replaced["network"] += ("standardise_inputs",)
        return replaced

    def default_network(self) -> Network:
        if self.core == "none":
            return self.mlp(_mlp.flat_logits_and_value)
        sizes = self.hidden_sizes, self.core, self.core_size, self.num_actions
        return _recurrent.logits_and_value(*sizes)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        inputs, input_spec = None, obs_spec
        if self.standardise_inputs and not self.own_network:
            inputs, input_spec = _standardise.start(obs_spec), _standardise.spec(obs_spec)
        training = TrainingState(*self.init_training(key, input_spec), inputs, Moments.start())
        memory = self.network.initial_memory
        rollout = _rollout.init(obs_spec, self.rollout_length, memory, self.action_size)
        return AgentState(training, memory, rollout)

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=_rollout.add(state.buffer, self.rollout_episodes, *transition))

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.closed

    def unit(self, training: TrainingState) -> Any:
        """Returns the value that a critic's output of 1 stands for."""
        size = jnp.sqrt(training.returns.mean**2 + training.returns.variance)
        return jnp.where(size > 0, size, 1) if self.scale_values else 1.0

    def inputs(self, training: Any, observations: Any, first: jax.Array) -> Any:
        if training.inputs is None:
            return observations
        return _standardise.apply(training.inputs, observations, first)

    def unroll(self, training: Any, observations: Any, memory: Any, first: jax.Array) -> Any:
        (logits, values), memories = super().unroll(training, observations, memory, first)
        return (logits, self.unit(training) * values), memories

    def advantages(self, values: jax.Array, rollout: _rollout.Rollout) -> jax.Array:
        """Maps values [T + 1] to GAE [T], which is 0 in masked rows.

        A step bootstraps from the next row, which at an episode's end is its final observation.
        That row is masked, so the trace stops there, after a termination or a truncation alike.
        """
        lambda_ = self.gae_lambda * rollout.valid[1:]
        discounts = self.discount * rollout.discounts
        estimates = rlax.truncated_generalized_advantage_estimation(
            rollout.rewards, discounts, lambda_, values
        )
        return jnp.where(rollout.valid[:-1], estimates, 0)

    def prepare(self, training: TrainingState, rollout: _rollout.Rollout) -> _Batch:
        """Recomputes what the actor saw. It used this training state throughout the rollout."""
        observations, first, memory = rollout.observations, rollout.first, rollout.memory
        (logits, values), after = self.unroll(training, observations, memory, first)
        memories = jax.tree.map(
            lambda x, rest: jnp.concatenate([x[None], rest[:-1]]), memory, after
        )
        advantages = self.advantages(values, rollout)
        observations, first, memories, mask, logits, values = jax.tree.map(
            lambda x: x[:-1], (observations, first, memories, rollout.valid, logits, values)
        )
        returns = values + advantages
        if self.standardise_advantages:
            advantages -= _mean(advantages, mask)
            advantages /= jnp.sqrt(_mean(advantages**2, mask)) + 1e-8
        log_probs = self.head(logits).log_prob(rollout.actions)
        steps = mask, rollout.actions, log_probs, values, advantages, returns
        return _Batch(observations, first, memories, *steps)

    def outputs(self, training: TrainingState, batch: _Batch) -> tuple[jax.Array, jax.Array]:
        memory = jax.tree.map(lambda x: x[0], batch.memories)
        return self.unroll(training, batch.observations, memory, batch.first)[0]

    def loss(
        self, params: hk.Params, training: TrainingState, batch: _Batch
    ) -> tuple[jax.Array, Metrics]:
        logits, values = self.outputs(training._replace(params=params), batch)
        log_ratios = self.head(logits).log_prob(batch.actions) - batch.log_probs
        log_ratios = jnp.where(batch.mask, log_ratios, 0)
        ratios = jnp.exp(log_ratios)
        # RLax averages over all rows; these weights make that a mean over the unmasked ones.
        weights = _weights(batch.mask)
        actor_loss = rlax.clipped_surrogate_pg_loss(
            ratios, weights * batch.advantages, self.clip_epsilon
        )
        entropy = jnp.mean(self.head(logits).entropy() * weights)

        values, old, returns = jnp.stack([values, batch.values, batch.returns]) / self.unit(
            training
        )
        errors = (values - returns) ** 2
        if self.clip_value:
            change = jnp.clip(values - old, -self.clip_epsilon, self.clip_epsilon)
            errors = jnp.maximum(errors, (old + change - returns) ** 2)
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
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.params, state, batch)
        params, opt_state = self.descend(state.params, state.opt_state, gradients)
        return state._replace(params=params, opt_state=opt_state), metrics

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = self.prepare(state.training, state.buffer)
        training = state.training._replace(
            returns=state.training.returns.add(batch.returns, batch.mask)
        )
        size = min(self.minibatch_size, self.rollout_length)
        deal = _minibatches.pieces if jax.tree.leaves(batch.memories) else _minibatches.shuffled
        keys = jax.random.split(key, self.num_epochs)
        count, rows = jax.vmap(deal, (0, None, None), (None, 0))(keys, batch.mask, size)

        def step(index: jax.Array, carry: Any) -> tuple[TrainingState, Metrics]:
            chosen = rows[index // count, index % count]
            minibatch = _columns.take(batch, jnp.maximum(chosen, 0))
            minibatch = minibatch._replace(mask=minibatch.mask & (chosen >= 0))
            training, metrics = self.sgd_step(carry[0], minibatch)
            return training, jax.tree.map(jnp.add, carry[1], metrics)

        steps = self.num_epochs * count
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.sgd_step, training, batch)[1])
        training, totals = jax.lax.fori_loop(0, steps, step, (training, zeros))
        if training.inputs is not None:  # Only now, or the ratios would not have started at 1.
            seen = batch.observations, batch.first, batch.mask
            training = training._replace(inputs=_standardise.update(training.inputs, *seen))
        return state._replace(training=training), jax.tree.map(lambda x: x / steps, totals)

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        training, batch = state.training, self.prepare(state.training, state.buffer)
        gradients, _ = jax.grad(self.loss, has_aux=True)(training.params, training, batch)
        return self.describe(training.params, gradients, self.outputs(training, batch), batch.mask)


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
        action_spec: Any,
        network: Callable[..., Any],
        optimizer: optax.GradientTransformation,
        rng: hk.PRNGSequence,
        *,
        initial_rnn_state: Any = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm.for_actions(action_spec)
        algorithm = algorithm.using(network, optimizer, initial_rnn_state)
        algorithm = algorithm.configure(**hyperparameters)
        super().__init__(algorithm, obs_spec, action_spec, _learner.seed_from(rng))

    def policy(self, observation: Any, first: bool = False) -> np.ndarray:
        """Returns the action probabilities. `first` says that the observation starts an episode."""
        return self._inspect(_Algorithm.policy, observation, first)

    def distribution(self, observation: Any, first: bool = False) -> Distribution:
        """Returns the policy, whatever the actions are. `first` is as for `policy`."""
        return Distribution(self._space, self._inspect(_Algorithm.logits, observation, first))

    def value(self, observation: Any, first: bool = False) -> float:
        """Returns the critic's value. `first` says that the observation starts an episode."""
        return float(self._inspect(_Algorithm.value, observation, first))


def default_agent(obs_spec: Any, action_spec: Any, seed: int = 0, **hyperparameters: Any) -> PPO:
    """Returns PPO with an MLP and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm.for_actions(action_spec).configure(**hyperparameters)
    return PPO._around(algorithm, obs_spec, action_spec, seed)

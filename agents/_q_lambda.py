"""Q(λ) from replayed stretches, in units that follow the size of the returns.

Peng and Williams, "Incremental multi-step Q-learning", 1996.
van Hasselt et al., "Learning values across many orders of magnitude", 2016, for the units.
Gallici et al., "Simplifying deep temporal difference learning", 2025: with layer normalisation, no
target network is needed.
"""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax
import rlax

from ..networks import _mlp, _standardise
from ..networks._pure import Network
from ..networks._standardise import Moments
from ..replay._stream import Row
from ._hyperparameters import FLAG, FRACTION, LAYERS, NON_NEGATIVE, POSITIVE, hyperparameter
from ._learner import Learner
from ._policies import allowed, masked, pick
from .base import Metrics

_UNIT_RATE = 0.01


class Inputs(NamedTuple):
    observation: Any
    trace: Any  # The fading sum of the episode's earlier observations.
    first: Any


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState
    observations: Moments
    traces: Moments
    sizes: jax.Array  # [2], the recent root mean squares of the targets and of their errors.
    step: jax.Array


class QLambda(Learner):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(64, 64))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    discount: float = hyperparameter(FRACTION, "the network's discount", default=0.99)
    td_lambda: float = hyperparameter(FRACTION, "trace decay of the returns", default=0.9)
    scale_values: bool = hyperparameter(FLAG, "learn in units of recent returns", default=True)
    floor: float = hyperparameter(NON_NEGATIVE, "x", default=0.02)
    advantage_scale: float = hyperparameter(NON_NEGATIVE, "x", default=3.0)
    trace_scale: float = hyperparameter(NON_NEGATIVE, "x", default=0.3)
    gap: float = hyperparameter(NON_NEGATIVE, "x", default=0.7)

    def default_network(self) -> Network:
        return self.mlp(_mlp.normalised_value_and_advantages)

    def init_training(self, key: jax.Array, spec: Inputs) -> TrainingState:
        params = self.network.init(key, (_standardise.spec(spec.observation), spec.trace))
        moments = _standardise.start(spec.observation), Moments.start(*spec.trace.shape)
        sizes = jnp.ones(2, jnp.float32)
        return TrainingState(params, self.optimizer.init(params), *moments, sizes, jnp.int32(0))

    def units(self, sizes: jax.Array) -> jax.Array:
        """Returns what 1 stands for in the value, and in each of the advantages."""
        returns, errors = sizes
        advantage = self.advantage_scale * jnp.maximum(errors, self.floor * returns)
        return jnp.append(returns, jnp.full(self.num_actions, advantage))

    def outputs(self, params: hk.Params, training: TrainingState, inputs: Inputs) -> jax.Array:
        """Maps inputs [B, ...] to action values [B, num_actions]."""
        observations = _standardise.apply(training.observations, inputs.observation, inputs.first)
        traces = self.trace_scale * _standardise.plain(training.traces, inputs.trace)
        outputs = self.units(training.sizes) * self.network.apply(params, (observations, traces))
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    def targets(self, best: jax.Array, taken: jax.Array, rows: Row) -> jax.Array:
        """Maps the values [T + 1, B] of the best actions and of those taken to targets [T, B].

        A trace stops before a row without an action, and before an exploratory action.
        """
        lambda_ = self.td_lambda * (rows.acted & ~rows.extras)[1:]
        each = jax.vmap(rlax.lambda_returns, in_axes=1, out_axes=1)
        returns = each(rows.reward[:-1], self.discount * rows.discount[:-1], best[1:], lambda_)
        return returns + self.gap * (taken - best)[:-1]

    def loss(self, params: hk.Params, training: TrainingState, rows: Row) -> tuple[jax.Array, Any]:
        """Also returns the next `sizes`, and the values of the actions taken."""
        inputs, actions = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rows[:2])
        q = self.outputs(params, training, inputs)
        best = masked(q, allowed(inputs.observation)).max(axis=1).reshape(rows.action.shape)
        taken = pick(q, actions).reshape(rows.action.shape)
        targets = jax.lax.stop_gradient(self.targets(best, taken, rows))
        weights = rows.acted[:-1] / jnp.maximum(rows.acted[:-1].sum(dtype=jnp.float32), 1)
        squares = jnp.stack([jnp.sum(weights * x**2) for x in (targets, targets - taken[:-1])])
        sizes = self.next_sizes(training, jax.lax.stop_gradient(squares))
        return squares[1] / self.units(sizes)[1] ** 2, (sizes, taken[:-1])

    def next_sizes(self, training: TrainingState, squares: jax.Array) -> jax.Array:
        if not self.scale_values:
            return training.sizes
        rate = jnp.maximum(_UNIT_RATE, 1 / (1 + training.step.astype(jnp.float32)))
        sizes = jnp.sqrt((1 - rate) * training.sizes**2 + rate * squares)
        return jnp.where(sizes > 0, sizes, training.sizes)

    def sgd_step(self, state: TrainingState, rows: Row) -> tuple[TrainingState, Metrics]:
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, (sizes, _)), gradients = gradient(state.params, state, rows)
        # The outputs are rescaled with their units, so that changing those changes no value.
        ratio = self.units(state.sizes) / self.units(sizes)
        params = _mlp.with_heads_times(state.params, ratio)
        gradients = _mlp.with_heads_times(gradients, 1 / ratio)
        params, opt_state = self.descend(params, state.opt_state, gradients)
        seen, acted = jax.tree.map(lambda x: x[0], (rows.inputs, rows.acted))
        observations = _standardise.update(state.observations, seen.observation, seen.first, acted)
        moments = observations, state.traces.add(seen.trace, acted)
        # Until a reward other than 0 is met, there is nothing to measure a size by.
        step = state.step + ((state.step > 0) | (loss > 0))
        return TrainingState(params, opt_state, *moments, sizes, step), {"loss": loss}

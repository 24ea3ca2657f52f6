"""Q(λ) from replayed stretches, in units that follow the size of the returns.

Peng and Williams, "Incremental multi-step Q-learning", 1996.
Bellemare et al., "Increasing the action gap", 2016.
van Hasselt et al., "Learning values across many orders of magnitude", 2016, for the units.
Gallici et al., "Simplifying deep temporal difference learning", 2025: with normalised layers, no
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
    unit: jax.Array  # The value that an output of 1 stands for.
    step: jax.Array  # SGD steps since the first that met a reward.


class QLambda(Learner):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(64, 64))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=5e-3)
    discount: float = hyperparameter(FRACTION, "the network's discount", default=0.995)
    td_lambda: float = hyperparameter(FRACTION, "trace decay of the returns", default=0.9)
    action_gap: float = hyperparameter(
        FRACTION, "share of its gap that a target loses", default=0.7
    )
    advantage_scale: float = hyperparameter(POSITIVE, "of advantages, against values", default=0.2)
    memory_scale: float = hyperparameter(NON_NEGATIVE, "of the trace, as an input", default=0.1)
    scale_values: bool = hyperparameter(FLAG, "learn in units of recent returns", default=True)

    def default_network(self) -> Network:
        return self.mlp(_mlp.normalised_value_and_advantages)

    def init_training(self, key: jax.Array, spec: Inputs) -> TrainingState:
        params = self.network.init(key, (_standardise.spec(spec.observation), spec.trace))
        moments = _standardise.start(spec.observation), Moments.start(*spec.trace.shape)
        opt_state = self.optimizer.init(params)
        return TrainingState(params, opt_state, *moments, jnp.float32(1), jnp.int32(0))

    def q_values(self, params: hk.Params, training: TrainingState, inputs: Inputs) -> jax.Array:
        """Maps inputs [B, ...] to action values [B, num_actions]."""
        observations = _standardise.apply(training.observations, inputs.observation, inputs.first)
        traces = self.memory_scale * _standardise.plain(training.traces, inputs.trace)
        outputs = training.unit * self.network.apply(params, (observations, traces))
        value, advantages = outputs[:, :1], self.advantage_scale * outputs[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    def targets(self, best: jax.Array, taken: jax.Array, rows: Row) -> jax.Array:
        """Maps the values [T + 1, B] of the best actions and of those taken to targets [T, B].

        A return stops before a row without an action, and before an exploratory action.
        """
        lambda_ = self.td_lambda * (rows.acted & ~rows.extras)[1:]
        each = jax.vmap(rlax.lambda_returns, in_axes=1, out_axes=1)
        returns = each(rows.reward[:-1], self.discount * rows.discount[:-1], best[1:], lambda_)
        return returns - self.action_gap * (best - taken)[:-1]

    def loss(self, params: hk.Params, training: TrainingState, rows: Row) -> tuple[jax.Array, Any]:
        """Also returns the next unit, and the values [T, B] of the actions taken."""
        inputs, actions = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rows[:2])
        q = self.q_values(params, training, inputs)
        best = masked(q, allowed(inputs.observation)).max(axis=1).reshape(rows.action.shape)
        taken = pick(q, actions).reshape(rows.action.shape)
        targets = jax.lax.stop_gradient(self.targets(best, taken, rows))
        weights = rows.acted[:-1] / jnp.maximum(rows.acted[:-1].sum(dtype=jnp.float32), 1)
        unit = self.next_unit(training, jnp.sum(weights * targets**2))
        return jnp.sum(weights * ((targets - taken[:-1]) / unit) ** 2), (unit, taken[:-1])

    def next_unit(self, training: TrainingState, mean_square: jax.Array) -> jax.Array:
        if not self.scale_values:
            return training.unit
        rate = jnp.maximum(_UNIT_RATE, 1 / (1 + training.step.astype(jnp.float32)))
        unit = jnp.sqrt((1 - rate) * training.unit**2 + rate * mean_square)
        return jnp.where(unit > 0, unit, training.unit)

    def sgd_step(self, state: TrainingState, rows: Row) -> tuple[TrainingState, Metrics]:
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, (unit, _)), gradients = gradient(state.params, state, rows)
        # The outputs are rescaled with the unit, so that changing it changes no value.
        params = _mlp.with_heads_times(state.params, state.unit / unit)
        gradients = _mlp.with_heads_times(gradients, unit / state.unit)
        params, opt_state = self.descend(params, state.opt_state, gradients)
        seen, acted = jax.tree.map(lambda x: x[0], (rows.inputs, rows.acted))
        observations = _standardise.update(state.observations, seen.observation, seen.first, acted)
        moments = observations, state.traces.add(seen.trace, acted)
        step = state.step + ((state.step > 0) | (loss > 0))
        return TrainingState(params, opt_state, *moments, unit, step), {"loss": loss}

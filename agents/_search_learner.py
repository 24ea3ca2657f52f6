"""What AlphaZero and MuZero share: they act by search, and learn from replayed search policies."""

import functools
from typing import Any, NamedTuple

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import optax

from ..replay import prioritised, sequences
from ..replay.steps import Entry
from . import _diagnostics, _unroll_targets
from ._binned import Binned
from ._hyperparameters import COUNT, FRACTION, LAYERS, NON_NEGATIVE, POSITIVE, hyperparameter
from ._replay_learner import Priorities, ReplayLearner
from ._tree_search import Expand, Node, TreeSearch
from ._unroll_targets import Targets
from .base import AgentState, Metrics, Transition


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState
    step: jax.Array


class Batch(NamedTuple):
    observations: Any  # [B, K + 1, ...]
    targets: Targets  # [B, ...]
    weights: jax.Array  # [B], the importance weights.


class Fit(NamedTuple):
    """How well a batch is predicted."""

    losses: Metrics
    errors: jax.Array  # [B], of the first value, for the priorities.
    statistics: Metrics


class SearchLearner(
    TreeSearch, Priorities, Binned, ReplayLearner, replay_capacity=50_000, sgd_period=4
):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(64,))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    batch_size: int = hyperparameter(COUNT, "sequences per SGD step", default=32)
    n_step: int = hyperparameter(COUNT, "rewards before the bootstrap", default=10)
    value_cost: float = hyperparameter(NON_NEGATIVE, "weight of the value loss", default=1.0)
    epsilon: float = hyperparameter(FRACTION, "chance of a random action", default=0.02)

    @property
    def depth(self) -> int:
        """The steps that the loss unrolls."""
        return 0

    def init_network(self, key: jax.Array, obs_spec: Any) -> hk.Params:
        raise NotImplementedError

    def predict(self, params: hk.Params, observations: Any) -> tuple[jax.Array, jax.Array]:
        """Maps observations [B, ...] to logits [B, num_actions] and value logits [B, num_bins]."""
        raise NotImplementedError

    def loss(self, params: hk.Params, batch: Batch) -> tuple[jax.Array, Fit]:
        raise NotImplementedError

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        params = self.init_network(key, obs_spec)
        training = TrainingState(params, self.optimizer.init(params), jnp.int32(0))
        entry = Entry.spec(obs_spec, jax.ShapeDtypeStruct((self.num_actions,), jnp.float32))
        return AgentState(training, buffer=prioritised.init(entry, self.replay_capacity))

    def _outputs(self, state: AgentState, timestep: dm_env.TimeStep) -> Metrics:
        """Those of the network, before any search."""
        batch = jax.tree.map(lambda x: x[None], timestep.observation)
        logits, value_logits = self.predict(state.training.params, batch)
        return {"logits": logits[0], "value": self.expected(value_logits[0])}

    def act_by_search(
        self, key: jax.Array, root: Node, expand: Expand, greedy: bool
    ) -> tuple[jax.Array, Any, jax.Array]:
        """Returns what `act` does, with the search policy as the extras."""
        search_key, chance_key, action_key = jax.random.split(key, 3)
        action, policy = self.run_search(search_key, root, expand, greedy)
        explore = jax.random.uniform(chance_key) < (0 if greedy else self.epsilon)
        return jnp.where(explore, self.random_actions(action_key), action), (), policy

    def random_actions(self, key: jax.Array, *shape: int) -> jax.Array:
        return (jax.random.bits(key, shape, jnp.uint32) % self.num_actions).astype(jnp.int32)

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=prioritised.add(state.buffer, Entry.of(*transition)))

    def ready(self, state: AgentState) -> jax.Array:
        return self.is_due(state.buffer.ring.added)

    def sample(self, state: AgentState, key: jax.Array) -> tuple[Batch, prioritised.Sample]:
        """Draws sequences. Their returns bootstrap from the network as it is now."""
        (slot_key, action_key), depth, n = jax.random.split(key), self.depth, self.n_step
        drawn = self.draw(state.buffer, slot_key, self.batch_size, state.training.step)
        read = sequences.read(state.buffer.ring, drawn.slots, depth + n)
        rows = jax.vmap(functools.partial(_unroll_targets.bootstrap_rows, depth=depth, n=n))(read)
        later = jax.tree.map(
            lambda x: merged(jax.vmap(jnp.take, (0, 0, None))(x, rows, 0)), read.observations
        )
        bootstraps = self.expected(self.predict(state.training.params, later)[1])
        actions = self.random_actions(action_key, self.batch_size, depth)
        make = functools.partial(_unroll_targets.targets, n=n, discount=self.discount)
        targets = jax.vmap(make)(read, bootstraps.reshape(rows.shape), actions)
        observations = jax.tree.map(lambda x: x[:, : depth + 1], read.observations)
        return Batch(observations, targets, drawn.weights), drawn

    def sgd_step(self, state: TrainingState, batch: Batch) -> tuple[TrainingState, Fit]:
        gradients, fit = jax.grad(self.loss, has_aux=True)(state.params, batch)
        params, opt_state = self.descend(state.params, state.opt_state, gradients)
        return TrainingState(params, opt_state, state.step + 1), fit

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch, drawn = self.sample(state, key)
        training, fit = self.sgd_step(state.training, batch)
        buffer = self.with_errors(state.buffer, drawn.slots, fit.errors)
        return state._replace(training=training, buffer=buffer), fit.losses

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        batch, drawn = self.sample(state, key)
        gradients, fit = jax.grad(self.loss, has_aux=True)(state.training.params, batch)
        chances = _diagnostics.spread("sampling_probability", drawn.probabilities)
        return _diagnostics.norms(state.training.params, gradients) | chances | fit.statistics

    def two_hot_loss(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy(logits, self.support.encode(targets))

    def fit(self, losses: Metrics, outputs: Any, targets: Targets, **statistics: Any) -> Fit:
        """Takes the logits and the value logits at the first state."""
        logits, values = outputs[0], self.expected(outputs[1])
        errors = self.support.squash(targets.values[:, 0]) - self.support.squash(values)
        spreads = _diagnostics.spread("value", values) | _diagnostics.spread("logit", logits)
        entropy = -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(axis=1).mean()
        return Fit(losses | {"entropy": entropy}, errors, spreads | statistics)


def merged(x: jax.Array) -> jax.Array:
    """Joins the first two axes."""
    return x.reshape(-1, *x.shape[2:])

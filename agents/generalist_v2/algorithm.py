"""The second generalist: an optimistic network that learns by Q(λ), and a table that explores.

An arbiter gives each episode to one of them, and both learn from it. This file is the network's
learning. `optimism.py` has its bonus, `parts.q_lambda` its returns, and `episodic.py` the table.

Lengyel and Dayan, "Hippocampal contributions to control: the third way", 2007.
"""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax
from dm_env import TimeStep

from ... import networks
from ...replay import stream, uniform
from .. import ConfigurableAgent
from ..base import AgentState, Aux, Decision, Metrics, Observation, Spec, Transition
from ..parts import diagnostics, keys, optimizers, policies, q_lambda, spaces, summaries, units
from ..parts import hyperparameters as hp
from ..parts.tables import TablePlanner
from . import optimism
from .episodic import EpisodicLearner, Knowledge
from .inputs import Encoded, Inputs, Statistics
from .memory import Memory, Summary
from .network import (
    MEMORY_LAYERS,
    OBSERVATION_LAYERS,
    outputs_and_features,
    with_torso,
    with_weights_times,
)

_STEPS_THAT_HALVE_DECAY = 10_000
_ADVANTAGE_POWER = 0.4  # So values of 100 rewards get advantages a sixth of their size.


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState
    unit: jax.Array  # The value that an output of 1 stands for.
    covariance: jax.Array  # Of the last hidden layer, over recent batches.
    step: jax.Array  # SGD steps since the first reward.
    # These sum up all experience, so `observe` keeps them.
    inputs: Statistics
    rewards: optimism.Rewards
    episodes: jax.Array


class _Actor(NamedTuple):
    by_table: jax.Array  # Who plays this episode.
    memory: Memory


class _Buffer(NamedTuple):
    replay: uniform.Ring
    open_ended: jax.Array  # Whether its latest step bootstraps.
    credit: jax.Array  # SGD steps that are due, as a fraction.
    episodic: Knowledge


class Algorithm(hp.Configurable):
    hidden_sizes: tuple[int, ...] = hp.layers((64, 64), "MLP widths")
    learning_rate: float = hp.positive(5e-3, "Adam's step size")
    learning_rate_steps: int = hp.size(0, "SGD steps in which it falls to 0, if any")
    slowing: float = hp.non_negative(0.003, "an update shrinks by sqrt(1 + this * SGD steps)")
    weight_decay: float = hp.fraction(0.03, "of the input weights, times the loss")
    memory_weight_decay: float = hp.fraction(0.01, "the least decay of the memory's weights")
    discount: float = hp.fraction(0.995, "the network's discount")
    td_lambda: float = hp.fraction(0.9, "trace decay of the returns")
    action_gap: float = hp.fraction(0.5, "share of its gap that a target loses")
    batch_size: int = hp.count(16, "stretches per SGD step")
    sequence_length: int = hp.count(15, "steps of a stretch")
    replay_capacity: int = hp.count(100_000, "steps kept")
    sgd_rate: float = hp.positive(30.0, "SGD steps per step are this / sqrt(steps)")
    exploration: float = hp.non_negative(3.0, "a random action's chance is this / sqrt(steps)")
    bonus_scale: float = hp.non_negative(20.0, "the bonus is scaled by this / sqrt(episodes)")
    memory_size: int = hp.count(64, "most entries of what is remembered")
    memory_decay: float = hp.fraction(0.99, "share of the trace that a step keeps")
    trace_scale: float = hp.non_negative(0.1, "of the trace, as an input")
    keyed_scale: float = hp.non_negative(1.0, "of the trace, as the present observation keys it")
    recall_span: int = hp.count(32, "recent observations to recall from", least=2)
    recall_scale: float = hp.non_negative(0.3, "of the recall, as an input")
    table: bool = hp.flag(True, "let the table play")
    table_size: int = hp.count(2048, "cells of the table")
    table_discount: float = hp.fraction(0.9999, "the table's discount")
    tolerance: float = hp.non_negative(10.0, "a cell's reach, over the bound on noise")
    optimism: float = hp.non_negative(1.0, "deviations added to the table's values")
    prior_spread: float = hp.non_negative(0.1, "a new reward's deviation, over all rewards' range")

    own_network = hp.own_network()  # Always a torso, whose features the MLP gets.
    own_optimizer = hp.own_optimizer("learning_rate", "learning_rate_steps")
    # It is not off-policy: its traces and its arbiter take each action for its own.
    respects_masks = compact_observations = True
    step_cost = 2.4
    steps_per_update = 3  # After 10,000 steps.

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        blank, no = jax.tree.map(jnp.asarray, spaces.zeros(obs_spec)), jnp.bool(0)
        memory = Memory.empty(len(self.folded(blank)), self.recall_span)
        inputs = Inputs(blank, memory.read(self.folded(blank)), no)
        statistics = Statistics.start(inputs)
        encoded = self.encode(statistics, networks.add_batch_axis(inputs))
        params = self.network.init(key, networks.remove_batch_axis(encoded))
        training = TrainingState(
            params,
            self.optimizer.init(params),
            unit=jnp.float32(1),
            covariance=jnp.eye(self.hidden_sizes[-1], dtype=jnp.float32),
            step=jnp.int32(0),
            inputs=statistics,
            rewards=optimism.Rewards.start(),
            episodes=jnp.float32(0),
        )
        replay = stream.init(inputs._replace(observation=obs_spec), no, self.replay_capacity + 1)
        episodic = Knowledge.start(blank, self.table_size, self.num_actions)
        buffer = _Buffer(replay, open_ended=no, credit=jnp.float32(0), episodic=episodic)
        return AgentState(training, _Actor(by_table=no, memory=memory), buffer)

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        """Takes the best-ranked action. In the network's episodes, it may take a random one."""
        arbiter_key, chance_key, action_key = jax.random.split(key, 3)
        table_starts = state.buffer.episodic.plays(arbiter_key)
        ranks, actor, summary, cell = self.rank(state, timestep, table_starts, greedy=False)
        epsilon = jnp.where(actor.by_table, 0, self.exploration * _pace(state.buffer))
        exploring = jax.random.bernoulli(chance_key, epsilon)
        action = policies.epsilon_greedy(action_key, ranks, exploring, timestep.observation)
        return action, actor, (summary, cell, exploring)

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        old, action, new, (summary, cell, exploring) = transition
        training, actor, buffer = state
        inputs = Inputs(old.observation, summary, old.first())
        training = training._replace(
            inputs=training.inputs.add(inputs),
            rewards=training.rewards.add(new.reward, old.first()),
            episodes=training.episodes + old.first(),
        )
        row = stream.Row(inputs, action, new.reward, new.discount, True, exploring)
        following, _ = self.perceive(state, new)
        replay = stream.add(buffer.replay, row, following, old.first() & buffer.open_ended)
        credit = buffer.credit % 1 + jnp.minimum(self.sgd_rate * _pace(buffer), 1)
        episodic = buffer.episodic
        if self.table:
            episodic = self.episodic.observe(episodic, cell, transition, actor.by_table)
        return AgentState(training, actor, _Buffer(replay, new.discount > 0, credit, episodic))

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.credit >= 1

    def loss(
        self, params: hk.Params, state: TrainingState, batch: stream.Row, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """The squared error in the next unit, which follows the size of the targets."""
        rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch)  # From [T + 1, B] to [N].
        q, features = self.q_values_and_features(params, state, rows.inputs, key)
        best = policies.masked(q, rows.inputs.observation).max(axis=1)
        taken = policies.pick(q, rows.action)

        features = jax.lax.stop_gradient(features)
        covariance = optimism.next_covariance(state.covariance, features, state.step)
        prior = self.bonus_scale * state.rewards.headroom / jnp.sqrt(1 + state.episodes)
        bonus = prior * optimism.relative_uncertainty(covariance, features)

        best, taken, bonus = (x.reshape(batch.action.shape) for x in (best, taken, bonus))
        targets = jax.lax.stop_gradient(self.targets(best, taken, bonus, batch))
        unit = units.following(state.unit, q_lambda.mean_over_steps(batch, targets**2), state.step)
        loss = q_lambda.mean_over_steps(batch, ((targets - taken[:-1]) / unit) ** 2)
        return loss, {"unit": unit, "covariance": covariance}

    def sgd_step(
        self, state: TrainingState, batch: stream.Row, key: jax.Array
    ) -> tuple[TrainingState, Aux]:
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, aux), gradients = gradient(state.params, state, batch, key)
        unit, covariance = aux.pop("unit", state.unit), aux.pop("covariance", state.covariance)
        params, gradients = units.converted(state.params, gradients, "heads", state.unit, unit)
        moved, opt_state = optimizers.apply_gradients(
            self.optimizer, gradients, state.opt_state, params
        )
        moved = self.decayed(moved, loss, state.rewards.moments.seen)
        # Shortening the whole step slows the decay too, and any optimiser of a user's.
        share = jax.lax.rsqrt(1 + self.slowing * state.step)
        params = optax.incremental_update(moved, params, share)
        step = state.step + state.rewards.any_seen
        learned = state._replace(
            params=params, opt_state=opt_state, unit=unit, covariance=covariance, step=step
        )
        return learned, {"loss": loss, **aux}

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = stream.sample(state.buffer.replay, key, self.batch_size, self.sequence_length)
        training, aux = self.sgd_step(state.training, batch, keys.spare(key))
        aux["table_share"] = state.buffer.episodic.arbiter.table_share
        return state._replace(training=training), diagnostics.scalars(aux)

    # From a timestep to the ranks of its actions.

    def rank(
        self, state: AgentState, timestep: TimeStep, table_starts: jax.Array, greedy: bool
    ) -> tuple[jax.Array, _Actor, Summary, jax.Array]:
        """Returns the actions' ranks, the next actor, and the summary and cell behind them."""
        inputs, memory = self.perceive(state, timestep)
        ranks, cell = self.q_values(state.training, inputs), jnp.int32(0)
        by_table = jnp.where(timestep.first(), table_starts & self.table, state.actor.by_table)
        if self.table:
            knowledge, observation = state.buffer.episodic, timestep.observation
            cell = self.episodic.cell_of(knowledge, observation)
            own, known = self.episodic.preferences(knowledge, cell, observation, greedy)
            ranks = jnp.where(by_table & known, own, ranks)
        return ranks, _Actor(by_table, memory), inputs.summary, cell

    def perceive(self, state: AgentState, timestep: TimeStep) -> tuple[Inputs, Memory]:
        """Returns the network's inputs, and the memory for the next step."""
        memory = state.actor.memory.cleared_if(timestep.first())
        present = self.folded(timestep.observation)
        mean = state.training.inputs.summaries.present.moments.mean
        inputs = Inputs(timestep.observation, memory.read(present), timestep.first())
        return inputs, memory.write(present, mean, self.memory_decay)

    def folded(self, observation: Observation) -> jax.Array:
        return summaries.folded(observation, self.memory_size)

    def q_values(self, state: TrainingState, inputs: Inputs) -> jax.Array:
        """Returns the network's action values for the inputs of one step."""
        batch = networks.add_batch_axis(inputs)
        return self.q_values_and_features(state.params, state, batch)[0][0]

    def q_values_and_features(
        self, params: hk.Params, state: TrainingState, inputs: Inputs, key: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """Maps inputs [B, ...] to action values [B, num_actions], and the last hidden layer."""
        encoded = self.encode(state.inputs, inputs)
        outputs, features = self.network.training(key).apply(params, encoded)
        # The more steps a value adds up, the less of it depends on one action.
        advantage_scale = jnp.minimum(state.rewards.size / state.unit, 1) ** _ADVANTAGE_POWER
        value, advantages = outputs[:, :1], advantage_scale * outputs[:, 1:]
        return state.unit * (value + advantages - advantages.mean(axis=1, keepdims=True)), features

    def encode(self, statistics: Statistics, inputs: Inputs) -> Encoded:
        """Standardises inputs [B, ...]. A torso gets the observations as they are."""
        encoded = statistics.encode(inputs, self.trace_scale, self.keyed_scale, self.recall_scale)
        if not self.own_network:
            return encoded
        return encoded._replace(observations=networks.as_float(inputs.observation), nonzero=None)

    # What the network learns from, and how it forgets.

    def targets(
        self, best: jax.Array, taken: jax.Array, bonus: jax.Array, rows: stream.Row
    ) -> jax.Array:
        """Maps the best values, those taken and the bonuses [T + 1, B] to targets [T, B]."""
        rewards = rows.reward[:-1] + rows.discount[:-1] * bonus[1:]
        return q_lambda.targets(
            rows, rewards, best, taken, self.discount, self.td_lambda, self.action_gap
        )

    def decayed(self, params: hk.Params, loss: jax.Array, steps: jax.Array) -> hk.Params:
        """Shrinks the first layer's weights, as a prior that most inputs do not matter.

        As in ridge regression, it weighs more if the targets are noisy, and less as the data grow.
        """
        decay = self.weight_decay * jnp.minimum(loss, 1) / (1 + steps / _STEPS_THAT_HALVE_DECAY)
        params = with_weights_times(params, OBSERVATION_LAYERS, 1 - decay)
        memory_decay = jnp.maximum(decay, self.memory_weight_decay)
        return with_weights_times(params, MEMORY_LAYERS, 1 - memory_decay)

    # The parts, as the hyperparameters make them.

    @property
    def network(self) -> networks.Network:
        torso = with_torso(self.own_network) if self.own_network else None
        return networks.Network(
            outputs_and_features, self.hidden_sizes, self.num_actions, torso=torso
        )

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return self.own_optimizer or optimizers.adam(self.learning_rate, self.learning_rate_steps)

    @property
    def episodic(self) -> EpisodicLearner:
        planner = TablePlanner(self.table_discount, self.optimism, self.prior_spread)
        return EpisodicLearner(planner, self.tolerance)

    def check_together(self) -> None:
        if not self.hidden_sizes:
            raise ValueError("hidden_sizes needs a layer, as the bonus rests on the last one.")

    # Evaluation and inspection. Training uses none of these.

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, _Actor]:
        ranks, actor, *_ = self.rank(state, timestep, state.buffer.episodic.is_trusted, greedy=True)
        return policies.epsilon_greedy(key, ranks, 0.0, timestep.observation), actor

    def recorded_outputs(self, state: AgentState, timestep: TimeStep) -> dict[str, jax.Array]:
        return {"q_values": self.q_values(state.training, self.perceive(state, timestep)[0])}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        params, training = state.training.params, state.training
        batch = stream.sample(state.buffer.replay, key, self.batch_size, self.sequence_length)
        gradients, _ = jax.grad(self.loss, has_aux=True)(params, training, batch, keys.spare(key))
        rows = jax.tree.map(lambda x: jax.lax.collapse(x[:-1], 0, 2), batch)
        q, _ = self.q_values_and_features(params, training, rows.inputs)
        values = diagnostics.spread("value", policies.pick(q, rows.action), rows.acted)
        return diagnostics.norms(params, gradients) | values


def _pace(buffer: _Buffer) -> jax.Array:
    """Learning and exploring both slow down with the square root of the steps so far."""
    return jax.lax.rsqrt(1 + buffer.replay.added.astype(jnp.float32))


class GeneralistV2(ConfigurableAgent, algorithm=Algorithm):
    """Takes any hyperparameter by name, an `optimizer`, and as `network` a torso."""


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> GeneralistV2:
    """Returns the second generalist. Any hyperparameter can be set by name."""
    return GeneralistV2(obs_spec, action_spec, seed, **hyperparameters)

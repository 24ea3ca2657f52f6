"""The generalist: a network that generalises by Q(λ), and a table that explores.

Both learn from every step, and an arbiter gives each episode to one of them. The network's returns
are in `parts.q_lambda`.

Lengyel and Dayan, "Hippocampal contributions to control: the third way", 2007.
Dabney et al., "Temporally-extended ε-greedy exploration", 2021.
van Hasselt et al., "Learning values across many orders of magnitude", 2016, for the units.
"""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax
from dm_env import TimeStep

from ... import networks
from ...networks import standardise
from ...replay import stream, uniform
from .. import ConfigurableAgent
from ..base import AgentState, Aux, Decision, Metrics, Observation, Spec, Transition
from ..parts import diagnostics, keys, optimizers, policies, q_lambda, spaces, summaries, units
from ..parts import hyperparameters as hp
from ..parts.arbiter import Arbiter
from ..parts.tables import Table, TablePlanner, Visit, empty_trail
from .network import Inputs, value_and_advantages, with_torso


class TrainingState(NamedTuple):
    params: hk.Params
    opt_state: optax.OptState
    observations: standardise.Moments
    traces: standardise.Moments
    unit: jax.Array  # The value that an output of 1 stands for.
    step: jax.Array  # SGD steps since the first that met a reward.


class _Actor(NamedTuple):
    by_table: jax.Array  # Who plays this episode.
    habit: jax.Array  # The random action that is being repeated.
    repeats: jax.Array  # How many more times.
    trace: jax.Array


class _Episode(NamedTuple):
    total: jax.Array  # Of its rewards.
    steps: jax.Array
    novel: jax.Array  # Its steps from an observation that the table had never seen.
    open: jax.Array  # Whether its latest step bootstraps.


class _Buffer(NamedTuple):
    replay: uniform.Ring
    trail: uniform.Ring  # Of the `Visit`s that wait for the table.
    table: Table
    arbiter: Arbiter
    episode: _Episode
    credit: jax.Array  # SGD steps that are due, as a fraction.


class Algorithm(hp.Configurable):
    hidden_sizes: tuple[int, ...] = hp.layers((64, 64), "MLP widths")
    learning_rate: float = hp.positive(5e-3, "Adam's step size")
    learning_rate_steps: int = hp.size(0, "SGD steps in which it falls to 0, if any")
    discount: float = hp.fraction(0.995, "the network's discount")
    td_lambda: float = hp.fraction(0.9, "trace decay of the returns")
    action_gap: float = hp.fraction(0.7, "share of its gap that a target loses")
    advantage_scale: float = hp.positive(0.2, "of advantages, against values")
    scale_values: bool = hp.flag(True, "learn in units of recent returns")
    batch_size: int = hp.count(16, "stretches per SGD step")
    sequence_length: int = hp.count(15, "steps of a stretch")
    replay_capacity: int = hp.count(100_000, "steps kept")
    sgd_rate: float = hp.positive(12.0, "SGD steps per step are this / sqrt(steps)")
    exploration: float = hp.non_negative(2.0, "a random run's chance is this / sqrt(steps)")
    longest_run: int = hp.count(100, "most repeats of a random action")
    memory_size: int = hp.count(64, "most entries of the trace")
    memory_decay: float = hp.fraction(0.99, "share of the trace that a step keeps")
    memory_scale: float = hp.non_negative(0.1, "of the trace, as an input")
    table: bool = hp.flag(True, "let the table play")
    table_size: int = hp.count(16_384, "observations in the table")
    table_discount: float = hp.fraction(0.9999, "the table's discount")
    optimism: float = hp.non_negative(1.0, "deviations added to its values")
    prior_spread: float = hp.non_negative(0.1, "a new reward's deviation, over all rewards' range")

    own_network = hp.own_network()  # Always a torso, whose features the MLP gets.
    own_optimizer = hp.own_optimizer("learning_rate", "learning_rate_steps")
    # It is not off-policy: its traces and its arbiter take each action for its own.
    respects_masks = compact_observations = True
    step_cost = 0.5
    steps_per_update = 8  # After 10,000 steps.

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        blank = jax.tree.map(jnp.asarray, spaces.zeros(obs_spec))
        trace = jnp.zeros_like(summaries.folded(blank, self.memory_size))
        no, zero = jnp.bool(0), jnp.float32(0)
        seen = (networks.as_float(blank), no) if self.own_network else standardise.spec(obs_spec)
        params = self.network.init(key, (seen, trace))
        training = TrainingState(
            params,
            self.optimizer.init(params),
            observations=standardise.start(obs_spec),
            traces=standardise.Moments.start(*trace.shape),
            unit=jnp.float32(1),
            step=jnp.int32(0),
        )
        actor = _Actor(by_table=no, habit=jnp.int32(0), repeats=jnp.int32(0), trace=trace)
        buffer = _Buffer(
            stream.init(Inputs(obs_spec, trace, no), no, self.replay_capacity + 1),
            empty_trail(policies.allowed(blank)),
            Table.empty(self.table_size, self.num_actions),
            Arbiter.start(),
            _Episode(total=zero, steps=zero, novel=zero, open=no),
            credit=zero,
        )
        return AgentState(training, actor, buffer)

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        """Takes the best-ranked action. In the network's episodes, it may repeat a random one."""
        arbiter_key, run_key, action_key = jax.random.split(key, 3)
        by_table = state.buffer.arbiter.picks_table(arbiter_key, state.buffer.table.has_room)
        ranks, trace, actor = self.rank(state, timestep, by_table, greedy=False)

        chance, length = jax.random.uniform(run_key, (2,), jnp.float32)
        repeating = (actor.repeats > 0) & ~timestep.first()
        starting = ~repeating & ~actor.by_table & (chance < self.exploration * _pace(state.buffer))
        ranks = jnp.where(repeating, jnp.arange(self.num_actions) == actor.habit, ranks)
        action = policies.epsilon_greedy(action_key, ranks, starting, timestep.observation)
        # A run lasts at least n steps with probability 1 / n.
        run = jnp.minimum(1 / (1 - length), self.longest_run).astype(jnp.int32)
        repeats = jnp.where(starting, run, jnp.where(repeating, actor.repeats, 0)) - 1
        actor = actor._replace(habit=action.astype(jnp.int32), repeats=repeats)
        return action, actor, (trace, starting | repeating)

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        old, action, new, (trace, exploring) = transition
        buffer = state.buffer
        inputs = Inputs(old.observation, trace, old.first())
        following = Inputs(new.observation, self.remember(trace, old.observation), False)
        row = stream.Row(inputs, action, new.reward, new.discount, True, exploring)
        replay = stream.add(buffer.replay, row, following, old.first() & buffer.episode.open)
        total, steps, novel, _ = (jnp.where(old.first(), 0, x) for x in buffer.episode)
        buffer = buffer._replace(
            replay=replay,
            episode=_Episode(total + new.reward, steps + 1, novel, new.discount > 0),
            credit=buffer.credit % 1 + jnp.minimum(self.sgd_rate * _pace(buffer), 1),
        )
        if self.table:
            buffer = self.tabulate(buffer, transition, state.actor.by_table)
        return state._replace(buffer=buffer)

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.credit >= 1

    def loss(
        self, params: hk.Params, state: TrainingState, batch: stream.Row, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """The squared error in the next unit, which follows the size of the targets."""
        rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch)  # From [T + 1, B] to [N].
        q = self.q_values(params, state, rows.inputs, key)
        best = policies.masked(q, rows.inputs.observation).max(axis=1).reshape(batch.action.shape)
        taken = policies.pick(q, rows.action).reshape(batch.action.shape)
        targets = jax.lax.stop_gradient(self.targets(best, taken, batch))

        unit = state.unit
        if self.scale_values:
            unit = units.following(unit, q_lambda.mean_over_steps(batch, targets**2), state.step)
        return q_lambda.mean_over_steps(batch, ((targets - taken[:-1]) / unit) ** 2), {"unit": unit}

    def sgd_step(
        self, state: TrainingState, batch: stream.Row, key: jax.Array
    ) -> tuple[TrainingState, Aux]:
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, aux), gradients = gradient(state.params, state, batch, key)
        unit = aux.pop("unit", state.unit)
        params, gradients = units.converted(state.params, gradients, "heads", state.unit, unit)
        updates, opt_state = self.optimizer.update(gradients, state.opt_state, params)
        params = optax.apply_updates(params, updates)

        # The first rows of the stretches are a uniform sample of the replay.
        seen, acted = jax.tree.map(lambda x: x[0], (batch.inputs, batch.acted))
        scaled = self.scaled(seen.observation)
        observations = standardise.update(state.observations, scaled, seen.first, acted)
        traces = state.traces.add(seen.trace, acted)
        step = state.step + ((state.step > 0) | (loss > 0))
        state = TrainingState(params, opt_state, observations, traces, unit, step)
        return state, {"loss": loss, **aux}

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = stream.sample(state.buffer.replay, key, self.batch_size, self.sequence_length)
        training, aux = self.sgd_step(state.training, batch, keys.spare(key))
        aux["table_share"] = state.buffer.arbiter.table_share
        return state._replace(training=training), diagnostics.scalars(aux)

    # The network.

    def q_values(
        self, params: hk.Params, state: TrainingState, inputs: Inputs, key: Any = None
    ) -> jax.Array:
        """Maps inputs [B, ...] to action values [B, num_actions]."""
        seen: Any = networks.as_float(inputs.observation), inputs.first
        if not self.own_network:
            seen = standardise.apply(state.observations, self.scaled(seen[0]), inputs.first)
        traces = self.memory_scale * standardise.plain(state.traces, inputs.trace)
        outputs = state.unit * self.network.training(key).apply(params, (seen, traces))
        value, advantages = outputs[:, :1], self.advantage_scale * outputs[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    def targets(self, best: jax.Array, taken: jax.Array, rows: stream.Row) -> jax.Array:
        """Maps the values [T + 1, B] of the best actions and of those taken to targets [T, B]."""
        return q_lambda.targets(
            rows, rows.reward[:-1], best, taken, self.discount, self.td_lambda, self.action_gap
        )

    def evaluate(self, state: AgentState, timestep: TimeStep) -> tuple[jax.Array, jax.Array]:
        """Returns the network's action values, and the trace that they rest on."""
        trace = jnp.where(timestep.first(), 0, state.actor.trace)
        inputs = networks.add_batch_axis(Inputs(timestep.observation, trace, timestep.first()))
        return self.q_values(state.training.params, state.training, inputs)[0], trace

    def remember(self, trace: jax.Array, observation: Observation) -> jax.Array:
        """Returns the trace for the next step."""
        present = summaries.folded(self.scaled(observation), self.memory_size)
        return self.memory_decay * (trace + present)

    # The table, and the choice between the two.

    def rank(
        self, state: AgentState, timestep: TimeStep, by_table: jax.Array, greedy: bool
    ) -> tuple[jax.Array, jax.Array, _Actor]:
        """Returns the ranks of the actions, the trace that they rest on, and the next actor."""
        observation, first = timestep.observation, timestep.first()
        ranks, trace = self.evaluate(state, timestep)
        by_table = jnp.where(first, by_table & self.table, state.actor.by_table)
        if self.table:
            fingerprint, mask = summaries.fingerprint(observation), policies.allowed(observation)
            own, known = self.planner.preferences(state.buffer.table, fingerprint, mask, greedy)
            ranks = jnp.where(by_table & known, own, ranks)
        actor = state.actor._replace(by_table=by_table, trace=self.remember(trace, observation))
        return ranks, trace, actor

    def tabulate(self, buffer: _Buffer, transition: Transition, by_table: jax.Array) -> _Buffer:
        """Gives the step to the table, and at the end of an episode its figures to the arbiter."""
        old, action, new, _ = transition
        here, there = summaries.fingerprint(old.observation), summaries.fingerprint(new.observation)
        mask = policies.allowed(old.observation)
        visit = Visit(here, action, new.reward, new.discount, there, mask)
        trail = uniform.add(buffer.trail, visit)
        table, trail, found = self.planner.absorb_when_due(buffer.table, trail, new.last())

        episode = buffer.episode._replace(novel=buffer.episode.novel + found)
        novelty = episode.novel / episode.steps
        arbiter = buffer.arbiter.record(by_table, episode.total, novelty, new.last())
        return buffer._replace(trail=trail, table=table, arbiter=arbiter, episode=episode)

    # The parts, as the hyperparameters make them.

    @property
    def network(self) -> networks.Network:
        torso = with_torso(self.own_network) if self.own_network else None
        return networks.Network(
            value_and_advantages, self.hidden_sizes, self.num_actions, torso=torso
        )

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return self.own_optimizer or optimizers.adam(self.learning_rate, self.learning_rate_steps)

    @property
    def planner(self) -> TablePlanner:
        return TablePlanner(self.table_discount, self.optimism, self.prior_spread)

    # Evaluation and inspection. Training uses none of these.

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, _Actor]:
        ranks, _, actor = self.rank(state, timestep, state.buffer.arbiter.trusts_table(), True)
        return policies.epsilon_greedy(key, ranks, 0.0, timestep.observation), actor

    def recorded_outputs(self, state: AgentState, timestep: TimeStep) -> dict[str, jax.Array]:
        return {"q_values": self.evaluate(state, timestep)[0]}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        params, training = state.training.params, state.training
        batch = stream.sample(state.buffer.replay, key, self.batch_size, self.sequence_length)
        gradients, _ = jax.grad(self.loss, has_aux=True)(params, training, batch, keys.spare(key))
        rows = jax.tree.map(lambda x: jax.lax.collapse(x[:-1], 0, 2), batch)
        values = policies.pick(self.q_values(params, training, rows.inputs), rows.action)
        spread = diagnostics.spread("value", values, rows.acted)
        return diagnostics.norms(params, gradients) | spread


def _pace(buffer: _Buffer) -> jax.Array:
    """Learning and exploring both slow down with the square root of the steps so far."""
    return jax.lax.rsqrt(1 + buffer.replay.added.astype(jnp.float32))


class Generalist(ConfigurableAgent, algorithm=Algorithm):
    """Takes any hyperparameter by name, an `optimizer`, and as `network` a torso."""


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> Generalist:
    """Returns the generalist. Any hyperparameter can be set by name."""
    return Generalist(obs_spec, action_spec, seed, **hyperparameters)

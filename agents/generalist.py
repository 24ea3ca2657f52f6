"""One agent for every kind of task: a network that generalises, and a table that explores.

Both learn from every step, and an arbiter gives each episode to one of them.

Lengyel and Dayan, "Hippocampal contributions to control: the third way", 2007.
Dabney et al., "Temporally-extended ε-greedy exploration", 2021.
"""

from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

from ..networks import _summaries
from ..replay import _stream, uniform
from . import _diagnostics, _specs
from ._algorithm_agent import AlgorithmAgent
from ._arbiter import Arbiter
from ._hyperparameters import COUNT, FLAG, FRACTION, NON_NEGATIVE, POSITIVE, hyperparameter
from ._policies import allowed, epsilon_greedy
from ._q_lambda import Inputs, QLambda, TrainingState
from ._table import Table, Tabular, Visit
from .base import AgentState, Metrics, Transition

__all__ = ["Generalist", "TrainingState", "default_agent"]

_TRAIL = 128  # Most steps that wait for the table.


class _Actor(NamedTuple):
    by_table: jax.Array  # Who plays this episode.
    habit: jax.Array  # The random action that is being repeated.
    repeats: jax.Array  # How many more times.
    trace: jax.Array


class _Episode(NamedTuple):
    total: jax.Array
    steps: jax.Array
    novel: jax.Array
    open: jax.Array  # Whether its latest step bootstraps.


class _Buffer(NamedTuple):
    replay: uniform.Ring
    trail: uniform.Ring  # Of `Visit`s. The table takes them newest first, so values flow back.
    table: Table
    arbiter: Arbiter
    episode: _Episode
    credit: jax.Array  # SGD steps that are due, as a fraction.


class _Algorithm(QLambda, Tabular):
    _respects_masks = off_policy = True

    batch_size: int = hyperparameter(COUNT, "stretches per SGD step", default=16)
    sequence_length: int = hyperparameter(COUNT, "steps of a stretch", default=15)
    replay_capacity: int = hyperparameter(COUNT, "steps kept", default=100_000)
    sgd_rate: float = hyperparameter(POSITIVE, "SGD steps per step, times √steps", default=12.0)
    exploration: float = hyperparameter(
        NON_NEGATIVE, "chance of a random run, times √steps", default=2.0
    )
    longest_run: int = hyperparameter(COUNT, "most repeats of a random action", default=100)
    memory_size: int = hyperparameter(COUNT, "most entries of the trace", default=64)
    memory_decay: float = hyperparameter(
        FRACTION, "share of the trace that a step keeps", default=0.99
    )
    table: bool = hyperparameter(FLAG, "let the table play", default=True)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        blank = jax.tree.map(jnp.asarray, _specs.zeros(obs_spec))
        trace = jnp.zeros_like(_summaries.folded(blank, self.memory_size))
        no, zero, number, mark = jnp.bool(0), jnp.int32(0), jnp.float32(0), jnp.uint32(0)
        spec = Inputs(obs_spec, trace, no)
        buffer = _Buffer(
            _stream.init(spec, no, self.replay_capacity + 1),
            uniform.init(Visit(mark, zero, number, number, mark, allowed(blank)), _TRAIL),
            self.init_table(),
            Arbiter.start(),
            _Episode(number, number, number, no),
            credit=number,
        )
        return AgentState(self.init_training(key, spec), _Actor(no, zero, zero, trace), buffer)

    def remember(self, trace: jax.Array, observation: Any) -> jax.Array:
        return self.memory_decay * (trace + _summaries.folded(observation, self.memory_size))

    def evaluate(self, state: AgentState, timestep: dm_env.TimeStep) -> tuple[jax.Array, jax.Array]:
        """Returns the network's action values, and the trace that they rest on."""
        trace = jnp.where(timestep.first(), 0, state.actor.trace)
        inputs = Inputs(timestep.observation, trace, timestep.first())
        batch = jax.tree.map(lambda x: x[None], inputs)
        return self.q_values(state.training.params, state.training, batch)[0], trace

    def rank(
        self, state: AgentState, timestep: dm_env.TimeStep, by_table: jax.Array, greedy: bool
    ) -> tuple[jax.Array, jax.Array, _Actor]:
        """Returns the ranks of the actions, the trace that they rest on, and the next actor."""
        observation, first = timestep.observation, timestep.first()
        ranks, trace = self.evaluate(state, timestep)
        by_table = jnp.where(first, by_table & self.table, state.actor.by_table)
        if self.table:
            fingerprint, mask = _summaries.fingerprint(observation), allowed(observation)
            own, known = self.preferences(state.buffer.table, fingerprint, mask, greedy)
            ranks = jnp.where(by_table & known, own, ranks)
        actor = state.actor._replace(by_table=by_table, trace=self.remember(trace, observation))
        return ranks, trace, actor

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor, Any]:
        arbiter_key, run_key, action_key = jax.random.split(key, 3)
        by_table = state.buffer.arbiter.picks_table(arbiter_key, state.buffer.table.has_room)
        ranks, trace, actor = self.rank(state, timestep, by_table, greedy=False)

        chance, length = jax.random.uniform(run_key, (2,), jnp.float32)
        repeating = (actor.repeats > 0) & ~timestep.first()
        starting = ~repeating & ~actor.by_table & (chance < self.exploration * _pace(state.buffer))
        ranks = jnp.where(repeating, jnp.arange(self.num_actions) == actor.habit, ranks)
        action = epsilon_greedy(action_key, ranks, starting, allowed(timestep.observation))
        # A run lasts at least n steps with probability 1 / n.
        run = jnp.minimum(1 / (1 - length), self.longest_run).astype(jnp.int32)
        repeats = jnp.where(starting, run, repeating * actor.repeats) - 1
        actor = actor._replace(habit=action.astype(jnp.int32), repeats=repeats)
        return action, actor, (trace, starting | repeating)

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor]:
        ranks, _, actor = self.rank(state, timestep, state.buffer.arbiter.trusts_table(), True)
        return epsilon_greedy(key, ranks, mask=allowed(timestep.observation)), actor

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        (old, action, new, (trace, exploring)), buffer = transition, state.buffer
        inputs = Inputs(old.observation, trace, old.first())
        following = Inputs(new.observation, self.remember(trace, old.observation), False)
        row = _stream.Row(inputs, action, new.reward, new.discount, True, exploring)
        replay = _stream.add(buffer.replay, row, following, old.first() & buffer.episode.open)
        total, steps, novel = (jnp.where(old.first(), 0, x) for x in buffer.episode[:3])
        buffer = buffer._replace(
            replay=replay,
            episode=_Episode(total + new.reward, steps + 1, novel, new.discount > 0),
            credit=buffer.credit % 1 + jnp.minimum(self.sgd_rate * _pace(buffer), 1),
        )
        if self.table:
            buffer = self.tabulate(buffer, transition, state.actor.by_table)
        return state._replace(buffer=buffer)

    def tabulate(self, buffer: _Buffer, transition: Transition, by_table: jax.Array) -> _Buffer:
        old, action, new, _ = transition
        here, there = map(_summaries.fingerprint, (old.observation, new.observation))
        visit = Visit(here, action, new.reward, new.discount, there, allowed(old.observation))
        trail = uniform.add(buffer.trail, visit)
        due = jnp.where(new.last() | (trail.added == _TRAIL), trail.added, 0)

        def absorb(index: jax.Array, carry: tuple[Table, jax.Array]) -> tuple[Table, jax.Array]:
            table, novel = self.absorb(
                carry[0], jax.tree.map(lambda x: x[due - 1 - index], trail.items)
            )
            return table, carry[1] + novel

        table, novel = jax.lax.fori_loop(0, due, absorb, (buffer.table, buffer.episode.novel))
        episode = buffer.episode._replace(novel=novel)
        recorded = buffer.arbiter.record(by_table, episode.total, novel / episode.steps)
        arbiter = jax.tree.map(lambda a, b: jnp.where(new.last(), a, b), recorded, buffer.arbiter)
        trail = trail._replace(added=trail.added - due)
        return buffer._replace(trail=trail, table=table, arbiter=arbiter, episode=episode)

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.credit >= 1

    def sample(self, state: AgentState, key: jax.Array) -> _stream.Row:
        return _stream.sample(state.buffer.replay, key, self.batch_size, self.sequence_length)

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        training, metrics = self.sgd_step(state.training, self.sample(state, key))
        counts = state.buffer.arbiter.counts
        share = counts[1] / jnp.maximum(counts.sum(), 1)
        return state._replace(training=training), metrics | {"table_share": share}

    def _outputs(self, state: AgentState, timestep: dm_env.TimeStep) -> Metrics:
        """Those of the network."""
        return {"q_values": self.evaluate(state, timestep)[0]}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        training, rows = state.training, self.sample(state, key)
        gradients, (_, values) = jax.grad(self.loss, has_aux=True)(training.params, training, rows)
        spread = _diagnostics.spread("value", values.ravel(), rows.acted[:-1].ravel())
        return _diagnostics.norms(training.params, gradients) | spread


def _pace(buffer: _Buffer) -> jax.Array:
    """Learning and exploring both slow down with the square root of the steps so far."""
    return jax.lax.rsqrt(1 + buffer.replay.added.astype(jnp.float32))


class Generalist(AlgorithmAgent):
    """The generalist. Any hyperparameter can be set by name."""

    def __init__(
        self, obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec)).configure(**hyperparameters)
        super().__init__(algorithm, obs_spec, action_spec, seed)


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> Generalist:
    """Returns the generalist. Any hyperparameter can be set by name."""
    return Generalist(obs_spec, action_spec, seed, **hyperparameters)

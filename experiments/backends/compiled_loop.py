"""Agent and environment in one compiled loop, for one run or for a batch of runs in lockstep."""

import functools
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp

from ...agents.base import Algorithm
from ...agents.runtime import bundles, driver, xla
from ...agents.runtime.driver import Carry, Purpose
from ...environments.base import Complete, State
from ...environments.simulators import Simulator
from .predication import only_if

_MAX_STEPS = 16_384  # In one chunk.
_BLOCK_STEPS = 128  # In one block of a batch, unless a round is longer.
_LONGEST_ROUND = 1024


class EnvState(NamedTuple):
    """The environment's side of the loop."""

    state: State
    timestep: dm_env.TimeStep
    steps: jax.Array
    episodes: jax.Array


class Setup(NamedTuple):
    """What stays the same throughout a call. It stops between episodes, at either of the counts."""

    twin: Complete
    root: jax.Array
    num_episodes: Any
    num_steps: Any


class Loop(NamedTuple):
    carry: Carry
    env: EnvState
    ready: jax.Array  # To learn.


def begin(setup: Setup, steps: Any = 0, episodes: Any = 0) -> EnvState:
    state, timestep = setup.twin.reset(driver.key_for(setup.root, Purpose.RESET, episodes))
    return EnvState(state, timestep, jnp.int32(steps), jnp.int32(episodes))


@functools.partial(xla.jit_unoptimised, static_argnums=1)
def first_episodes(setup: Setup, num_envs: int) -> EnvState:
    return begin(setup)


def longest_chunk(num_envs: int) -> int:
    return _MAX_STEPS


@jax.jit
def retrace(setup: Setup, env: EnvState, action: Any) -> tuple[Any, ...]:
    """Returns this episode's first timestep, the one that the action leads to, and `own_return`."""
    key = driver.key_for(setup.root, Purpose.STEP, env.steps)
    state, timestep = setup.twin.step(env.state, key, action)
    return begin(setup, episodes=env.episodes).timestep, timestep, setup.twin.own_return(state)


def chunk(
    bundle: bundles.Bundle, setup: Setup, start: EnvState, length: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Takes up to `length` steps. It stops at the last episode, a misfit or a loss that is NaN.

    Returns the new arrays of `bundle`, and [trace, whether the losses are finite, *env].
    """
    algorithm, carry = bundles.unpack(bundle)

    # The trace has a row of [*action, reward, last, the log's reward, *log columns] for each step.
    def unfinished(both: tuple[Loop, jax.Array]) -> jax.Array:
        return (both[0].env.steps - start.steps < length) & _in_play(setup, both[0])

    def collect(both: tuple[Loop, jax.Array]) -> tuple[Loop, jax.Array]:
        before, trace = both
        loop, row = take_step(algorithm, setup, before)
        trace = jax.lax.dynamic_update_index_in_dim(trace, row, before.env.steps - start.steps, 0)
        restart = functools.partial(_next_episode, setup)
        env = jax.lax.cond(has_ended(setup, loop.env), restart, lambda same: same, loop.env)
        return loop._replace(env=env), trace

    def collect_and_learn(both: tuple[Loop, jax.Array]) -> tuple[Loop, jax.Array]:
        # With learning kept outside, XLA can compile this inner loop as one kernel.
        loop, trace = jax.lax.while_loop(lambda x: unfinished(x) & ~x[0].ready, collect, both)
        learn = functools.partial(driver.learn, algorithm)
        carry = jax.lax.cond(loop.ready, learn, lambda same: same, loop.carry)
        return Loop(carry, loop.env, jnp.bool(False)), trace

    space = getattr(algorithm, "action_space", None)
    columns = len(setup.twin.column_names) + len(algorithm.log_columns(carry.state))
    trace = jnp.zeros((_MAX_STEPS, (space.size if space else 1) + 3 + columns), jnp.float32)
    first = Loop(carry, start, jnp.bool(False)), trace
    (carry, env, _), trace = jax.lax.while_loop(unfinished, collect_and_learn, first)
    arrays = bundles.arrange((algorithm, carry), bundle.layout)
    return arrays, [trace, driver.healthy(carry), *jax.tree.leaves(env)]


@jax.vmap
def batched_block(bundle: bundles.Bundle, setup: Setup, start: EnvState) -> tuple[Any, ...]:
    """Advances each lane of a batch by a fixed number of rounds, without any branch.

    An accelerator would wait for the host at each branch, and at each turn of an open-ended loop.
    So in a round every lane computes `steps_per_update` steps and one update, and keeps only those
    that are due. Once it is ready to learn, or over, its further steps have no effect.

    Returns the new arrays of `bundle`, the new `EnvState`, and (a trace, which of its rows were
    taken, whether the losses are finite).
    """
    algorithm, carry = bundles.unpack(bundle)
    period = min(max(int(algorithm.steps_per_update), 1), _LONGEST_ROUND)

    def step(loop: Loop) -> tuple[Loop, jax.Array]:
        loop, row = take_step(algorithm, setup, loop)
        ended, anew = has_ended(setup, loop.env), _next_episode(setup, loop.env)
        env = jax.tree.map(functools.partial(jnp.where, ended), anew, loop.env)
        return loop._replace(env=env), row

    def step_if_due(loop: Loop, _: None) -> tuple[Loop, Any]:
        due = _in_play(setup, loop) & ~loop.ready
        loop, row = only_if(due, step, loop)
        return loop, (row, due)

    def one_round(loop: Loop, _: None) -> tuple[Loop, Any]:
        loop, steps = jax.lax.scan(step_if_due, loop, length=period)
        carry, _ = only_if(loop.ready, lambda old: (driver.learn(algorithm, old), None), loop.carry)
        return Loop(carry, loop.env, jnp.bool(False)), steps

    first, rounds = Loop(carry, start, jnp.bool(False)), -(-_BLOCK_STEPS // period)
    (carry, env, _), (trace, taken) = jax.lax.scan(one_round, first, length=rounds)
    results = trace.reshape(rounds * period, -1), taken.ravel(), driver.healthy(carry)
    return bundles.arrange((algorithm, carry), bundle.layout), env, results


def take_step(algorithm: Algorithm, setup: Setup, loop: Loop) -> tuple[Loop, jax.Array]:
    """Acts and observes once, and gives the step's row of the trace."""
    carry, env, _ = loop
    simulator = Simulator(setup.twin, env.state)
    carry, action = driver.act(algorithm, carry, env.timestep, simulator)
    key = driver.key_for(setup.root, Purpose.STEP, env.steps)
    space = getattr(algorithm, "action_space", None)
    taken = space.unravel(action) if space else action
    state, timestep = setup.twin.step(env.state, key, taken)
    failed = setup.twin.failed(state)
    carry = driver.observe(algorithm, carry, env.timestep, action, timestep, failed)

    # What the step adds to each of the log's sums: the return, the twin's and the algorithm's.
    tally = setup.twin.log_columns(env.state, key, taken).values()
    before, after = (algorithm.log_columns(one.state) for one in (loop.carry, carry))
    counts = jax.tree.leaves(jax.tree.map(jnp.subtract, after, before))
    own = setup.twin.own_return(state)
    reward = timestep.reward if own is None else jnp.where(timestep.last(), own, 0)
    chosen = action if space else [action]
    entries = [*chosen, timestep.reward, timestep.last(), reward, *tally, *counts]

    env = EnvState(state, timestep, env.steps + 1, env.episodes)
    ready = jnp.bool(algorithm.ready(carry.state)) & setup.twin.is_sound(state)
    return Loop(carry, env, ready), jnp.array(entries, jnp.float32)


def has_ended(setup: Setup, env: EnvState) -> jax.Array:
    """A timestep that does not fit its specs stays, for the host to say what is wrong."""
    return env.timestep.last() & setup.twin.is_sound(env.state)


def _next_episode(setup: Setup, env: EnvState) -> EnvState:
    return begin(setup, env.steps, env.episodes + 1)


def _in_play(setup: Setup, loop: Loop) -> jax.Array:
    env = loop.env
    out_of_steps = (env.steps >= setup.num_steps) & env.timestep.first()
    spent = (env.episodes >= setup.num_episodes) | out_of_steps
    return ~spent & driver.healthy(loop.carry) & setup.twin.is_sound(env.state)

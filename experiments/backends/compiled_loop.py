"""Agent and environment in one compiled loop, for one run or for a batch of runs in lockstep."""

import functools
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp

from ...agents.base import Algorithm
from ...agents.runtime import bundles, driver
from ...agents.runtime.driver import Carry, Purpose
from ...environments.base import State
from ...environments.complete import Complete
from ...environments.simulators import Simulator

MAX_STEPS = 16_384  # In one call.
_LANES = "lanes"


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


class _Loop(NamedTuple):
    carry: Carry
    env: EnvState
    trace: jax.Array  # A row of [*action, last, reward, *log columns] for each step.
    ready: jax.Array


@jax.jit
def begin(setup: Setup, steps: Any = 0, episodes: Any = 0) -> EnvState:
    state, timestep = setup.twin.reset(driver.key_for(setup.root, Purpose.RESET, episodes))
    return EnvState(state, timestep, jnp.int32(steps), jnp.int32(episodes))


@jax.jit
def retrace(setup: Setup, env: EnvState, action: Any) -> tuple[dm_env.TimeStep, dm_env.TimeStep]:
    """Returns the first timestep of this episode, and the one that the action leads to."""
    key = driver.key_for(setup.root, Purpose.STEP, env.steps)
    first = begin(setup, episodes=env.episodes).timestep
    return first, setup.twin.step(env.state, key, action)[1]


def chunk(
    bundle: bundles.Bundle, setup: Setup, start: EnvState, length: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Takes up to `length` steps. It stops at the last episode, a misfit or a loss that is NaN.

    Returns the new arrays of `bundle`, and [trace, whether the losses are finite, *env].
    """
    algorithm, carry = bundles.unpack(bundle)

    def unfinished(loop: _Loop) -> jax.Array:
        return (loop.env.steps - start.steps < length) & _in_play(setup, loop)

    def collect(loop: _Loop) -> _Loop:
        loop = _step(algorithm, setup, loop, loop.env.steps - start.steps)
        restart = functools.partial(_next_episode, setup)
        env = jax.lax.cond(_has_ended(setup, loop.env), restart, lambda same: same, loop.env)
        return loop._replace(env=env)

    def collect_and_learn(loop: _Loop) -> _Loop:
        # With learning kept outside, XLA can compile this inner loop as one kernel.
        loop = jax.lax.while_loop(lambda loop: unfinished(loop) & ~loop.ready, collect, loop)
        learn = functools.partial(driver.learn, algorithm)
        carry = jax.lax.cond(loop.ready, learn, lambda same: same, loop.carry)
        return loop._replace(carry=carry, ready=jnp.bool(0))

    loop = jax.lax.while_loop(unfinished, collect_and_learn, _enter(algorithm, setup, carry, start))
    return _leave(algorithm, loop)


def batched_chunk(
    bundle: bundles.Bundle, setup: Setup, start: EnvState, length: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """`chunk` for arguments with a leading axis of runs, all but `length`.

    Every branch depends on all lanes at once. One that depended on a single lane would make `vmap`
    compute both sides, and copy the replay at each step to choose between them. So a run that is
    over keeps stepping, and only its counters stand still. The call returns as soon as one more
    run is over, so that its state can be taken before that.
    """

    def lane(bundle: bundles.Bundle, setup: Setup, start: EnvState) -> tuple[list[Any], list[Any]]:
        algorithm, carry = bundles.unpack(bundle)

        def step(counted: tuple[jax.Array, _Loop]) -> tuple[jax.Array, _Loop]:
            row, before = counted
            live = _in_play(setup, before)
            carry, env, trace, ready = _step(algorithm, setup, before, row)
            env = _select(_has_ended(setup, env), _next_episode(setup, env), env)
            env = _select(live, env, before.env)
            carry = carry._replace(observed=jnp.where(live, carry.observed, before.carry.observed))
            due = ready & live

            def learn(carry: Carry) -> Carry:
                return _select(due, driver.learn(algorithm, carry), carry)

            carry = jax.lax.cond(_in_any_lane(due), learn, lambda same: same, carry)
            return row + 1, _Loop(carry, env, trace, ready)

        def unfinished(counted: tuple[jax.Array, _Loop]) -> jax.Array:
            live = _in_play(setup, counted[1])
            return (counted[0] < length) & _in_any_lane(live) & ~_in_any_lane(was_live & ~live)

        first = _enter(algorithm, setup, carry, start)
        was_live = _in_play(setup, first)
        _, loop = jax.lax.while_loop(unfinished, step, (jnp.int32(0), first))
        return _leave(algorithm, loop)

    return jax.vmap(lane, axis_name=_LANES)(bundle, setup, start)


def _step(algorithm: Algorithm, setup: Setup, loop: _Loop, row: jax.Array) -> _Loop:
    """Acts and observes once, and writes the step into that row of the trace."""
    carry, env, trace, _ = loop
    simulator = Simulator(setup.twin, env.state)
    carry, action = driver.act(algorithm, carry, env.timestep, simulator)
    key = driver.key_for(setup.root, Purpose.STEP, env.steps)
    space = getattr(algorithm, "action_space", None)
    taken = space.unravel(action) if space else action
    state, timestep = setup.twin.step(env.state, key, taken)
    tally = setup.twin.log_columns(env.state, key, taken).values()
    carry = driver.observe(
        algorithm, carry, env.timestep, action, timestep, setup.twin.failed(state)
    )
    before, after = (algorithm.log_columns(one.state) for one in (loop.carry, carry))
    counts = jax.tree.leaves(jax.tree.map(jnp.subtract, after, before))
    entries = [*(action if space else [action]), timestep.last(), timestep.reward, *tally, *counts]
    trace = jax.lax.dynamic_update_index_in_dim(trace, jnp.array(entries, jnp.float32), row, 0)
    env = EnvState(state, timestep, env.steps + 1, env.episodes)
    return _Loop(
        carry, env, trace, jnp.bool(algorithm.ready(carry.state)) & setup.twin.is_sound(state)
    )


def _has_ended(setup: Setup, env: EnvState) -> jax.Array:
    """A timestep that does not fit its specs stays, for the host to say what is wrong."""
    return env.timestep.last() & setup.twin.is_sound(env.state)


def _next_episode(setup: Setup, env: EnvState) -> EnvState:
    return begin(setup, env.steps, env.episodes + 1)


def _in_play(setup: Setup, loop: _Loop) -> jax.Array:
    env = loop.env
    spent = (env.episodes >= setup.num_episodes) | (
        (env.steps >= setup.num_steps) & env.timestep.first()
    )
    return ~spent & driver.healthy(loop.carry) & setup.twin.is_sound(env.state)


def _in_any_lane(condition: jax.Array) -> jax.Array:
    return jax.lax.pmax(condition.astype(jnp.int32), _LANES) > 0


def _select(condition: jax.Array, new: Any, old: Any) -> Any:
    """Chooses between two pytrees, without touching the leaves that they share."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def _enter(algorithm: Algorithm, setup: Setup, carry: Carry, env: EnvState) -> _Loop:
    space = getattr(algorithm, "action_space", None)
    columns = len(setup.twin.column_names) + len(algorithm.log_columns(carry.state))
    width = (space.size if space else 1) + 2 + columns
    trace = jnp.zeros((MAX_STEPS, width), jnp.float32)
    return _Loop(carry, env, trace, jnp.bool(0))


def _leave(algorithm: Algorithm, loop: _Loop) -> tuple[list[jax.Array], list[jax.Array]]:
    arrays = bundles.pack((algorithm, loop.carry)).arrays
    return arrays, [loop.trace, driver.healthy(loop.carry), *jax.tree.leaves(loop.env)]

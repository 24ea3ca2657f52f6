"""Agent and twin in one compiled loop, for one run or for a batch of runs in lockstep."""

import functools
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp

from ..agents import _bundle, _driver
from ..agents._driver import Carry, Purpose
from ..environments._simulator import Simulator
from ..environments._twin import Twin

MAX_STEPS = 16_384  # In one call.
_LANES = "lanes"


class World(NamedTuple):
    """The environment's side of the loop."""

    state: Any
    timestep: dm_env.TimeStep
    steps: jax.Array
    episodes: jax.Array


class Course(NamedTuple):
    """What stays the same throughout a run."""

    twin: Twin
    root: jax.Array
    num_episodes: Any


class _Loop(NamedTuple):
    carry: Carry
    world: World
    trace: jax.Array  # A row of [action, last, reward, *tally, *the agent's counts] for each step.
    ready: jax.Array


@jax.jit
def begin(course: Course, steps: Any = 0, episodes: Any = 0) -> World:
    state, timestep = course.twin.reset(_driver.key_for(course.root, Purpose.RESET, episodes))
    return World(state, timestep, jnp.int32(steps), jnp.int32(episodes))


@jax.jit
def retrace(course: Course, world: World, action: Any) -> tuple[dm_env.TimeStep, dm_env.TimeStep]:
    """Returns the first timestep of this episode, and the one that the action leads to."""
    key = _driver.key_for(course.root, Purpose.STEP, world.steps)
    first = begin(course, episodes=world.episodes).timestep
    return first, course.twin.step(world.state, key, jnp.int32(action)).timestep


def chunk(
    held: _bundle.Bundle, course: Course, start: World, length: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Takes up to `length` steps, and stops at the last episode or a loss that is not finite.

    Returns the new arrays of `held`, and [trace, whether the losses are finite, *world].
    """
    algorithm, carry = _bundle.unpack(held)

    def unfinished(loop: _Loop) -> jax.Array:
        return (loop.world.steps - start.steps < length) & _in_play(course, loop)

    def collect(loop: _Loop) -> _Loop:
        loop = _step(algorithm, course, loop, loop.world.steps - start.steps)
        restart = functools.partial(_next_episode, course)
        world = jax.lax.cond(loop.world.timestep.last(), restart, lambda same: same, loop.world)
        return loop._replace(world=world)

    def collect_and_learn(loop: _Loop) -> _Loop:
        # With learning kept outside, XLA can compile this inner loop as one kernel.
        loop = jax.lax.while_loop(lambda loop: unfinished(loop) & ~loop.ready, collect, loop)
        learn = functools.partial(_driver.learn, algorithm)
        carry = jax.lax.cond(loop.ready, learn, lambda same: same, loop.carry)
        return loop._replace(carry=carry, ready=jnp.bool(0))

    loop = jax.lax.while_loop(
        unfinished, collect_and_learn, _enter(algorithm, course, carry, start)
    )
    return _leave(algorithm, loop)


def batched_chunk(
    held: _bundle.Bundle, course: Course, start: World, length: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """`chunk` for arguments with a leading axis of runs, all but `length`.

    Every branch depends on all lanes at once. One that depended on a single lane would make `vmap`
    compute both sides, and copy the replay at each step to choose between them. So a run that is
    over keeps stepping, and only its counters stand still.
    """

    def lane(held: _bundle.Bundle, course: Course, start: World) -> tuple[list[Any], list[Any]]:
        algorithm, carry = _bundle.unpack(held)

        def step(counted: tuple[jax.Array, _Loop]) -> tuple[jax.Array, _Loop]:
            row, before = counted
            live = _in_play(course, before)
            carry, world, trace, ready = _step(algorithm, course, before, row)
            world = _select(world.timestep.last(), _next_episode(course, world), world)
            world = _select(live, world, before.world)
            carry = carry._replace(observed=jnp.where(live, carry.observed, before.carry.observed))
            due = ready & live

            def learn(carry: Carry) -> Carry:
                return _select(due, _driver.learn(algorithm, carry), carry)

            carry = jax.lax.cond(_in_any_lane(due), learn, lambda same: same, carry)
            return row + 1, _Loop(carry, world, trace, ready)

        _, loop = jax.lax.while_loop(
            lambda counted: (counted[0] < length) & _in_any_lane(_in_play(course, counted[1])),
            step,
            (jnp.int32(0), _enter(algorithm, course, carry, start)),
        )
        return _leave(algorithm, loop)

    return jax.vmap(lane, axis_name=_LANES)(held, course, start)


def _step(algorithm: Any, course: Course, loop: _Loop, row: jax.Array) -> _Loop:
    """Acts and observes once, and writes the step into that row of the trace."""
    carry, world, trace, _ = loop
    simulator = Simulator(course.twin, world.state)
    carry, action = _driver.act(algorithm, carry, world.timestep, simulator)
    key = _driver.key_for(course.root, Purpose.STEP, world.steps)
    outcome = course.twin.step(world.state, key, action)
    failed = course.twin.failed(outcome.state)
    carry = _driver.observe(algorithm, carry, world.timestep, action, outcome.timestep, failed)
    before, after = (_driver.counters(algorithm, one) for one in (loop.carry, carry))
    counts = jax.tree.leaves(jax.tree.map(jnp.subtract, after, before))
    entries = jnp.array(
        [action, outcome.last, outcome.reward, *outcome.tally, *counts], jnp.float32
    )
    trace = jax.lax.dynamic_update_index_in_dim(trace, entries, row, 0)
    world = World(outcome.state, outcome.timestep, world.steps + 1, world.episodes)
    return _Loop(carry, world, trace, jnp.bool(algorithm.ready(carry.state)))


def _next_episode(course: Course, world: World) -> World:
    return begin(course, world.steps, world.episodes + 1)


def _in_play(course: Course, loop: _Loop) -> jax.Array:
    return (loop.world.episodes < course.num_episodes) & _driver.healthy(loop.carry)


def _in_any_lane(condition: jax.Array) -> jax.Array:
    return jax.lax.pmax(condition.astype(jnp.int32), _LANES) > 0


def _select(condition: jax.Array, new: Any, old: Any) -> Any:
    """Chooses between two pytrees, without touching the leaves that they share."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def _enter(algorithm: Any, course: Course, carry: Carry, world: World) -> _Loop:
    width = 3 + len(course.twin.columns) + len(_driver.counters(algorithm, carry))
    trace = jnp.zeros((MAX_STEPS, width), jnp.float32)
    return _Loop(carry, world, trace, jnp.bool(0))


def _leave(algorithm: Any, loop: _Loop) -> tuple[list[jax.Array], list[jax.Array]]:
    arrays = _bundle.pack((algorithm, loop.carry)).arrays
    return arrays, [loop.trace, _driver.healthy(loop.carry), *jax.tree.leaves(loop.world)]

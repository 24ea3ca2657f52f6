"""Agent and twin in one compiled loop, run in chunks short enough to report and to interrupt."""

import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np

from ..agents import AlgorithmAgent, _bundle, _calls, _driver
from ..agents._driver import Carry, Purpose
from ..environments._twin import Twin

_MAX_STEPS = 16_384
_SECONDS = 0.25


class _World(NamedTuple):
    """The environment's side of the loop."""

    state: Any
    timestep: dm_env.TimeStep
    steps: jax.Array
    episodes: jax.Array


class _Loop(NamedTuple):
    carry: Carry
    world: _World
    trace: jax.Array
    ready: jax.Array


def play(
    agent: AlgorithmAgent, twin: Twin, seed: int, num_episodes: int, max_steps: int = _MAX_STEPS
) -> Iterator[np.ndarray]:
    """Trains the agent. Yields a row of [last, reward, *tally] for each step, chunk by chunk.

    Chunks are sized by the clock, but where they are cut has no effect on any result.
    """
    # The draws go on from the agent's own step count, so that training on meets new episodes.
    _, _, steps_so_far = _calls.status(agent._catch_up())
    twin, root = jax.device_put(twin), _driver.root_key(seed, first_step=int(steps_so_far))
    world, length = _begin(twin, root), 1
    while world.episodes < num_episodes:
        started, steps = time.perf_counter(), int(world.steps)
        trace, healthy, *leaves = agent._advance(_chunk, twin, root, world, length, num_episodes)
        world = jax.tree.unflatten(jax.tree.structure(world), leaves)
        rows = np.asarray(trace)[: int(world.steps) - steps]
        seconds = time.perf_counter() - started
        # A twin cannot raise, and would take an impossible action for some other one.
        for action in (rows[:, 0].min(initial=0), rows[:, 0].max(initial=0)):
            agent._check_action(int(action))
        yield rows[:, 1:]
        if not healthy:
            raise agent._divergence()
        # Growth is capped because steps before learning starts are misleadingly quick.
        length = min(max(int(length * min(_SECONDS / seconds, 2)), 1), max_steps)


@jax.jit
def _begin(twin: Twin, root: jax.Array, steps: Any = 0, episodes: Any = 0) -> _World:
    state, timestep = twin.reset(_driver.key_for(root, Purpose.RESET, episodes))
    return _World(state, timestep, jnp.int32(steps), jnp.int32(episodes))


def _chunk(
    held: _bundle.Bundle,
    twin: Twin,
    root: jax.Array,
    start: _World,
    length: int,
    num_episodes: int,
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Returns the new arrays of `held`, and [trace, whether losses are finite, *world]."""
    algorithm, carry = _bundle.unpack(held)

    def unfinished(loop: _Loop) -> jax.Array:
        return (loop.world.steps - start.steps < length) & (loop.world.episodes < num_episodes)

    def collecting(loop: _Loop) -> jax.Array:
        return unfinished(loop) & ~loop.ready & ~loop.world.timestep.last()

    def step(loop: _Loop) -> _Loop:
        carry, world, trace, _ = loop
        carry, action = _driver.act(algorithm, carry, world.timestep)
        outcome = twin.step(world.state, _driver.key_for(root, Purpose.STEP, world.steps), action)
        carry = _driver.observe(algorithm, carry, world.timestep, action, outcome.timestep)
        row = jnp.array([action, outcome.last, outcome.reward, *outcome.tally], jnp.float32)
        trace = jax.lax.dynamic_update_index_in_dim(trace, row, world.steps - start.steps, 0)
        world = _World(outcome.state, outcome.timestep, world.steps + 1, world.episodes)
        return _Loop(carry, world, trace, jnp.bool(algorithm.ready(carry.state)))

    def collect_and_learn(loop: _Loop) -> _Loop:
        # With learning kept outside, XLA can compile this inner loop as one kernel.
        carry, world, trace, ready = jax.lax.while_loop(collecting, step, loop)
        fresh = _begin(twin, root, world.steps, world.episodes + 1)
        world = jax.tree.map(functools.partial(jnp.where, world.timestep.last()), fresh, world)
        carry = jax.lax.cond(ready, functools.partial(_driver.learn, algorithm), lambda c: c, carry)
        return _Loop(carry, world, trace, jnp.bool(0))

    trace = jnp.zeros((_MAX_STEPS, 3 + len(twin.columns)), jnp.float32)
    carry, world, trace, _ = jax.lax.while_loop(
        lambda loop: unfinished(loop) & _driver.healthy(loop.carry),
        collect_and_learn,
        _Loop(carry, start, trace, jnp.bool(0)),
    )
    arrays = _bundle.pack((algorithm, carry)).arrays
    return arrays, [trace, _driver.healthy(carry), *jax.tree.leaves(world)]

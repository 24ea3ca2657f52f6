"""The compiled loop for several environments, which step together under `vmap`.

Steps count over all of them, in the order of the environments, and keys derive from that count.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...agents.runtime import bundles, driver
from ...agents.runtime.driver import Carry
from .compiled_loop import EnvState, Loop, Setup, begin, has_ended, take_step

_MAX_STEPS = 2**17  # In one chunk.


class _Loop(NamedTuple):
    carry: Carry
    env: EnvState  # Its states and timesteps are [num_envs, ...].
    due: jax.Array  # [num_envs], the turns to learn.
    trace: jax.Array  # [length, num_envs, columns]
    length: jax.Array  # Of the trace so far.
    has_stopped: jax.Array


@functools.partial(jax.jit, static_argnums=1)
def first_episodes(setup: Setup, num_envs: int) -> EnvState:
    each = jax.vmap(lambda env: begin(setup, episodes=env))(jnp.arange(num_envs))
    return EnvState(each.state, each.timestep, jnp.int32(0), jnp.int32(0))


def longest_chunk(num_envs: int) -> int:
    return max(_MAX_STEPS // num_envs, 1)


def chunk(
    bundle: bundles.Bundle, setup: Setup, start: EnvState, length: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Is `compiled_loop.chunk`, with up to `length` steps in each environment."""
    algorithm, carry = bundles.unpack(bundle)
    num_envs = algorithm.num_envs

    def step_one(carry: Carry, env: EnvState) -> tuple[Carry, Any]:
        loop, row = take_step(algorithm, setup, Loop(carry, env, jnp.bool(False)))
        return loop.carry, (loop.env, row)

    def step_all(carry: Carry, env: EnvState) -> tuple[Carry, Any]:
        steps = env.steps + jnp.arange(num_envs, dtype=jnp.int32)
        return driver.in_each_env(step_one, carry, env._replace(steps=steps, episodes=0 * steps))

    def restarted(env: EnvState) -> EnvState:
        anew = begin(setup, env.steps, num_envs + env.steps)
        return jax.tree.map(functools.partial(jnp.where, has_ended(setup, env)), anew, env)

    def collect(loop: _Loop) -> _Loop:
        carry, (each, rows) = step_all(loop.carry, loop.env)
        ended = jax.vmap(functools.partial(has_ended, setup))(each)
        episodes = loop.env.episodes + ended.sum(dtype=jnp.int32)
        stops = (episodes >= setup.num_episodes) | (ended & (each.steps >= setup.num_steps)).any()
        each = jax.lax.cond(ended.any(), jax.vmap(restarted), lambda same: same, each)
        env = EnvState(each.state, each.timestep, loop.env.steps + num_envs, episodes)
        due = driver.turns_due(algorithm, carry.state) & is_sound(env)
        trace = jax.lax.dynamic_update_index_in_dim(loop.trace, rows, loop.length, 0)
        return _Loop(carry, env, due, trace, loop.length + 1, stops)

    def is_sound(env: EnvState) -> jax.Array:
        return jnp.all(setup.twin.is_sound(env.state))

    def unfinished(loop: _Loop) -> jax.Array:
        in_play = driver.healthy(loop.carry) & is_sound(loop.env) & ~loop.has_stopped
        return in_play & (loop.length < length)

    def collect_and_learn(loop: _Loop) -> _Loop:
        loop = jax.lax.while_loop(lambda x: unfinished(x) & ~x.due.any(), collect, loop)
        carry = driver.learn_in_turns(algorithm, loop.carry, loop.due)
        return loop._replace(carry=carry, due=none_due)

    none_due = jnp.zeros(num_envs, bool)
    _, (_, rows) = jax.eval_shape(step_all, carry, start)
    trace = jnp.zeros((longest_chunk(num_envs), *rows.shape), jnp.float32)
    first = _Loop(carry, start, none_due, trace, jnp.int32(0), jnp.bool(False))
    carry, env, _, trace, *_ = jax.lax.while_loop(unfinished, collect_and_learn, first)
    arrays = bundles.arrange((algorithm, carry), bundle.layout)
    return arrays, [trace.reshape(-1, rows.shape[1]), driver.healthy(carry), *jax.tree.leaves(env)]

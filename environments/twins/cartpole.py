"""A pole hinged on a cart (Barto, Sutton and Anderson, 1983): balancing it, and swinging it up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from .base import Outcome, Twin, row

_GRAVITY = 9.8
_PUSH = 10.0
_POLE_MASS = 0.1
_TOTAL_MASS = 1.0 + _POLE_MASS
_HALF_LENGTH = 0.5
_TRACK_EDGE = 3.0
_STEP_SECONDS = 0.01
# bsuite's float64 clock first exceeds 10 s on the step after this one. A float32 clock would be
# a step early, so the twin counts steps.
_STEPS_IN_TEN_SECONDS = 1000


class State(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    angle: jax.Array  # 0 is upright.
    spin: jax.Array
    steps: jax.Array


class Cartpole(Twin):
    """Pays 1 a step until the pole tips or the cart leaves the track."""

    columns = ("raw_return", "best_episode")

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 6), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return _draw_offsets(key)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = _at_rest(draws, angle=0.0)
        return state, row(*_sensors(state))

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        state = _integrate(state, action)
        balanced = ~self.failed(state)
        last = ~balanced | (state.steps > _STEPS_IN_TEN_SECONDS)
        reward = balanced.astype(jnp.float32)
        return Outcome(state, row(*_sensors(state)), reward, last, (reward, reward))

    def failed(self, state: State) -> jax.Array:
        return ~((jnp.cos(state.angle) > 0.8) & (jnp.abs(state.position) < _TRACK_EDGE))


class CartpoleSwingup(Twin):
    """Starts hanging. A push costs 0.1; a high, slow pole near the centre pays 1 a step."""

    height_threshold: float
    x_reward_threshold: float

    columns = ("raw_return", "total_upright", "best_episode")

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 8), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return _draw_offsets(key)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = _at_rest(draws, angle=np.pi)
        return state, self._observe(state)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        state = _integrate(state, action)
        central, slow = self._central_and_slow(state)
        upright = central & slow & (jnp.cos(state.angle) > self.height_threshold)
        reward = upright - 0.1 * (action != 1)
        last = self.failed(state) | (state.steps > _STEPS_IN_TEN_SECONDS)
        return Outcome(state, self._observe(state), reward, last, (reward, upright, reward))

    def failed(self, state: State) -> jax.Array:
        return jnp.abs(state.position) > _TRACK_EDGE

    def _central_and_slow(self, state: State) -> tuple[jax.Array, jax.Array]:
        return jnp.abs(state.position) < self.x_reward_threshold, jnp.abs(state.spin) < 1.0

    def _observe(self, state: State) -> jax.Array:
        central, slow = self._central_and_slow(state)
        return row(*_sensors(state), 2 * central - 1, 2 * slow - 1)


def _draw_offsets(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)


def _at_rest(offsets: jax.Array, angle: float) -> State:
    return State(offsets[0], offsets[1], angle + offsets[2], offsets[3], jnp.int32(0))


def _integrate(state: State, action: jax.Array) -> State:
    """Takes one explicit Euler step of the frictionless equations of motion."""
    sin, cos = jnp.sin(state.angle), jnp.cos(state.angle)
    lever = _POLE_MASS * _HALF_LENGTH / _TOTAL_MASS
    drive = (action - 1) * (_PUSH / _TOTAL_MASS) + lever * state.spin**2 * sin
    angular_acceleration = (_GRAVITY * sin - drive * cos) / (_HALF_LENGTH * 4 / 3 - lever * cos**2)
    acceleration = drive - lever * angular_acceleration * cos
    angle = state.angle + _STEP_SECONDS * state.spin
    return State(
        position=state.position + _STEP_SECONDS * state.velocity,
        velocity=state.velocity + _STEP_SECONDS * acceleration,
        # Wrapping around 0, not into [0, 2π), keeps float32's precision where the pole balances.
        angle=angle - 2 * np.pi * jnp.round(angle / (2 * np.pi)),
        spin=state.spin + _STEP_SECONDS * angular_acceleration,
        steps=state.steps + 1,
    )


def _sensors(state: State) -> tuple[jax.Array, ...]:
    return (
        state.position / _TRACK_EDGE,
        state.velocity / _TRACK_EDGE,
        jnp.sin(state.angle),
        jnp.cos(state.angle),
        state.spin,
        state.steps / _STEPS_IN_TEN_SECONDS,
    )

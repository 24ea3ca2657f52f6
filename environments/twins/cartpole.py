"""A pole hinged on a cart (Barto, Sutton and Anderson, 1983): balancing it, and swinging it up."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..base import static
from .base import Outcome, Twin, row

_GRAVITY = 9.8
_PUSH = 10.0
_POLE_MASS = 0.1
_TOTAL_MASS = 1.0 + _POLE_MASS
_HALF_LENGTH = 0.5


class State(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    angle: jax.Array  # 0 is upright.
    spin: jax.Array
    steps: jax.Array


class _Pole(Twin):
    """The physics, the clock and the sensors, with bsuite's names for their settings."""

    x_threshold: float = static(default=3.0)  # The edge of the track.
    timescale: float = static(default=0.01)  # Seconds per step.
    max_time: float = static(default=10.0)
    init_range: float = static(default=0.05)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3)

    def draw_start(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (4,), minval=-self.init_range, maxval=self.init_range)

    def state_of(self, real: Any) -> State:
        position, velocity, angle, spin, seconds = real._state
        angle -= 2 * np.pi * round(angle / (2 * np.pi))
        return State(position, velocity, angle, spin, round(seconds / real._timescale))

    def integrate(self, state: State, action: jax.Array) -> State:
        """Takes one explicit Euler step of the frictionless equations of motion."""
        sin, cos = jnp.sin(state.angle), jnp.cos(state.angle)
        lever = _POLE_MASS * _HALF_LENGTH / _TOTAL_MASS
        drive = (action - 1) * (_PUSH / _TOTAL_MASS) + lever * state.spin**2 * sin
        angular_acceleration = (_GRAVITY * sin - drive * cos) / (
            _HALF_LENGTH * 4 / 3 - lever * cos**2
        )
        acceleration = drive - lever * angular_acceleration * cos
        angle = state.angle + self.timescale * state.spin
        return State(
            position=state.position + self.timescale * state.velocity,
            velocity=state.velocity + self.timescale * acceleration,
            # Wrapping around 0, not into [0, 2π), keeps float32's precision near upright.
            angle=angle - 2 * np.pi * jnp.round(angle / (2 * np.pi)),
            spin=state.spin + self.timescale * angular_acceleration,
            steps=state.steps + 1,
        )

    def is_late(self, state: State) -> jax.Array:
        return state.steps > _steps_in_time(self.timescale, self.max_time)

    def sensors(self, state: State) -> tuple[jax.Array, ...]:
        return (
            state.position / self.x_threshold,
            state.velocity / self.x_threshold,
            jnp.sin(state.angle),
            jnp.cos(state.angle),
            state.spin,
            state.steps / (self.max_time / self.timescale),
        )


class Cartpole(_Pole):
    """Pays 1 a step until the pole tips or the cart leaves the track."""

    height_threshold: float = static(default=0.8)

    column_names = ("raw_return", "best_episode")

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 6), np.float32)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = _at_rest(draws, angle=0.0)
        return state, row(*self.sensors(state))

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        state = self.integrate(state, action)
        balanced = ~self.failed(state)
        last = ~balanced | self.is_late(state)
        reward = balanced.astype(jnp.float32)
        return Outcome(state, row(*self.sensors(state)), reward, last, (reward, reward))

    def failed(self, state: State) -> jax.Array:
        high = jnp.cos(state.angle) > self.height_threshold
        return ~(high & (jnp.abs(state.position) < self.x_threshold))


class CartpoleSwingup(_Pole):
    """Starts hanging. A push has a cost; a high, slow pole near the centre pays 1 a step."""

    height_threshold: float = 0.5
    x_reward_threshold: float = 1.0
    theta_dot_threshold: float = static(default=1.0)
    move_cost: float = static(default=0.1)

    column_names = ("raw_return", "total_upright", "best_episode")

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, 8), np.float32)

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        state = _at_rest(draws, angle=np.pi)
        return state, self._observe(state)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        state = self.integrate(state, action)
        central, slow = self._central_and_slow(state)
        upright = central & slow & (jnp.cos(state.angle) > self.height_threshold)
        reward = upright - self.move_cost * (action != 1)
        last = self.failed(state) | self.is_late(state)
        return Outcome(state, self._observe(state), reward, last, (reward, upright, reward))

    def failed(self, state: State) -> jax.Array:
        return jnp.abs(state.position) > self.x_threshold

    def _central_and_slow(self, state: State) -> tuple[jax.Array, jax.Array]:
        central = jnp.abs(state.position) < self.x_reward_threshold
        return central, jnp.abs(state.spin) < self.theta_dot_threshold

    def _observe(self, state: State) -> jax.Array:
        central, slow = self._central_and_slow(state)
        return row(*self.sensors(state), 2 * central - 1, 2 * slow - 1)


def _at_rest(offsets: jax.Array, angle: float) -> State:
    return State(offsets[0], offsets[1], angle + offsets[2], offsets[3], jnp.int32(0))


@functools.cache
def _steps_in_time(timescale: float, max_time: float) -> int:
    """Counts as bsuite's float64 clock does. A float32 clock would be a step early."""
    clock = np.full(int(max_time / timescale) + 2, timescale).cumsum()
    return int((clock <= max_time).sum())

"""Bandits whose arms are drawn anew for each episode, so that an agent must learn within one.

Wang et al., "Learning to reinforcement learn", 2016.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from .base import Outcome, Twin, row


class State(NamedTuple):
    means: jax.Array  # [arms]
    steps: jax.Array


class _MetaBandit(Twin):
    """Shows the previous action as a one-hot, its reward, and the share of the pulls used."""

    arms, pulls = 2, 100
    column_names = ("total_regret", "total_chance_regret")

    def observation_spec(self) -> specs.Array:
        return specs.Array((1, self.arms + 2), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(self.arms)

    @abc.abstractmethod
    def draw_start(self, key: jax.Array) -> jax.Array:
        """Returns each arm's mean reward."""

    def start(self, draws: jax.Array) -> tuple[State, jax.Array]:
        return State(jnp.float32(draws), jnp.int32(0)), row(jnp.zeros(self.arms + 2))

    def draw_step(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key)

    def pay(self, mean: jax.Array, draw: jax.Array) -> jax.Array:
        return jnp.float32(draw < mean)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        means, steps = state.means, state.steps + 1
        reward = self.pay(means[action], draws)
        observation = row(jnp.arange(self.arms) == action, reward, steps / self.pulls)
        regrets = means.max() - means[action], means.max() - means.mean()
        return Outcome(State(means, steps), observation, reward, steps == self.pulls, regrets)


class Independent(_MetaBandit):
    def draw_start(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (2,))


class Dependent(_MetaBandit):
    worse_arm: float

    def draw_start(self, key: jax.Array) -> jax.Array:
        worse = jnp.arange(2) == jax.random.bernoulli(key)
        return jnp.where(worse, self.worse_arm, 1 - self.worse_arm)


class Informative(_MetaBandit):
    """One of the arms 0 to 9 pays 5, and the others 1. Arm 10 pays a tenth of that one's index."""

    arms, pulls = 11, 5

    def draw_start(self, key: jax.Array) -> jax.Array:
        best = jax.random.randint(key, (), 0, 10)
        return jnp.append(jnp.where(jnp.arange(10) == best, 5.0, 1.0), best / 10)

    def pay(self, mean: jax.Array, draw: jax.Array) -> jax.Array:
        return mean

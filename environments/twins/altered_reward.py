"""The `_scale` and `_noise` experiments: another twin, with its rewards scaled or noisy."""

from typing import Any

import jax
from dm_env import specs

from .base import Outcome, Twin


class AlteredReward(Twin):
    """Changes the reward that the agent sees. The tally stays that of the plain environment."""

    plain: Twin
    reward_scale: float = 1.0
    noise_scale: float = 0.0

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.plain.column_names

    def observation_spec(self) -> specs.Array:
        return self.plain.observation_spec()

    def action_spec(self) -> specs.DiscreteArray:
        return self.plain.action_spec()

    def draw_start(self, key: jax.Array) -> Any:
        return self.plain.draw_start(key)

    def start(self, draws: Any) -> tuple[Any, jax.Array]:
        return self.plain.start(draws)

    def failed(self, state: Any) -> Any:
        return self.plain.failed(state)

    def draw_step(self, key: jax.Array) -> tuple[Any, jax.Array]:
        plain_key, noise_key = jax.random.split(key)
        return self.plain.draw_step(plain_key), jax.random.normal(noise_key)

    def advance(self, state: Any, draws: tuple[Any, jax.Array], action: jax.Array) -> Outcome:
        plain_draws, noise = draws
        outcome = self.plain.advance(state, plain_draws, action)
        return outcome._replace(
            reward=self.reward_scale * outcome.reward + self.noise_scale * noise
        )

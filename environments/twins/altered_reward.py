"""The `_scale` and `_noise` experiments: another twin, with its rewards scaled or noisy."""

from typing import Any

import jax

from ..base import forwarded
from .base import Outcome, Twin, drawn_if


class AlteredReward(Twin):
    """Changes the reward that the agent sees. The tally stays that of the plain environment."""

    plain: Twin
    reward_scale: float = 1.0
    noise_scale: float = 0.0

    observation_spec = forwarded("observation_spec")
    action_spec = forwarded("action_spec")
    column_names = forwarded("column_names")
    draw_start = forwarded("draw_start")
    start = forwarded("start")
    failed = forwarded("failed")

    def draw_step(self, key: jax.Array) -> tuple[Any, jax.Array]:
        noise = drawn_if(self.noise_scale != 0, lambda: jax.random.normal(jax.random.split(key)[1]))
        return self.plain.draw_step(jax.random.split(key)[0]), noise

    def advance(self, state: Any, draws: tuple[Any, jax.Array], action: jax.Array) -> Outcome:
        plain_draws, noise = draws
        outcome = self.plain.advance(state, plain_draws, action)
        return outcome._replace(
            reward=self.reward_scale * outcome.reward + self.noise_scale * noise
        )

"""Makes a run's seed fix a user's dm_env, whichever generators that draws from."""

from collections.abc import Callable
from typing import Any

import dm_env
import numpy as np

from . import global_generators, real_state
from .base import Spec
from .checking import CheckedEnvironment, spec_of

_FORWARDED = {"bsuite_info", "bsuite_num_episodes", "max_episode_steps"}
_FORWARDED |= {"zoo_adaptations", "zoo_drop", "zoo_own_return"}


class Forwarding(dm_env.Environment):
    """Passes on to `_plain` all that a wrapper does not change."""

    _plain: Any

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED:
            return getattr(self._plain, name)
        raise AttributeError(name)

    @property
    def raw_env(self) -> Any:
        return self._plain

    def observation_spec(self) -> Spec:
        return spec_of(self._plain, "observation_spec")

    def action_spec(self) -> Spec:
        return spec_of(self._plain, "action_spec")

    def reward_spec(self) -> Spec:
        return spec_of(self._plain, "reward_spec") or super().reward_spec()

    def step(self, action: Any) -> dm_env.TimeStep:
        return self._plain.step(action)

    def close(self) -> None:
        if hasattr(self._plain, "close"):
            self._plain.close()


class Reseeded(Forwarding):
    """Seeds the generators among its attributes once, and the global ones for each episode."""

    def __init__(self, plain: Any, seed: int, seed_others: Callable[[int], None]) -> None:
        CheckedEnvironment(plain, as_given=True)  # Refuses what is no environment.
        self._plain, self._seed, self._seed_others, self._episodes = plain, seed, seed_others, 0
        for path, generator in real_state.generators(plain):
            global_generators.seed_one(generator, seed, path)

    def reset(self) -> dm_env.TimeStep:
        self._seed_others(
            int(np.random.SeedSequence([self._seed, self._episodes]).generate_state(1)[0])
        )
        self._episodes += 1
        return self._plain.reset()

"""Offers a Gymnasium environment as a seeded dm_env."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np

from ..checks.kinds import SEED
from ..formats import paths
from ..networks.pure import MASK
from . import _spaces
from .tasks import Task

_EPISODES = 1000


def from_gymnasium(environment: Any, seed: int = 0) -> dm_env.Environment:
    """Takes a Gymnasium environment, or the name of one such as "CartPole-v1".

    Each episode is seeded by `seed` and its number. Only a termination has discount 0.
    """
    gymnasium, seed = _import(), SEED.check("seed", seed)
    if isinstance(environment, str):
        name = environment.removeprefix(paths.GYM)
        try:
            environment = gymnasium.make(name)
        except (gymnasium.error.Error, ImportError, ValueError) as error:
            raise ValueError(f"Gymnasium cannot make {name!r}: {error}") from error
    if not isinstance(environment, gymnasium.Env):
        raise ValueError(f"Expected one gymnasium.Env, or its name, not {environment!r}.")
    return _Adapter(environment, seed)


def _import() -> Any:
    try:
        import gymnasium
    except ImportError as error:
        raise ValueError("This needs Gymnasium: pip install 'bsuite-zoo[gym]'.") from error
    return gymnasium


class _Adapter(dm_env.Environment):
    def __init__(self, environment: Any, seed: int) -> None:
        self._environment, self._seed, self._episodes, self._over = environment, seed, 0, True
        self._observations = _spaces.for_observations(environment.observation_space)
        self._actions = _spaces.for_actions(environment.action_space)
        self._mask_spec = None
        # Only an episode shows whether there is a mask in `info`, as in Taxi.
        if MASK in (info := environment.reset(seed=seed)[1]):
            self._mask_spec = dm_env.specs.Array(np.shape(info[MASK]), bool)

    def observation_spec(self) -> Any:
        return self._with_mask(self._observations.spec, self._mask_spec)

    def action_spec(self) -> Any:
        return self._actions.spec

    def reset(self) -> dm_env.TimeStep:
        (seed,) = np.random.SeedSequence([self._seed, self._episodes]).generate_state(1)
        self._episodes, self._over = self._episodes + 1, False
        return dm_env.restart(self._show(*self._environment.reset(seed=int(seed))))

    def step(self, action: Any) -> dm_env.TimeStep:
        if self._over:
            return self.reset()
        result = self._environment.step(self._actions.convert(action))
        observation, reward, terminated, truncated, info = result
        self._over = bool(terminated or truncated)
        make = dm_env.truncation if truncated else dm_env.transition
        make = dm_env.termination if terminated else make
        return make(float(reward), self._show(observation, info))

    def close(self) -> None:
        self._environment.close()

    def _show(self, observation: Any, info: Mapping[str, Any]) -> Any:
        spec = self._mask_spec
        mask = spec and np.array(info.get(MASK, np.ones(spec.shape)), bool)
        return self._with_mask(self._observations.convert(observation), mask)

    @staticmethod
    def _with_mask(observation: Any, mask: Any) -> Any:
        return observation if mask is None else {"observation": observation, MASK: mask}


@dataclasses.dataclass(frozen=True)
class GymTask(Task):
    """Its `bsuite_id` is "gym:" and the environment's name. It has no twin."""

    @property
    def num_episodes(self) -> int:
        return _EPISODES

    def real(self) -> dm_env.Environment:
        return from_gymnasium(self.bsuite_id, self.seed_for("environment"))

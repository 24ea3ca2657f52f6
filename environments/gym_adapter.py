"""Offers a Gymnasium environment as a seeded dm_env."""

import contextlib
import dataclasses
import os
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import dm_env
import numpy as np

from ..checks.kinds import COUNT, SEED
from ..formats import paths
from . import _spaces, adaptations, values
from ._gym_masks import GymMasks
from ._gym_wrappers import OwnReturn, stacked_images
from .checking import Checker
from .values import BadEnvironmentError

_OLD_API = "Is it written for the interface of the older Gym?"


def from_gymnasium(environment: Any, seed: int = 0) -> dm_env.Environment:
    """Takes a Gymnasium environment, or the name of one such as "CartPole-v1".

    It is seeded once, at its first reset. Only a termination has discount 0.
    """
    seed = SEED.check("seed", seed)
    if isinstance(environment, str):
        with _in_our_words(environment), _looking_in_current_folder():
            environment = make(environment.removeprefix(paths.GYM))
    return adapt(environment, seed)


def adapt(environment: Any, seed: int) -> dm_env.Environment:
    if not isinstance(environment, import_gymnasium().Env):
        raise ValueError(f"Expected one gymnasium.Env, or its name, not {environment!r}.")
    return _Adapter(environment, seed)


def make(entry: Any, /, **keywords: Any) -> Any:
    """Takes a name or an `EnvSpec`, and the keywords of `gymnasium.make`."""
    if (limit := keywords.get("max_episode_steps")) not in (None, -1):  # -1 lifts the limit.
        keywords["max_episode_steps"] = COUNT.check("max_episode_steps", limit)
    if arguments := keywords.pop(adaptations.TIME_LIMIT, None):
        entry = dataclasses.replace(entry, kwargs=entry.kwargs | arguments)
    return import_gymnasium().make(entry, **{"disable_env_checker": True} | keywords)


def find(name: str) -> Any:
    """Returns an `EnvSpec`. A name without a version stands for the latest, as in `make`."""
    gymnasium = import_gymnasium()
    same = [x for key, x in gymnasium.registry.items() if name in (key, key.rpartition("-v")[0])]
    with _in_our_words(name):  # Gymnasium explains, with the nearest name.
        entry = max(same, key=lambda x: x.version or 0) if same else gymnasium.spec(name)
    if isinstance(point := entry.entry_point, str) and point.startswith("__main__:"):
        creator = gymnasium.envs.registration.load_env_creator(point)
        return dataclasses.replace(entry, entry_point=creator)
    return entry


def import_gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError as error:
        raise ValueError("This needs Gymnasium: pip install 'bsuite-zoo[gym]'.") from error
    return gymnasium


@contextlib.contextmanager
def _in_our_words(name: str) -> Iterator[None]:
    import_gymnasium()
    try:
        yield
    except Exception as error:  # The constructor is the user's, and may raise anything.
        raise BadEnvironmentError(
            f"Gymnasium cannot make {name!r}: {type(error).__name__}: {error}"
        ) from error


@contextlib.contextmanager
def _looking_in_current_folder() -> Iterator[None]:
    sys.path.append(folder := os.getcwd())
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(folder)]


class _Adapter(dm_env.Environment):
    def __init__(self, environment: Any, seed: int) -> None:
        self._environment = environment
        self._episodes, self._steps, self._over = 0, 0, True
        seen, actions = (_space(environment, x) for x in ("observation_space", "action_space"))
        self._observations = _spaces.for_observations(seen, stacked_images(environment))
        self._own_return = OwnReturn.of(environment)
        self.zoo_own_return: float | None = None
        self._actions = _spaces.for_actions(actions)
        self._checker = Checker(
            _spaces.bounds(seen), _spaces.bounds(seen, widened=True), narrow=False
        )
        seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
        actions.seed(seeds[1])  # An environment may sample its own spaces.
        seen.seed(seeds[2])
        # The first episode begins now, as only that shows whether there is a mask, as in Taxi.
        self._first = self._reset(seeds[0])
        self._masks = GymMasks(environment, self._actions.spec, self._first[1])

    @property
    def gymnasium_environment(self) -> Any:
        return self._environment

    @property
    def max_episode_steps(self) -> int | None:
        with contextlib.suppress(AttributeError):  # Without a spec, only its TimeLimit knows.
            return self._environment.get_wrapper_attr("_max_episode_steps")
        return None

    @property
    def zoo_adaptations(self) -> tuple[str, ...]:
        frames = (adaptations.FRAMES,) * self._observations.has_frames
        return frames + (adaptations.OWN_RETURN,) * bool(self._own_return)

    def zoo_drop(self, names: Collection[str]) -> None:
        if adaptations.FRAMES in names:
            self._observations = _spaces.for_observations(self._environment.observation_space, {})
        if adaptations.OWN_RETURN in names:
            self._own_return = None

    def observation_spec(self) -> Any:
        return self._masks.joined_spec(self._observations.spec)

    def action_spec(self) -> Any:
        return self._actions.spec

    def reset(self) -> dm_env.TimeStep:
        observation, info = self._reset(None) if self._episodes else self._first
        self._checker.episodes, self._checker.steps = self._episodes, self._steps
        self._episodes, self._over = self._episodes + 1, False
        if self._own_return:
            self._own_return.start()
        return self._show(self._checker.first(dm_env.restart(observation)), info)

    def step(self, action: Any) -> dm_env.TimeStep:
        if self._over:
            return self.reset()
        self._masks.check_obeyed(action)
        observation, reward, *ends, info = self._step(self._actions.convert(action))
        self._steps += 1
        try:
            terminated, truncated = map(_flag, ends, ("terminated", "truncated"))
            self.zoo_own_return = self._own_return.so_far() if self._own_return else None
        except BadEnvironmentError as misfit:
            self._checker.count_step()
            raise self._checker.error(f"{misfit}.") from None
        self._over = terminated or truncated
        make = dm_env.truncation if truncated else dm_env.transition
        make = dm_env.termination if terminated else make
        return self._show(self._checker.later(make(reward, observation)), info)

    def close(self) -> None:
        self._environment.close()

    def _reset(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        try:
            result = self._environment.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise BadEnvironmentError(
                f"The environment's reset must take seed and options ({error}). {_OLD_API}"
            ) from error
        pair = isinstance(result, (list, tuple)) and len(result) == 2
        if not (pair and isinstance(result[1], Mapping | None)):
            raise BadEnvironmentError(
                f"The environment's reset does not return (observation, info). {_OLD_API}"
            )
        return result[0], result[1] or {}

    def _step(self, action: Any) -> tuple[Any, ...]:
        try:
            observation, reward, terminated, truncated, info = self._environment.step(action)
        except (TypeError, ValueError) as error:
            # Gymnasium's wrappers may be the first to unpack the result.
            last = traceback.extract_tb(error.__traceback__)[-1]
            if "unpack" not in str(error) or not (
                last.filename == __file__ or "gymnasium" in Path(last.filename).parts
            ):
                raise
            raise BadEnvironmentError(
                "The environment's step does not return (observation, reward, terminated, "
                f"truncated, info): {error}. {_OLD_API}"
            ) from error
        return observation, reward, terminated, truncated, info if isinstance(info, Mapping) else {}

    def _show(self, checked: dm_env.TimeStep, info: Mapping[str, Any]) -> dm_env.TimeStep:
        converted = self._observations.convert(checked.observation)
        try:
            seen = self._masks.joined(converted, checked.observation, info)
        except BadEnvironmentError as misfit:
            raise self._checker.error(f"{misfit}.") from None
        return checked._replace(observation=seen)


def _flag(value: Any, name: str) -> bool:
    return value is not None and bool(values.number(value, name, 0, 1))


def _space(environment: Any, name: str) -> Any:
    if (space := getattr(environment, name, None)) is None:
        raise BadEnvironmentError(f"The environment has no {name}. Set it in its constructor.")
    return space

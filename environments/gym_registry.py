"""Finds and makes Gymnasium's environments. It imports that extra only once one is asked for."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from typing import Any

import dm_env

from ..checks.kinds import COUNT, SEED
from ..formats import paths
from . import adaptations
from .checking import BadEnvironmentError


def from_gymnasium(environment: Any, seed: int = 0) -> dm_env.Environment:
    """Takes a Gymnasium environment, or the name of one such as "CartPole-v1".

    It is seeded once, at its first reset. Only a termination has discount 0.
    """
    gymnasium, seed = import_gymnasium(), SEED.check("seed", seed)
    from .gym_adapter import Adapter

    if isinstance(environment, str):
        with _in_our_words(environment), _looking_in_current_folder():
            environment = make(environment.removeprefix(paths.GYM))
    if not isinstance(environment, gymnasium.Env):
        raise ValueError(f"Expected one gymnasium.Env, or its name, not {environment!r}.")
    return Adapter(environment, seed)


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

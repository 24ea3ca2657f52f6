"""Plays an environment in Python briefly, to learn whether a checkpoint could stand for it."""

import contextlib
import numbers
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from . import inspection, masks, real_state

_MOST_STEPS, _MOST_SECONDS = 200, 2


class Findings(NamedTuple):
    steps: int  # Of a random episode, as far as it was played.
    carried: str | None  # An attribute that outlasts an episode, if there is one.


def probe_dm_env(make: Callable[[], Any]) -> Findings:
    """Restores a new one from a snapshot of one that has played. Both must then do the same."""
    with contextlib.closing(make()) as played, contextlib.closing(make()) as restored:
        longest = inspection.play(played)
        real_state.restore(restored, real_state.snapshot(played))
        futures = [
            tree.flatten([timestep for _, timestep in inspection.random_steps(one, _MOST_STEPS)])
            for one in (played, restored)
        ]
        ours, theirs = (dict(_state(one.raw_env, depth=2)) for one in (played, restored))
    changed = (name for name in ours if ours[name] != theirs.get(name))
    same = len(futures[0]) == len(futures[1]) and all(map(np.array_equal, *futures))
    return Findings(longest, next(changed, None if same else "something that changes its steps"))


def probe_gymnasium(adapted: Any, seed_others: Callable[[int], None]) -> Findings:
    """Resets it with one seed before and after some steps. What differs then has outlasted them."""
    environment, steps = adapted.gymnasium_environment, 0

    def state_at_start() -> dict[str, Any]:
        seed_others(0)
        environment.action_space.seed(0)
        environment.observation_space.seed(0)
        environment.reset(seed=0)
        return dict(_state(environment))

    before, deadline = state_at_start(), time.monotonic() + _MOST_SECONDS
    timestep, spec = adapted.reset(), adapted.action_spec()
    with contextlib.suppress(Exception):  # A run will meet it too, and say where.
        while not timestep.last() and steps < _MOST_STEPS and time.monotonic() < deadline:
            action = _random_action(environment.action_space, spec, timestep.observation)
            timestep, steps = adapted.step(action), steps + 1
    after = state_at_start()
    changed = (name for name in before if before[name] != after.get(name, before[name]))
    return Findings(steps, next(changed, None))


def _random_action(space: Any, spec: Any, observation: Any) -> Any:
    if not hasattr(spec, "num_values"):
        return space.sample()
    allowed = np.ones(spec.num_values, bool)
    for _, mask in masks.find(observation):
        allowed &= np.asarray(mask) != 0
    return int(space.np_random.choice(np.flatnonzero(allowed if allowed.any() else ~allowed)))


def _state(owner: Any, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yields its numbers and the sizes of its containers, and those of the objects in it."""
    for name, value in getattr(owner, "__dict__", {}).items():
        path = f"{type(owner).__name__}.{name}"
        if isinstance(value, (numbers.Real, np.generic, np.ndarray)):
            if np.asarray(value).dtype.kind in "biuf":
                yield path, np.asarray(value, float).tobytes()
        elif isinstance(value, (list, set, deque, Mapping)):
            yield path, len(value)
        elif name == "env" and hasattr(value, "unwrapped"):
            yield from _state(value, depth)
        elif depth and hasattr(value, "__dict__") and not callable(value):
            yield from _state(value, depth - 1)

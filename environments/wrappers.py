"""Environments around others: a base for ours, and the running statistics of anyone's."""

import inspect
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import dm_env
import jax
import numpy as np

from .base import Spec, is_pure, spec_of

Statistics = Mapping[str, np.ndarray]  # By names such as "NormalizeObservation/obs_rms/mean".

_DEEPEST = 5
_FORWARDED = {"bsuite_info", "bsuite_num_episodes", "max_episode_steps"}
_FORWARDED |= {"zoo_adaptations", "zoo_drop", "zoo_own_return", "zoo_wrappers", "zoo_modules"}


class Forwarding(dm_env.Environment):
    """Passes on to `_plain` all that a wrapper does not change."""

    def __init__(self, plain: Any) -> None:
        self._plain = plain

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

    def reset(self) -> dm_env.TimeStep:
        return self._plain.reset()

    def step(self, action: Any) -> dm_env.TimeStep:
        return self._plain.step(action)

    def close(self) -> None:
        if hasattr(self._plain, "close"):
            self._plain.close()


class Wrappers:
    """Those of an environment that has just been made. Their statistics are what changes later."""

    def __init__(self, made: Any) -> None:
        self._layers: dict[str, Any] = {}
        while inner := [x for x in getattr(made, "__dict__", {}).values() if _is_stateful(x)]:
            if any(made is layer for layer in self._layers.values()):
                break
            name = type(made).__name__
            while name in self._layers:  # One class may wrap it twice.
                name += "'"
            self._layers[name] = made
            made = inner[0]
        # Gymnasium's other wrappers hold only counts and the time of day.
        for name, layer in list(self._layers.items()):
            if type(layer).__module__.startswith("gymnasium.") and not _normalises(layer):
                del self._layers[name]
        self._at_first = self._numbers()

    def statistics(self) -> Statistics:
        now = self._numbers()
        return {k: x for k, x in now.items() if not np.array_equal(x, self._at_first.get(k, ()))}

    def take(self, statistics: Statistics) -> None:
        """Sets them. Those of Gymnasium's normalisers then stay as they are."""
        for path, owner, name in _places(self._layers):
            if path in statistics:
                owner[name] = statistics[path].copy()[()]
        for name in {path.partition("/")[0] for path in statistics} & self._layers.keys():
            if _normalises(self._layers[name]):
                self._layers[name].update_running_mean = False

    def _numbers(self) -> dict[str, np.ndarray]:
        arrays = {path: np.array(owner[name]) for path, owner, name in _places(self._layers)}
        return {path: x for path, x in arrays.items() if x.dtype.kind in "iuf"}


def _places(members: dict[Any, Any], above: str = "") -> Iterator[tuple[str, dict[Any, Any], Any]]:
    """Yields where numbers lie among these, or in their parts, such as a running mean."""
    for name, member in list(members.items()):
        if isinstance(member, (numbers.Real, np.ndarray, jax.Array)):
            if not jax.dtypes.issubdtype(getattr(member, "dtype", float), jax.dtypes.prng_key):
                yield f"{above}{name}", members, name
        elif above.count("/") < _DEEPEST and not (above and _is_stateful(member)):
            inner = member if isinstance(member, dict) else getattr(member, "__dict__", None)
            if isinstance(inner, dict) and not inspect.ismodule(member):
                yield from _places(inner, f"{above}{name}/")


def _normalises(wrapper: Any) -> bool:
    return hasattr(type(wrapper), "update_running_mean")


def _is_stateful(thing: Any) -> bool:
    is_environment = hasattr(type(thing), "reset") and hasattr(type(thing), "step")
    return is_environment and not is_pure(thing)

"""Offers one of gymnax's environments as a pure one of ours."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..checks import pixels
from ..checks.names import explain_unknown
from ..formats import paths
from . import adaptations, base
from .base import Observation, Spec, State
from .checking import BadEnvironmentError


def from_gymnax(environment: Any, params: Any = None, /, **settings: Any) -> base.Environment:
    """Takes a name such as "Breakout-MinAtar", or an environment and maybe its parameters.

    A setting is a field of the parameters or, with a name, an argument of the constructor.
    """
    try:
        import gymnax
    except ImportError as error:
        raise ValueError("This needs gymnax: pip install 'bsuite-zoo[gymnax]'.") from error
    arguments: list[str] = []
    if isinstance(environment, str):
        name = environment.removeprefix(paths.GYMNAX)
        if name not in gymnax.registered_envs:
            raise ValueError(explain_unknown("gymnax environment", name, gymnax.registered_envs))
        environment, _ = gymnax.make(name)
        arguments = list(inspect.signature(type(environment)).parameters)
        if own := {key: settings.pop(key) for key in arguments if key in settings}:
            environment, _ = gymnax.make(name, **own)
    if not hasattr(environment, "is_truncated"):
        raise ValueError(f"Expected an environment of gymnax 1.1 or later, not {environment!r}.")
    params = environment.default_params if params is None else params
    fields = [field.name for field in dataclasses.fields(params)]
    for key, value in settings.items():
        if key not in fields:
            raise ValueError(explain_unknown("setting", key, [*fields, *arguments]))
        if isinstance(value, str) and not isinstance(getattr(params, key), str):
            raise ValueError(f"{key} must be such as {getattr(params, key)}, not {value!r}.")
    return _Adapter(environment, dataclasses.replace(params, **settings))


class _Adapter:
    """gymnax's `step` resets, and gives the next episode's observation. So it is never called.

    Wrappers are called as they are, but around an environment that does not reset itself.
    """

    def __init__(self, environment: Any, params: Any) -> None:
        self._environment, self._params = environment, params
        self._wrappers = _without_resets(environment) if _is_wrapped(environment) else None
        self._space = environment.observation_space(params)
        self.max_episode_steps = int(params.max_steps_in_episode)

    @property
    def zoo_adaptations(self) -> tuple[str, ...]:
        def is_changed(array: Any, space: Any) -> bool:
            spec = _observation_spec(array, space)
            nested = space is not self._space and _is_discrete(array, space)
            return nested or pixels.brightest(spec) != pixels.brightest(_unbounded(array))

        _, seen = jax.eval_shape(self._reset, jax.random.key(0))
        changed = any(jax.tree.leaves(_with_spaces(is_changed, seen, self._space)))
        in_use = {adaptations.WRAPPERS: self._wrappers is not None, adaptations.SPACES: changed}
        return tuple(name for name in in_use if in_use[name])

    def zoo_drop(self, names: Collection[str]) -> None:
        if adaptations.WRAPPERS in names:
            self._wrappers = None
        if not hasattr(self._space, "n"):
            self._space = None

    def zoo_return_of(self, state: State) -> jax.Array | None:
        """Returns that of the episode so far, if a `LogWrapper` keeps it."""
        return _logged_return(state)

    def observation_spec(self) -> Spec:
        """Is read off an observation, as a space's shape, type and bounds are not always kept."""
        _, first = jax.eval_shape(self.reset, jax.random.key(0))
        return _with_spaces(_observation_spec, first.observation, self._space)

    def action_spec(self) -> Spec:
        return _spec_of(self._environment.action_space(self._params))

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        state, observation = self._reset(key)
        return state, dm_env.restart(self._shown(observation))

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        if self._wrappers is None:
            result = _step_without_reset(self._environment, key, state, action, self._params)
        else:
            result = _step_wrappers(self._wrappers, key, state, action, self._params)
        observation, state, reward, terminated, truncated, _ = result
        return state, base.transition(reward, self._shown(observation), terminated, truncated)

    def _reset(self, key: jax.Array) -> tuple[State, Observation]:
        if self._wrappers is None:
            observation, state = self._environment.reset_env(key, self._params)
            return state, observation
        observation, own = _results(self._wrappers.reset(key, self._params), "reset", 2)
        return (own, jnp.bool(1)), observation

    def _shown(self, observation: Observation) -> Observation:
        return _with_spaces(_one_hot_if_discrete, observation, self._space)


def _step_wrappers(
    wrappers: Any, key: jax.Array, state: State, action: Any, params: Any
) -> tuple[Any, ...]:
    """A wrapper may reset by itself, and then keeps the last observation as `final_observation`.

    Others change the observation and forget that entry. So the state notes whether the two have
    been equal within the episode, as gymnax asks.
    """
    own, keeps_final = state
    result = wrappers.step(key, own, action, params)
    if isinstance(result, tuple) and len(result) == 5 and "terminated" in result[4]:
        *outcome, done, info = result  # As from gymnax's LegacyStepAPIWrapper.
        result = *outcome, done & info["terminated"], done, info
    observation, own, reward, terminated, truncated, info = _results(result, "step", 6)
    final = info.get("final_observation")
    if jax.tree.map(_form, final) == jax.tree.map(_form, observation):
        equal = jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, final, observation))).all()
        keeps_final &= equal | jnp.logical_or(terminated, truncated)
        observation = jax.tree.map(functools.partial(jnp.where, keeps_final), final, observation)
    return observation, (own, keeps_final), reward, terminated, truncated, info


def _logged_return(state: State) -> jax.Array | None:
    """Reads the innermost `LogWrapper`, which moves its sum to another field as an episode ends."""

    def is_log(node: Any) -> bool:
        return all(hasattr(node, x) for x in ("returned_episode_returns", "env_state"))

    if (log := next(filter(is_log, jax.tree.leaves(state, is_leaf=is_log)), None)) is None:
        return None
    inner = _logged_return(log.env_state)
    return log.episode_returns + log.returned_episode_returns if inner is None else inner


def _inner(environment: Any) -> dict[str, Any]:
    return {name: x for name, x in vars(environment).items() if hasattr(x, "step_env")}


def _overrides(environment: Any, method: str) -> bool:
    """gymnax's own environments add to `step_env` and `reset_env` only the resetting."""
    function = getattr(type(environment), method, None)
    return bool(function) and not function.__module__.startswith("gymnax.environments.")


def _is_wrapped(environment: Any) -> bool:
    """Says whether `step_env` and `reset_env` would pass over any code."""
    if _overrides(environment, "step") or _overrides(environment, "reset"):
        return True
    is_wrapper = not hasattr(type(environment), "step_env")
    return is_wrapper and any(map(_is_wrapped, _inner(environment).values()))


def _without_resets(environment: Any) -> Any:
    """Returns a copy of the wrappers, and leaves the user's as they are."""
    copy = object.__new__(type(environment))  # `copy.copy` would loop in their `__getattr__`.
    inner = {name: _without_resets(x) for name, x in _inner(environment).items()}
    vars(copy).update(vars(environment) | inner)
    if hasattr(type(environment), "step_env") and not _overrides(environment, "step"):
        vars(copy)["step"] = functools.partial(_step_without_reset, environment)
    return copy


def _step_without_reset(
    environment: Any, key: jax.Array, state: State, action: Any, params: Any = None
) -> tuple[Any, ...]:
    params = environment.default_params if params is None else params
    observation, state, reward, terminated, info = environment.step_env(key, state, action, params)
    truncated = environment.is_truncated(state, params)
    ends = {"terminated": terminated, "truncated": truncated, "final_observation": observation}
    return observation, state, reward, terminated, truncated, {**info, **ends}


def _results(result: Any, method: str, count: int) -> tuple[Any, ...]:
    if not (isinstance(result, tuple) and len(result) == count):
        raise BadEnvironmentError(
            f"The wrapper's {method} does not return {count} values, as that of gymnax 1.1 does. "
            "Take off any wrapper that changes the interface."
        )
    return result


def _form(array: Any) -> str:
    return f"{jnp.result_type(array)}{jnp.shape(array)}"


def _with_spaces(function: Callable[[Any, Any], Any], observation: Observation, space: Any) -> Any:
    """Maps `function(array, its space)` over an observation. A part may have None for a space."""

    def apply(path: Any, array: Any) -> Any:
        own = space
        for entry in path:
            parts = getattr(own, "spaces", ())
            parts = parts if isinstance(parts, Mapping) else dict(enumerate(parts))
            name = jax.tree_util.keystr((entry,), simple=True)
            own = next((part for key, part in parts.items() if str(key) == name), None)
        return function(array, own)

    return jax.tree.map_with_path(apply, observation)


def _is_discrete(array: Any, space: Any) -> bool:
    return hasattr(space, "n") and jnp.size(array) == 1


def _one_hot_if_discrete(array: Any, space: Any) -> Any:
    """The number of a discrete observation is a name, and no amount."""
    if _is_discrete(array, space):
        return jax.nn.one_hot(array, space.n, dtype=jnp.float32)
    return array


def _observation_spec(array: Any, space: Any) -> Spec:
    """Only an image of integers gets its bounds, by which it is scaled."""
    if array.ndim < 2 or array.dtype.kind not in "iu" or not hasattr(space, "high"):
        return _unbounded(array)
    limits = np.iinfo(array.dtype)
    low, high = np.min(np.array(space.low, float)), np.max(np.array(space.high, float))
    if not np.isfinite(high - low):
        return _unbounded(array)
    low, high = max(math.floor(low), limits.min), min(math.ceil(high), limits.max)
    return specs.BoundedArray(array.shape, array.dtype, low, high)


def _unbounded(array: Any) -> Spec:
    return specs.Array(array.shape, array.dtype)


def _spec_of(space: Any) -> Spec:
    if hasattr(space, "n"):
        return specs.DiscreteArray(int(space.n))
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return {name: _spec_of(part) for name, part in parts.items()}
    if parts is not None:
        return tuple(map(_spec_of, parts))
    return specs.BoundedArray(space.shape, space.dtype, np.array(space.low), np.array(space.high))

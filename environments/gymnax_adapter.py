"""Offers one of gymnax's environments as a pure one of ours."""

import dataclasses
import inspect
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..checks.names import explain_unknown
from ..formats import paths
from . import base
from .base import Observation, Spec, State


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
    """Calls `step_env`. gymnax's `step` would reset, and give the next episode's observation."""

    def __init__(self, environment: Any, params: Any) -> None:
        self._environment, self._params = environment, params
        self.max_episode_steps = int(params.max_steps_in_episode)
        self._num_states = getattr(environment.observation_space(params), "n", None)

    def observation_spec(self) -> Spec:
        """Is read off an observation. As in Gymnasium, a space's bounds are not always kept."""
        _, first = jax.eval_shape(self.reset, jax.random.key(0))
        return jax.tree.map(lambda leaf: specs.Array(leaf.shape, leaf.dtype), first.observation)

    def action_spec(self) -> Spec:
        return _spec_of(self._environment.action_space(self._params))

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        observation, state = self._environment.reset_env(key, self._params)
        return state, dm_env.restart(self._shown(observation))

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        result = self._environment.step_env(key, state, action, self._params)
        observation, state, reward, terminated, _ = result
        truncated = self._environment.is_truncated(state, self._params)
        return state, base.transition(reward, self._shown(observation), terminated, truncated)

    def _shown(self, observation: Observation) -> Observation:
        """A discrete observation becomes one-hot: its number is a name."""
        if self._num_states is None:
            return observation
        return jax.nn.one_hot(observation, self._num_states, dtype=jnp.float32)


def _spec_of(space: Any) -> Spec:
    if hasattr(space, "n"):
        return specs.DiscreteArray(int(space.n))
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return {name: _spec_of(part) for name, part in parts.items()}
    if parts is not None:
        return tuple(map(_spec_of, parts))
    return specs.BoundedArray(space.shape, space.dtype, np.array(space.low), np.array(space.high))

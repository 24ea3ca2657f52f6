"""Checks dm_env specs, and fits observations and actions to them."""

from collections.abc import Mapping

import jax
import numpy as np
from dm_env import specs

from ...networks.one_hot import OneHot
from ..base import Observation, Spec
from .action_spaces import ActionSpace, check_outputs

__all__ = ["check_action", "zeros"]


def is_discrete(action_spec: Spec) -> bool:
    """Says whether the actions are 0 to N - 1."""
    return bool(
        isinstance(action_spec, specs.BoundedArray)
        and action_spec.shape == ()
        and np.issubdtype(action_spec.dtype, np.integer)
        and action_spec.minimum == 0
    )


def num_actions(action_spec: Spec) -> int:
    """Returns N for discrete actions, and refuses any other."""
    if is_discrete(action_spec):
        return check_outputs(int(action_spec.maximum) + 1)
    try:
        ActionSpace.of(action_spec)
        way_out = "Use ppo or actor_critic, which take these."
    except ValueError:
        way_out = "ppo and actor_critic also take other actions, if they have finite bounds."
    raise ValueError(
        f"This agent needs discrete actions (a specs.DiscreteArray), not {action_spec!r}. {way_out}"
    )


def check_action(action: int, num_actions: int) -> None:
    if not 0 <= action < num_actions or action != int(action):
        raise ValueError(f"action must be from 0 to {num_actions - 1}, not {action!r}.")


def for_jax(obs_spec: Spec) -> Spec:
    """Returns the spec with plain dicts and JAX's dtypes. None means: ignore observations."""
    if obs_spec is None or isinstance(obs_spec, OneHot):
        return obs_spec
    if isinstance(obs_spec, Mapping):
        return {name: for_jax(inner) for name, inner in obs_spec.items()}
    if isinstance(obs_spec, (list, tuple)):
        return getattr(obs_spec, "_make", type(obs_spec))(map(for_jax, obs_spec))
    if not isinstance(obs_spec, specs.Array) or obs_spec.dtype.kind not in "biuf":
        raise ValueError(
            "An observation spec must be a numeric specs.Array, or a dict, list or tuple of "
            f"them, not {obs_spec!r}."
        )
    dtype = jax.dtypes.canonicalize_dtype(obs_spec.dtype)
    if isinstance(obs_spec, specs.DiscreteArray):
        return specs.DiscreteArray(obs_spec.num_values, dtype)
    if isinstance(obs_spec, specs.BoundedArray):
        bounds = [obs_spec.minimum, obs_spec.maximum]
        if dtype.kind in "iu":
            bounds = [bound.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) for bound in bounds]
        return specs.BoundedArray(obs_spec.shape, dtype, *bounds)
    return specs.Array(obs_spec.shape, dtype)


def zeros(obs_spec: Spec) -> Observation:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), obs_spec)


def write(arrays: Observation, observation: Observation) -> None:
    """Copies an observation into arrays made by `zeros`, after checking that it fits."""
    if isinstance(arrays, np.ndarray):
        observation = np.asarray(observation)
        if observation.shape != arrays.shape:
            raise ValueError(
                f"This agent takes observations of shape {arrays.shape}, not {observation.shape}."
            )
        arrays[...] = observation
    elif isinstance(arrays, dict):
        if not isinstance(observation, Mapping) or arrays.keys() - observation.keys():
            raise ValueError(f"This agent takes observations with the keys {list(arrays)}.")
        for name, inner in arrays.items():
            write(inner, observation[name])
    elif arrays is not None:
        if len(observation) != len(arrays):
            raise ValueError(f"This agent takes observations of {len(arrays)} parts.")
        for inner, part in zip(arrays, observation, strict=True):
            write(inner, part)

"""Checks dm_env specs, fits observations to them, and writes them as JSON."""

import collections
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from dm_env import specs

from ..networks._one_hot import OneHot
from ._action_space import ActionSpace


def is_discrete(action_spec: Any) -> bool:
    """Says whether the actions are 0 to N - 1."""
    return bool(
        isinstance(action_spec, specs.BoundedArray)
        and action_spec.shape == ()
        and np.issubdtype(action_spec.dtype, np.integer)
        and action_spec.minimum == 0
    )


def num_actions(action_spec: Any) -> int:
    """Returns N for discrete actions, and refuses any other."""
    if is_discrete(action_spec):
        return int(action_spec.maximum) + 1
    try:
        ActionSpace.of(action_spec)
        way_out = "Use ppo or actor_critic, which take these."
    except ValueError:
        way_out = "ppo and actor_critic also take other actions, if they have finite bounds."
    raise ValueError(
        f"This agent needs discrete actions (a specs.DiscreteArray), not {action_spec!r}. {way_out}"
    )


def for_jax(obs_spec: Any) -> Any:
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


def zeros(obs_spec: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), obs_spec)


def write(arrays: Any, observation: Any) -> None:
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


def to_json(obs_spec: Any) -> dict[str, Any] | None:
    if obs_spec is None:
        return None
    if isinstance(obs_spec, dict):
        return {"dict": [[name, to_json(inner)] for name, inner in obs_spec.items()]}
    if hasattr(obs_spec, "_fields"):
        return {"namedtuple": to_json(obs_spec._asdict())}
    if isinstance(obs_spec, (list, tuple)):
        return {type(obs_spec).__name__: [to_json(inner) for inner in obs_spec]}
    array = {"shape": list(obs_spec.shape), "dtype": obs_spec.dtype.name}
    if isinstance(obs_spec, specs.DiscreteArray):
        return {**array, "num_values": int(obs_spec.num_values)}
    if isinstance(obs_spec, specs.BoundedArray):
        # As text, because JSON has no infinity.
        bounds = obs_spec.minimum, obs_spec.maximum
        return {**array, "bounds": [bound.astype(float).astype(str).tolist() for bound in bounds]}
    return array


def from_json(description: Any) -> Any:
    match description:
        case None:
            return None
        case {"dict": entries}:
            return {name: from_json(inner) for name, inner in entries}
        case {"namedtuple": inner}:
            entries = from_json(inner)
            return collections.namedtuple("Observation", entries)(**entries)
        case {"list": entries}:
            return [from_json(inner) for inner in entries]
        case {"tuple": entries}:
            return tuple(from_json(inner) for inner in entries)
        case {"num_values": num_values, "dtype": dtype}:
            return specs.DiscreteArray(num_values, dtype)
        case {"bounds": bounds, "shape": shape, "dtype": dtype}:
            return specs.BoundedArray(shape, dtype, *(np.array(bound, float) for bound in bounds))
    return specs.Array(description["shape"], description["dtype"])

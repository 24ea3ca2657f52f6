"""What an environment in Python carries from one episode to the next, as arrays.

For bsuite's that is its random generators and its running totals. All else is a setting, or is set
by `reset`. Of a Gymnasium environment only the generators are kept.
"""

import json
import numbers
import random
from collections.abc import Iterator, Mapping
from typing import Any

import dm_env
import numpy as np

from .base import is_pure

_LEGACY_PARTS = ("keys", "position", "has_normal", "normal")
_DEEPEST, _LIBRARIES = 6, ("bsuite", "bsuite_zoo", "gymnasium")
_GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)


def snapshot(environment: dm_env.Environment) -> dict[str, np.ndarray]:
    arrays = {}
    for path, owner, name in _attributes(environment):
        value = getattr(owner, name)
        if isinstance(value, np.random.RandomState):
            parts = zip(_LEGACY_PARTS, tuple(value.get_state())[1:], strict=True)
            arrays.update({f"{path}/{part}": np.asarray(content) for part, content in parts})
        elif isinstance(value, np.random.Generator):
            arrays[path] = np.asarray(
                json.dumps(value.bit_generator.state, default=np.ndarray.tolist)
            )
        elif isinstance(value, random.Random):
            arrays[path] = np.asarray(json.dumps(value.getstate()))
        elif isinstance(value, numbers.Real):
            arrays[path] = np.asarray(value)
    return arrays


def restore(environment: dm_env.Environment, arrays: Mapping[str, np.ndarray]) -> None:
    for path, owner, name in _attributes(environment):
        value = getattr(owner, name)
        if isinstance(value, np.random.RandomState):
            if isinstance(owner, dm_env.Environment) or f"{path}/keys" in arrays:
                keys, position, has_normal, normal = (arrays[f"{path}/{x}"] for x in _LEGACY_PARTS)
                value.set_state(("MT19937", keys, int(position), int(has_normal), float(normal)))
        elif path not in arrays:
            continue
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = json.loads(arrays[path].item())
        elif isinstance(value, random.Random):
            version, words, normal = json.loads(arrays[path].item())
            value.setstate((version, tuple(words), normal))
        elif not np.array_equal(arrays[path], value):
            setattr(owner, name, arrays[path].item())


def generators(environment: dm_env.Environment) -> Iterator[tuple[str, Any]]:
    found = ((path, getattr(owner, name)) for path, owner, name in _attributes(environment))
    return ((path, value) for path, value in found if isinstance(value, _GENERATORS))


def _is_dm_env(value: Any) -> bool:
    """It need not inherit from `dm_env.Environment`."""
    return hasattr(value, "observation_spec") and hasattr(value, "__dict__") and not is_pure(value)


def _is_helper(value: Any, owner: Any) -> bool:
    """Says whether a user's environment holds an object of their own, which may have generators."""
    theirs, own = (type(x).__module__.partition(".")[0] for x in (value, owner))
    return theirs == own and own not in _LIBRARIES and hasattr(value, "__dict__")


def _attributes(environment: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yields (path, owner, name) for the attributes of an environment and of those it wraps."""
    ours = _is_dm_env(environment)
    for name, value in getattr(environment, "__dict__", {}).items():
        wrapped_by_gymnasium = name in ("_environment", "env") and hasattr(value, "unwrapped")
        if (
            (ours and _is_dm_env(value))
            or wrapped_by_gymnasium
            or (_is_helper(value, environment) and prefix.count("/") < _DEEPEST)
        ):
            yield from _attributes(value, f"{prefix}{name}/")
        elif ours or (isinstance(value, _GENERATORS) and type(value) is not random.SystemRandom):
            yield prefix + name, environment, name

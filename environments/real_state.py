"""What one of bsuite's own environments carries from one episode to the next, as arrays.

That is its random generators and its running totals. All else is a setting, or is set by `reset`.
"""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import dm_env
import numpy as np

_GENERATOR = ("keys", "position", "has_normal", "normal")


def snapshot(environment: dm_env.Environment) -> dict[str, np.ndarray]:
    arrays = {}
    for path, owner, name in _attributes(environment):
        value = getattr(owner, name)
        if isinstance(value, np.random.RandomState):
            parts = zip(_GENERATOR, tuple(value.get_state())[1:], strict=True)
            arrays.update({f"{path}/{part}": np.asarray(content) for part, content in parts})
        elif isinstance(value, numbers.Real):
            arrays[path] = np.asarray(value)
    return arrays


def restore(environment: dm_env.Environment, arrays: Mapping[str, np.ndarray]) -> None:
    for path, owner, name in _attributes(environment):
        value = getattr(owner, name)
        if isinstance(value, np.random.RandomState):
            keys, position, has_normal, normal = (arrays[f"{path}/{part}"] for part in _GENERATOR)
            value.set_state(("MT19937", keys, int(position), int(has_normal), float(normal)))
        elif path in arrays and not np.array_equal(arrays[path], value):
            setattr(owner, name, arrays[path].item())


def _attributes(environment: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yields (path, owner, name) for the attributes of an environment and of those it wraps."""
    for name, value in vars(environment).items():
        if isinstance(value, dm_env.Environment):
            yield from _attributes(value, f"{prefix}{name}/")
        else:
            yield prefix + name, environment, name

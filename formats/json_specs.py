"""dm_env specs, and dicts, lists and tuples of them, as JSON."""

import collections
from typing import Any

import numpy as np
from dm_env import specs

from ..checks.pixels import FloatPixels


def dump(spec: Any) -> dict[str, Any] | None:
    if spec is None:
        return None
    if isinstance(spec, dict):
        return {"dict": [[name, dump(inner)] for name, inner in spec.items()]}
    if hasattr(spec, "_fields"):
        return {"namedtuple": dump(spec._asdict())}
    if isinstance(spec, (list, tuple)):
        return {type(spec).__name__: [dump(inner) for inner in spec]}
    array = {"shape": list(spec.shape), "dtype": spec.dtype.name}
    if isinstance(spec, FloatPixels):
        return {**array, "brightest": spec.brightest}
    if isinstance(spec, specs.DiscreteArray):
        return {**array, "num_values": int(spec.num_values)}
    if isinstance(spec, specs.BoundedArray):
        # As text, because JSON has no infinity.
        bounds = spec.minimum, spec.maximum
        return {**array, "bounds": [bound.astype(float).astype(str).tolist() for bound in bounds]}
    return array


def load(description: Any) -> Any:
    match description:
        case None:
            return None
        case {"dict": entries}:
            return {name: load(inner) for name, inner in entries}
        case {"namedtuple": inner}:
            entries = load(inner)
            return collections.namedtuple("Observation", entries)(**entries)
        case {"list": entries}:
            return [load(inner) for inner in entries]
        case {"tuple": entries}:
            return tuple(load(inner) for inner in entries)
        case {"brightest": brightest, "shape": shape}:
            return FloatPixels(shape, brightest)
        case {"num_values": num_values, "dtype": dtype}:
            return specs.DiscreteArray(num_values, dtype)
        case {"bounds": bounds, "shape": shape, "dtype": dtype}:
            return specs.BoundedArray(shape, dtype, *(np.array(bound, float) for bound in bounds))
    return specs.Array(description["shape"], description["dtype"])

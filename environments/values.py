"""Copies the values that an environment gives, and refuses those that do not fit their spec."""

import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from dm_env import specs

# Agents compute in float32 and int32, and a loss squares its errors.
LARGEST_FLOAT, _LARGEST_INTEGER = 1e18, 2**31 - 1
_MAX_ENTRIES = 10**8
_ROUNDING = 1e-6

Copier = Callable[[Any], Any]


class BadEnvironmentError(ValueError):
    """The fault is the environment's, and the message says all that a traceback would."""


def copier(spec: Any, field: str, narrow: bool = True) -> Copier:
    """Returns a function that checks a value, and gives one that the environment cannot change.

    With `narrow`, the value must also suit an agent that computes in 32 bits.
    """
    if isinstance(spec, Mapping):
        return _of_dict(spec, field, narrow)
    if isinstance(spec, (list, tuple)):
        return _of_sequence(spec, field, narrow)
    if isinstance(spec, specs.Array) and spec.dtype.kind in "biuf":
        return _of_array(spec, field, narrow)
    # Only an agent that runs in Python, or ignores observations, can take these.
    return lambda value: value.copy() if isinstance(value, np.ndarray) else value


def number(value: Any, field: str, low: float, high: float) -> float:
    """Takes one number in any form, such as an array of shape (1,)."""
    if type(value) is not float:
        array = _numeric(value)
        if array is None or array.size != 1:
            raise _misfit(field, _brief(value), "one number")
        value = float(array.item())
    if not low <= value <= high:
        raise _misfit(field, repr(value), f"a finite number from {low:.5g} to {high:.5g}")
    return value


def check_size(size: int, field: str) -> None:
    if size > _MAX_ENTRIES:
        raise MemoryError(f"The {field} has {size:,} entries, and the limit is {_MAX_ENTRIES:,}.")


def rounded(low: Any, high: Any) -> tuple[Any, Any]:
    """Widens bounds by as much as rounding could carry a value past them."""
    return low - _ROUNDING * np.maximum(abs(low), 1), high + _ROUNDING * np.maximum(abs(high), 1)


def tolerated_bounds(spec: specs.Array) -> tuple[Any, ...]:
    """Returns the bounds that `copier` holds an array to, in a type that JAX can compare."""
    low, high = _bounds(spec, "observation", narrow=True)
    if spec.dtype.kind == "f":
        return tuple(np.asarray(bound, np.float32) for bound in rounded(low, high))
    whole = np.iinfo(spec.dtype if spec.dtype.itemsize < 8 else f"{spec.dtype.kind}4")
    return tuple(np.clip(x, whole.min, whole.max).astype(whole.dtype) for x in (low, high))


def _of_dict(spec: Mapping[Any, Any], field: str, narrow: bool) -> Copier:
    parts = {key: copier(inner, f"{field}[{key!r}]", narrow) for key, inner in spec.items()}

    def copy(value: Any) -> dict[Any, Any]:
        if not isinstance(value, Mapping) or parts.keys() - value.keys():
            raise _misfit(field, _brief(value), f"a dict with the keys {list(parts)}")
        return {**value, **{key: part(value[key]) for key, part in parts.items()}}

    return copy


def _of_sequence(spec: Any, field: str, narrow: bool) -> Copier:
    parts = [copier(inner, f"{field}[{place}]", narrow) for place, inner in enumerate(spec)]
    make = getattr(spec, "_make", type(spec))

    def copy(value: Any) -> Any:
        ordered = isinstance(value, (list, tuple)) or np.ndim(value) > 0
        if not ordered or len(value) != len(parts):
            raise _misfit(field, _brief(value), f"a sequence of {len(parts)} parts")
        return make(part(one) for part, one in zip(parts, value, strict=True))

    return copy


def _of_array(spec: specs.Array, field: str, narrow: bool) -> Copier:
    shape, size, whole = spec.shape, math.prod(spec.shape), spec.dtype.kind != "f"
    check_size(size, field)
    low, high = _bounds(spec, field, narrow)
    least, most = low, high
    if not whole:
        least, most = (np.asarray(x, np.float32 if narrow else float) for x in rounded(low, high))

    dtype, narrowest = (
        spec.dtype,
        (least.max(initial=-np.inf).item(), most.min(initial=np.inf).item()),
    )

    def copy(value: Any) -> Any:
        # The usual case, in a fifth of the time. `argmin` and `argmax` both find any NaN.
        if type(value) is np.ndarray and size and value.shape == shape and value.dtype == dtype:
            array = value.copy()
            if (
                array.item(array.argmin()) >= narrowest[0]
                and array.item(array.argmax()) <= narrowest[1]
            ):
                return array
        return copy_with_care(value)

    def copy_with_care(value: Any) -> Any:
        if (array := _numeric(value)) is None:
            raise _misfit(field, _brief(value), f"numbers of shape {shape}")
        if array.shape != shape:
            if array.squeeze().shape != tuple(length for length in shape if length != 1):
                raise _misfit(field, f"of shape {array.shape}", f"of shape {shape}")
            array = array.reshape(shape)
        fits = (array >= least) & (array <= most)  # NaN is neither.
        if whole and array.dtype.kind == "f":
            fits &= array == np.floor(array)
        if np.count_nonzero(fits) != size:
            place = np.unravel_index(np.argmin(fits), shape)
            entry = field + (str([*map(int, place)]) if shape else "")
            ends = " to ".join(f"{np.broadcast_to(x, shape)[place]:.10g}" for x in (low, high))
            kind = "whole" if whole else "finite"
            raise _misfit(entry, str(array[place]), f"a {kind} number from {ends}")
        return array

    return copy


def _bounds(spec: specs.Array, field: str, narrow: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the spec's bounds, narrowed to what its type and an agent can hold."""
    low: Any
    high: Any
    if spec.dtype.kind == "f":
        high = min(LARGEST_FLOAT if narrow else 1e300, float(np.finfo(spec.dtype).max))
        low = -high
    elif spec.dtype.kind == "b":
        low, high = 0, 1
    else:
        limits = np.iinfo(spec.dtype)
        most = _LARGEST_INTEGER if spec.dtype.kind == "i" else 2 * _LARGEST_INTEGER + 1
        most = most if narrow else limits.max
        low, high = max(limits.min, -most - 1), min(limits.max, most)
    if isinstance(spec, specs.BoundedArray):
        low, high = (
            np.maximum(spec.minimum, low, dtype=float),
            np.minimum(spec.maximum, high, dtype=float),
        )
        if not np.all(low <= high):
            raise BadEnvironmentError(
                f"No {field} can lie within the bounds of {spec!r}"
                + ", and suit an agent that computes in 32 bits. Shift or scale it" * narrow
                + "."
            )
    return np.asarray(low, float), np.asarray(high, float)


def _numeric(value: Any) -> np.ndarray | None:
    """Returns a new array of real numbers, or None if the value is something else."""
    try:
        array = np.array(value)
        if array.dtype.kind in "OV" and value is not None:  # Such as a Fraction, or bfloat16.
            array = array.astype(float)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _brief(value: Any) -> str:
    return " ".join(reprlib.repr(value.tolist() if hasattr(value, "tolist") else value).split())


def _misfit(field: str, found: str, expected: str) -> BadEnvironmentError:
    return BadEnvironmentError(f"{field} is {found}, but must be {expected}")

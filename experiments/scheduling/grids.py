"""Settings by name, and grids of them: an agent's or an environment's."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

MAX_RUNS = 100_000


def axes(
    grid: Mapping[str, Iterable[Any]] | None, fixed: Mapping[str, Any]
) -> dict[str, list[Any]]:
    return {name: _axis(name, values, fixed) for name, values in (grid or {}).items()}


def points(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def recordable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns them with Python's numbers for NumPy's. Refuses any that a record could not hold."""
    for key, value in settings.items():
        if " at 0x" in repr(value):
            raise ValueError(
                f"{key} cannot be recorded, as it has no stable text: {value!r}. Pass numbers "
                "or names, and build such objects inside the factory."
            )
    return {key: x.item() if isinstance(x, np.generic) else x for key, x in settings.items()}


def _axis(name: str, values: Any, fixed: Mapping[str, Any]) -> list[Any]:
    if name in fixed:
        raise ValueError(f"{name} is both set to one value and in the grid.")
    several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (axis := list(itertools.islice(values, MAX_RUNS + 1)) if several else []):
        raise ValueError(f"The grid needs a list of values for {name}, not {values!r}.")
    return axis

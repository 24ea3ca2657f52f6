"""Which observations are pixels, and how bright those can be."""

from typing import Any

import numpy as np
from dm_env import specs


class FloatPixels(specs.Array):
    """Integer pixels that a perturbation has turned into floats, on the same scale."""

    __slots__ = ("brightest",)

    def __init__(self, shape: tuple[int, ...], brightest: float) -> None:
        super().__init__(shape, np.float32)
        self.brightest = brightest

    def __reduce__(self) -> tuple[Any, ...]:
        return FloatPixels, (self.shape, self.brightest)


def brightest(spec: Any) -> float:
    """Returns the largest size of an entry in an image of integers, by its bounds, or else 1.

    Without bounds, only bytes are known to be pixels. The limits of 32 bits count as no bounds.
    """
    if isinstance(spec, FloatPixels):
        return spec.brightest
    if len(spec.shape) < 2 or np.dtype(spec.dtype).kind not in "iu":
        return 1.0
    if not hasattr(spec, "maximum"):
        return 255.0 if spec.dtype == np.uint8 else 1.0
    largest = max(np.abs(x, dtype=float).max(initial=1) for x in (spec.minimum, spec.maximum))
    return float(largest) if largest < 2**31 - 1 else 1.0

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
    """Returns the largest value of an image of integers, by its bounds or its type, or else 1."""
    if isinstance(spec, FloatPixels):
        return spec.brightest
    if len(spec.shape) < 2 or np.dtype(spec.dtype).kind not in "iu":
        return 1.0
    largest = float(np.max(getattr(spec, "maximum", 255 if spec.dtype == np.uint8 else 1)))
    return largest if 1 < largest < 2**16 else 1.0

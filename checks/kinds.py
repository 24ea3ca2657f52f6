"""The ranges that hyperparameters and other arguments may lie in."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Kind(NamedTuple):
    """A range of values."""

    expected: str  # Completes "x must be ...".
    convert: Callable[[Any], Any]
    allows: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> Any:
        """Returns the value as a plain Python object, or raises a ValueError."""
        try:
            plain = self.convert(value)
            # Python would take "0.1" and True for numbers.
            same_sort = not isinstance(value, (str, bool)) or isinstance(plain, (str, bool))
            if same_sort and self.allows(plain):
                return plain
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"{name} must be {self.expected}, not {value!r}.")


def _whole(value: Any) -> int:
    """Accepts 1e4 as well as 10000."""
    return int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)


def _sizes(value: Any) -> tuple[int, ...]:
    return tuple(_whole(size) for size in np.atleast_1d(value).tolist())


def _flag(value: Any) -> bool:
    return bool(value) if value in (False, True) else value


def choice(*names: str) -> Kind:
    return Kind(f"{', '.join(names[:-1])} or {names[-1]}", str, lambda name: name in names)


def whole(least: int, most: int) -> Kind:
    return Kind(f"a whole number from {least} to {most:,}", _whole, lambda n: least <= n <= most)


FLAG = Kind("true or false", _flag, lambda x: isinstance(x, bool))
TEXT = Kind("text", lambda x: x, lambda x: isinstance(x, str))
NUMBER = Kind("a finite number", float, math.isfinite)
FRACTION = Kind("a number from 0 to 1", float, lambda x: 0 <= x <= 1)
PROBABILITY = Kind("a number above 0 and at most 1", float, lambda x: 0 < x <= 1)
POSITIVE = Kind("a number above 0", float, lambda x: 0 < x < math.inf)
NON_NEGATIVE = Kind("a number from 0 up", float, lambda x: 0 <= x < math.inf)
WHOLE = Kind("a whole number", _whole, lambda n: True)
COUNT = Kind("a whole number from 1 to 2**31 - 1", _whole, lambda n: 1 <= n < 2**31)
SIZE = Kind("a whole number from 0 to 2**31 - 1", _whole, lambda n: 0 <= n < 2**31)
LAYERS = Kind("layer widths such as 64,64", _sizes, lambda x: min(x) >= 1)
SEED = Kind("a whole number from 0 to 2**32 - 1", _whole, lambda n: 0 <= n < 2**32)

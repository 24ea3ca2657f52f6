"""TEMPORARY"""

from .saving import arrays_of as of_agent  # noqa: F401
from .saving import filled, named  # noqa: F401
from .saving import set_arrays as into_agent  # noqa: F401

"""Has moved to `checking`."""

from .checking import BadEnvironmentError  # noqa: F401

"""Has moved to `base`."""

from .base import Complete, static  # noqa: F401

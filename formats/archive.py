"""Has moved to `versions`."""

from .versions import Arrays, under  # noqa: F401

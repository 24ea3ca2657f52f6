"""Temporary."""

from .scores import objective as by_seed  # noqa: F401

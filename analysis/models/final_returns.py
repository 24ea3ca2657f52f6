"""Temporary."""

from ..intervals import of_difference as difference  # noqa: F401

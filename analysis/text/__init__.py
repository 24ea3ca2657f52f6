"""Temporary."""

from .. import wording  # noqa: F401

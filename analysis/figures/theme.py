"""Temporary."""

from ..plots.canvas import as_files as for_print  # noqa: F401

"""Has moved to `log_reader`."""

from .log_reader import DIAGNOSTICS, EVALUATIONS, Table  # noqa: F401

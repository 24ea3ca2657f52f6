"""TEMPORARY"""

from .dm_env_backend import NotRepeatableError  # noqa: F401

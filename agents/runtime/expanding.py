"""TEMPORARY"""

from .saving import expanded  # noqa: F401

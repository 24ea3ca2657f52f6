"""Temporary."""

from .. import suite

rules = suite

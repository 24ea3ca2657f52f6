"""Fast, readable JAX agents for bsuite and for your own environments."""

from importlib import metadata

__version__ = metadata.version("bsuite-zoo")

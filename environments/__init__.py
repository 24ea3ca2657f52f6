"""bsuite's environments: the real ones, seeded, and their JAX twins (which are private)."""

from ._suite import load

__all__ = ["load"]

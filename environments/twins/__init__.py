"""bsuite's environments and the extra ones, as pure JAX functions."""

"""Checks of the names and values that users give, with errors that name the way out. No JAX."""

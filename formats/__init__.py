"""Each stored format's reader, writer and version, and the one atomic write. No JAX."""

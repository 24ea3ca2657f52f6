"""The NumPyro models and their sampler."""

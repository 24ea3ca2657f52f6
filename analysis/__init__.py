"""Reading logs, scoring them, and comparing agents. Only the Bayesian parts import JAX."""

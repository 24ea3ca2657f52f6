"""The two loops that train an agent, compiled and in Python, and batches of the first."""

"""One agent for every kind of task. `algorithm.py` is the place to start reading."""

from .algorithm import Algorithm, GeneralistV2, TrainingState, default_agent

__all__ = ["Algorithm", "GeneralistV2", "TrainingState", "default_agent"]

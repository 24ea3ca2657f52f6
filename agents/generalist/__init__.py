"""One agent for every kind of task. `algorithm.py` is the place to start reading."""

from .algorithm import Algorithm, Generalist, TrainingState, default_agent

__all__ = ["Algorithm", "Generalist", "TrainingState", "default_agent"]

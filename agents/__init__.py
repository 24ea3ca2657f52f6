"""The agents. Each module has a class with bsuite's arguments, and a `default_agent`."""

from ._algorithm_agent import AlgorithmAgent
from ._saving import load

__all__ = ["AlgorithmAgent", "load"]

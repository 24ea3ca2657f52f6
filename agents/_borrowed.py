"""An agent's algorithm and state, copied for use inside another algorithm."""

from typing import Any, NamedTuple

from . import _calls, _driver
from ._algorithm_agent import is_pure
from .base import AgentState


class Borrowed(NamedTuple):
    algorithm: Any
    state: AgentState

    @classmethod
    def of(cls, agent: Any, num_actions: int) -> "Borrowed":
        algorithm = algorithm_of(agent, num_actions)
        return cls(algorithm, _calls.copy_state(agent._catch_up()))


def algorithm_of(agent: Any, num_actions: int) -> Any:
    if not is_pure(agent):
        raise ValueError(f"Expected an agent that is built on a base.Algorithm, not {agent!r}.")
    name = type(agent).__name__
    if _driver.is_privileged(agent._algorithm):
        raise ValueError(f"{name} plans, so it cannot act inside another agent.")
    if agent._space or agent._num_actions != num_actions:
        actions = agent._space.spec() if agent._space else f"{agent._num_actions} actions"
        raise ValueError(f"The {name} has {actions}, not {num_actions}.")
    return _driver.as_pytree(agent._algorithm)

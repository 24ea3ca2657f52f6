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
        """Takes what the agent needs to act, and so not its buffer."""
        if not is_pure(agent):
            raise ValueError(f"Expected an agent that is built on a base.Algorithm, not {agent!r}.")
        if _driver.is_privileged(agent._algorithm):
            raise ValueError(
                f"{type(agent).__name__} plans, so it cannot act inside another agent."
            )
        if agent._num_actions != num_actions:
            raise ValueError(
                f"The {type(agent).__name__} has {agent._num_actions} actions, not {num_actions}."
            )
        state = AgentState(agent.state, _calls.copy_actor(agent._catch_up()))
        return cls(_driver.as_pytree(agent._algorithm), state)

"""The Python side of an algorithm that plans in a simulator, from the environment's true state.

Such an algorithm sets `_privileged` and has `plan(state, key, timestep, simulator, greedy=False)`,
which the backends call in place of `act`. Its `act` is the policy that it has without planning.
"""

from collections.abc import Callable
from typing import Any

import dm_env
import jax

from ..environments import _simulator
from . import _calls, base
from ._attached import AttachedAgent


class PrivilegedAgent(AttachedAgent):
    """Reads the state of the environment that it is attached to."""

    _follow: Callable[[], _simulator.Simulator] | None = None

    def attach(self, environment: dm_env.Environment) -> None:
        self._follow = self._follower(environment)

    def select_action(self, timestep: dm_env.TimeStep) -> base.Action:
        if self._follow is None:
            raise ValueError(
                f"{type(self).__name__} plans from the true state of its environment. Call "
                "agent.attach(environment) first, or use bsuite_zoo's experiment.run."
            )
        self._catch_up()
        self._mailbox.put_timestep(timestep)
        try:
            return int(self._advance(_calls.plan, self._mailbox.message, self._follow()))
        finally:
            self._mailbox.clear()

    def _greedy_policy(self, environment: dm_env.Environment) -> Callable[..., Any]:
        follow = self._follower(environment)
        return lambda *arguments: _calls.act_greedily(*arguments, follow())

    def _follower(self, environment: dm_env.Environment) -> Callable[[], _simulator.Simulator]:
        if (follow := _simulator.follower(environment)) is None:
            raise ValueError(
                f"{type(self).__name__} plans in a twin of its environment, and this "
                f"{type(environment).__name__} has none. Use one from "
                "bsuite_zoo.environments.load, or the agent muzero, which learns its own model."
            )
        specs = environment.observation_spec(), environment.action_spec()
        self._check_fit(*specs, name="This environment")
        return follow

    def _actor(self) -> Any:
        return jax.device_get(_calls.copy_actor(self._catch_up()))

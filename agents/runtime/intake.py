"""Checks the timesteps that an agent gets in a loop that is not ours, such as bsuite's.

By the time of `update`, the environment may have written over the observation that was acted on, or
changed the action in place. So each is remembered as it was.
"""

import copy
import warnings
from typing import Any

import dm_env
import jax
import numpy as np

from ...environments.checking import CheckedTimeStep, Checker
from ..base import Observation, Spec

_MOST_KEPT = 256  # One for each environment, should several take turns.


class Intake:
    def __init__(self, obs_spec: Spec) -> None:
        self._obs_spec, self._checker = obs_spec, Checker(obs_spec)
        # Each original is kept beside its copy, so that nothing else can get its address.
        self._observations: dict[Any, tuple[Observation, Observation]] = {}
        self._action: tuple[Any, Any] = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Intake, (self._obs_spec,)

    def to_act_on(self, timestep: Any) -> CheckedTimeStep:
        if type(timestep) is CheckedTimeStep:
            return timestep
        starts = getattr(timestep, "step_type", None) is dm_env.StepType.FIRST
        checked = self._checker.first(timestep) if starts else self._checker.check(timestep)
        return self._kept(timestep, checked)

    def to_learn_from(self, old: Any, new: Any) -> tuple[CheckedTimeStep, CheckedTimeStep]:
        if type(old) is not CheckedTimeStep:
            if hasattr(old, "step_type") and (kept := self._observations.pop(_place(old), None)):
                old = dm_env.TimeStep(old.step_type, old.reward, old.discount, kept[1])
            old = self._checker.check(old)
        if type(new) is not CheckedTimeStep:
            self._checker.count_step()
            new = self._kept(new, self._checker.check(new, is_outcome=True))
        return old, new

    def keep_action(self, action: Any) -> None:
        self._action = action, copy.deepcopy(action)

    def as_chosen(self, action: Any) -> Any:
        original, chosen = self._action
        if action is not original or jax.tree.all(jax.tree.map(np.array_equal, action, chosen)):
            return action
        warnings.warn(
            "An action was changed in place after the agent chose it, and is learned as it was "
            "chosen. To teach another action, pass a new array to update.",
            stacklevel=1,
        )
        return chosen

    def _kept(self, given: Any, checked: CheckedTimeStep) -> CheckedTimeStep:
        if not checked.last():
            self._observations[_place(given)] = given.observation, checked.observation
            if len(self._observations) > _MOST_KEPT:
                del self._observations[next(iter(self._observations))]
        return checked


def _place(timestep: Any) -> Any:
    """Is the same for two views of one array, such as a loop makes with `ravel`."""
    seen, first = timestep.observation, bool(timestep.step_type == dm_env.StepType.FIRST)
    return first, (seen.ctypes.data, seen.shape) if isinstance(seen, np.ndarray) else id(seen)

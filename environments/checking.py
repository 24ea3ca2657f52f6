"""The one check that every timestep from outside passes, before an agent or a log sees it."""

import copy
import reprlib
import warnings
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import StepType

from ..formats.log_rows import Budget
from . import limits, masks, values
from .values import LARGEST_FLOAT, BadEnvironmentError

_STEP_TYPES, _LATER = tuple(StepType), (StepType.MID, StepType.LAST)


class CheckedTimeStep(dm_env.TimeStep):
    """Fits its spec, and shares no data with the environment. Its reward is a float."""

    __slots__ = ()

    def _replace(self, **changes: Any) -> Any:
        return dm_env.TimeStep(*self)._replace(**changes)


class Checker:
    """Checks the timesteps of one environment, and counts them so that an error can say when.

    An observation that fits only the `tolerated` spec gets a warning in place of an error.
    """

    def __init__(
        self, obs_spec: Any, tolerated: Any = None, reward_spec: Any = None, narrow: bool = True
    ) -> None:
        self._copy = values.copier(obs_spec, "observation", narrow)
        self._tolerant_copy = tolerated and values.copier(tolerated, "observation", narrow)
        self._rewards = reward_bounds(reward_spec)
        self.episodes = self.steps = self.length = 0

    def first(self, timestep: Any) -> CheckedTimeStep:
        """Takes what `reset` returned."""
        self.episodes, self.length = self.episodes + 1, 0
        return self.check(timestep, (StepType.FIRST,))

    def later(self, timestep: Any) -> CheckedTimeStep:
        """Takes what `step` returned within an episode."""
        self.count_step()
        if type(timestep) is dm_env.TimeStep:  # The usual case is spared the general one's calls.
            step_type, reward, discount, observation = timestep
            plain = type(reward) is type(discount) is float and type(step_type) is StepType
            low, high = self._rewards
            if plain and step_type in _LATER and low <= reward <= high and 0 <= discount <= 1:
                try:
                    return CheckedTimeStep(step_type, reward, discount, self._copy(observation))
                except BadEnvironmentError:
                    pass  # It is worded below.
        return self.check(timestep, _LATER, is_outcome=True)

    def count_step(self) -> None:
        self.steps, self.length = self.steps + 1, self.length + 1

    def check(
        self, timestep: Any, expected: tuple[StepType, ...] = _STEP_TYPES, is_outcome: bool = False
    ) -> CheckedTimeStep:
        """Only the outcome of an action must have a reward, and only a last one a discount."""
        try:
            step_type = _step_type(timestep, expected)
            reward, discount = timestep.reward, timestep.discount
            rewarded = is_outcome and step_type is not StepType.FIRST
            if rewarded or reward is not None:
                reward = values.number(reward, "reward", *self._rewards)
            if (rewarded and step_type is StepType.LAST) or discount is not None:
                discount = values.number(discount, "discount", 0, 1)
            observation = self._observation(timestep.observation)
        except BadEnvironmentError as misfit:
            raise self.error(f"{misfit}.") from None
        return CheckedTimeStep(step_type, reward, discount, observation)

    def error(self, problem: str) -> BadEnvironmentError:
        when = f"step {self.length} of episode" if self.length else "the start of episode"
        within = f" ({when} {self.episodes})" if self.episodes else ""
        return BadEnvironmentError(f"At step {self.steps}{within}, the environment's {problem}")

    def _observation(self, observation: Any) -> Any:
        try:
            return self._copy(observation)
        except BadEnvironmentError as misfit:
            if not (self._tolerant_copy and _fits(self._tolerant_copy, observation)):
                raise
            warnings.warn(str(self.error(f"{misfit}. It is used as it is.")), stacklevel=1)
            self._copy = self._tolerant_copy
            return self._copy(observation)


def reward_bounds(reward_spec: Any) -> tuple[float, ...]:
    low = max(np.min(getattr(reward_spec, "minimum", -np.inf)).item(), -LARGEST_FLOAT)
    high = min(np.max(getattr(reward_spec, "maximum", np.inf)).item(), LARGEST_FLOAT)
    return tuple(map(float, values.rounded(low, high)))


def own_return(environment: Any, of_rewards: Any = None) -> Any:
    """Returns that of the episode so far if a wrapper keeps it, or else `of_rewards`."""
    own = getattr(environment, "zoo_own_return", None)
    return of_rewards if own is None else own


def _fits(copier: values.Copier, value: Any) -> bool:
    try:
        copier(value)
    except BadEnvironmentError:
        return False
    return True


def _step_type(timestep: Any, expected: tuple[StepType, ...]) -> StepType:
    if not hasattr(timestep, "step_type"):
        raise BadEnvironmentError(
            f"result is {reprlib.repr(timestep)}, but must be a dm_env.TimeStep"
        )
    found = timestep.step_type
    if type(found) is not StepType:
        found = StepType(round(values.number(found, "step_type", 0, 2)))
    if found not in expected:
        names = " or ".join(step_type.name for step_type in expected)
        raise BadEnvironmentError(f"step_type is {found.name}, but must be {names}")
    return found


class CheckedEnvironment:
    """Stands between one of our loops and an environment, whose episodes it holds to a `Limit`.

    An agent that runs in Python may rely on the environment's own types. With `as_given`, it gets
    copies in those types, and no limit of 32 bits applies.
    """

    def __init__(
        self,
        environment: Any,
        max_episode_steps: int | None = None,
        as_given: bool = False,
        budget: Budget | None = None,
    ) -> None:
        _refuse_others(environment)
        self.limit = limits.Limit.of(environment, max_episode_steps, budget)
        self._environment, self._as_given = environment, as_given
        obs_spec, reward_spec, self._action_spec = (
            spec_of(environment, f"{name}_spec") for name in ("observation", "reward", "action")
        )
        self.checker = Checker(obs_spec, reward_spec=reward_spec, narrow=not as_given)
        self._observation: Any = None

    def reset(self) -> dm_env.TimeStep:
        given = self._environment.reset()
        return self._hand_over(given, self.checker.first(given))

    def step(self, action: Any) -> dm_env.TimeStep:
        masks.check_obeyed(self._observation, action, self._action_spec)
        if isinstance(action, (np.ndarray, dict, list, tuple)):
            action = copy.deepcopy(action)  # The environment may clip or scale it in place.
        given = self._environment.step(action)
        checked = self.checker.later(given)
        if self.checker.length >= self.limit.steps and not checked.last():
            if self.limit.outcome == "fail":
                raise self.checker.error(limits.ENDLESS)
            self.limit.announce()
            discount = 1.0 if checked.discount is None else checked.discount
            checked = CheckedTimeStep(StepType.LAST, checked.reward, discount, checked.observation)
        return self._hand_over(given, checked)

    def _hand_over(self, given: Any, checked: CheckedTimeStep) -> dm_env.TimeStep:
        self._observation = checked.observation
        if not self._as_given:
            return checked
        own = tree.map_structure(_copy_if_array, given.observation)
        fields = checked._asdict() | {"observation": own}
        return given._replace(**fields) if hasattr(given, "_replace") else dm_env.TimeStep(**fields)


def _copy_if_array(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def spec_of(environment: Any, method: str) -> Any:
    """Returns one of an environment's specs, or None if it has no such method."""
    member = getattr(environment, method, None)
    return member() if callable(member) else member


def _refuse_others(environment: Any) -> None:
    if isinstance(environment, type):
        problem = f"{environment.__name__} is a class. Pass an instance of it."
    elif hasattr(environment, "observation_space") and not hasattr(environment, "observation_spec"):
        problem = f"{environment} is no dm_env. Pass environments.from_gymnasium(environment)."
    elif not (hasattr(environment, "reset") and hasattr(environment, "step")):
        problem = f"Expected a dm_env.Environment, with reset and step, not {environment!r}."
    elif np.prod(getattr(reward := spec_of(environment, "reward_spec"), "shape", ())) != 1:
        problem = f"An agent needs one number for a reward, but the reward_spec is {reward!r}."
    else:
        return
    raise BadEnvironmentError(problem)

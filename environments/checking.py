"""The one check that every timestep from outside passes, before an agent or a log sees it."""

import copy
import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import StepType, specs

from ..formats.log_rows import Budget
from . import limits, masks
from .base import spec_of

# Agents compute in float32 and int32, and a loss squares its errors.
_LARGEST_FLOAT = 1e18
_MAX_ENTRIES = 10**8
_ROUNDING = 1e-6
_ANY_STEP, _LATER = tuple(StepType), (StepType.MID, StepType.LAST)

Copier = Callable[[Any], Any]


class BadEnvironmentError(ValueError):
    """The fault is the environment's, and the message says all that a traceback would."""


class CheckedTimeStep(dm_env.TimeStep):
    """Fits its spec, and shares no data with the environment. Its reward is a float."""

    __slots__ = ()

    def _replace(self, **changes: Any) -> Any:
        return dm_env.TimeStep(*self)._replace(**changes)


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
        _require_dm_env(environment)
        self.limit = limits.Limit.of(environment, max_episode_steps, budget)
        self._environment, self._as_given = environment, as_given
        self._action_spec = spec_of(environment, "action_spec")
        obs_spec = spec_of(environment, "observation_spec")
        self.checker = Checker(obs_spec, spec_of(environment, "reward_spec"), narrow=not as_given)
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


class Checker:
    """Checks the timesteps of one environment, and counts them so that an error can say when."""

    def __init__(self, obs_spec: Any, reward_spec: Any = None, narrow: bool = True) -> None:
        self._copy = copier(obs_spec, "observation", narrow)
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
        self, timestep: Any, expected: tuple[StepType, ...] = _ANY_STEP, is_outcome: bool = False
    ) -> CheckedTimeStep:
        """Only the outcome of an action must have a reward, and only a last one a discount."""
        try:
            step_type = _step_type(timestep, expected)
            reward, discount = timestep.reward, timestep.discount
            rewarded = is_outcome and step_type is not StepType.FIRST
            if rewarded or reward is not None:
                reward = number(reward, "reward", *self._rewards)
            if (rewarded and step_type is StepType.LAST) or discount is not None:
                discount = number(discount, "discount", 0, 1)
            return CheckedTimeStep(step_type, reward, discount, self._copy(timestep.observation))
        except BadEnvironmentError as misfit:
            raise self.error(misfit) from None

    def error(self, problem: object) -> BadEnvironmentError:
        when = f"step {self.length} of episode" if self.length else "the start of episode"
        within = f" ({when} {self.episodes})" if self.episodes else ""
        return BadEnvironmentError(f"At step {self.steps}{within}, the environment's {problem}.")


def own_return(environment: Any, of_rewards: Any = None) -> Any:
    """Returns that of the episode so far if a wrapper keeps it, or else `of_rewards`."""
    own = getattr(environment, "zoo_own_return", None)
    return of_rewards if own is None else own


def number(
    value: Any, field: str, low: float = -_LARGEST_FLOAT, high: float = _LARGEST_FLOAT
) -> float:
    """Takes one number in any form, such as an array of shape (1,)."""
    if type(value) is not float:
        array = _as_numbers(value)
        if array is None or array.size != 1:
            raise _misfit(field, _brief(value), "one number")
        value = float(array.item())
    if not low <= value <= high:
        raise _misfit(field, repr(value), f"a finite number from {low:.5g} to {high:.5g}")
    return value


def copier(spec: Any, field: str, narrow: bool = True) -> Copier:
    """Returns a function that checks a value, and gives one that the environment cannot change.

    With `narrow`, the value must also suit an agent that computes in 32 bits.
    """
    if isinstance(spec, Mapping):
        return _dict_copier(spec, field, narrow)
    if isinstance(spec, (list, tuple)):
        return _sequence_copier(spec, field, narrow)
    # Only an agent that runs in Python, or ignores observations, can take anything but numbers.
    return _array_copier(spec, field, narrow) if is_numeric(spec) else _copy_if_array


def _dict_copier(spec: Mapping[Any, Any], field: str, narrow: bool) -> Copier:
    parts = {key: copier(inner, f"{field}[{key!r}]", narrow) for key, inner in spec.items()}

    def copy(value: Any) -> dict[Any, Any]:
        if not isinstance(value, Mapping) or parts.keys() - value.keys():
            raise _misfit(field, _brief(value), f"a dict with the keys {list(parts)}")
        return {**value, **{key: part(value[key]) for key, part in parts.items()}}

    return copy


def _sequence_copier(spec: Any, field: str, narrow: bool) -> Copier:
    parts = [copier(inner, f"{field}[{place}]", narrow) for place, inner in enumerate(spec)]
    make = getattr(spec, "_make", type(spec))

    def copy(value: Any) -> Any:
        ordered = isinstance(value, (list, tuple)) or np.ndim(value) > 0
        if not ordered or len(value) != len(parts):
            raise _misfit(field, _brief(value), f"a sequence of {len(parts)} parts")
        return make(part(one) for part, one in zip(parts, value, strict=True))

    return copy


def _array_copier(spec: specs.Array, field: str, narrow: bool) -> Copier:
    shape, dtype, size = spec.shape, spec.dtype, math.prod(spec.shape)
    check_size(size, field)
    low, high = bounds(spec, field, narrow)
    floor, ceiling = low.max(initial=-np.inf).item(), high.min(initial=np.inf).item()

    def copy(value: Any) -> Any:
        # The usual case, in a fifth of the time. `argmin` and `argmax` both find any NaN.
        if type(value) is np.ndarray and size and value.shape == shape and value.dtype == dtype:
            array = value.copy()
            if array.item(array.argmin()) >= floor and array.item(array.argmax()) <= ceiling:
                return array
        if (numbers := _as_numbers(value)) is None:
            raise _misfit(field, _brief(value), f"numbers of shape {shape}")
        if numbers.shape != shape:
            if not has_shape(numbers, shape):
                raise _misfit(field, f"of shape {numbers.shape}", f"of shape {shape}")
            numbers = numbers.reshape(shape)
        fits = (numbers >= low) & (numbers <= high)  # NaN is neither.
        if numbers.dtype.kind == "f" and dtype.kind != "f":
            fits &= numbers == np.floor(numbers)
        if np.count_nonzero(fits) != size:
            raise _misfit_entry(spec, field, narrow, numbers, fits)
        return numbers

    return copy


def is_numeric(spec: Any) -> bool:
    return isinstance(spec, specs.Array) and spec.dtype.kind in "biuf"


def has_shape(array: Any, shape: tuple[int, ...]) -> bool:
    """Axes of length 1 may come and go."""
    return array.squeeze().shape == tuple(length for length in shape if length != 1)


def check_size(size: int, field: str) -> None:
    if size > _MAX_ENTRIES:
        raise MemoryError(f"The {field} has {size:,} entries, and the limit is {_MAX_ENTRIES:,}.")


def reward_bounds(reward_spec: Any) -> tuple[float, ...]:
    low = max(np.min(getattr(reward_spec, "minimum", -np.inf)).item(), -_LARGEST_FLOAT)
    high = min(np.max(getattr(reward_spec, "maximum", np.inf)).item(), _LARGEST_FLOAT)
    return tuple(map(float, _widened(low, high)))


def bounds(spec: specs.Array, field: str, narrow: bool = True) -> tuple[np.ndarray, ...]:
    """Returns the least and the most that each entry may be. Floats get room for rounding."""
    exact = _exact_bounds(spec, field, narrow)
    if spec.dtype.kind != "f":
        return exact
    return tuple(np.asarray(bound, np.float32 if narrow else float) for bound in _widened(*exact))


def _exact_bounds(spec: specs.Array, field: str, narrow: bool) -> tuple[np.ndarray, ...]:
    """Returns the spec's own, narrowed to what its type and an agent can hold."""
    if spec.dtype.kind == "f":
        most = min(_LARGEST_FLOAT if narrow else 1e300, float(np.finfo(spec.dtype).max))
        least = -most
    elif spec.dtype.kind == "b":
        least, most = 0, 1
    else:
        is_too_wide = narrow and spec.dtype.itemsize > 4
        whole = np.iinfo(f"{spec.dtype.kind}4" if is_too_wide else spec.dtype)
        least, most = whole.min, whole.max
    low = np.maximum(getattr(spec, "minimum", least), least, dtype=float)
    high = np.minimum(getattr(spec, "maximum", most), most, dtype=float)
    if not np.all(low <= high):
        agent = ", and suit an agent that computes in 32 bits. Shift or scale it" if narrow else ""
        raise BadEnvironmentError(f"No {field} can lie within the bounds of {spec!r}{agent}.")
    return np.asarray(low), np.asarray(high)


def _widened(low: Any, high: Any) -> tuple[Any, Any]:
    return low - _ROUNDING * np.maximum(abs(low), 1), high + _ROUNDING * np.maximum(abs(high), 1)


def _step_type(timestep: Any, expected: tuple[StepType, ...]) -> StepType:
    if not hasattr(timestep, "step_type"):
        raise _misfit("result", _brief(timestep), "a dm_env.TimeStep")
    found = timestep.step_type
    if type(found) is not StepType:
        found = StepType(round(number(found, "step_type", 0, 2)))
    if found not in expected:
        raise _misfit("step_type", found.name, " or ".join(one.name for one in expected))
    return found


def _require_dm_env(environment: Any) -> None:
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


def _as_numbers(value: Any) -> np.ndarray | None:
    """Returns a new array of real numbers, or None if the value is something else."""
    try:
        array = np.array(value)
        if array.dtype.kind in "OV" and value is not None:  # Such as a Fraction, or bfloat16.
            array = array.astype(float)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _copy_if_array(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _brief(value: Any) -> str:
    return " ".join(reprlib.repr(value.tolist() if hasattr(value, "tolist") else value).split())


def _misfit(field: str, found: str, expected: str) -> BadEnvironmentError:
    return BadEnvironmentError(f"{field} is {found}, but must be {expected}")


def _misfit_entry(
    spec: specs.Array, field: str, narrow: bool, array: np.ndarray, fits: np.ndarray
) -> BadEnvironmentError:
    place = np.unravel_index(np.argmin(fits), spec.shape)
    entry = f"{field}{[*map(int, place)]}" if place else field
    low, high = (np.broadcast_to(x, spec.shape)[place] for x in _exact_bounds(spec, field, narrow))
    kind = "finite" if spec.dtype.kind == "f" else "whole"
    return _misfit(entry, str(array[place]), f"a {kind} number from {low:.10g} to {high:.10g}")

"""Offers a Gymnasium environment as a seeded dm_env."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics

from ..networks.pure import MASK
from . import _gym_spaces, adaptations, checking, masks
from .checking import BadEnvironmentError

_OLD_API = "Is it written for the interface of the older Gym?"
# Stable Baselines asks an environment for its mask by the first of these.
_MASK_MEMBERS = ("action_masks", "action_mask", "valid_action_mask")
_LATE_MASK = (
    f"An {MASK} is obeyed only if it is at the top of info from the first reset on, or in the "
    "observation_space."
)


class Adapter(dm_env.Environment):
    def __init__(self, environment: Any, seed: int) -> None:
        for name in ("observation_space", "action_space"):
            if getattr(environment, name, None) is None:
                raise BadEnvironmentError(f"The environment has no {name}. Set it in __init__.")
        self._environment = environment
        self._episodes, self._steps, self._over = 0, 0, True
        seen, actions = environment.observation_space, environment.action_space
        self._stacks = _stacked_images(environment)
        self._observations = _gym_spaces.for_observations(seen, self._stacks)
        self._actions = _gym_spaces.for_actions(actions)
        self._checker = checking.Checker(_gym_spaces.as_given(seen), narrow=False)
        # The outermost one records just the rewards that we see.
        recorders = [x for x in _layers(environment)[:-1] if isinstance(x, RecordEpisodeStatistics)]
        self._own_return = _OwnReturn(recorders[0]) if recorders else None
        self.zoo_own_return: float | None = None
        seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
        actions.seed(seeds[1])  # An environment may sample its own spaces.
        seen.seed(seeds[2])
        # The first episode begins now, as only that shows whether there is a mask, as in Taxi.
        self._first = self._reset(seeds[0])
        self._masks = _Masks(environment, self._actions.spec, self._first[1])

    @property
    def max_episode_steps(self) -> int | None:
        with contextlib.suppress(AttributeError):  # Without a spec, only its TimeLimit knows.
            return self._environment.get_wrapper_attr("_max_episode_steps")
        return None

    @property
    def zoo_adaptations(self) -> tuple[str, ...]:
        in_use = {adaptations.FRAMES: self._stacks, adaptations.OWN_RETURN: self._own_return}
        return tuple(name for name in in_use if in_use[name])

    def zoo_drop(self, names: Collection[str]) -> None:
        if adaptations.FRAMES in names:
            space, self._stacks = self._environment.observation_space, {}
            self._observations = _gym_spaces.for_observations(space, {})
        if adaptations.OWN_RETURN in names:
            self._own_return = None

    def observation_spec(self) -> Any:
        spec, mask = self._observations.spec, self._masks.spec
        return spec if mask is None else {"observation": spec, MASK: mask}

    def action_spec(self) -> Any:
        return self._actions.spec

    def reset(self) -> dm_env.TimeStep:
        observation, info = self._reset(None) if self._episodes else self._first
        self._checker.episodes, self._checker.steps = self._episodes, self._steps
        self._episodes, self._over = self._episodes + 1, False
        if self._own_return:
            self._own_return.start()
        return self._show(self._checker.first(dm_env.restart(observation)), info)

    def step(self, action: Any) -> dm_env.TimeStep:
        if self._over:
            return self.reset()
        self._masks.check_obeyed(action)
        observation, reward, *ends, info = self._step(self._actions.convert(action))
        self._steps += 1
        try:
            terminated, truncated = map(_flag, ends, ("terminated", "truncated"))
            self.zoo_own_return = self._own_return.so_far() if self._own_return else None
        except BadEnvironmentError as misfit:
            self._checker.count_step()
            raise self._checker.error(misfit) from None
        self._over = terminated or truncated
        step_type = dm_env.StepType.LAST if self._over else dm_env.StepType.MID
        timestep = dm_env.TimeStep(step_type, reward, 0.0 if terminated else 1.0, observation)
        return self._show(self._checker.later(timestep), info)

    def close(self) -> None:
        self._environment.close()

    def _reset(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        try:
            result = self._environment.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise BadEnvironmentError(
                f"The environment's reset must take seed and options ({error}). {_OLD_API}"
            ) from error
        match result:
            case [observation, Mapping() | None as info]:
                return observation, info or {}
        raise BadEnvironmentError(
            f"The environment's reset does not return (observation, info). {_OLD_API}"
        )

    def _step(self, action: Any) -> tuple[Any, ...]:
        try:
            observation, reward, terminated, truncated, info = self._environment.step(action)
        except ValueError as error:  # Gymnasium's wrappers may be the first to unpack the result.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise BadEnvironmentError(
                "The environment's step does not return (observation, reward, terminated, "
                f"truncated, info). {_OLD_API}"
            ) from error
        return observation, reward, terminated, truncated, info if isinstance(info, Mapping) else {}

    def _show(self, checked: dm_env.TimeStep, info: Mapping[str, Any]) -> dm_env.TimeStep:
        converted = self._observations.convert(checked.observation)
        try:
            seen = self._masks.joined(converted, checked.observation, info)
        except BadEnvironmentError as misfit:
            raise self._checker.error(misfit) from None
        return checked._replace(observation=seen)


class _Masks:
    """The mask that is there at the first reset joins the observations. Any other is enforced."""

    def __init__(self, environment: Any, action_spec: Any, info: Mapping[str, Any]) -> None:
        self._action_spec, self._read_member = action_spec, _mask_reader(environment)
        self._unshown: list[tuple[str, Any]] = []
        self.spec: specs.Array | None = None
        if (mask := self._main(info)) is None:
            return
        if isinstance(action_spec, specs.DiscreteArray):
            shape = (action_spec.num_values,)
        elif np.iterable(mask) and not any(map(np.ndim, mask)):
            shape = (len(list(mask)),)
        else:
            raise BadEnvironmentError(masks.NOT_DISCRETE)
        self.spec = specs.Array(shape, bool)
        self._copy = checking.copier(specs.BoundedArray(shape, float, 0, np.inf), MASK)

    def joined(self, converted: Any, given: Any, info: Mapping[str, Any]) -> Any:
        """Takes an observation, as converted and as it was given. Returns what an agent sees."""
        main, shown = self._main(info), dict(masks.find(converted))
        found = [*masks.find(given), *masks.find(info, "info"), (MASK, main)]
        self._unshown = [
            (name, mask)
            for name, mask in found
            if mask is not None and name not in shown and not (self.spec and mask is main)
        ]
        if self.spec is None:
            return converted
        mask = np.ones(self.spec.shape) if main is None else self._copy(main)
        return {"observation": converted, MASK: np.array(mask, bool)}

    def check_obeyed(self, action: Any) -> None:
        for name, mask in self._unshown:
            masks.check_against(name, mask, action, self._action_spec, _LATE_MASK)

    def _main(self, info: Mapping[str, Any]) -> Any:
        mask = next((value for key, value in info.items() if masks.names_a_mask(key)), None)
        return self._read_member() if mask is None else mask


def _mask_reader(environment: Any) -> Callable[[], Any]:
    """Returns a function that reads the environment's own attribute or method, if it has one."""
    for name in _MASK_MEMBERS:
        with contextlib.suppress(AttributeError, TypeError):
            if not callable(member := environment.get_wrapper_attr(name)):
                return lambda: environment.get_wrapper_attr(name)
            inspect.signature(member).bind()  # Taxi's needs a state.
            return member
    return lambda: None


class _OwnReturn:
    """Sums what a `RecordEpisodeStatistics` records during one of our episodes.

    Its entry in `info` would not do. A wrapper further out may end an episode sooner, as at a time
    limit or the loss of a life, or may join several into one.
    """

    def __init__(self, recorder: Any) -> None:
        self._recorder, self._count, self._earlier = recorder, 0, 0.0

    def start(self) -> None:
        self._count, self._earlier = self._recorder.episode_count, -self._unfinished()

    def so_far(self) -> float:
        """Call it after each step, as the wrapper keeps only its latest episodes."""
        before, self._count = self._count, self._recorder.episode_count
        latest = itertools.islice(reversed(self._recorder.return_queue), self._count - before)
        self._earlier += sum(checking.number(one, "recorded return") for one in latest)
        return self._earlier + self._unfinished()

    def _unfinished(self) -> float:
        """Between the end of an episode and a reset, it still holds the sum that it has queued."""
        queue, total = self._recorder.return_queue, self._recorder.episode_returns
        return 0.0 if queue and queue[-1] is total else checking.number(total, "recorded return")


def _stacked_images(environment: Any) -> _gym_spaces.Stacks:
    """An outer wrapper that flattens or transposes a stack changes its shape, and it is left so."""
    axes: dict[tuple[int, ...], int] = {}
    for layer in _layers(environment):
        if isinstance(layer, FrameStackObservation):
            shapes = _gym_spaces.box_shapes(layer.observation_space)
            axes = {shape: axes.get(shape[1:], 0) + 1 for shape in shapes}
    shapes = _gym_spaces.box_shapes(environment.observation_space)
    return {x: axes[x] for x in shapes if x in axes and len(x) - axes[x] in (2, 3)}


def _layers(environment: Any) -> list[Any]:
    """Returns the environment itself, and then its wrappers from the innermost on."""
    inner = _layers(environment.env) if isinstance(environment, gymnasium.Wrapper) else []
    return [*inner, environment]


def _flag(value: Any, name: str) -> bool:
    if type(value) is bool:
        return value
    return value is not None and bool(checking.number(value, name, 0, 1))

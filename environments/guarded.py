"""Stands between the compiled loop and a pure environment that we did not write.

Shapes and dtypes are checked while it is traced. Values are checked at each step.
"""

import contextlib
import dataclasses
import functools
import inspect
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import StepType
from jax.dtypes import canonicalize_dtype
from jax.tree_util import keystr

from ..formats import log_rows
from ..networks import OneHot
from . import adaptations, base, checking, limits
from .base import Complete, Spec, static
from .checking import BadEnvironmentError

_ARRAYS = numbers.Real, np.generic, np.ndarray, jax.Array
_NEEDS_CONCRETE_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def completed(environment: Any) -> Complete:
    """Returns any pure environment in the form that the compiled loop takes, or refuses it."""
    if isinstance(environment, Complete):
        return environment
    form, ways = _form_of(environment), [_Constant(environment)]
    if all(isinstance(leaf, _ARRAYS) for leaf in jax.tree.leaves(environment)):
        ways.insert(0, environment)
    # The quickest way that works: a leaf may set a shape, and `poisson` takes only threefry keys.
    *quicker, last = (Guarded(way, form, threefry) for way in ways for threefry in (False, True))
    for guarded in quicker:
        with contextlib.suppress(Exception):  # Any other fault comes up again below.
            return _traced_once(guarded)
    try:
        return _traced_once(last)
    except _NEEDS_CONCRETE_VALUES as error:
        cause = str(error).partition("\n")[0]
        raise BadEnvironmentError(
            "The environment cannot be compiled, as Python or NumPy code reads a traced value "
            f"({cause}). Use jax.numpy, and jnp.where in place of if."
        ) from error


class State(NamedTuple):
    own: base.State
    steps: jax.Array  # Of this episode.
    sound: jax.Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Constant:
    environment: Any


@dataclasses.dataclass(frozen=True)
class _Form:
    """The specs, which are read once. They are compared by their text, as they have no hash."""

    kind: type
    own_limit: int | None
    text: str
    observations: Spec = dataclasses.field(compare=False)
    actions: Spec = dataclasses.field(compare=False)
    rewards: Spec = dataclasses.field(compare=False)


class Guarded(Complete):
    wrapped: Any
    form: _Form = static()
    threefry: bool = static(default=False)  # It needs keys of JAX's default kind, and not ours.
    column_names: tuple[str, ...] = static(default=())
    limit: int = log_rows.UNLIMITED
    cuts: bool = True

    @property
    def environment(self) -> Any:
        return self.wrapped.environment if isinstance(self.wrapped, _Constant) else self.wrapped

    def observation_spec(self) -> Spec:
        return self.form.observations

    def action_spec(self) -> Spec:
        return self.form.actions

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        own, given = _pair(self.environment.reset(self._key(key)), "reset")
        timestep = self._as_arrays(given._replace(reward=0.0, discount=1.0))
        own = jax.tree.map_with_path(_state_array, own)
        return State(own, jnp.int32(0), self._fits(timestep) & timestep.first()), timestep

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        own, given = _pair(self.environment.step(*self._arguments(state, key, action)), "step")
        if given.discount is None and given.step_type is StepType.MID:
            given = given._replace(discount=1.0)
        timestep, steps = self._as_arrays(given), state.steps + 1
        sound = self._fits(timestep) & (timestep.mid() | timestep.last())
        cut = sound & (steps >= self.limit) & self.cuts
        step_type = jnp.where(cut, int(StepType.LAST), timestep.step_type)
        sound &= (steps < self.limit) | (step_type == int(StepType.LAST))
        return State(_like(state.own, own), steps, sound), timestep._replace(step_type=step_type)

    def log_columns(self, state: State, key: jax.Array, action: Any) -> dict[str, Any]:
        if not hasattr(self.environment, "log_columns"):
            return {}
        columns = self.environment.log_columns(*self._arguments(state, key, action))
        if not isinstance(columns, Mapping) or not all(isinstance(x, str) for x in columns):
            raise _fault("log_columns must return a dict of numbers")
        if taken := [name for name in columns if name in log_rows.COLUMNS or name[:1] in "_"]:
            raise _fault(f"log cannot have a column {taken[0]!r}")
        return {name: _array(x, (), np.float32, f"column {name}") for name, x in columns.items()}

    @property
    def knows_failures(self) -> bool:
        return hasattr(self.environment, "failed")

    def failed(self, state: State) -> Any:
        return self.environment.failed(state.own) if self.knows_failures else False

    def compact(self) -> Complete:
        return self._compacted if hasattr(self.environment, "compact") else self

    @functools.cached_property
    def _compacted(self) -> Complete:
        compact = completed(self.environment.compact())
        if not isinstance(compact.observation_spec(), OneHot):
            raise _fault("compact() must have observations that are a networks.OneHot")
        return compact

    @property
    def max_episode_steps(self) -> int | None:
        return self.form.own_limit

    @property
    def zoo_adaptations(self) -> tuple[str, ...]:
        return adaptations.of(self.environment)

    def own_return(self, state: State) -> Any:
        read = getattr(self.environment, "zoo_return_of", None)
        return read(state.own) if read else None

    def limited(self, limit: limits.Limit) -> Complete:
        return dataclasses.replace(self, limit=limit.steps, cuts=limit.outcome != "fail")

    def is_sound(self, state: State) -> jax.Array:
        return state.sound

    def misfit(
        self, timestep: dm_env.TimeStep, state: State, steps: int, episode: int
    ) -> Exception:
        """A wrapper that has changed the observation passes None for it."""
        spec = None if timestep.observation is None else self.form.observations
        checker = checking.Checker(spec, self.form.rewards)
        checker.steps, checker.episodes, checker.length = steps, episode, int(state.steps)
        expected = (StepType.MID, StepType.LAST) if state.steps else (StepType.FIRST,)
        try:
            checker.check(timestep, expected, is_outcome=True)
        except BadEnvironmentError as error:
            return error
        if state.steps >= self.limit and not self.cuts:
            return checker.error(limits.ENDLESS)
        return checker.error(f"observation lies outside its spec, {self.form.observations}")

    def _arguments(self, state: State, key: jax.Array, action: Any) -> tuple[Any, jax.Array, Any]:
        """It gets containers of its own, as it may assign to a dict."""
        own, action = jax.tree.map(lambda leaf: leaf, (state.own, action))
        return own, self._key(key), action

    def _key(self, key: jax.Array) -> jax.Array:
        if not self.threefry:
            return key
        return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")

    def _as_arrays(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        def convert(path: Any, spec: Spec, value: Any) -> jax.Array:
            return _array(value, spec.shape, spec.dtype, f"observation{keystr(path)}")

        observation = _plain(timestep.observation)
        structure: Any = jax.tree.structure(self.form.observations)
        try:
            structure.flatten_up_to(observation)
        except ValueError:
            parts = jax.tree.structure(observation)
            raise _fault(f"observation has the parts {parts}, but its spec {structure}") from None
        return dm_env.TimeStep(
            _array(timestep.step_type, (), np.int32, "step_type"),
            _array(timestep.reward, (), np.float32, "reward"),
            _array(timestep.discount, (), np.float32, "discount"),
            jax.tree.map_with_path(convert, self.form.observations, observation),
        )

    def _fits(self, timestep: dm_env.TimeStep) -> jax.Array:
        """Holds values to the bounds that `checking` has for them."""
        rewards = checking.reward_bounds(self.form.rewards)
        fits = timestep.first() | _within(timestep.reward, *rewards)
        fits &= _within(timestep.discount, 0, 1)
        leaves = map(jax.tree.leaves, (self.form.observations, timestep.observation))
        for spec, array in zip(*leaves, strict=True):
            if spec.dtype != bool:
                low, high = checking.bounds(spec, "observation")
                fits &= _within(array, low.astype(array.dtype), high.astype(array.dtype))
        return fits


def specs_of(environment: Any) -> tuple[Spec, Spec]:
    """Returns those of any environment's observations and actions."""
    observations = base.spec_of(environment, "observation_spec")
    return _plain(observations), _plain(base.spec_of(environment, "action_spec"))


def one_step(environment: Complete, key: jax.Array) -> Any:
    """Calls each of its functions once."""
    state, first = environment.reset(key)
    action = jax.tree.map(
        lambda spec: jnp.zeros(spec.shape, canonicalize_dtype(spec.dtype)),
        environment.action_spec(),
    )
    columns = environment.log_columns(state, key, action)
    state, timestep = environment.step(state, key, action)
    return first, state, timestep, environment.failed(state), columns


def _traced_once(guarded: Guarded) -> Guarded:
    names: list[str] = []  # Taken while tracing, as JAX sorts a dict that leaves a function.

    def trace(guarded: Guarded, key: jax.Array) -> None:
        names.extend(one_step(guarded, key)[-1])

    jax.eval_shape(trace, guarded, jax.random.key(0, impl=base.GENERATOR))
    return dataclasses.replace(guarded, column_names=tuple(names))


def _form_of(environment: Any) -> _Form:
    for name in ("observation_spec", "action_spec", "reset", "step"):
        if not hasattr(environment, name):
            is_gymnax = hasattr(environment, "step_env")
            hint = " Pass environments.from_gymnax(...)." if is_gymnax else ""
            raise BadEnvironmentError(f"The environment has no {name}.{hint}")
    _check_signature(environment.step)
    observations, actions = specs_of(environment)
    for name, spec in [("observation_spec", observations), ("action_spec", actions)]:
        leaves = jax.tree.leaves(spec)
        if not leaves or not all(map(checking.is_numeric, leaves)):
            expected = "a numeric dm_env.specs.Array, or a dict or tuple of them"
            raise _fault(f"{name} must be {expected}, not {reprlib.repr(spec)}")
    checking.Checker(observations)  # Refuses bounds that nothing could lie within.
    found = observations, actions, base.spec_of(environment, "reward_spec")
    with np.printoptions(threshold=log_rows.UNLIMITED):
        return _Form(type(environment), limits.declared_by(environment), repr(found), *found)


def _check_signature(step: Any) -> None:
    signature = inspect.signature(step)
    with contextlib.suppress(TypeError):
        if next(iter(signature.bind(0, 0, 0).arguments)) not in ("key", "rng"):
            return
    raise _fault(f"step must take (state, key, action), not {signature}")


def _pair(result: Any, method: str) -> tuple[base.State, dm_env.TimeStep]:
    if not (isinstance(result, tuple) and len(result) == 2 and hasattr(result[1], "step_type")):
        raise _fault(f"{method} must return (state, timestep), with a dm_env.TimeStep")
    return result[0], dm_env.TimeStep(*(getattr(result[1], x) for x in dm_env.TimeStep._fields))


def _state_array(path: Any, leaf: Any) -> jax.Array:
    if not isinstance(leaf, _ARRAYS):
        expected = "arrays, or tuples and dicts of them"
        raise _fault(f"state{keystr(path)} is a {type(leaf).__name__}, but must be {expected}")
    array = jnp.asarray(leaf)
    return array.astype(array.dtype)  # Which is no longer weakly typed.


def _like(old: base.State, new: base.State) -> base.State:
    """Returns the new state in the old one's dtypes. Only a weak type, as of `0`, may adapt."""

    def convert(path: Any, before: jax.Array, given: Any) -> jax.Array:
        after = _state_array(path, given)
        adapts = jax.typeof(given).weak_type and jnp.result_type(before, given) == before.dtype
        if after.shape != before.shape or not (after.dtype == before.dtype or adapts):
            change = f"{jax.typeof(before)} after reset and {jax.typeof(after)} after a step"
            raise _fault(f"state{keystr(path)} is {change}. Its shape and dtype must stay")
        return after.astype(before.dtype)

    structures: list[Any] = [jax.tree.structure(old), jax.tree.structure(new)]
    if structures[0] != structures[1]:
        change = f"{structures[0]} after reset and {structures[1]} after a step"
        raise _fault(f"state is {change}. It must keep its structure and shapes")
    return jax.tree.map_with_path(convert, old, new)


def _array(value: Any, shape: tuple[int, ...], dtype: Any, field: str) -> jax.Array:
    """Axes of length 1 may come and go, and a type may widen."""
    try:
        array, dtype = jnp.asarray(value), np.dtype(canonicalize_dtype(dtype))
    except (TypeError, ValueError):
        raise _fault(f"{field} is {reprlib.repr(value)}, but must be numbers") from None
    if not checking.has_shape(array, shape):
        raise _fault(f"{field} has the shape {array.shape}, but must have {shape}")
    # Python's whole numbers count as 32 bits, even if JAX is set to 64.
    given = np.int32 if array.dtype == np.int64 else array.dtype
    if dtype.kind != "f" and not np.can_cast(given, dtype):
        raise _fault(f"{field} has the dtype {array.dtype}, but must have {dtype}")
    return array.reshape(shape).astype(dtype)


def _within(array: jax.Array, low: Any, high: Any) -> jax.Array:
    return ((array >= low) & (array <= high)).all()


def _plain(tree: Any) -> Any:
    """JAX tells a dict from other mappings, and users need not."""
    return {name: _plain(x) for name, x in tree.items()} if isinstance(tree, Mapping) else tree


def _fault(problem: str) -> BadEnvironmentError:
    return BadEnvironmentError(f"The environment's {problem}.")

"""Names what is wrong with an environment, before anything trains on it."""

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import dm_env
import jax
import numpy as np
from dm_env import specs

from ..user_code import generators
from . import base, guarded, masks
from .base import Complete, spec_of
from .checking import BadEnvironmentError, CheckedEnvironment
from .stepped import Stepped

_STEPS = 200


def check(environment: Any) -> None:
    """Raises a ValueError that names the first fault of a pure environment or a dm_env.

    It plays up to 200 random steps, which a dm_env will remember.
    """
    if base.is_pure(environment):
        checked_pure(environment)
    else:
        play(environment)


def checked_pure(environment: Any) -> Complete:
    """Returns a pure environment as the compiled loop takes it, after all checks."""
    with generators.restored():
        before, draws = _attributes(environment), pickle.dumps(generators.global_state())
        complete = guarded.completed(environment)
        after = _attributes(environment)
        if changed := [name for name in after if after[name] != before.get(name)]:
            raise _impure(f"it changes its attribute {changed[0]}")
        if pickle.dumps(generators.global_state()) != draws:
            raise _impure("it draws from random or np.random")
        if _program(complete) != _program(complete):
            raise _impure("two calls with the same arguments computed different things")
    play(Stepped(complete, seed=0))
    return complete


def play(environment: dm_env.Environment) -> int:
    """Takes random steps through the usual check. Returns the length of the longest episode."""
    return max(length for length, _ in _random_steps(environment))


def is_reached_by_seed(seeded: Iterable[dm_env.Environment]) -> bool:
    """It is not if the same actions give different episodes, and another seed gives just those."""
    lives = []
    for environment in seeded:
        with contextlib.closing(environment):
            life = [
                (length, *(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(timestep)))
                for length, timestep in _random_steps(environment, repeating=True)
            ]
        if len(set(life)) == len({step[0] for step in life}):
            return True  # Its episodes are all alike, so it shows no randomness.
        lives.append(life)
    return lives[0] != lives[1]


def _random_steps(
    environment: Any, repeating: bool = False
) -> Iterator[tuple[int, dm_env.TimeStep]]:
    """Yields each timestep, with the length of its episode so far."""
    checked, generator = CheckedEnvironment(environment, as_given=True), np.random.default_rng(0)
    spec, timestep = spec_of(environment, "action_spec"), checked.reset()
    if not (leaves := jax.tree.leaves(spec)) or not all(isinstance(x, specs.Array) for x in leaves):
        raise BadEnvironmentError(f"The environment's action_spec is {spec!r}, which is no spec.")
    for _ in range(_STEPS):
        if timestep.last():
            timestep = checked.reset()
            generator = np.random.default_rng(0) if repeating else generator
        timestep = checked.step(_random_action(spec, timestep.observation, generator))
        yield checked.checker.length, timestep


def _random_action(spec: Any, observation: Any, generator: np.random.Generator) -> Any:
    def draw(leaf: specs.Array) -> Any:
        low, high = getattr(leaf, "minimum", -1), getattr(leaf, "maximum", 1)
        if leaf.dtype.kind != "f":
            return generator.integers(low, high, leaf.shape, endpoint=True).astype(leaf.dtype)[()]
        return np.clip(generator.normal(size=leaf.shape), low, high).astype(leaf.dtype)[()]

    if not isinstance(spec, specs.DiscreteArray):
        return jax.tree.map(draw, spec)
    allowed = np.ones(spec.num_values, bool)
    for _, mask in masks.find(observation):
        allowed &= np.resize(mask, spec.num_values) != 0
    return int(generator.choice(np.flatnonzero(allowed if allowed.any() else ~allowed)))


def _attributes(environment: Any) -> dict[str, Any]:
    """Describes each attribute well enough to see it replaced or grown. Caches are left out."""
    return {
        name: (id(value), len(value) if isinstance(value, (list, dict, set)) else None)
        for name, value in getattr(environment, "__dict__", {}).items()
        if not hasattr(getattr(type(environment), name, None), "attrname")
    }


def _impure(reason: str) -> BadEnvironmentError:
    return BadEnvironmentError(
        f"The environment is not pure: {reason}. Draw from the key that it is given, and keep all "
        "that changes in its state."
    )


def _program(environment: Complete) -> tuple[str, list[bytes]]:
    # A new function each time, or JAX would not trace it again.
    trace = jax.jit(lambda *arguments: guarded.one_step(*arguments))
    traced = trace.trace(environment, jax.random.key(0, impl=base.GENERATOR))
    constants = [x for x in traced.jaxpr.consts if isinstance(x, np.ndarray)]
    return traced.lower().as_text(), [x.tobytes() for x in constants]

"""One step of any `Algorithm`, as pure functions that both backends call."""

import dataclasses
import enum
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np

from ...environments import simulators
from ...environments.base import GENERATOR
from ..base import AgentState, Algorithm, Extras, Metrics, Simulator, Spec, Transition
from ..parts.hyperparameters import Configurable
from . import sizing


class Purpose(enum.IntEnum):
    """Separates the random streams of a seed. Changing a value changes every result."""

    INIT = 0
    ACT = 1
    OBSERVE = 2
    LEARN = 3
    EVALUATE = 4
    RESET = 5
    STEP = 6
    DIAGNOSE = 7


def root_key(seed: int, first_step: int = 0) -> jax.Array:
    """Returns the raw data of a key, which unlike a typed key can be saved as an array."""
    key = jax.random.key(np.uint32(seed), impl=GENERATOR)
    return jax.random.key_data(key) + np.array([0, first_step], np.uint32)


def key_for(root: jax.Array, purpose: Purpose, step: jax.Array | int) -> jax.Array:
    """Offsets the key. Philox gives unrelated streams for any two keys, so none need hashing."""
    offset = jnp.array([int(purpose), step], jnp.uint32)
    return jax.random.wrap_key_data(root + offset, impl=GENERATOR)


class Carry(NamedTuple):
    """All that passes from one step to the next."""

    state: AgentState
    root: jax.Array
    extras: Extras  # Of the latest `act`.
    metrics: Metrics  # Of the latest `learn`.
    # Calls so far. Acting is counted apart, so that acting twice draws twice.
    acted: jax.Array
    observed: jax.Array
    learned: jax.Array


def missing_methods(algorithm: Any) -> list[str]:
    methods = ("init", "act", "observe", "ready", "learn")
    return [name for name in methods if not callable(getattr(algorithm, name, None))]


def init(
    algorithm: Algorithm, root: jax.Array, obs_spec: Spec, action_spec: Spec
) -> tuple[Carry, sizing.Needs]:
    key = key_for(root, Purpose.INIT, 0)
    state = algorithm.init(key, obs_spec, action_spec)
    if not isinstance(state, AgentState):
        raise ValueError(f"init must return a base.AgentState, not a {type(state).__name__}.")

    def step(algorithm: Algorithm, state: AgentState, key: jax.Array, first: Any) -> Any:
        return algorithm.act(state, key, first), algorithm.learn(state, key)

    (acted, learned), working = sizing.outline(step, algorithm, state, key, blank(obs_spec))
    extras, metrics = jax.tree.map(jnp.zeros_like, (acted[2], learned[1]))
    zero = jnp.int32(0)
    carry = Carry(state, root, extras, checked_metrics("learn", metrics), zero, zero, zero)
    return carry, sizing.Needs(sizing.size_of(carry), working)


def needs_of_planning(algorithm: Algorithm, carry: Carry, twin: Any) -> sizing.Needs:
    def step(algorithm: Algorithm, carry: Carry, twin: Any) -> Any:
        state, first = twin.reset(key_for(carry.root, Purpose.RESET, 0))
        return act(algorithm, carry, first, simulators.Simulator(twin, state))[1]

    return sizing.Needs(sizing.size_of(carry), sizing.outline(step, algorithm, carry, twin)[1])


def blank(obs_spec: Spec) -> dm_env.TimeStep:
    observation = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), obs_spec)
    return dm_env.TimeStep(jnp.int32(0), jnp.float32(0), jnp.float32(1), observation)


def checked_metrics(method: str, metrics: Any) -> Metrics:
    if not isinstance(metrics, dict) or any(jnp.shape(value) for value in metrics.values()):
        raise ValueError(f"The metrics that {method} returns must be a dict of scalars.")
    return metrics


def act(
    algorithm: Algorithm,
    carry: Carry,
    timestep: dm_env.TimeStep,
    simulator: Simulator | None = None,
) -> tuple[Carry, jax.Array]:
    """Only an algorithm that declares the need gets to see the simulator."""
    key = key_for(carry.root, Purpose.ACT, carry.acted)
    if simulator is not None and algorithm.needs_simulator:
        action, actor, extras = algorithm.plan(carry.state, key, timestep, simulator)
    else:
        action, actor, extras = algorithm.act(carry.state, key, timestep)
    state = carry.state._replace(actor=actor)
    carry = carry._replace(state=state, extras=extras, acted=carry.acted + 1)
    return carry, jnp.asarray(action, jnp.float32 if jnp.ndim(action) else jnp.int32)


def observe(
    algorithm: Any,
    carry: Carry,
    timestep: dm_env.TimeStep,
    action: jax.Array,
    new_timestep: dm_env.TimeStep,
    failed: Any,
) -> Carry:
    key = key_for(carry.root, Purpose.OBSERVE, carry.observed)
    transition = Transition(timestep, action, new_timestep, carry.extras)
    state = algorithm.observe(carry.state, key, transition, *[failed] * algorithm.needs_failures)
    return carry._replace(state=state, observed=carry.observed + 1)


def learn(algorithm: Algorithm, carry: Carry) -> Carry:
    key = key_for(carry.root, Purpose.LEARN, carry.observed)
    state, metrics = algorithm.learn(carry.state, key)
    return carry._replace(state=state, metrics=metrics, learned=carry.learned + 1)


def healthy(carry: Carry) -> jax.Array:
    """Says whether each of the latest losses is finite."""
    losses = [value for name, value in carry.metrics.items() if "loss" in name]
    return jnp.isfinite(jnp.array(losses)).all()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Constant:
    algorithm: Algorithm


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Completed:
    _inner: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(algorithm := original(self), name):
            return getattr(algorithm, name)
        default = getattr(Algorithm, name)
        return default.__get__(self) if callable(default) else default


def completed(algorithm: Algorithm) -> Any:
    """Returns a pytree with all of an algorithm's members, and the defaults of those that it lacks.

    If the algorithm is a pytree itself, its leaves are traced. Any other object is a constant.
    """
    if isinstance(algorithm, Configurable):
        return algorithm
    return _Completed(_Constant(algorithm) if jax.tree_util.all_leaves([algorithm]) else algorithm)


def original(algorithm: Any) -> Any:
    """Undoes `completed`."""
    inner = algorithm._inner if isinstance(algorithm, _Completed) else algorithm
    return inner.algorithm if isinstance(inner, _Constant) else inner

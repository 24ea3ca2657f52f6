"""What the JAX twins of bsuite's environments have in common.

A twin keeps chance apart from dynamics: `draw_*` turns a key into random draws, and `start` and
`advance` are deterministic in those draws. Real bsuite can thus be fed the very same draws.
"""

import abc
import dataclasses
from typing import Any, NamedTuple, dataclass_transform

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

# Pytrees of arrays, of a form that each twin chooses.
State = Any
Draws = Any


def static(**options: Any) -> Any:
    """Marks a setting that fixes a shape. All others are leaves, so ids share a compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


class Outcome(NamedTuple):
    """The result of one action."""

    state: State
    observation: Any
    reward: jax.Array
    last: jax.Array
    # What this step adds to each of the twin's `columns`. The running totals live with the
    # caller, so an imagined step cannot change them.
    tally: tuple[jax.Array, ...] = ()

    @property
    def timestep(self) -> dm_env.TimeStep:
        # bsuite never truncates: even its time limits end with discount 0.
        step_type = jnp.where(self.last, int(dm_env.StepType.LAST), int(dm_env.StepType.MID))
        return _timestep(step_type, self.reward, ~self.last, self.observation)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Twin(abc.ABC):
    """A pure environment. Each subclass becomes a frozen dataclass and a pytree of settings."""

    def __init_subclass__(cls) -> None:
        # Not `register_dataclass`: JAX takes two such classes with like fields for equal, so
        # `jit` would now and then run one environment in place of another.
        declared: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
        fields = dataclasses.fields(declared)
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        def flatten(twin: Twin) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(twin, name) for name in traced], tuple(getattr(twin, n) for n in fixed)

        def unflatten(statics: tuple[Any, ...], leaves: Any) -> Twin:
            return cls(**dict(zip([*fixed, *traced], [*statics, *leaves], strict=True)))

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @property
    @abc.abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The keys of the real environment's `bsuite_info()`, in its order."""

    @abc.abstractmethod
    def observation_spec(self) -> Any: ...

    @abc.abstractmethod
    def action_spec(self) -> specs.DiscreteArray: ...

    def compact(self) -> "Twin":
        """Returns a twin with the same observations in a smaller form that our networks take."""
        return self

    def draw_start(self, key: jax.Array) -> Draws:
        """Returns the random draws that `start` needs."""
        return ()

    @abc.abstractmethod
    def start(self, draws: Draws) -> tuple[State, jax.Array]:
        """Returns the first state and observation of an episode."""

    def draw_step(self, key: jax.Array) -> Draws:
        """Returns the random draws that `advance` may need."""
        return ()

    @abc.abstractmethod
    def advance(self, state: State, draws: Draws, action: jax.Array) -> Outcome:
        """Takes an action. After a last step the caller must start a new episode."""

    def failed(self, state: State) -> Any:
        """Says whether an episode has just ended in a failure, which a time limit is not."""
        return False

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        state, observation = self.start(self.draw_start(key))
        return state, _timestep(int(dm_env.StepType.FIRST), 0.0, 1.0, observation)

    def step(self, state: State, key: jax.Array, action: jax.Array) -> Outcome:
        return self.advance(state, self.draw_step(key), action)


def row(*entries: Any) -> jax.Array:
    """Joins scalars and vectors into a float32 observation [1, n], bsuite's usual shape."""
    return jnp.hstack([jnp.asarray(entry, jnp.float32) for entry in entries])[None]


def _timestep(step_type: Any, reward: Any, discount: Any, observation: Any) -> dm_env.TimeStep:
    return dm_env.TimeStep(
        jnp.asarray(step_type, jnp.int32),
        jnp.asarray(reward, jnp.float32),
        jnp.asarray(discount, jnp.float32),
        jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), observation),
    )

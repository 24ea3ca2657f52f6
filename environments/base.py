"""An environment as pure functions, which can be compiled into one loop with an agent."""

import abc
import dataclasses
import inspect
from typing import Any, Protocol, dataclass_transform

import dm_env
import jax
import jax.numpy as jnp

from ..formats.log_rows import UNLIMITED
from ..networks.pure import Observation, Spec
from .limits import Limit

State = Any  # A pytree of arrays, whose shapes and dtypes never change.
# On a CPU, JAX's default generator runs a loop for each draw, which costs more than a small
# network does. Philox fuses into the code around it.
GENERATOR = "philox4x32"


class Environment(Protocol):
    """Needs no base class. If it is a pytree, its leaves are traced.

    It may also have `log_columns(state, key, action)`, `failed(state)`, `compact()`,
    `picture(observation)`, `reward_spec()` and `max_episode_steps`.
    """

    def observation_spec(self) -> Spec: ...

    def action_spec(self) -> Spec: ...

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        """Starts an episode. `dm_env.restart(observation)` makes its timestep."""

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        """Takes an action. After a last step it does not start a new episode: the caller does."""


def transition(
    reward: Any, observation: Observation, terminated: Any = False, truncated: Any = False
) -> dm_env.TimeStep:
    """Returns a timestep from flags that may be traced. Only a termination has discount 0."""
    last = jnp.logical_or(terminated, truncated)
    step_type = jnp.where(last, int(dm_env.StepType.LAST), int(dm_env.StepType.MID))
    return dm_env.TimeStep(step_type, reward, jnp.where(terminated, 0.0, 1.0), observation)


def is_pure(environment: Any) -> bool:
    """Tells a pure environment from one that keeps its own state, whose `reset` needs no key."""
    reset = getattr(environment, "reset", None)
    if isinstance(environment, type) or not callable(reset):
        return False
    try:
        inspect.signature(reset).bind()
    except TypeError:
        return True
    return False


def spec_of(environment: Any, method: str) -> Any:
    """Returns one of any environment's specs, or None if it has no such method."""
    member = getattr(environment, method, None)
    return member() if callable(member) else member


def static(**options: Any) -> Any:
    """Marks a setting that is compiled in. All others are leaves, so ids share a compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


def forwarded(name: str) -> Any:
    """Declares a member of a wrapper that is the one of the environment within, its `plain`."""
    return property(lambda self: getattr(self.plain, name))


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Complete(abc.ABC):
    """An `Environment` as the compiled loop takes it: a pytree, with every optional member.

    Each subclass becomes a frozen dataclass of its settings. Its timesteps hold arrays of fixed
    dtypes, and a first one has reward 0 and discount 1.
    """

    def __init_subclass__(cls) -> None:
        # Not `register_dataclass`: JAX takes two such classes with like fields for equal, so
        # `jit` would now and then run one environment in place of another.
        declared: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
        fields = dataclasses.fields(declared)
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        def flatten(self: Complete) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(self, name) for name in traced], tuple(getattr(self, n) for n in fixed)

        def unflatten(statics: tuple[Any, ...], leaves: Any) -> Complete:
            return cls(**dict(zip([*fixed, *traced], [*statics, *leaves], strict=True)))

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @abc.abstractmethod
    def observation_spec(self) -> Spec: ...

    @abc.abstractmethod
    def action_spec(self) -> Spec: ...

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]: ...

    @abc.abstractmethod
    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]: ...

    @property
    def column_names(self) -> tuple[str, ...]:
        """The keys of `log_columns`, in the order of the log."""
        return ()

    def log_columns(self, state: State, key: jax.Array, action: Any) -> dict[str, Any]:
        """Returns what that step adds to each column.

        The running totals live with the caller, so an imagined step cannot change them.
        """
        return {}

    @property
    def knows_failures(self) -> bool:
        return True

    def failed(self, state: State) -> Any:
        """Says whether an episode has just ended in a failure, which a time limit is not."""
        return False

    def compact(self) -> "Complete":
        """Returns it with the same observations in a smaller form that our networks take."""
        return self

    # The rest matter only for an environment that we did not write.

    @property
    def max_episode_steps(self) -> int | None:
        """The limit that it declares. Ours end by themselves, however long that takes."""
        return UNLIMITED

    @property
    def zoo_adaptations(self) -> tuple[str, ...]:
        return ()

    def own_return(self, state: State) -> Any:
        """Returns that of the episode so far, or None if it is the sum of the rewards."""
        return None

    def limited(self, limit: Limit) -> "Complete":
        """Returns it with episodes that are cut off at the limit, or else are not sound there."""
        return self

    def is_sound(self, state: State) -> Any:
        """Says whether the timestep that came with this state fitted the specs."""
        return True

    def misfit(
        self, timestep: dm_env.TimeStep, state: State, steps: int, episode: int
    ) -> Exception:
        """Returns the error for a timestep that was not sound."""
        raise NotImplementedError

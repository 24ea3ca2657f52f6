"""A pure environment as the compiled loop takes it: a pytree, with every optional member."""

import abc
import dataclasses
from typing import Any, dataclass_transform

import dm_env
import jax

from ..formats.log_rows import UNLIMITED
from .base import Spec, State
from .limits import Limit


def static(**options: Any) -> Any:
    """Marks a setting that is compiled in. All others are leaves, so ids share a compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Complete(abc.ABC):
    """Each subclass becomes a frozen dataclass, and a pytree of its settings.

    Its timesteps hold arrays of fixed dtypes, and a first one has reward 0 and discount 1.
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

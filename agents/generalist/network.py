"""The generalist's network. Its layers are normalised, so it needs no target network.

Gallici et al., "Simplifying deep temporal difference learning", 2025.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ... import networks
from ..base import Observation


class Inputs(NamedTuple):
    observation: Observation
    trace: Any  # The fading sum of the episode's earlier observations.
    first: Any


def value_and_advantages(
    inputs: tuple[Observation, jax.Array], hidden_sizes: Sequence[int], num_actions: int
) -> jax.Array:
    """Maps observations and traces to [B, 1 + num_actions], which start at 0."""
    hidden: Any = networks.flatten(inputs[0])
    for depth, width in enumerate(hidden_sizes):
        hidden = networks.Linear(width, name=f"linear_{depth}")(hidden)
        if depth == 0:  # Starts at 0, so that the past matters only where it helps.
            hidden += networks.Linear(width, gain=0, name="trace")(inputs[1])
        size = jnp.mean(hidden**2, axis=1, keepdims=True)
        hidden = jax.nn.relu(hidden * jax.lax.rsqrt(size + 1e-2))
    return networks.Linear(1 + num_actions, gain=0, name="heads")(hidden)


def with_torso(function: Callable[..., jax.Array]) -> Callable[..., Any]:
    """Returns a function that puts a torso's features in place of the observations."""
    torso = function if isinstance(function, networks.Torso) else networks.Torso(function)

    def replace(inputs: tuple[tuple[Observation, jax.Array], jax.Array], is_training: bool) -> Any:
        (observations, first), traces = inputs
        return (torso(observations, is_training), first), traces

    return replace

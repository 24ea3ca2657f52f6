"""The network. Its layers are normalised, so it needs no target network.

Gallici et al., "Simplifying deep temporal difference learning", 2025.
Konidaris et al., "Value function approximation in reinforcement learning using the Fourier basis",
2011, for the waves.
"""

from collections.abc import Callable, Sequence

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ... import networks
from .inputs import Encoded

OBSERVATION_LAYERS, MEMORY_LAYERS = ("observations", "nonzero"), ("memory", "keyed_trace")
# Over an entry's range, the limits of the first wave and of the last.
_FEWEST_CYCLES, _MOST_CYCLES = 4, 64


def outputs_and_features(
    inputs: Encoded, hidden_sizes: Sequence[int], num_actions: int
) -> tuple[jax.Array, jax.Array]:
    """Returns a value and advantages [B, 1 + num_actions], and the last hidden layer."""
    width = hidden_sizes[0]
    hidden = networks.Linear(width, name="observations")(inputs.observations)
    hidden += networks.Linear(width, gain=0.3, name="first")(inputs.first[:, None])
    # These start at 0, so that they matter only where they help.
    memory = jnp.concatenate([inputs.trace, inputs.recall], axis=1)
    hidden += networks.Linear(width, gain=0, name="memory")(memory)
    keyed = networks.Linear(width, gain=0, name="keyed_trace")(inputs.keyed_trace)
    hidden += waves(inputs.places, width) * keyed
    if inputs.nonzero is not None:
        hidden += networks.Linear(width, gain=0, name="nonzero")(inputs.nonzero)
    hidden = _activate(hidden)
    for depth, width in enumerate(hidden_sizes[1:], start=1):
        hidden = _activate(networks.Linear(width, name=f"linear_{depth}")(hidden))
    return networks.Linear(1 + num_actions, gain=0, name="heads")(hidden), hidden


def waves(places: jax.Array, count: int) -> jax.Array:
    """Maps places [B, n] to fixed random waves [B, count], from -1 to 1, which act as a key.

    Near places get unlike keys, so each can read the memory in its own way. A wave has a whole
    number of cycles along each entry, so an entry with two values, such as a coin, changes none.
    """
    generator, limits = np.random.default_rng(0), np.geomspace(_FEWEST_CYCLES, _MOST_CYCLES, count)
    frequencies = np.float32(generator.uniform(-limits, limits, (places.shape[1], count)).round())
    cycles = places @ frequencies + np.float32(generator.uniform(size=count))
    return 4 * jnp.abs(cycles - jnp.round(cycles)) - 1  # Like a cosine, but cheaper.


def _activate(sums: jax.Array) -> jax.Array:
    return jax.nn.relu(sums * jax.lax.rsqrt(jnp.mean(sums**2, axis=1, keepdims=True) + 1e-2))


def with_torso(function: Callable[..., jax.Array]) -> Callable[[Encoded, bool], Encoded]:
    """Returns a function that puts a torso's features in place of the observations."""
    torso = function if isinstance(function, networks.Torso) else networks.Torso(function)

    def replace(inputs: Encoded, is_training: bool) -> Encoded:
        return inputs._replace(observations=torso(inputs.observations, is_training))

    return replace


def with_weights_times(params: hk.Params, names: Sequence[str], factor: jax.Array) -> hk.Params:
    return {
        name: {**layer, "w": factor * layer["w"]} if name in names else layer
        for name, layer in params.items()
    }

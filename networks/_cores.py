"""LSTM and GRU cells, split into the part that depends on the input and the recurrence.

Their gates start with time scales spread from 2 steps to `_LONGEST`, so that gradients reach far
back from the first update on.

Tallec and Ollivier, "Can recurrent neural networks warp time?", 2018.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ._mlp import Linear

_LONGEST = 200

_Step = Callable[[jax.Array, Any], tuple[jax.Array, Any]]  # (drive, memory) to (output, memory)


class Core(NamedTuple):
    # Maps inputs [T, m] and a size to each step's drive of the gates [T, n], and the recurrence.
    build: Callable[[jax.Array, int], tuple[jax.Array, _Step]]
    num_states: int  # The memory is this many vectors.


def _lstm(inputs: jax.Array, size: int) -> tuple[jax.Array, _Step]:
    """Hochreiter and Schmidhuber, 1997, with the forget gate of Gers et al., 2000."""
    drives, weights = _parameters(inputs, size, num_gates=4)

    def step(drive: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        hidden, cell = memory
        keep, write, read, content = jnp.split(drive + hidden @ weights, 4)
        cell = jax.nn.sigmoid(keep + _retention(size)) * cell
        # Half the paper's bias: a unit then holds about the same variance at any time scale.
        cell += jax.nn.sigmoid(write - _retention(size) / 2) * jnp.tanh(content)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return hidden, (hidden, cell)

    return drives, step


def _gru(inputs: jax.Array, size: int) -> tuple[jax.Array, _Step]:
    """Cho et al., 2014, with the reset gate applied after the product."""
    drives, weights = _parameters(inputs, size, num_gates=3)

    def step(drive: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        (hidden,) = memory
        driven, recalled = drive.reshape(3, size), (hidden @ weights).reshape(3, size)
        keep = jax.nn.sigmoid(driven[0] + recalled[0] + _retention(size))
        content = jnp.tanh(driven[2] + jax.nn.sigmoid(driven[1] + recalled[1]) * recalled[2])
        hidden = keep * hidden + (1 - keep) * content
        return hidden, (hidden,)

    return drives, step


def _parameters(inputs: jax.Array, size: int, num_gates: int) -> tuple[jax.Array, jax.Array]:
    init = hk.initializers.TruncatedNormal(size**-0.5)
    weights = hk.get_parameter("recurrence", (size, num_gates * size), jnp.float32, init)
    return Linear(num_gates * size, name="gates")(inputs), weights


def _retention(size: int) -> np.ndarray:
    """Returns logits of the share that each unit keeps per step."""
    return np.linspace(0, np.log(_LONGEST - 1), size, dtype=np.float32)


CORES = {"lstm": Core(_lstm, num_states=2), "gru": Core(_gru, num_states=1)}

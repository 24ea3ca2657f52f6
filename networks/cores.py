"""LSTM and GRU cores whose gates start with time scales spread from 2 steps to 200.

That lets gradients reach far back from the first update on.

Tallec and Ollivier, "Can recurrent neural networks warp time?", 2018.
"""

import abc
from collections.abc import Callable
from typing import ClassVar

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from .mlp import Linear
from .pure import Memory

_LONGEST = 200

_Step = Callable[[jax.Array, Memory], tuple[jax.Array, Memory]]  # Maps (drive, memory) to output.


class _Core(hk.RNNCore):
    num_gates: ClassVar[int]
    num_states: ClassVar[int]  # The memory is this many vectors.

    def __init__(self, hidden_size: int, name: str | None = None) -> None:
        super().__init__(name)
        self.hidden_size = hidden_size

    def __call__(self, inputs: jax.Array, prev_state: Memory) -> tuple[jax.Array, Memory]:
        """Takes one step, for inputs [B, m] or [m]."""
        drives, step = self.split(inputs, self.hidden_size)
        return (jax.vmap(step) if inputs.ndim > 1 else step)(drives, prev_state)

    def initial_state(self, batch_size: int | None) -> Memory:
        batch = () if batch_size is None else (batch_size,)
        return self.initial_memory((*batch, self.hidden_size))

    @classmethod
    def initial_memory(cls, shape: int | tuple[int, ...]) -> Memory:
        return (np.zeros(shape, np.float32),) * cls.num_states

    @classmethod
    def split(cls, inputs: jax.Array, size: int) -> tuple[jax.Array, _Step]:
        """Returns how inputs [T, m] drive the gates, all at once, and the step that remains."""
        init = hk.initializers.TruncatedNormal(size**-0.5)
        weights = hk.get_parameter("recurrence", (size, cls.num_gates * size), jnp.float32, init)
        retention = np.linspace(0, np.log(_LONGEST - 1), size, dtype=np.float32)

        def step(drive: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
            memory = cls.update(drive, memory[0] @ weights, memory, retention)
            return memory[0], memory

        return Linear(cls.num_gates * size, name="gates")(inputs), step

    @staticmethod
    @abc.abstractmethod
    def update(
        drive: jax.Array, recall: jax.Array, memory: Memory, retention: np.ndarray
    ) -> Memory:
        """Returns the next memory. `retention` has logits of the share that each unit keeps."""


class LSTM(_Core):
    """Hochreiter and Schmidhuber, 1997, with the forget gate of Gers et al., 2000."""

    num_gates, num_states = 4, 2

    @staticmethod
    def update(
        drive: jax.Array, recall: jax.Array, memory: Memory, retention: np.ndarray
    ) -> Memory:
        keep, write, read, content = jnp.split(drive + recall, 4)
        cell = jax.nn.sigmoid(keep + retention) * memory[1]
        # Half the paper's bias: a unit then holds about the same variance at any time scale.
        cell += jax.nn.sigmoid(write - retention / 2) * jnp.tanh(content)
        return jax.nn.sigmoid(read) * jnp.tanh(cell), cell


class GRU(_Core):
    """Cho et al., 2014, with the reset gate applied after the product."""

    num_gates, num_states = 3, 1

    @staticmethod
    def update(
        drive: jax.Array, recall: jax.Array, memory: Memory, retention: np.ndarray
    ) -> Memory:
        drive, recall = drive.reshape(3, -1), recall.reshape(3, -1)
        keep = jax.nn.sigmoid(drive[0] + recall[0] + retention)
        content = jnp.tanh(drive[2] + jax.nn.sigmoid(drive[1] + recall[1]) * recall[2])
        return (keep * memory[0] + (1 - keep) * content,)


CORES: dict[str, type[_Core]] = {"lstm": LSTM, "gru": GRU}

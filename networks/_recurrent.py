"""Networks with a memory: the default one, and a user's, which is written for a single step."""

from collections.abc import Callable, Sequence
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ._cores import CORES
from ._mlp import Linear, Mlp, flatten
from ._pure import Network, as_float, blank_batch


class Recurrent(Network):
    """Wraps a Haiku function with the arguments and results of `unroll`."""

    def __init__(self, function: Callable[..., Any], initial_memory: Any) -> None:
        super().__init__(function)
        self.initial_memory = initial_memory

    def init(self, key: jax.Array, obs_spec: Any) -> hk.Params:
        return self._transformed.init(key, blank_batch(obs_spec), self.initial_memory)

    def apply(self, params: hk.Params, observations: Any) -> Any:
        """Takes each observation for the first of an episode."""
        first = jnp.ones(len(jax.tree.leaves(observations)[0]), bool)
        return self.unroll(params, observations, self.initial_memory, first)[0]

    def unroll(
        self, params: hk.Params, observations: Any, memory: Any, first: jax.Array | None = None
    ) -> tuple[Any, Any]:
        return self._transformed.apply(params, as_float(observations), memory, first)


class Stepwise(Recurrent):
    """Wraps a Haiku function from (observations [1, ...], memory) to (outputs [1, ...], memory)."""

    def unroll(
        self, params: hk.Params, observations: Any, memory: Any, first: jax.Array | None = None
    ) -> tuple[Any, Any]:
        def step(observation: Any, memory: Any) -> Any:
            batch = jax.tree.map(lambda x: x[None], as_float(observation))
            result = self._transformed.apply(params, batch, memory)
            shapes = jax.tree.map(jnp.shape, memory)
            if len(result) != 2 or jax.tree.map(jnp.shape, result[1]) != shapes:
                raise ValueError(
                    "A recurrent network must return ((logits, values), state), with a state of "
                    f"the shapes {shapes} of initial_rnn_state."
                )
            return result

        outputs, memories = _scan(step, observations, memory, first, self.initial_memory)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs), memories


def logits_and_value(
    hidden_sizes: Sequence[int], core_name: str, core_size: int, num_actions: int
) -> Recurrent:
    """Returns an MLP torso, a core, and linear heads that see the outputs of both.

    Only the core's own recurrence runs step by step. All else takes the whole sequence at once.
    """
    core = CORES[core_name]
    initial = (np.zeros(core_size, np.float32),) * core.num_states

    def function(observations: Any, memory: Any, first: jax.Array | None = None) -> Any:
        embeddings = jax.nn.relu(Mlp(hidden_sizes, name="torso")(flatten(observations)))
        drives, step = core.build(embeddings, core_size)
        hidden, memories = _scan(step, drives, memory, first, initial)
        features = jnp.concatenate([embeddings, hidden], axis=1)
        logits = Linear(num_actions, name="policy", gain=0)(features)
        return (logits, Linear(1, name="value", gain=0)(features)[:, 0]), memories

    return Recurrent(function, initial)


def reset(first: jax.Array, initial: Any, memory: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(first, new, old), initial, memory)


def _scan(
    step: Callable[[Any, Any], Any], inputs: Any, memory: Any, first: jax.Array | None, initial: Any
) -> tuple[Any, Any]:
    """Runs `step(input, memory) -> (output, memory)` along the inputs, and stacks its results."""

    def advance(memory: Any, row: Any) -> tuple[Any, Any]:
        one_input, starts = row
        output, memory = step(
            one_input, memory if first is None else reset(starts, initial, memory)
        )
        return memory, (output, memory)

    return jax.lax.scan(advance, memory, (inputs, first))[1]

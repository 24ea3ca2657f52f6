"""Letters are paired with digits, and the last action must give the digit of the one asked for.

Ba et al., "Using fast weights to attend to the recent past", 2016: c9k8j3??k is answered by 8.
Zhang and Zhou, "Learning to update auto-associative memory in recurrent neural networks for
improving sequence memorization", 2017, for the harder order: ckj983??k.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..base import static
from .base import Outcome, Twin, row

_LETTERS, _DIGITS = 26, 10
_MARK = _LETTERS + _DIGITS  # The symbols are the letters, the digits and "?", in that order.


class State(NamedTuple):
    symbols: jax.Array  # [length + 3]
    answer: jax.Array
    steps: jax.Array


class AssociativeRetrieval(Twin):
    length: int = static()  # Letters and digits together.
    letters_first: bool = static(default=False)

    column_names = ("total_regret", "total_chance_regret")

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray((1, _MARK + 1), np.float32, minimum=0, maximum=1)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(_DIGITS)

    def draw_start(self, key: jax.Array) -> tuple[jax.Array, ...]:
        """Returns distinct letters, their digits, and which pair is asked for."""
        keys, pairs = jax.random.split(key, 3), self.length // 2
        letters = jnp.argsort(jax.random.uniform(keys[0], (_LETTERS,)))[:pairs]
        digits = jax.random.randint(keys[1], (pairs,), 0, _DIGITS)
        return letters, digits, jax.random.randint(keys[2], (), 0, pairs)

    def start(self, draws: Any) -> tuple[State, jax.Array]:
        letters, digits, asked = draws
        pairs = jnp.stack([letters, _LETTERS + digits], axis=0 if self.letters_first else 1)
        symbols = jnp.hstack([pairs.ravel(), _MARK, _MARK, letters[asked]])
        state = State(jnp.int32(symbols), jnp.int32(digits[asked]), jnp.int32(0))
        return state, _show(state)

    def advance(self, state: State, draws: Any, action: jax.Array) -> Outcome:
        state = state._replace(steps=state.steps + 1)
        last = state.steps == len(state.symbols)
        reward = jnp.float32(last & (action == state.answer))
        return Outcome(state, _show(state), reward, last, (last - reward, last * (1 - 1 / _DIGITS)))


def _show(state: State) -> jax.Array:
    """Returns the current symbol as a one-hot, which is empty after the answer."""
    symbol = state.symbols.at[state.steps].get(mode="fill", fill_value=-1)
    return row(jnp.arange(_MARK + 1) == symbol)

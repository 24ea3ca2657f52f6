"""What a policy would do at one observation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from . import _driver, _heads
from ._action_space import ActionSpace
from ._hyperparameters import SEED

__all__ = ["Distribution"]


class Distribution:
    """A distribution over actions, which it takes and gives in the environment's form."""

    def __init__(self, space: ActionSpace | None, outputs: np.ndarray) -> None:
        self._space = space or ActionSpace.of(specs.DiscreteArray(len(outputs)))
        self._head = _heads.Factored(self._space, jnp.asarray(outputs))

    def sample(self, seed: int = 0) -> Any:
        """Draws an action. The same seed gives the same one."""
        return self._space.from_vector(self._head.sample(_key(SEED.check("seed", seed))))

    def mode(self) -> Any:
        return self._space.from_vector(self._head.mode(_key(0)))

    def log_prob(self, action: Any) -> float:
        """Returns the log of the probability, or for continuous parts of the density."""
        return float(self._head.log_prob(jnp.asarray(self._space.to_vector(action))))

    def entropy(self) -> float:
        return float(self._head.entropy())


def _key(seed: int) -> jax.Array:
    return _driver.key_for(_driver.root_key(seed), _driver.Purpose.EVALUATE, 0)

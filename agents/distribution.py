"""What a policy would do at one observation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..checks.kinds import SEED
from .parts import heads
from .parts.action_spaces import ActionSpace
from .runtime import driver

__all__ = ["Distribution"]


class Distribution:
    """A distribution over actions, which it takes and gives in the environment's form."""

    def __init__(self, action_space: ActionSpace | None, logits: np.ndarray) -> None:
        self._logits = None if action_space else logits
        self._space = action_space or ActionSpace.of(specs.DiscreteArray(len(logits)))
        self._head = heads.Factored(self._space, jnp.asarray(logits))

    def probabilities(self) -> np.ndarray:
        """Returns those of discrete actions."""
        if self._logits is None:
            raise ValueError("These actions have no list of probabilities. Use agent.distribution.")
        return np.array(jax.nn.softmax(self._logits))

    def sample(self, seed: int = 0) -> Any:
        """Draws an action. The same seed gives the same one."""
        return self._space.from_vector(self._head.sample(_key(SEED.check("seed", seed))))

    def mode(self) -> Any:
        """Returns the likeliest action."""
        return self._space.from_vector(self._head.mode(_key(0)))

    def log_prob(self, action: Any) -> float:
        """Returns the log of the probability, or for continuous parts of the density."""
        return float(self._head.log_prob(jnp.asarray(self._space.to_vector(action))))

    def entropy(self) -> float:
        return float(self._head.entropy())


def _key(seed: int) -> jax.Array:
    return driver.key_for(driver.root_key(seed), driver.Purpose.EVALUATE, 0)

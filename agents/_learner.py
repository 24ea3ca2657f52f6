"""What the algorithms that train a network have in common."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import haiku as hk
import jax
import numpy as np
import optax

from ..networks._pure import Network
from ._adam import adam
from ._hyperparameters import Hyperparameters, part


class Learner(Hyperparameters):
    """An algorithm with an MLP and Adam, either of which a user's own can replace."""

    # Subclasses declare these two again, with their defaults.
    hidden_sizes: tuple[int, ...] = part(default=())
    learning_rate: float = part(default=0.0)

    own_network: Network | None = part(default=None)
    own_optimizer: optax.GradientTransformation | None = part(default=None)

    def using(self, network: Any = None, optimizer: Any = None) -> Self:
        if network is not None and not callable(network):
            raise ValueError(f"network must be a Haiku function, untransformed, not {network!r}.")
        if optimizer is not None and not hasattr(optimizer, "update"):
            raise ValueError(f"optimizer must be such as optax.adam(1e-3), not {optimizer!r}.")
        own_network = None if network is None else Network(network)
        return dataclasses.replace(self, own_network=own_network, own_optimizer=optimizer)

    def replaced(self) -> dict[str, tuple[str, ...]]:
        own = {"network": self.own_network, "optimizer": self.own_optimizer}
        unused = {"network": "hidden_sizes", "optimizer": "learning_rate"}
        return {name: (unused[name],) for name in own if own[name] is not None}

    def default_network(self) -> Network:
        raise NotImplementedError

    @property
    def network(self) -> Network:
        return self.own_network or self.default_network()

    def mlp(self, function: Callable[..., Any], *more: Any) -> Network:
        """Returns one of the default MLPs, at this algorithm's sizes."""
        return Network(lambda x: function(x, self.hidden_sizes, self.num_actions, *more))

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return self.own_optimizer or adam(self.learning_rate)

    def init_params(self, key: jax.Array, obs_spec: Any, output_shapes: Any) -> hk.Params:
        """Initialises the network, and checks its output shapes for a batch of one."""
        params = self.network.init(key, obs_spec)
        shapes = self.network.output_shapes(params, obs_spec)
        if shapes != output_shapes:
            raise ValueError(
                f"For a batch of one observation the network must return shape {output_shapes}, "
                f"not {shapes}."
            )
        return params

    def descend(self, params: Any, opt_state: Any, gradients: Any) -> tuple[Any, Any]:
        """Returns the parameters and optimiser state after one update."""
        updates, opt_state = self.optimizer.update(gradients, opt_state, params)
        return optax.apply_updates(params, updates), opt_state


def seed_from(rng: hk.PRNGSequence) -> int:
    """Draws an agent's seed from the `rng` that bsuite's constructors take."""
    if not hasattr(rng, "__next__"):
        raise ValueError(f"rng must be a haiku.PRNGSequence, not {rng!r}.")
    return int(jax.random.bits(next(rng), dtype=np.uint32))

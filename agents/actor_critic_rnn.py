"""Actor-critic with an LSTM or a GRU, trained by backpropagation through each window.

Mnih et al., "Asynchronous methods for deep reinforcement learning", 2016.
"""

import sys
from collections.abc import Callable
from typing import Any

import haiku as hk
import optax

from .. import networks
from . import actor_critic
from .actor_critic import TrainingState
from .base import Memory, Spec
from .parts import hyperparameters as hp

__all__ = ["ActorCriticRNN", "Algorithm", "TrainingState", "default_agent"]


class Algorithm(actor_critic.Algorithm):
    """The plain actor-critic's loss and update, on a network with memory."""

    hidden_sizes: tuple[int, ...] = hp.layers((64,), "torso widths")
    core: str = hp.choice("lstm", "gru")
    core_size: int = hp.count(64, "units of the core")
    sequence_length = 128
    entropy_cost = 0.01

    own_network = hp.own_network("hidden_sizes", unless_torso=("core", "core_size"))
    own_initial_rnn_state = hp.own_memory()
    step_cost = 0.55

    @property
    def network(self) -> networks.Network:
        if self.own_initial_rnn_state is not None:
            return networks.Stepwise(self.own_network, self.own_initial_rnn_state)
        sizes = self.hidden_sizes, self.core, self.core_size, self.num_actions
        return networks.recurrent_logits_and_value(*sizes, self.own_network, self.pixel_ranges)

    @property
    def short_lengths(self) -> list[int]:
        """Most episodes are far shorter than the window, and each padded step costs a real one."""
        return [3, 11, 31, 63]

    def check_together(self) -> None:
        has_our_core = isinstance(self.own_network, networks.Torso | None)
        if has_our_core != (self.own_initial_rnn_state is None):
            raise ValueError(
                "initial_rnn_state must be your network's state for a batch of one. A network that "
                "is a networks.Torso needs none, and gets our core."
            )


class ActorCriticRNN(actor_critic.ActorCritic, algorithm=Algorithm):
    """Takes bsuite's arguments, and any other hyperparameter by name. None keeps a default.

    `network` maps (observations [1, ...], state) to ((logits [1, A], values [1]), state). With one,
    `entropy_cost` is 0 unless it is given, as in bsuite.
    """

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        network: Callable[..., Any] | str | None = None,
        initial_rnn_state: Memory = None,
        optimizer: optax.GradientTransformation | None = None,
        rng: hk.PRNGSequence | None = None,
        sequence_length: int | None = None,
        discount: float | None = None,
        td_lambda: float | None = None,
        entropy_cost: float | None = None,
        *,
        algorithm: type[Algorithm] = Algorithm,
        **settings: Any,
    ) -> None:
        if initial_rnn_state is not None and entropy_cost is None:
            entropy_cost = 0.0
        settings |= {"initial_rnn_state": initial_rnn_state, "algorithm": algorithm}
        shared = network, optimizer, rng, sequence_length, discount, td_lambda, entropy_cost
        super().__init__(obs_spec, action_spec, *shared, **settings)


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> ActorCriticRNN:
    """Returns actor-critic with an MLP, a core and Adam. Any hyperparameter can be set by name."""
    return ActorCriticRNN(obs_spec, action_spec, seed=seed, **hyperparameters)


# bsuite keeps these names in a submodule `agent`, so an import through that works here too.
agent = sys.modules[f"{__name__}.agent"] = sys.modules[__name__]

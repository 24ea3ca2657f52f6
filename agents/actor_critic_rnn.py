"""Actor-critic with an LSTM or a GRU, trained by backpropagation through each window.

Mnih et al., "Asynchronous methods for deep reinforcement learning", 2016.
"""

from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import optax

from ..networks import _recurrent
from ..networks._pure import Network
from . import _learner, actor_critic
from ._hyperparameters import COUNT, choice, hyperparameter
from ._policy_learner import PolicyAgent, TrainingState

__all__ = ["ActorCriticRNN", "TrainingState", "default_agent"]


class _Algorithm(
    actor_critic._Algorithm,
    hidden_sizes=(64,),
    learning_rate=3e-3,
    sequence_length=128,
    entropy_cost=0.01,
):
    core: str = hyperparameter(choice("lstm", "gru"), "lstm or gru", default="lstm")
    core_size: int = hyperparameter(COUNT, "units of the core", default=64)

    def default_network(self) -> Network:
        sizes = self.hidden_sizes, self.core, self.core_size, self.num_actions
        return _recurrent.logits_and_value(*sizes)

    def cuts(self) -> list[int]:
        # Most episodes are far shorter than the window, and each padded step costs a real one.
        return [3, 11, 31, 63]


class ActorCriticRNN(PolicyAgent):
    """Actor-critic with your own recurrent network, which takes one step at a time.

    It maps (observations [1, ...], state) to ((logits [1, A], values [1]), state).
    """

    def __init__(
        self,
        obs_spec: Any,
        action_spec: Any,
        network: Callable[[Any, Any], tuple[tuple[jax.Array, jax.Array], Any]],
        initial_rnn_state: Any,
        optimizer: optax.GradientTransformation,
        rng: hk.PRNGSequence,
        sequence_length: int,
        discount: float,
        td_lambda: float,
        entropy_cost: float = 0.0,
    ) -> None:
        if initial_rnn_state is None:
            raise ValueError("initial_rnn_state must be the network's state for a batch of one.")
        algorithm = _Algorithm.for_actions(action_spec)
        algorithm = algorithm.using(network, optimizer, initial_rnn_state).configure(
            sequence_length=sequence_length,
            discount=discount,
            td_lambda=td_lambda,
            entropy_cost=entropy_cost,
        )
        super().__init__(algorithm, obs_spec, action_spec, _learner.seed_from(rng))


def default_agent(
    obs_spec: Any, action_spec: Any, seed: int = 0, **hyperparameters: Any
) -> ActorCriticRNN:
    """Returns actor-critic with an MLP, a core and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm.for_actions(action_spec).configure(**hyperparameters)
    return ActorCriticRNN._around(algorithm, obs_spec, action_spec, seed)

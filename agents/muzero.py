"""MuZero: tree search in a model that is learned to predict rewards, values and search policies.

Schrittwieser et al., "Mastering Atari, Go, chess and shogi by planning with a learned model", 2020.
Ye et al., "Mastering Atari games with limited data", 2021, for the consistency of latents.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import specs

from ..networks import _mlp, _model
from ..networks._pure import Network, blank_batch
from . import _calls, _specs
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import COUNT, FLAG, NON_NEGATIVE, hyperparameter
from ._search_learner import Batch, Fit, SearchLearner, TrainingState, merged
from ._tree_search import Node
from .base import AgentState, Metrics

__all__ = ["Inference", "MuZero", "TrainingState", "default_agent"]


class Inference(NamedTuple):
    """What the model makes of one state."""

    latent: Any  # [latent_size]
    reward: Any  # For the step into this state, or 0 if it was observed.
    value: Any
    logits: Any  # [num_actions], of the policy.


class _Algorithm(SearchLearner):
    latent_size: int = hyperparameter(COUNT, "width of the model's state", default=32)
    unroll_steps: int = hyperparameter(COUNT, "steps of the model in the loss", default=5)
    consistency_cost: float = hyperparameter(
        NON_NEGATIVE, "weight of the gap to observed latents", default=1.0
    )
    decoder: bool = hyperparameter(FLAG, "predict observations from latents", default=False)
    decoder_cost: float = hyperparameter(NON_NEGATIVE, "weight of that loss", default=1.0)

    @property
    def depth(self) -> int:
        return self.unroll_steps

    def replaced(self) -> dict[str, tuple[str, ...]]:
        # A user's network is the representation alone, and the other parts keep `hidden_sizes`.
        return super().replaced() | ({"network": ()} if self.own_network else {})

    def default_network(self) -> Network:
        return Network(lambda x: _model.representation(x, self.hidden_sizes, self.latent_size))

    @property
    def dynamics(self) -> Network:
        return Network(lambda inputs: _model.dynamics(inputs, self.hidden_sizes, self.num_bins))

    @property
    def prediction(self) -> Network:
        return self.mlp(_mlp.flat_logits_and_value, (self.num_bins,))

    def decoding(self, size: int) -> Network:
        return Network(lambda latents: _model.decoder(latents, self.hidden_sizes, size))

    def init_network(self, key: jax.Array, obs_spec: Any) -> Any:
        keys, latent = jax.random.split(key, 4), jnp.zeros(self.latent_size)
        params = {
            "representation": self.init_params(keys[0], obs_spec, (1, self.latent_size)),
            "dynamics": self.dynamics.init(keys[1], (latent, jnp.zeros(self.num_actions))),
            "prediction": self.prediction.init(keys[2], latent),
        }
        if self.decoder:
            size = _model.dense(blank_batch(obs_spec)).shape[1]
            params["decoder"] = self.decoding(size).init(keys[3], latent)
        return params

    def represent(self, params: Any, observations: Any) -> jax.Array:
        return _model.normalised(self.network.apply(params["representation"], observations))

    def advance(self, params: Any, latents: jax.Array, actions: jax.Array) -> tuple[Any, Any]:
        """Maps latents [B, L] and actions [B] to the next latents and reward logits."""
        # Scaled to the latent's length, or the action would be one faint input among many.
        inputs = latents, self.latent_size**0.5 * jax.nn.one_hot(actions, self.num_actions)
        latents, reward_logits = self.dynamics.apply(params["dynamics"], inputs)
        return _model.normalised(latents), reward_logits

    def predict(self, params: Any, observations: Any) -> tuple[jax.Array, jax.Array]:
        return self.prediction.apply(params["prediction"], self.represent(params, observations))

    def initial_inference(self, training: TrainingState, observation: Any) -> Inference:
        latents = self.represent(training.params, jax.tree.map(lambda x: x[None], observation))
        return self._inference(training.params, latents[0], jnp.float32(0))

    def recurrent_inference(self, training: TrainingState, latent: Any, action: Any) -> Inference:
        latents, reward_logits = self.advance(training.params, latent[None], action[None])
        return self._inference(training.params, latents[0], self.expected(reward_logits[0]))

    def _inference(self, params: Any, latent: jax.Array, reward: jax.Array) -> Inference:
        logits, value_logits = self.prediction.apply_one(params["prediction"], latent)
        return Inference(latent, reward, self.expected(value_logits), logits)

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep, greedy: bool = False
    ) -> tuple[jax.Array, Any, Any]:
        def expand(latent: jax.Array, key: jax.Array, action: jax.Array) -> Any:
            latent, reward, value, logits = self.recurrent_inference(state.training, latent, action)
            return reward, self.discount, Node(latent, logits, value)

        latent, _, value, logits = self.initial_inference(state.training, timestep.observation)
        return self.act_by_search(key, Node(latent, logits, value), expand, greedy)

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any]:
        return self.act(state, key, timestep, greedy=True)[:2]

    def unroll(self, params: Any, latents: jax.Array, actions: jax.Array) -> tuple[Any, Any]:
        """Maps latents [B, L] and actions [B, K] to latents [B, K + 1, L] and reward logits."""
        states, rewards = [latents], []
        for action in actions.T:
            latents, reward_logits = self.advance(params, latents, action)
            states.append(latents)
            rewards.append(reward_logits)
            latents = optax.scale_gradient(latents, 0.5)
        return jnp.stack(states, axis=1), jnp.stack(rewards, axis=1)

    def loss(self, params: Any, batch: Batch) -> tuple[jax.Array, Fit]:
        observations, targets, weights = batch

        def at_each_depth(function: Callable[[Any], Any], inputs: Any) -> Any:
            outputs = function(jax.tree.map(merged, inputs))
            return jax.tree.map(lambda x: x.reshape(*targets.values.shape, -1), outputs)

        first = self.represent(params, jax.tree.map(lambda x: x[:, 0], observations))
        latents, reward_logits = self.unroll(params, first, targets.actions)
        predict = functools.partial(self.prediction.apply, params["prediction"])
        logits, value_logits = at_each_depth(predict, latents)
        represent = functools.partial(self.represent, jax.lax.stop_gradient(params))
        divergence = jnp.mean((latents - at_each_depth(represent, observations)) ** 2, axis=2)

        # Each is a weight, losses [B, depths], and where they count. Rewards start at depth 1.
        rewarded = targets.known[:, :-1]
        terms = {
            "policy": (1, optax.softmax_cross_entropy(logits, targets.policies), targets.acted),
            "value": (
                self.value_cost,
                self.two_hot_loss(value_logits, targets.values),
                targets.known,
            ),
            "reward": (1, self.two_hot_loss(reward_logits, targets.rewards), rewarded),
            "consistency": (self.consistency_cost, divergence[:, 1:], targets.acted[:, 1:]),
        }
        log_policies = jax.nn.log_softmax(logits)
        errors = {
            "policy_error": (optax.kl_divergence(log_policies, targets.policies), targets.acted),
            "value_error": (abs(self.expected(value_logits) - targets.values), targets.known),
            "reward_error": (abs(self.expected(reward_logits) - targets.rewards), rewarded),
            "latent_divergence": terms["consistency"][1:],
        }
        if self.decoder:
            seen = at_each_depth(_model.dense, observations)
            decode = functools.partial(self.decoding(seen.shape[2]).apply, params["decoder"])
            squares = jnp.mean((at_each_depth(decode, latents) - seen) ** 2, axis=2)
            terms["decoder"] = self.decoder_cost, squares, targets.acted
            errors["decoder_error"] = squares, targets.acted

        # The unrolled steps together weigh as much as the first state.
        shares = np.array([1] + [1 / self.depth] * self.depth, np.float32)
        loss, losses = jnp.float32(0), {}
        for name, (cost, values, mask) in terms.items():
            per_sequence = jnp.where(mask, values, 0) @ shares[-values.shape[1] :]
            losses[f"{name}_loss"] = jnp.mean(weights * per_sequence)
            loss += cost * losses[f"{name}_loss"]
        outputs = logits[:, 0], value_logits[:, 0]
        return loss, self.fit({"loss": loss, **losses}, outputs, targets, **self.by_depth(errors))

    def by_depth(self, errors: dict[str, Any]) -> Metrics:
        """Returns each error's mean at each depth, which is NaN where the batch has no target."""
        return {
            f"{name}_depth_{depth}": mean
            for name, (values, mask) in errors.items()
            for depth, mean in enumerate(values.mean(0, where=mask), self.depth + 1 - mask.shape[1])
        }


class MuZero(AlgorithmAgent):
    """MuZero. `network` is the representation, from observations [B, ...] to [B, latent_size]."""

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        seed: int = 0,
        *,
        network: Callable[[Any], jax.Array] | None = None,
        optimizer: optax.GradientTransformation | None = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec)).using(network, optimizer)
        super().__init__(algorithm.configure(**hyperparameters), obs_spec, action_spec, seed)

    def initial_inference(self, observation: Any) -> Inference:
        """Returns the latent state of one observation, with its value and policy."""
        return self._inspect(_Algorithm.initial_inference, observation)

    def recurrent_inference(self, latent: Any, action: int) -> Inference:
        """Returns what the model expects after an action in a latent state."""
        self._check_action(action)
        latent, size = np.asarray(latent, np.float32), self._algorithm.latent_size  # type: ignore[attr-defined]
        if latent.shape != (size,):
            raise ValueError(f"latent must have the shape ({size},), not {latent.shape}.")
        arguments = _Algorithm.recurrent_inference, latent, np.int32(action)
        return jax.tree.map(np.array, _calls.apply(self._catch_up(), *arguments))


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> MuZero:
    """Returns MuZero with MLPs and Adam. Any hyperparameter can be set by name."""
    return MuZero(obs_spec, action_spec, seed, **hyperparameters)

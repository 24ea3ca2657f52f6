"""MuZero: AlphaZero's search and training, in a model that is learned in place of the simulator.

Schrittwieser et al., "Mastering Atari, Go, chess and shogi by planning with a learned model", 2020.
Ye et al., "Mastering Atari games with limited data", 2021, for the consistency of latents.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import TimeStep

from .. import networks
from ..networks import model, two_hot
from . import ConfigurableAgent, alphazero
from .alphazero import TrainingState
from .base import AgentState, Aux, Decision, Metrics, Observation, Spec
from .parts import diagnostics, policies, spaces, unrolls
from .parts import hyperparameters as hp
from .parts.search import Node

__all__ = ["Algorithm", "Inference", "MuZero", "TrainingState", "default_agent"]

_Params = Any  # A dict of the parameters of the representation, dynamics, prediction and decoder.


class Inference(NamedTuple):
    """What the model makes of one state."""

    latent: Any  # [latent_size]
    reward: Any  # For the step into this state, or 0 if it was observed.
    value: Any
    logits: Any  # [num_actions], of the policy.


class Algorithm(alphazero.Algorithm):
    """Has AlphaZero's hyperparameters, replay and `sgd_step` too."""

    latent_size: int = hp.count(32, "width of the model's state")
    unroll_steps: int = hp.count(5, "steps of the model in the loss", most=200)
    consistency_cost: float = hp.non_negative(1.0, "weight of the gap to observed latents")
    decoder: bool = hp.flag(False, "predict observations from latents")
    decoder_cost: float = hp.non_negative(1.0, "weight of that loss")
    hidden_sizes = (64,)
    epsilon = 0.02

    own_network = hp.own_network()  # The representation alone. The rest keep `hidden_sizes`.
    needs_simulator, respects_masks = False, True
    step_cost = 6.0

    def init_params(self, key: jax.Array, obs_spec: Spec) -> _Params:
        keys, latent = jax.random.split(key, 4), jnp.zeros(self.latent_size)
        params = {
            "representation": self.network.init(keys[0], obs_spec, (1, self.latent_size)),
            "dynamics": self.dynamics.init(keys[1], (latent, jnp.zeros(self.num_actions))),
            "prediction": self.prediction.init(keys[2], latent),
        }
        if self.decoder:
            size = model.dense(networks.add_batch_axis(spaces.zeros(obs_spec))).shape[1]
            params["decoder"] = self.decoding(size).init(keys[3], latent)
        return params if self.squashed_mean else two_hot.with_reach(params)

    def represent(self, params: _Params, observations: Observation, key: Any = None) -> jax.Array:
        latents = self.network.training(key).apply(params["representation"], observations)
        return model.normalised(latents)

    def advance(self, params: _Params, latents: jax.Array, actions: jax.Array) -> tuple[Any, Any]:
        """Maps latents [B, L] and actions [B] to the next latents and reward logits."""
        # Scaled to the latent's length, or the action would be one faint input among many.
        inputs = latents, self.latent_size**0.5 * jax.nn.one_hot(actions, self.num_actions)
        latents, reward_logits = self.dynamics.apply(params["dynamics"], inputs)
        return model.normalised(latents), reward_logits

    def predict(self, params: _Params, observations: Observation, key: Any = None) -> Any:
        return self.prediction.apply(
            params["prediction"], self.represent(params, observations, key)
        )

    def initial_inference(self, state: AgentState, observation: Observation) -> Inference:
        latents = self.represent(state.training.params, networks.add_batch_axis(observation))
        return self._inference(state.training.params, latents[0], jnp.float32(0))

    def recurrent_inference(self, state: AgentState, latent: Any, action: Any) -> Inference:
        params = state.training.params
        latents, reward_logits = self.advance(params, latent[None], action[None])
        reward = self.support.of(params).expected(reward_logits[0])
        return self._inference(params, latents[0], reward)

    def _inference(self, params: _Params, latent: jax.Array, reward: jax.Array) -> Inference:
        logits, value_logits = self.prediction.apply_one(params["prediction"], latent)
        return Inference(latent, reward, self.support.of(params).expected(value_logits), logits)

    def act(
        self, state: AgentState, key: jax.Array, timestep: TimeStep, greedy: bool = False
    ) -> Decision:
        def expand(latent: jax.Array, key: jax.Array, action: jax.Array) -> tuple[Any, Any, Node]:
            latent, reward, value, logits = self.recurrent_inference(state, latent, action)
            return reward, self.discount, Node(latent, logits, value)

        latent, _, value, logits = self.initial_inference(state, timestep.observation)
        root, mask = Node(latent, logits, value), policies.allowed(timestep.observation)
        action, search_policy = self.tree_search.act(key, root, expand, greedy, mask)
        return action, (), search_policy

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, Any]:
        return self.act(state, key, timestep, greedy=True)[:2]

    def sample(self, state: AgentState, key: jax.Array, depth: int = 0) -> unrolls.Batch:
        return super().sample(state, key, self.unroll_steps)

    def unroll(self, params: _Params, latents: jax.Array, actions: jax.Array) -> tuple[Any, Any]:
        """Maps latents [B, L] and actions [B, K] to latents [B, K + 1, L] and reward logits."""
        states, rewards = [latents], []
        for action in actions.T:
            latents, reward_logits = self.advance(params, latents, action)
            states.append(latents)
            rewards.append(reward_logits)
            latents = optax.scale_gradient(latents, 0.5)
        return jnp.stack(states, axis=1), jnp.stack(rewards, axis=1)

    def loss(
        self, params: _Params, state: TrainingState, batch: unrolls.Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        observations, targets, support = batch.observations, batch.targets, self.support.of(params)

        def at_each_depth(function: Callable[[Any], Any], inputs: Any) -> Any:
            outputs = function(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), inputs))
            return jax.tree.map(lambda x: x.reshape(*targets.values.shape, -1), outputs)

        first = self.represent(params, jax.tree.map(lambda x: x[:, 0], observations), key)
        latents, reward_logits = self.unroll(params, first, targets.actions)
        predict = functools.partial(self.prediction.apply, params["prediction"])
        logits, value_logits = at_each_depth(predict, latents)
        represent = functools.partial(self.represent, jax.lax.stop_gradient(params))
        divergence = jnp.mean((latents - at_each_depth(represent, observations)) ** 2, axis=2)

        # Each is a weight, losses [B, depths], and where they count. Rewards start at depth 1.
        # The state in which a time limit struck has no action, but it has a value like any other.
        acted, observed, rewarded = targets.acted, targets.observed, targets.known[:, :-1]
        valued = observed | targets.absorbing
        terms = {
            "policy": (1, optax.softmax_cross_entropy(logits, targets.policies), acted),
            "value": (self.value_cost, support.cross_entropy(value_logits, targets.values), valued),
            "reward": (1, support.cross_entropy(reward_logits, targets.rewards), rewarded),
            "consistency": (self.consistency_cost, divergence[:, 1:], observed[:, 1:]),
        }
        log_policies = jax.nn.log_softmax(logits)
        errors = {
            "policy_error": (optax.kl_divergence(log_policies, targets.policies), acted),
            "value_error": (abs(support.expected(value_logits) - targets.values), valued),
            "reward_error": (abs(support.expected(reward_logits) - targets.rewards), rewarded),
            "latent_divergence": terms["consistency"][1:],
        }
        if self.decoder:
            seen = at_each_depth(model.dense, self.scaled(observations))
            decode = functools.partial(self.decoding(seen.shape[2]).apply, params["decoder"])
            squares = jnp.mean((at_each_depth(decode, latents) - seen) ** 2, axis=2)
            terms["decoder"] = self.decoder_cost, squares, observed
            errors["decoder_error"] = squares, observed

        # The unrolled steps together weigh as much as the first state.
        shares = np.array([1] + [1 / self.unroll_steps] * self.unroll_steps, np.float32)
        loss, losses = jnp.float32(0), {}
        for name, (cost, values, mask) in terms.items():
            per_sequence = jnp.where(mask, values, 0) @ shares[-values.shape[1] :]
            losses[f"{name}_loss"] = jnp.mean(batch.weights * per_sequence)
            loss += cost * losses[f"{name}_loss"]
        return loss, {
            **losses,
            "entropy": diagnostics.entropy(logits[:, 0]),
            "td_errors": support.errors(value_logits[:, 0], targets.values[:, 0]),
            "statistics": self._by_depth(errors),
        }

    def _by_depth(self, errors: dict[str, tuple[jax.Array, jax.Array]]) -> Metrics:
        """Returns each error's mean at each depth, which is NaN where the batch has no target."""
        depths = self.unroll_steps + 1
        return {
            f"{name}_depth_{depth}": mean
            for name, (values, mask) in errors.items()
            for depth, mean in enumerate(values.mean(0, where=mask), depths - mask.shape[1])
        }

    # The model's networks, as the hyperparameters make them.

    @property
    def network(self) -> networks.Network:
        sizes = self.hidden_sizes, self.latent_size
        return networks.default_or_own(
            self.own_network, model.representation, *sizes, ranges=self.pixel_ranges
        )

    @property
    def dynamics(self) -> networks.Network:
        return networks.Network(model.dynamics, self.hidden_sizes, self.num_bins)

    @property
    def prediction(self) -> networks.Network:
        sizes = self.hidden_sizes, self.num_actions, (self.num_bins,)
        return networks.Network(networks.zeroed_logits_and_value, *sizes)

    def decoding(self, size: int) -> networks.Network:
        return networks.Network(model.decoder, self.hidden_sizes, size)


class MuZero(ConfigurableAgent, algorithm=Algorithm):
    """Takes any hyperparameter by name, an `optimizer`, and as `network` the representation."""

    def initial_inference(self, observation: Observation) -> Inference:
        """Returns the latent state of one observation, with its value and policy."""
        return self.inspect("initial_inference", observation=observation)

    def recurrent_inference(self, latent: Any, action: int) -> Inference:
        """Returns what the model expects after an action in a latent state."""
        spaces.check_action(action, self.algorithm.num_actions)
        latent, size = np.asarray(latent, np.float32), self.algorithm.latent_size
        if latent.shape != (size,):
            raise ValueError(f"latent must have the shape ({size},), not {latent.shape}.")
        return self.inspect("recurrent_inference", latent, np.int32(action))


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> MuZero:
    """Returns MuZero with MLPs and Adam. Any hyperparameter can be set by name."""
    return MuZero(obs_spec, action_spec, seed, **hyperparameters)

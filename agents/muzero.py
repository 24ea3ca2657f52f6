"""MuZero: AlphaZero's search and training, in a model that is learned in place of the simulator.

Schrittwieser et al., "Mastering Atari, Go, chess and shogi by planning with a learned model", 2020.
Ye et al., "Mastering Atari games with limited data", 2021, for the consistency of latents.
"""

from typing import Any, NamedTuple

import haiku as hk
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


class _Imagined(NamedTuple):
    """What the model predicts along a batch's K actions, at the depths from 0 to K."""

    logits: jax.Array  # [B, K + 1, num_actions]
    value_logits: jax.Array  # [B, K + 1, num_bins]
    reward_logits: jax.Array  # [B, K, num_bins], from depth 1.
    divergences: jax.Array  # [B, K], from depth 1: mean squared gaps to the observed latents.
    decoder_errors: Any  # [B, K + 1], mean squared gaps to the observations. None without one.


class Algorithm(alphazero.Algorithm):
    """Has AlphaZero's hyperparameters, replay, `sgd_step` and `learn` too."""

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

    def act(
        self, state: AgentState, key: jax.Array, timestep: TimeStep, greedy: bool = False
    ) -> Decision:
        """Searches in the model. The search's policy is stored with the step."""

        def expand(latent: jax.Array, key: jax.Array, action: jax.Array) -> tuple[Any, Any, Node]:
            latent, reward, value, logits = self.recurrent_inference(state, latent, action)
            return reward, self.discount, Node(latent, logits, value)

        latent, _, value, logits = self.initial_inference(state, timestep.observation)
        root, mask = Node(latent, logits, value), policies.allowed(timestep.observation)
        action, search_policy = self.tree_search.act(key, root, expand, greedy, mask)
        return action, (), search_policy

    def loss(
        self, params: _Params, state: TrainingState, batch: unrolls.Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """At each depth of an unroll, the model should predict what really followed."""
        imagined, targets = self.imagine(params, batch, key), batch.targets
        support = self.support.of(params)
        # The unrolled steps together weigh as much as the first state.
        shares = np.array([1] + [1 / self.unroll_steps] * self.unroll_steps, np.float32)

        def mean(losses: jax.Array, mask: jax.Array, first_depth: int = 0) -> jax.Array:
            return jnp.mean(batch.weights * (jnp.where(mask, losses, 0) @ shares[first_depth:]))

        policy = mean(optax.softmax_cross_entropy(imagined.logits, targets.policies), targets.acted)
        value = mean(support.cross_entropy(imagined.value_logits, targets.values), targets.valued)
        rewards = support.cross_entropy(imagined.reward_logits, targets.rewards)
        reward = mean(rewards, targets.known[:, :-1], first_depth=1)
        consistency = mean(imagined.divergences, targets.observed[:, 1:], first_depth=1)

        loss = policy + self.value_cost * value + reward + self.consistency_cost * consistency
        aux: Aux = {
            "policy_loss": policy,
            "value_loss": value,
            "reward_loss": reward,
            "consistency_loss": consistency,
            "entropy": diagnostics.entropy(imagined.logits[:, 0]),
            "td_errors": support.errors(imagined.value_logits[:, 0], targets.values[:, 0]),
            "statistics": self.errors_by_depth(imagined, targets, support),
        }
        if self.decoder:
            aux["decoder_loss"] = mean(imagined.decoder_errors, targets.observed)
            loss += self.decoder_cost * aux["decoder_loss"]
        return loss, aux

    def sample(self, state: AgentState, key: jax.Array, depth: int = 0) -> unrolls.Batch:
        return super().sample(state, key, self.unroll_steps)

    # The model, on a batch.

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
        latents = self.represent(params, observations, key)
        return self.prediction.apply(params["prediction"], latents)

    def unroll(self, params: _Params, latents: jax.Array, actions: jax.Array) -> tuple[Any, Any]:
        """Maps latents [B, L] and actions [B, K] to latents [B, K + 1, L] and reward logits."""
        states, rewards = [latents], []
        for action in actions.T:
            latents, reward_logits = self.advance(params, latents, action)
            states.append(latents)
            rewards.append(reward_logits)
            latents = optax.scale_gradient(latents, 0.5)
        return jnp.stack(states, axis=1), jnp.stack(rewards, axis=1)

    def imagine(self, params: _Params, batch: unrolls.Batch, key: jax.Array) -> _Imagined:
        """Unrolls from each sequence's first observation. The later ones are only targets."""
        first = self.represent(params, jax.tree.map(lambda x: x[:, 0], batch.observations), key)
        latents, reward_logits = self.unroll(params, first, batch.targets.actions)
        predict = hk.BatchApply(lambda x: self.prediction.apply(params["prediction"], x))
        logits, value_logits = predict(latents)

        represent = hk.BatchApply(lambda x: self.represent(jax.lax.stop_gradient(params), x))
        divergences = jnp.mean((latents - represent(batch.observations)) ** 2, axis=2)

        decoder_errors = None
        if self.decoder:
            seen = hk.BatchApply(model.dense)(self.scaled(batch.observations))
            decoder = self.decoding(seen.shape[2])
            decode = hk.BatchApply(lambda x: decoder.apply(params["decoder"], x))
            decoder_errors = jnp.mean((decode(latents) - seen) ** 2, axis=2)
        return _Imagined(logits, value_logits, reward_logits, divergences[:, 1:], decoder_errors)

    # The model, on one state of a search.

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

    # Evaluation and inspection.

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, Any]:
        return self.act(state, key, timestep, greedy=True)[:2]

    def errors_by_depth(
        self, imagined: _Imagined, targets: unrolls.Targets, support: two_hot.Support
    ) -> Metrics:
        """Returns each error's mean at each depth, which is NaN where the batch has no target."""

        def means(name: str, errors: jax.Array, mask: jax.Array, first_depth: int = 0) -> Metrics:
            each = enumerate(errors.mean(axis=0, where=mask), start=first_depth)
            return {f"{name}_depth_{depth}": mean for depth, mean in each}

        policy = optax.kl_divergence(jax.nn.log_softmax(imagined.logits), targets.policies)
        value = abs(support.expected(imagined.value_logits) - targets.values)
        reward = abs(support.expected(imagined.reward_logits) - targets.rewards)
        found = (
            means("policy_error", policy, targets.acted)
            | means("value_error", value, targets.valued)
            | means("reward_error", reward, targets.known[:, :-1], 1)
            | means("latent_divergence", imagined.divergences, targets.observed[:, 1:], 1)
        )
        if self.decoder:
            found |= means("decoder_error", imagined.decoder_errors, targets.observed)
        return found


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

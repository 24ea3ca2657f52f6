"""Bootstrapped DQN with randomised priors: an ensemble explores by following one member at a time.

Osband et al., "Deep exploration via bootstrapped DQN", 2016.
Osband et al., "Randomized prior functions for deep reinforcement learning", 2018.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax
from dm_env import TimeStep

from .. import networks
from ..replay import uniform
from ..replay.steps import Step
from . import AlgorithmAgent
from .base import AgentState, Aux, Decision, Metrics, Observation, Spec, Transition
from .parts import diagnostics, keys, optimizers, policies, replays, schedules
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "BootstrappedDqn", "TrainingState", "View", "default_agent"]


class TrainingState(NamedTuple):
    """Each leaf but `step` has a leading axis of the K members."""

    params: hk.Params
    target_params: hk.Params
    opt_state: optax.OptState
    step: jax.Array
    prior_params: hk.Params  # Never trained, and shared by a member and its target.


class _Actor(NamedTuple):
    member: jax.Array
    steps: jax.Array


class View(NamedTuple):
    """What a step looks like to a member, fixed when it is stored."""

    mask: Any  # Whether the member learns from the step.
    noise: Any  # Standard normal, for the reward.
    prior_tm1: Any  # [num_actions]. A prior never changes, so its outputs are computed once.
    prior_t: Any


class Algorithm(hp.Configurable):
    num_ensemble: int = hp.count(20, "members of the ensemble")
    prior_scale: float = hp.non_negative(5.0, "weight of the prior network")
    mask_prob: float = hp.probability(1.0, "chance that a member sees a step")
    noise_scale: float = hp.non_negative(0.0, "deviation of reward noise")
    hidden_sizes: tuple[int, ...] = hp.layers((50, 50), "MLP widths")
    learning_rate: float = hp.positive(1e-3, "Adam's step size")
    learning_rate_steps: int = hp.size(0, "SGD steps in which it falls to 0, if any")
    discount: float = hp.fraction(0.99, "discount per step")
    epsilon: float = hp.fraction(0.0, "chance of a random action")
    batch_size: int = hp.count(128, "transitions per SGD step")
    replay_capacity: int = hp.count(10_000, "transitions kept")
    min_replay_size: int = hp.size(128, "transitions before learning starts")
    sgd_period: int = hp.count(1, "environment steps per SGD step")
    target_update_period: int = hp.count(4, "SGD steps per target copy")

    own_network = hp.own_network("hidden_sizes")
    own_optimizer = hp.own_optimizer("learning_rate", "learning_rate_steps")
    own_epsilon_fn = hp.own(schedules.jittable, "epsilon")
    off_policy = respects_masks = compact_observations = True
    step_cost = 25.0

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        init_each = jax.vmap(lambda key: self.network.init(key, obs_spec, (1, self.num_actions)))
        member_keys, prior_keys = jax.random.split(key, (2, self.num_ensemble))
        params = init_each(member_keys)
        opt_state = jax.vmap(self.optimizer.init)(params)
        training = TrainingState(params, params, opt_state, jnp.int32(0), init_each(prior_keys))

        scalar = jax.ShapeDtypeStruct((self.num_ensemble,), jnp.float32)
        values = jax.ShapeDtypeStruct((self.num_ensemble, self.num_actions), jnp.float32)
        item = Step.spec(obs_spec), View(scalar, scalar, values, values)
        actor = _Actor(member=jnp.int32(0), steps=jnp.int32(0))
        return AgentState(training, actor, uniform.init(item, self.replay_capacity))

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        """Follows the member that was drawn at the start of the episode."""
        member_key, action_key = jax.random.split(key)
        drawn = jax.random.randint(member_key, (), 0, self.num_ensemble, jnp.int32)
        member = jnp.where(timestep.first(), drawn, state.actor.member)
        ensemble = state.training.params, state.training.prior_params
        params, prior = jax.tree.map(lambda leaf: leaf[member], ensemble)
        q_values = self.member_q_values(params, prior, timestep.observation)

        steps = state.actor.steps + 1
        epsilon = self.own_epsilon_fn(steps) if self.own_epsilon_fn else self.epsilon
        action = policies.epsilon_greedy(action_key, q_values, epsilon, timestep.observation)
        return action, _Actor(member, steps), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        mask_key, noise_key = jax.random.split(key)
        step = Step.of(transition.timestep, transition.action, transition.new_timestep)
        pair = jax.tree.map(lambda *both: jnp.stack(both), step.o_tm1, step.o_t)
        priors = jax.vmap(self.network.apply, in_axes=(0, None))(state.training.prior_params, pair)
        mask = jax.random.bernoulli(mask_key, self.mask_prob, (self.num_ensemble,))
        noise = jax.random.normal(noise_key, (self.num_ensemble,))
        views = View(mask, noise, prior_tm1=priors[:, 0], prior_t=priors[:, 1])
        return state._replace(buffer=uniform.add(state.buffer, (step, views)))

    def ready(self, state: AgentState) -> jax.Array:
        steps = state.buffer.added
        return (steps >= self.min_replay_size) & (steps % self.sgd_period == 0)

    def loss(
        self, params: hk.Params, state: TrainingState, batch: tuple[Step, View], key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """Takes one member's state, and its view of the batch."""
        (o_tm1, a_tm1, r_t, d_t, o_t), view = batch
        network = self.network.on_rows(view.mask)  # So weigh each term of the loss by that mask.
        q_tm1 = network.training(key).apply(params, o_tm1) + self.prior_scale * view.prior_tm1
        q_t = network.apply(state.target_params, o_t) + self.prior_scale * view.prior_t
        r_t += self.noise_scale * view.noise
        q_learning = jax.vmap(rlax.q_learning)
        td_errors = q_learning(q_tm1, a_tm1, r_t, self.discount * d_t, policies.masked(q_t, o_t))
        return jnp.mean(view.mask * td_errors**2), {}

    def sgd_step(
        self, state: TrainingState, batch: tuple[Step, View], key: jax.Array
    ) -> tuple[TrainingState, Aux]:
        metrics, gradients = self.gradients(state, batch, key)
        # Each member has its own optimiser, so that clipping by norm, say, does not couple them.
        update = jax.vmap(functools.partial(optimizers.apply_gradients, self.optimizer))
        params, opt_state = update(gradients, state.opt_state, state.params)
        step = state.step + 1
        target = optax.periodic_update(params, state.target_params, step, self.target_update_period)
        state = TrainingState(params, target, opt_state, step, state.prior_params)
        return state, jax.tree.map(jnp.mean, metrics)

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = uniform.sample(state.buffer, key, self.batch_size)
        training, metrics = self.sgd_step(state.training, batch, keys.spare(key))
        return state._replace(training=training), metrics

    # From one member to the ensemble.

    def member_q_values(self, params: hk.Params, prior: hk.Params, o: Observation) -> jax.Array:
        """Returns one member's values [num_actions] of one observation."""
        learned = self.network.apply_one(params, o)
        return learned + self.prior_scale * self.network.apply_one(prior, o)

    def gradients(self, state: TrainingState, batch: tuple[Step, View], key: jax.Array) -> Any:
        """Returns each member's metrics and gradients. The batch has views [B, K, ...]."""

        def for_member(state: TrainingState, batch: tuple[Step, View], key: jax.Array) -> Any:
            gradient = jax.value_and_grad(self.loss, has_aux=True)
            (loss, aux), gradients = gradient(state.params, state, batch, key)
            return {"loss": loss, **diagnostics.scalars(aux)}, gradients

        states = state._replace(step=jnp.full(self.num_ensemble, state.step))
        each = jax.vmap(for_member, in_axes=(0, (None, 1), 0))  # All get the same steps.
        return each(states, batch, jax.random.split(key, self.num_ensemble))

    # The parts, as the hyperparameters make them.

    @property
    def network(self) -> networks.Network:
        sizes = self.hidden_sizes, self.num_actions
        return networks.default_or_own(
            self.own_network, networks.q_values, *sizes, ranges=self.pixel_ranges
        )

    @property
    def steps_per_update(self) -> int:  # type: ignore[override]
        return self.sgd_period

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return self.own_optimizer or optimizers.adam(self.learning_rate, self.learning_rate_steps)

    def check_together(self) -> None:
        replays.check_sizes(self.min_replay_size, self.replay_capacity)

    # Evaluation and inspection, by the members' mean. Training uses none of these.

    def q_values(self, state: AgentState, observation: Observation) -> jax.Array:
        each = jax.vmap(self.member_q_values, in_axes=(0, 0, None))
        return each(state.training.params, state.training.prior_params, observation)

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, _Actor]:
        q_values = self.q_values(state, timestep.observation).mean(axis=0)
        return policies.epsilon_greedy(key, q_values, 0.0, timestep.observation), state.actor

    def state_value(self, state: AgentState, timestep: TimeStep) -> jax.Array:
        q_values = self.q_values(state, timestep.observation).mean(axis=0)
        return policies.masked(q_values, timestep.observation).max()

    def recorded_outputs(self, state: AgentState, timestep: TimeStep) -> dict[str, jax.Array]:
        each = self.q_values(state, timestep.observation)
        return {"q_values": each.mean(axis=0), "member_q_values": each}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        training, batch = state.training, uniform.sample(state.buffer, key, self.batch_size)
        _, gradients = self.gradients(training, batch, keys.spare(key))
        values = jax.vmap(self.q_values, in_axes=(None, 0))(state, batch[0].o_tm1)
        return diagnostics.norms(training.params, gradients) | diagnostics.spread("value", values)


class BootstrappedDqn(AlgorithmAgent, algorithm=Algorithm):
    """Takes bsuite's arguments, and any other hyperparameter by name. None keeps a default.

    In bsuite a `network` holds its own prior, so with a plain function `prior_scale` defaults to 0.
    """

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        network: Callable[..., jax.Array] | str | None = None,
        num_ensemble: int | None = None,
        batch_size: int | None = None,
        discount: float | None = None,
        replay_capacity: int | None = None,
        min_replay_size: int | None = None,
        sgd_period: int | None = None,
        target_update_period: int | None = None,
        optimizer: optax.GradientTransformation | None = None,
        mask_prob: float | None = None,
        noise_scale: float | None = None,
        epsilon_fn: Callable[[int], float] | None = None,
        seed: int = 1,
        *,
        algorithm: type[Algorithm] = Algorithm,
        **settings: Any,
    ) -> None:
        if callable(network) and not isinstance(network, networks.Torso):
            settings = {"prior_scale": 0.0} | settings
        settings |= hp.given(num_ensemble=num_ensemble, batch_size=batch_size, discount=discount)
        settings |= hp.given(replay_capacity=replay_capacity, min_replay_size=min_replay_size)
        settings |= hp.given(sgd_period=sgd_period, target_update_period=target_update_period)
        settings |= hp.given(mask_prob=mask_prob, noise_scale=noise_scale)
        settings |= hp.given(network=network, optimizer=optimizer, epsilon_fn=epsilon_fn)
        super().__init__(algorithm(action_spec, **settings), obs_spec, action_spec, seed)

    def q_values(self, observation: Observation) -> np.ndarray:
        """Returns each member's action values [num_ensemble, num_actions], priors included."""
        return self.inspect("q_values", observation=observation)


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec,
    action_spec: Spec,
    seed: int = 0,
    num_ensemble: int | None = None,
    **hyperparameters: Any,
) -> BootstrappedDqn:
    """Returns bootstrapped DQN with MLPs and Adam. Any hyperparameter can be set by name."""
    # Only the constructor takes a network to hold a prior of its own.
    algorithm = hyperparameters.get("algorithm", Algorithm)
    hyperparameters.setdefault("prior_scale", algorithm.prior_scale)
    return BootstrappedDqn(
        obs_spec, action_spec, num_ensemble=num_ensemble, seed=seed, **hyperparameters
    )


# bsuite keeps these names in a submodule `agent`, so an import through that works here too.
agent = sys.modules[f"{__name__}.agent"] = sys.modules[__name__]

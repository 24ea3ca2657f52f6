"""Bootstrapped DQN with randomised priors: an ensemble explores by following one member at a time.

Osband et al., "Deep exploration via bootstrapped DQN", 2016.
Osband et al., "Randomized prior functions for deep reinforcement learning", 2018.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import specs

from ..networks import _mlp
from ..networks._pure import Network
from ..replay import _columns, uniform
from ..replay.steps import Step
from . import _diagnostics, _masking, _schedules, _specs
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import (
    COUNT,
    FRACTION,
    LAYERS,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    SIZE,
    hyperparameter,
    part,
)
from ._policies import allowed, epsilon_greedy, masked
from ._q_learning import QLearner
from .base import AgentState, Metrics, Transition

__all__ = ["BootstrappedDqn", "TrainingState", "default_agent"]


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


class _View(NamedTuple):
    """What a step looks like to each member, fixed when it is stored. Each leaf is [K, ...]."""

    mask: Any  # Whether the member learns from the step.
    noise: Any  # Standard normal, for the reward.
    prior_tm1: Any  # [K, num_actions]
    prior_t: Any


class _Algorithm(QLearner):
    hidden_sizes: tuple[int, ...] = hyperparameter(LAYERS, "MLP widths", default=(50, 50))
    learning_rate: float = hyperparameter(POSITIVE, "Adam's step size", default=1e-3)
    min_replay_size: int = hyperparameter(SIZE, "transitions before learning starts", default=128)
    batch_size: int = hyperparameter(COUNT, "transitions per SGD step", default=128)
    num_ensemble: int = hyperparameter(COUNT, "members of the ensemble", default=20)
    prior_scale: float = hyperparameter(NON_NEGATIVE, "weight of the prior network", default=3.0)
    mask_prob: float = hyperparameter(PROBABILITY, "chance that a member sees a step", default=0.5)
    noise_scale: float = hyperparameter(NON_NEGATIVE, "deviation of reward noise", default=0.0)
    epsilon: float = hyperparameter(FRACTION, "chance of a random action", default=0.0)
    own_epsilon_fn: Callable[[jax.Array], Any] | None = part(default=None)

    def using(self, network: Any = None, optimizer: Any = None, epsilon_fn: Any = None) -> Self:
        schedule = None if epsilon_fn is None else _schedules.jittable("epsilon_fn", epsilon_fn)
        return dataclasses.replace(super().using(network, optimizer), own_epsilon_fn=schedule)

    def replaced(self) -> dict[str, tuple[str, ...]]:
        return super().replaced() | ({"epsilon_fn": ("epsilon",)} if self.own_epsilon_fn else {})

    def default_network(self) -> Network:
        return self.mlp(_mlp.q_values)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        shape = (1, self.num_actions)
        init_members = jax.vmap(lambda key: self.init_params(key, obs_spec, output_shapes=shape))
        params, prior_params = map(init_members, jax.random.split(key, (2, self.num_ensemble)))
        opt_state = jax.vmap(self.optimizer.init)(params)
        training = TrainingState(params, params, opt_state, jnp.int32(0), prior_params)

        scalar = jax.ShapeDtypeStruct((self.num_ensemble,), jnp.float32)
        values = jax.ShapeDtypeStruct((self.num_ensemble, self.num_actions), jnp.float32)
        item = Step.spec(obs_spec), _View(scalar, scalar, values, values)
        actor = _Actor(member=jnp.int32(0), steps=jnp.int32(0))
        return AgentState(training, actor, uniform.init(item, self.replay_capacity))

    def member_q_values(self, params: hk.Params, prior: hk.Params, observation: Any) -> jax.Array:
        learned = self.network.apply_one(params, observation)
        return learned + self.prior_scale * self.network.apply_one(prior, observation)

    def q_values(self, training: TrainingState, observation: Any) -> jax.Array:
        each = jax.vmap(self.member_q_values, in_axes=(0, 0, None))
        return each(training.params, training.prior_params, observation)

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor, Any]:
        member_key, action_key = jax.random.split(key)
        drawn = jax.random.randint(member_key, (), 0, self.num_ensemble, jnp.int32)
        member = jnp.where(timestep.first(), drawn, state.actor.member)
        steps = state.actor.steps + 1
        ensemble = state.training.params, state.training.prior_params
        params, prior = jax.tree.map(lambda leaf: leaf[member], ensemble)
        q_values = self.member_q_values(params, prior, timestep.observation)
        epsilon = self.own_epsilon_fn(steps) if self.own_epsilon_fn else self.epsilon
        action = epsilon_greedy(action_key, q_values, epsilon, allowed(timestep.observation))
        return action, _Actor(member, steps), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        mask_key, noise_key = jax.random.split(key)
        step = Step.of(transition.timestep, transition.action, transition.new_timestep)
        # A prior's output never changes, so it is computed here once, not in every batch.
        pair = jax.tree.map(lambda *both: jnp.stack(both), step.o_tm1, step.o_t)
        priors = jax.vmap(self.network.apply, in_axes=(0, None))(state.training.prior_params, pair)
        view = _View(
            mask=jax.random.bernoulli(mask_key, self.mask_prob, (self.num_ensemble,)),
            noise=jax.random.normal(noise_key, (self.num_ensemble,)),
            prior_tm1=priors[:, 0],
            prior_t=priors[:, 1],
        )
        return state._replace(buffer=uniform.add(state.buffer, (step, view)))

    def ready(self, state: AgentState) -> jax.Array:
        return self.is_due(state.buffer.added)

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        batch = uniform.sample(state.buffer, key, self.batch_size)
        training, metrics = self.sgd_step(state.training, batch)
        return state._replace(training=training), metrics

    def loss(
        self, params: hk.Params, target_params: hk.Params, steps: Step, view: _View
    ) -> jax.Array:
        """Returns one member's loss. The leaves of `view` are [B, ...]."""
        q_tm1 = self.network.apply(params, steps.o_tm1) + self.prior_scale * view.prior_tm1
        q_t = self.network.apply(target_params, steps.o_t) + self.prior_scale * view.prior_t
        steps = steps._replace(r_t=steps.r_t + self.noise_scale * view.noise)
        v_t = masked(q_t, allowed(steps.o_t)).max(axis=1)
        return jnp.mean(view.mask * self.td_errors(q_tm1, v_t, steps) ** 2)

    def losses_and_gradients(self, state: TrainingState, steps: Step, views: _View) -> Any:
        """Returns each member's. The leaves of `views` are [B, K, ...]."""
        gradient, weights = jax.value_and_grad(self.loss), (state.params, state.target_params)
        # A user's network may mix the rows of a batch, and an accelerator has no need to skip any.
        if self.own_network or jax.default_backend() != "cpu":
            return jax.vmap(gradient, in_axes=(0, 0, None, 1))(*weights, steps, views)

        def member(params: Any, target: Any, view: _View, rows: Any, mask: Any) -> Any:
            own_steps, view = _columns.take((steps, view), rows)
            return gradient(params, target, own_steps, view._replace(mask=mask))

        each = functools.partial(jax.vmap(member, in_axes=(0, 0, 1, 0, 0)), *weights, views)
        return _masking.on_fewest_rows(each, views.mask.T)

    def sgd_step(
        self, state: TrainingState, batch: tuple[Step, _View]
    ) -> tuple[TrainingState, Metrics]:
        losses, gradients = self.losses_and_gradients(state, *batch)
        # Each member has its own optimiser, so that clipping by norm, say, does not couple them.
        params, opt_state = jax.vmap(self.descend)(state.params, state.opt_state, gradients)
        step = state.step + 1
        target_params = self.next_target(params, state.target_params, step)
        state = TrainingState(params, target_params, opt_state, step, state.prior_params)
        return state, {"loss": losses.mean()}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        training, (steps, views) = (
            state.training,
            uniform.sample(state.buffer, key, self.batch_size),
        )
        _, gradients = self.losses_and_gradients(training, steps, views)
        values = jax.vmap(self.q_values, in_axes=(None, 0))(training, steps.o_tm1)
        return _diagnostics.norms(training.params, gradients) | _diagnostics.spread("value", values)


class BootstrappedDqn(AlgorithmAgent):
    """Bootstrapped DQN with your own network, from observations [B, ...] to values [B, A].

    As in bsuite, the network may hold its own prior behind `stop_gradient`, where weight decay
    would shrink it. Or give a `prior_scale`, and each member adds that multiple of a second copy of
    the network that no optimiser sees. `epsilon_fn` must depend on the step count alone.
    """

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        network: Callable[[Any], jax.Array],
        num_ensemble: int,
        batch_size: int,
        discount: float,
        replay_capacity: int,
        min_replay_size: int,
        sgd_period: int,
        target_update_period: int,
        optimizer: optax.GradientTransformation,
        mask_prob: float,
        noise_scale: float,
        epsilon_fn: Callable[[int], float] | None = None,
        seed: int = 1,
        *,
        prior_scale: float = 0.0,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec))
        algorithm = algorithm.using(network, optimizer, epsilon_fn).configure(
            num_ensemble=num_ensemble,
            batch_size=batch_size,
            discount=discount,
            replay_capacity=replay_capacity,
            min_replay_size=min_replay_size,
            sgd_period=sgd_period,
            target_update_period=target_update_period,
            mask_prob=mask_prob,
            noise_scale=noise_scale,
            prior_scale=prior_scale,
        )
        super().__init__(algorithm, obs_spec, action_spec, seed)

    def q_values(self, observation: Any) -> np.ndarray:
        """Returns each member's action values [num_ensemble, num_actions], priors included."""
        return self._inspect(_Algorithm.q_values, observation)


def default_agent(
    obs_spec: Any,
    action_spec: specs.DiscreteArray,
    seed: int = 0,
    num_ensemble: int = _Algorithm.num_ensemble,
    **hyperparameters: Any,
) -> BootstrappedDqn:
    """Returns bootstrapped DQN with MLPs and Adam. Any hyperparameter can be set by name."""
    algorithm = _Algorithm(_specs.num_actions(action_spec))
    algorithm = algorithm.configure(num_ensemble=num_ensemble, **hyperparameters)
    return BootstrappedDqn._around(algorithm, obs_spec, action_spec, seed)

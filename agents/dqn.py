"""DQN: Q-learning from replay, with a target network.

Mnih et al., "Human-level control through deep reinforcement learning", 2015.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import TimeStep

from ..networks import two_hot
from . import AlgorithmAgent
from .base import AgentState, Aux, Decision, Metrics, Observation, Spec, Transition
from .parts import diagnostics, optimizers, policies, replays, schedules
from .parts import hyperparameters as hp
from .parts.q_networks import QNetwork

__all__ = ["DQN", "Algorithm", "TrainingState", "default_agent"]


class TrainingState(NamedTuple):
    params: hk.Params
    target_params: hk.Params
    opt_state: optax.OptState
    step: jax.Array


class Algorithm(hp.Configurable):
    hidden_sizes: tuple[int, ...] = hp.layers((64, 64), "MLP widths")
    learning_rate: float = hp.positive(1e-3, "Adam's step size")
    learning_rate_steps: int = hp.size(0, "SGD steps in which it falls to 0, if any")
    discount: float = hp.fraction(0.99, "discount per step")
    epsilon: float = hp.fraction(0.05, "chance of a random action, unless noisy")
    epsilon_steps: int = hp.size(0, "steps of learning in which it falls from 1, if any")
    batch_size: int = hp.count(32, "transitions per SGD step")
    replay_capacity: int = hp.count(10_000, "transitions kept")
    min_replay_size: int = hp.size(100, "transitions before learning starts")
    sgd_period: int = hp.count(1, "environment steps per SGD step")
    target_update_period: int = hp.count(4, "SGD steps per target copy")

    # The later improvements, which are all off. To follow plain DQN, skip them.
    double: bool = hp.flag(False, "the online network picks the next action")
    dueling: bool = hp.flag(False, "learn a value and advantages apart")
    noisy: bool = hp.flag(False, "learn noise on the weights")
    initial_noise: float = hp.positive(0.5, "noisy: its first scale")
    n_step: int = hp.count(1, "rewards before the bootstrap")
    replay: str = hp.choice("uniform", "prioritised", "bucketed")
    priority_exponent: float = hp.fraction(0.5, "prioritised: power of errors")
    importance_exponent: float = hp.fraction(0.4, "prioritised: first power of weights")
    annealing_steps: int = hp.count(100_000, "prioritised: SGD steps until that power is 1")
    two_hot: bool = hp.flag(False, "learn values as weights on bins")
    squashed_mean: bool = hp.flag(False, "two-hot: MuZero's mean in place of the true one")
    num_bins: int = hp.count(31, "two-hot: the number of bins", least=2)
    max_value: float = hp.positive(1e5, "the outermost bin or atom")
    value_unit: float = hp.positive(1.0, "the size above which they lie ever further apart")
    distributional: bool = hp.flag(False, "learn the distribution of returns, as C51")
    num_atoms: int = hp.count(51, "distributional: the number of atoms", least=2)
    v_max: float | None = hp.optional(hp.positive(None, "distributional: even atoms up to this"))

    own_network = hp.own_network("hidden_sizes")
    own_optimizer = hp.own_optimizer("learning_rate", "learning_rate_steps")
    off_policy = respects_masks = compact_observations = True

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        params = self.network.init(key, obs_spec)
        if self.support and self.support.reach:
            params = two_hot.with_reach(params)
        training = TrainingState(params, params, self.optimizer.init(params), jnp.int32(0))
        return AgentState(training, buffer=self.replay_buffer.init(obs_spec))

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        key, noise_key = self.network.split(key)
        q_values = self.network.apply_one(state.training.params, timestep.observation, noise_key)
        steps = state.training.step * self.sgd_period
        epsilon = (
            0.0 if self.noisy else schedules.linear(1, self.epsilon, self.epsilon_steps, steps)
        )
        return policies.epsilon_greedy(key, q_values, epsilon, timestep.observation), (), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=self.replay_buffer.add(state.buffer, transition))

    def ready(self, state: AgentState) -> jax.Array:
        steps = self.replay_buffer.added(state.buffer)
        return (steps >= self.min_replay_size) & (steps % self.sgd_period == 0)

    def loss(
        self, params: hk.Params, state: TrainingState, batch: replays.Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """For plain DQN, the mean squared TD error. Only noise and dropout use the keys."""
        if self.distributional:
            return self.categorical_loss(params, state, batch, key)
        o_tm1, a_tm1, r_t, d_t, o_t = batch.steps  # Over n steps, d_t holds discount^(n - 1) too.
        online_key, target_key, selector_key = jax.random.split(key, 3)

        q_t = self.network.apply(state.target_params, o_t, target_key)  # [B, num_actions]
        if self.double:
            selector = self.network.apply(jax.lax.stop_gradient(params), o_t, selector_key)
            v_t = policies.pick(q_t, policies.masked(selector, o_t).argmax(axis=1))
        else:
            v_t = policies.masked(q_t, o_t).max(axis=1)
        targets = r_t + self.discount * d_t * v_t  # [B]

        if self.two_hot:
            logits = policies.pick(
                self.network.training(key).outputs(params, o_tm1, online_key), a_tm1
            )
            td_errors = self.support.of(params).errors(logits, targets)
            losses = self.support.cross_entropy(logits, targets)
        else:
            q_tm1 = self.network.training(key).apply(params, o_tm1, online_key)
            td_errors = targets - policies.pick(q_tm1, a_tm1)
            losses = td_errors**2
        return jnp.mean(batch.weights * losses), {"td_errors": td_errors}

    def sgd_step(
        self, state: TrainingState, batch: replays.Batch, key: jax.Array
    ) -> tuple[TrainingState, Aux]:
        state = self.reaching(state, batch)
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, aux), gradients = gradient(state.params, state, batch, key)
        params, opt_state = optimizers.apply_gradients(
            self.optimizer, gradients, state.opt_state, state.params
        )
        step = state.step + 1
        target = optax.periodic_update(params, state.target_params, step, self.target_update_period)
        return TrainingState(params, target, opt_state, step), {"loss": loss, **aux}

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        key, loss_key = self.network.split(key)
        batch = self.replay_buffer.sample(state.buffer, key, self.batch_size, state.training.step)
        training, aux = self.sgd_step(self.reaching(state.training, batch), batch, loss_key)
        buffer = self.replay_buffer.update_priorities(state.buffer, batch, aux.get("td_errors"))
        return state._replace(training=training, buffer=buffer), diagnostics.scalars(aux)

    def reaching(self, state: TrainingState, batch: replays.Batch) -> TrainingState:
        """Widens any bins' reach. Both callers do so, as a subclass may replace either."""
        rewards, discounts = batch.steps.r_t, self.discount * batch.steps.d_t
        return state._replace(params=two_hot.widened(state.params, rewards, discounts))

    def categorical_loss(
        self, params: hk.Params, state: TrainingState, batch: replays.Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """C51 (Bellemare et al., 2017): the divergence from the projected Bellman update."""
        o_tm1, a_tm1, r_t, d_t, o_t = batch.steps
        online_key, target_key, selector_key = jax.random.split(key, 3)
        if self.double:
            selector = self.network.apply(params, o_t, selector_key)
        else:
            selector = self.network.apply(state.target_params, o_t, target_key)
        a_t = policies.masked(selector, o_t).argmax(axis=1)
        logits_t = policies.pick(self.network.outputs(state.target_params, o_t, target_key), a_t)
        p_t = self.support.of(state.target_params).probabilities(logits_t)
        targets = self.support.project(p_t, r_t, self.discount * d_t)
        logits = policies.pick(self.network.training(key).outputs(params, o_tm1, online_key), a_tm1)
        losses = optax.kl_divergence(jax.nn.log_softmax(logits), jax.lax.stop_gradient(targets))
        return jnp.mean(batch.weights * losses), {"td_errors": losses}  # These set the priorities.

    # The parts, as the hyperparameters make them.

    @property
    def support(self) -> Any:
        """C51's atoms, or the bins of two-hot values, or None."""
        if self.distributional and self.v_max is not None:
            return two_hot.Support(self.v_max, self.num_atoms)
        if self.distributional:
            return two_hot.Support(self.max_value, self.num_atoms, self.value_unit, two_hot.LEARNED)
        if self.two_hot:
            reach = None if self.squashed_mean else two_hot.LEARNED
            return two_hot.Support(self.max_value, self.num_bins, self.value_unit, reach)
        return None

    @property
    def network(self) -> QNetwork:
        noise = self.initial_noise if self.noisy else None
        sizes = self.hidden_sizes, self.num_actions
        return QNetwork(
            self.own_network, *sizes, self.dueling, noise, self.support, self.pixel_ranges
        )

    @property
    def steps_per_update(self) -> int:  # type: ignore[override]
        return self.sgd_period

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return self.own_optimizer or optimizers.adam(self.learning_rate, self.learning_rate_steps)

    @property
    def replay_buffer(self) -> replays.Replay:
        exponents = self.priority_exponent, self.importance_exponent
        priorities = replays.Priorities(*exponents, self.annealing_steps)
        return replays.Replay(
            self.replay, self.replay_capacity, self.n_step, self.discount, priorities
        )

    def check_together(self) -> None:
        replays.check_sizes(self.min_replay_size, self.replay_capacity)

    # Evaluation and inspection. Training uses none of these.

    def q_values(self, state: AgentState, observation: Observation) -> jax.Array:
        return self.network.apply_one(state.training.params, observation)

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, Any]:
        q_values = self.q_values(state, timestep.observation)
        return policies.epsilon_greedy(key, q_values, 0.0, timestep.observation), state.actor

    def state_value(self, state: AgentState, timestep: TimeStep) -> jax.Array:
        return policies.masked(
            self.q_values(state, timestep.observation), timestep.observation
        ).max()

    def recorded_outputs(self, state: AgentState, timestep: TimeStep) -> dict[str, jax.Array]:
        return {"q_values": self.q_values(state, timestep.observation)}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        training, (key, loss_key) = state.training, jax.random.split(key)
        batch = self.replay_buffer.sample(state.buffer, key, self.batch_size, training.step)
        gradients, _ = jax.grad(self.loss, has_aux=True)(training.params, training, batch, loss_key)
        values = self.network.apply(training.params, batch.steps.o_tm1)
        return diagnostics.norms(training.params, gradients) | diagnostics.spread("value", values)


class DQN(AlgorithmAgent, algorithm=Algorithm):
    """Takes bsuite's arguments, and any other hyperparameter by name. None keeps a default.

    `network` maps observations [B, ...] to values [B, num_actions].
    """

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        network: Callable[..., Any] | str | None = None,
        optimizer: optax.GradientTransformation | None = None,
        batch_size: int | None = None,
        epsilon: float | None = None,
        rng: hk.PRNGSequence | None = None,
        discount: float | None = None,
        replay_capacity: int | None = None,
        min_replay_size: int | None = None,
        sgd_period: int | None = None,
        target_update_period: int | None = None,
        *,
        seed: int = 0,
        algorithm: type[Algorithm] = Algorithm,
        **settings: Any,
    ) -> None:
        settings |= hp.given(network=network, optimizer=optimizer, batch_size=batch_size)
        settings |= hp.given(epsilon=epsilon, discount=discount, sgd_period=sgd_period)
        settings |= hp.given(replay_capacity=replay_capacity, min_replay_size=min_replay_size)
        settings |= hp.given(target_update_period=target_update_period)
        super().__init__(algorithm(action_spec, **settings), obs_spec, action_spec, seed, rng=rng)

    def q_values(self, observation: Observation) -> np.ndarray:
        """Returns the action values [num_actions] of one observation, without noise."""
        return self.inspect("q_values", observation=observation)


@hp.documented(Algorithm)
def default_agent(obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any) -> DQN:
    """Returns DQN with an MLP and Adam. Any hyperparameter can be set by name."""
    return DQN(obs_spec, action_spec, seed=seed, **hyperparameters)


# bsuite keeps these names in a submodule `agent`, so an import through that works here too.
agent = sys.modules[f"{__name__}.agent"] = sys.modules[__name__]

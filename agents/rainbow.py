"""Rainbow: DQN with six improvements, each of which can be turned off.

1. Double Q-learning: `next_actions`.
2. Prioritised replay: `replay_buffer`, and `learn`.
3. Dueling networks: `network`.
4. Multi-step learning: `replay_buffer`.
5. Distributional values: `support`, and `loss`. By default two-hot values stand in for them.
6. Noisy networks: `network`, and `act`.

Hessel et al., "Rainbow: combining improvements in deep reinforcement learning", 2018.
"""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import optax
from dm_env import TimeStep

from ..networks import two_hot
from . import dqn
from .base import AgentState, Aux, Decision, Metrics, Observation, Spec, Transition
from .dqn import TrainingState
from .parts import diagnostics, policies, schedules
from .parts import hyperparameters as hp
from .parts.q_networks import QNetwork
from .parts.replays import Batch, Priorities, Replay

__all__ = ["Algorithm", "default_agent"]


class Algorithm(dqn.Algorithm):
    # 1. van Hasselt et al., 2016.
    double: bool = hp.flag(True, "the online network picks the next action")

    # 2. Schaul et al., 2016.
    replay: str = hp.choice("prioritised", "uniform", "bucketed")
    priority_exponent: float = hp.fraction(0.5, "prioritised: power of errors")
    importance_exponent: float = hp.fraction(0.4, "prioritised: first power of weights")
    annealing_steps: int = hp.count(100_000, "prioritised: SGD steps until that power is 1")

    # 3. Wang et al., 2016.
    dueling: bool = hp.flag(True, "learn a value and advantages apart")

    # 4. Sutton, 1988.
    n_step: int = hp.count(5, "rewards before the bootstrap")

    # 5. Bellemare et al., 2017, or else the two-hot values of Schrittwieser et al., 2020.
    distributional: bool = hp.flag(False, "learn the distribution of returns, as C51")
    num_atoms: int = hp.count(51, "distributional: the number of atoms", least=2)
    v_max: float | None = hp.optional(hp.positive(None, "distributional: even atoms up to this"))
    two_hot: bool = hp.flag(True, "learn values as weights on bins")
    num_bins: int = hp.count(21, "two-hot: the number of bins", least=2)
    squashed_mean: bool = hp.flag(False, "two-hot: MuZero's mean in place of the true one")
    max_value: float = hp.positive(1e5, "the outermost bin or atom")
    value_unit: float = hp.positive(0.1, "the size above which they lie ever further apart")

    # 6. Fortunato et al., 2018.
    noisy: bool = hp.flag(True, "learn noise on the weights, in place of epsilon")
    initial_noise: float = hp.positive(0.5, "noisy: its first scale")

    replay_capacity = 100_000
    sgd_period = 4
    step_cost = 2.5
    quick_to_compile = False  # Its distributions would take a tenth longer.

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        params = self.network.init(key, obs_spec)
        if self.support and self.support.reach:
            params = two_hot.with_reach(params)
        training = TrainingState(params, params, self.optimizer.init(params), jnp.int32(0))
        return AgentState(training, buffer=self.replay_buffer.init(obs_spec))

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        key, noise_key = self.network.split(key)
        q_values = self.network.apply_one(state.training.params, timestep.observation, noise_key)
        epsilon = 0.0
        if not self.noisy:
            steps = state.training.step * self.sgd_period
            epsilon = schedules.linear(1, self.epsilon, self.epsilon_steps, steps)
        return policies.epsilon_greedy(key, q_values, epsilon, timestep.observation), (), ()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state._replace(buffer=self.replay_buffer.add(state.buffer, transition))

    def pooled(self, buffers: Any, env: jax.Array) -> Any:
        return self.replay_buffer.pooled(buffers, env)

    def ready(self, state: AgentState) -> jax.Array:
        steps = self.replay_buffer.added(state.buffer)
        return (steps >= self.min_replay_size) & (steps % self.sgd_period == 0)

    def loss(
        self, params: hk.Params, state: TrainingState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """The losses' mean under the importance weights. The errors become the new priorities."""
        o_tm1, a_tm1, r_t, d_t, o_t = batch.steps  # Over n steps, d_t holds discount^(n - 1) too.
        online_key, target_key, selector_key = jax.random.split(key, 3)

        # Outputs are values [B, num_actions], or with a support logits [B, num_actions, num_bins].
        outputs_tm1 = self.network.training(key).outputs(params, o_tm1, online_key)
        outputs_t = self.network.outputs(state.target_params, o_t, target_key)
        q_t = self.network.values(state.target_params, outputs_t)
        a_t = self.next_actions(params, q_t, o_t, selector_key)
        taken, discounts = policies.pick(outputs_tm1, a_tm1), self.discount * d_t

        if self.distributional:
            p_t = self.support.of(state.target_params).probabilities(policies.pick(outputs_t, a_t))
            targets = jax.lax.stop_gradient(self.support.project(p_t, r_t, discounts))
            errors = losses = optax.kl_divergence(jax.nn.log_softmax(taken), targets)
        elif self.two_hot:
            targets = r_t + discounts * policies.pick(q_t, a_t)
            errors = self.support.of(params).errors(taken, targets)
            losses = self.support.cross_entropy(taken, targets)
        else:
            errors = r_t + discounts * policies.pick(q_t, a_t) - taken
            losses = errors**2
        return jnp.mean(batch.weights * losses), {"td_errors": errors}

    def next_actions(
        self, params: hk.Params, q_t: jax.Array, o_t: Observation, key: jax.Array
    ) -> jax.Array:
        """Returns the best allowed actions [B]: by the target's values, or the online network's."""
        if self.double:
            q_t = self.network.apply(jax.lax.stop_gradient(params), o_t, key)
        return policies.masked(q_t, o_t).argmax(axis=1)

    def sgd_step(
        self, state: TrainingState, batch: Batch, key: jax.Array
    ) -> tuple[TrainingState, Aux]:
        return super().sgd_step(self.reaching(state, batch), batch, key)

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        key, loss_key = self.network.split(key)
        batch = self.sample(state, key)
        training, aux = self.sgd_step(self.reaching(state.training, batch), batch, loss_key)
        buffer = self.replay_buffer.update_priorities(state.buffer, batch, aux.get("td_errors"))
        return state._replace(training=training, buffer=buffer), diagnostics.scalars(aux)

    def sample(self, state: AgentState, key: jax.Array) -> Batch:
        return self.replay_buffer.sample(state.buffer, key, self.batch_size, state.training.step)

    def reaching(self, state: TrainingState, batch: Batch) -> TrainingState:
        """Widens any bins' reach. Both callers do so, as a subclass may replace either."""
        rewards, discounts = batch.steps.r_t, self.discount * batch.steps.d_t
        return state._replace(params=two_hot.widened(state.params, rewards, discounts))

    @property
    def replay_buffer(self) -> Replay:
        exponents = self.priority_exponent, self.importance_exponent
        priorities = Priorities(*exponents, self.annealing_steps)
        capacity = self.per_env(self.replay_capacity)
        return Replay(self.replay, capacity, self.n_step, self.discount, priorities)

    @property
    def network(self) -> QNetwork:
        noise = self.initial_noise if self.noisy else None
        sizes = self.hidden_sizes, self.num_actions
        return QNetwork(
            self.own_network, *sizes, self.dueling, noise, self.support, self.pixel_ranges
        )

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


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, algorithm: Any = Algorithm, **settings: Any
) -> dqn.DQN:
    """Returns Rainbow with an MLP and Adam. Any hyperparameter can be set by name."""
    return dqn.DQN(obs_spec, action_spec, seed=seed, algorithm=algorithm, **settings)

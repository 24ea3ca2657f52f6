"""DQN, or any other agent that respects masks, behind a filter that forbids risky actions.

A critic learns each action's chance of leading to a failure.

Alshiekh et al., "Safe reinforcement learning via shielding", 2018.
Srinivasan et al., "Learning to be safe: deep RL with a safety critic", 2020.
"""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_env import TimeStep

from .. import networks
from ..replay import uniform
from ..replay.steps import Step
from . import AlgorithmAgent, algorithm_of, dqn
from .base import ActorState, AgentState, Aux, Decision, Metrics, Observation, Spec, Transition
from .parts import diagnostics, keys, optimizers, policies
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "Critic", "SafetyFilter", "TrainingState", "default_agent"]

_FIRST_LOGIT = -4.0  # Nothing is forbidden before a failure has been seen.
_TARGET_RATE = 0.05  # The share of the way that the critic's target moves in each step.
_DOUBT = 0.03  # The weight of the loss that draws all risks towards the lowest.


class Critic(NamedTuple):
    params: hk.Params
    target_params: hk.Params
    opt_state: optax.OptState


class TrainingState(NamedTuple):
    agent: Any
    critic: Critic


class _Actor(NamedTuple):
    agent: ActorState
    overruled: jax.Array  # Steps on which the agent would have taken a forbidden action.


class _Buffer(NamedTuple):
    agent: Any
    steps: uniform.Ring  # With failures for rewards.
    failures: jax.Array
    metrics: Metrics  # Of the agent's latest SGD step.


def guardable(name: str, agent: AlgorithmAgent) -> Any:
    algorithm = algorithm_of(agent)
    if not algorithm.respects_masks:
        raise ValueError(
            f"A filter works through masks, which {type(agent).__name__} does not take. Give it an "
            "agent that respects them, such as DQN or PPO."
        )
    return algorithm


class Algorithm(dqn.Algorithm):
    """Has DQN's hyperparameters too, for the agent that it guards. `loss` is the critic's."""

    risk_threshold: float = hp.fraction(0.3, "the most risk that is allowed")
    risk_discount: float = hp.fraction(0.99, "discount of a later failure")
    risk_noise: float = hp.fraction(0.9, "share of later actions at random")
    risk_hidden_sizes: tuple[int, ...] = hp.layers((64, 64), "the critic's widths")
    risk_learning_rate: float = hp.positive(5e-4, "the critic's step size")
    risk_batch_size: int = hp.count(32, "the critic's transitions per step")
    risk_capacity: int = hp.count(100_000, "transitions kept for the critic")

    own_agent = hp.own(guardable, "network", "optimizer", *dqn.Algorithm.declared(), traced=True)
    own_failure_fn = hp.own_function("a function of a timestep")
    respects_masks = False  # An outer filter's mask would be lost under this one's.
    step_cost = 2.4

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        agent_key, critic_key = jax.random.split(key)
        mask = jax.ShapeDtypeStruct((self.num_actions,), jnp.bool)
        inner = self.guarded.init(agent_key, networks.Restricted(obs_spec, mask), action_spec)
        _, metrics = jax.eval_shape(self.guarded.learn, inner, key)

        params = self.risk_network.init(critic_key, obs_spec)
        critic = Critic(params, params, self.risk_optimizer.init(params))
        steps = uniform.init(Step.spec(obs_spec), self.risk_capacity)
        return AgentState(
            TrainingState(inner.training, critic),
            _Actor(inner.actor, overruled=jnp.int32(0)),
            _Buffer(inner.buffer, steps, jnp.int32(0), jax.tree.map(jnp.zeros_like, metrics)),
        )

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        restricted = self.restricted(state, timestep)
        mask = restricted.observation.mask
        action, actor, extras = self.guarded.act(_inner(state), key, restricted)
        wish, _, _ = self.guarded.act(_inner(state), key, timestep)  # Only to be counted.
        return action, _Actor(actor, state.actor.overruled + ~mask[wish]), (extras, mask)

    def restricted(self, state: AgentState, timestep: TimeStep) -> TimeStep:
        """Returns the timestep as the agent gets it: with a mask of the permitted actions."""
        seen = timestep.observation
        mask = self.permitted(self.risks(state, seen), seen)
        return timestep._replace(observation=networks.Restricted(seen, mask))

    def risks(self, state: AgentState, observation: Observation) -> jax.Array:
        logits = self.risk_network.apply_one(state.training.critic.params, observation)
        return jax.nn.sigmoid(logits)

    def permitted(self, risks: jax.Array, observation: Observation) -> jax.Array:
        """Maps risks [..., num_actions] to a mask: those within the threshold, or the safest."""
        safety = policies.masked(-risks, observation)
        return safety >= jnp.minimum(-self.risk_threshold, safety.max(axis=-1, keepdims=True))

    def observe(
        self, state: AgentState, key: jax.Array, transition: Transition, failed: Any = None
    ) -> AgentState:
        old, action, new, (extras, mask) = transition
        failed = jnp.asarray(self.own_failure_fn(new) if self.own_failure_fn else failed, bool)
        if failed.shape:
            raise ValueError(f"failure_fn must return one flag, not the shape {failed.shape}.")
        steps = uniform.add(state.buffer.steps, Step.of(old, action, new)._replace(r_t=failed))
        buffer = state.buffer._replace(steps=steps, failures=state.buffer.failures + failed)

        # The agent learns under the masks too, so it bootstraps from no forbidden action.
        old = old._replace(observation=networks.Restricted(old.observation, mask))
        shown = Transition(old, action, self.restricted(state, new), extras)
        inner = self.guarded.observe(_inner(state), key, shown)
        return _with_inner(state._replace(buffer=buffer), inner)

    def ready(self, state: AgentState) -> Any:
        return True

    def loss(
        self, params: hk.Params, state: Any, batch: Any, key: jax.Array
    ) -> tuple[jax.Array, Aux]:
        """Takes the `Critic` and a `Step` whose reward is 1 for a failure.

        Later actions count as mostly random. Were they the safest, risk would stay at 0 up to the
        point of no return, and leave no margin for the critic's errors.
        """
        o_tm1, a_tm1, failed, d_t, o_t = batch
        risks_t = jax.nn.sigmoid(self.risk_network.apply(state.target_params, o_t))
        allowed = policies.allowed(o_t)
        safest = risks_t.min(axis=1, where=allowed, initial=1)
        at_random = risks_t.mean(axis=1, where=allowed)
        risk_t = safest + self.risk_noise * (at_random - safest)
        targets = failed + (1 - failed) * self.risk_discount * d_t * risk_t

        logits = self.risk_network.apply(params, o_tm1)  # [B, num_actions]
        fit = optax.sigmoid_binary_cross_entropy(policies.pick(logits, a_tm1), targets)
        # A forbidden action brings no new data, so its risk sinks until it is tried again.
        lowest = jax.lax.stop_gradient(jax.nn.sigmoid(logits).min(axis=1, keepdims=True))
        doubt = optax.sigmoid_binary_cross_entropy(logits, lowest)
        return fit.mean() + _DOUBT * doubt.mean(), {}

    def sgd_step(self, state: Any, batch: Any, key: jax.Array) -> tuple[Any, Aux]:
        gradient = jax.value_and_grad(self.loss, has_aux=True)
        (loss, aux), gradients = gradient(state.params, state, batch, key)
        updates, opt_state = self.risk_optimizer.update(gradients, state.opt_state)
        target_params = optax.incremental_update(state.params, state.target_params, _TARGET_RATE)
        critic = Critic(optax.apply_updates(state.params, updates), target_params, opt_state)
        return critic, {"risk_loss": loss, **aux}

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        """The critic learns after every step, and the agent whenever it would alone."""
        agent_key, critic_key = jax.random.split(key)
        inner, metrics = jax.lax.cond(
            self.guarded.ready(_inner(state)),
            lambda: self.guarded.learn(_inner(state), agent_key),
            lambda: (_inner(state), state.buffer.metrics),
        )
        batch = uniform.sample(state.buffer.steps, critic_key, self.risk_batch_size)
        critic, aux = self.sgd_step(state.training.critic, batch, keys.spare(key))
        state = state._replace(
            training=state.training._replace(critic=critic),
            buffer=state.buffer._replace(metrics=metrics),
        )
        return _with_inner(state, inner), metrics | diagnostics.scalars(aux)

    def log_columns(self, state: AgentState) -> Metrics:
        return {"steps_overruled": state.actor.overruled, "steps_failed": state.buffer.failures}

    # The parts, as the hyperparameters make them.

    @property
    def guarded(self) -> Any:
        return self.own_agent or self.as_base(dqn.Algorithm)

    @property
    def risk_network(self) -> networks.Network:
        sizes = self.risk_hidden_sizes, self.num_actions
        return networks.Network(
            lambda x: networks.q_values(x, *sizes) + _FIRST_LOGIT, ranges=self.pixel_ranges
        )

    @property
    def risk_optimizer(self) -> optax.GradientTransformation:
        return optimizers.adam(self.risk_learning_rate)

    @property
    def needs_failures(self) -> bool:  # type: ignore[override]
        return self.own_failure_fn is None

    @property
    def off_policy(self) -> bool:  # type: ignore[override]
        return self.guarded.off_policy

    # Evaluation and inspection. Training uses none of these.

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, _Actor]:
        restricted = self.restricted(state, timestep)
        action, actor = self.guarded.act_greedily(_inner(state), key, restricted)
        return action, state.actor._replace(agent=actor)

    def state_value(self, state: AgentState, timestep: TimeStep) -> jax.Array:
        return self.guarded.state_value(_inner(state), self.restricted(state, timestep))

    def recorded_outputs(self, state: AgentState, timestep: TimeStep) -> dict[str, jax.Array]:
        outputs = self.guarded.recorded_outputs(_inner(state), timestep)
        return outputs | {"risks": self.risks(state, timestep.observation)}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        seen = uniform.sample(state.buffer.steps, key, self.risk_batch_size).o_tm1
        risks = jax.vmap(self.risks, (None, 0))(state, seen)
        return self.guarded.diagnose(_inner(state), key) | diagnostics.spread("risk", risks)


def _inner(state: AgentState) -> AgentState:
    """Returns the guarded agent's own state."""
    return AgentState(state.training.agent, state.actor.agent, state.buffer.agent)


def _with_inner(state: AgentState, inner: AgentState) -> AgentState:
    return AgentState(*(part._replace(agent=new) for part, new in zip(state, inner, strict=True)))


class SafetyFilter(AlgorithmAgent, algorithm=Algorithm):
    """DQN behind a filter, or a copy of `agent` with what it has learned, less its replay.

    `failure_fn` is a JAX function that says whether a timestep is a failure. Without one, the
    environment must say so, as bsuite's do.
    """

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        seed: int = 0,
        *,
        agent: AlgorithmAgent | None = None,
        algorithm: type[Algorithm] = Algorithm,
        **settings: Any,
    ) -> None:
        configured = algorithm(action_spec, agent=agent, **settings)
        if agent is not None:
            agent.check_fit(obs_spec, action_spec, "For agent: this spec")
        super().__init__(configured, obs_spec, action_spec, seed)
        if agent is not None:
            self.state = self.state._replace(agent=agent.state)

    def risks(self, observation: Observation) -> np.ndarray:
        """Returns each action's discounted chance of leading to a failure."""
        return self.inspect("risks", observation=observation)


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> SafetyFilter:
    """Returns DQN behind a safety filter. Any hyperparameter can be set by name."""
    return SafetyFilter(obs_spec, action_spec, seed, **hyperparameters)

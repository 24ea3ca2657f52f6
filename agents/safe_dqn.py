"""DQN, or any other agent that respects masks, behind a filter that forbids risky actions.

Alshiekh et al., "Safe reinforcement learning via shielding", 2018.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..environments import _simulator
from ..networks._pure import Restricted
from ..replay import uniform
from ..replay.steps import Step
from . import _borrowed, _calls, _diagnostics, _specs, base, dqn
from ._algorithm_agent import AlgorithmAgent
from ._attached import AttachedAgent
from ._hyperparameters import part
from ._risk import Critic, Risk
from .base import AgentState, Metrics, Transition

__all__ = ["SafetyFilter", "TrainingState", "default_agent"]


class TrainingState(NamedTuple):
    agent: Any
    critic: Critic


class _Actor(NamedTuple):
    agent: Any
    overruled: jax.Array  # Steps on which the agent would have taken a forbidden action.


class _Buffer(NamedTuple):
    agent: Any
    steps: uniform.Ring  # With failures for rewards.
    failures: jax.Array
    metrics: Metrics  # Of the agent's latest SGD step.


class _Algorithm(Risk, dqn._Algorithm):
    """Has DQN's hyperparameters, but leaves all use of them to `guarded`."""

    _respects_masks = False  # An outer filter's mask would be lost under this one's.

    own_agent: Any = None
    failure_fn: Callable[[dm_env.TimeStep], Any] | None = part(default=None)

    def using(self, agent: Any = None, failure_fn: Any = None) -> Self:
        if failure_fn is not None and not callable(failure_fn):
            raise ValueError(f"failure_fn must be a function of a timestep, not {failure_fn!r}.")
        own = None if agent is None else _borrowed.algorithm_of(agent, self.num_actions)
        if agent is not None and not getattr(own, "_respects_masks", False):
            raise ValueError(
                f"A filter works through masks, which {type(agent).__name__} does not take. Give "
                "it a model-free agent of the zoo, such as DQN or PPO."
            )
        return dataclasses.replace(self, own_agent=own, failure_fn=failure_fn)

    def replaced(self) -> dict[str, tuple[str, ...]]:
        replaced = {"agent": tuple(dqn._Algorithm.declared())} if self.own_agent else {}
        return replaced | ({"failure_fn": ()} if self.failure_fn else {})

    @property
    def _takes_failures(self) -> bool:
        return self.failure_fn is None

    @property
    def off_policy(self) -> bool:  # type: ignore[override]
        return getattr(self.guarded, "off_policy", False)

    @property
    def guarded(self) -> Any:
        settings = {name: getattr(self, name) for name in dqn._Algorithm.declared()}
        return self.own_agent or dqn._Algorithm(self.num_actions, **settings)

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        agent_key, critic_key = jax.random.split(key)
        mask = jax.ShapeDtypeStruct((self.num_actions,), jnp.bool)
        inner = self.guarded.init(agent_key, Restricted(obs_spec, mask), action_spec)
        metrics = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.guarded.learn, inner, key)[1])
        steps, zero = uniform.init(Step.spec(obs_spec), self.risk_capacity), jnp.int32(0)
        training = TrainingState(inner.training, self.init_critic(critic_key, obs_spec))
        return AgentState(
            training, _Actor(inner.actor, zero), _Buffer(inner.buffer, steps, zero, metrics)
        )

    def restricted(self, state: AgentState, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        seen = timestep.observation
        mask = self.permitted(self.risks(state.training.critic, seen), seen)
        return timestep._replace(observation=Restricted(seen, mask))

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor, Any]:
        restricted = self.restricted(state, timestep)
        action, actor, extras = self.guarded.act(_inner(state), key, restricted)
        wish, mask = self.guarded.act(_inner(state), key, timestep)[0], restricted.observation.mask
        return action, _Actor(actor, state.actor.overruled + ~mask[wish]), (extras, mask)

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor]:
        act = getattr(self.guarded, "act_greedily", self.guarded.act)
        action, actor, *_ = act(_inner(state), key, self.restricted(state, timestep))
        return action, state.actor._replace(agent=actor)

    def observe(
        self, state: AgentState, key: jax.Array, transition: Transition, failed: Any = None
    ) -> AgentState:
        old, action, new, (extras, mask) = transition
        failed = jnp.asarray(self.failure_fn(new) if self.failure_fn else failed, bool)
        if failed.shape:
            raise ValueError(f"failure_fn must return one flag, not the shape {failed.shape}.")
        steps = uniform.add(state.buffer.steps, Step.of(old, action, new)._replace(r_t=failed))
        old = old._replace(observation=Restricted(old.observation, mask))
        shown = Transition(old, action, self.restricted(state, new), extras)
        state = _with_inner(state, self.guarded.observe(_inner(state), key, shown))
        buffer = state.buffer._replace(steps=steps, failures=state.buffer.failures + failed)
        return state._replace(buffer=buffer)

    def ready(self, state: AgentState) -> Any:
        return True

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        """The critic learns after every step, and the agent whenever it would alone."""
        agent_key, critic_key = jax.random.split(key)
        inner = _inner(state)
        inner, metrics = jax.lax.cond(
            self.guarded.ready(inner),
            lambda: self.guarded.learn(inner, agent_key),
            lambda: (inner, state.buffer.metrics),
        )
        batch = uniform.sample(state.buffer.steps, critic_key, self.risk_batch_size)
        critic, loss = self.train_critic(state.training.critic, batch)
        state = _with_inner(state, inner)
        training, buffer = (
            state.training._replace(critic=critic),
            state.buffer._replace(metrics=metrics),
        )
        return AgentState(training, state.actor, buffer), metrics | {"risk_loss": loss}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        seen = uniform.sample(state.buffer.steps, key, self.risk_batch_size).o_tm1
        risks = jax.vmap(self.risks, (None, 0))(state.training.critic, seen)
        own = self.guarded.diagnose(_inner(state), key) if hasattr(self.guarded, "diagnose") else {}
        return own | _diagnostics.spread("risk", risks)

    def estimate(self, state: AgentState, timestep: dm_env.TimeStep) -> jax.Array:
        return self.guarded.estimate(_inner(state), self.restricted(state, timestep))

    def _outputs(self, state: AgentState, timestep: dm_env.TimeStep) -> Metrics:
        own: Metrics = getattr(self.guarded, "_outputs", lambda *_: {})(_inner(state), timestep)
        return own | {"risks": self.risks(state.training.critic, timestep.observation)}

    def _counters(self, state: AgentState) -> Metrics:
        return {"steps_overruled": state.actor.overruled, "steps_failed": state.buffer.failures}


def _inner(state: AgentState) -> AgentState:
    return AgentState(*(part.agent for part in state))


def _with_inner(state: AgentState, inner: AgentState) -> AgentState:
    return AgentState(*(part._replace(agent=new) for part, new in zip(state, inner, strict=True)))


def _risks(algorithm: _Algorithm, training: TrainingState, observation: Any) -> jax.Array:
    return algorithm.risks(training.critic, observation)


class SafetyFilter(AttachedAgent):
    """DQN behind a filter, or a copy of `agent` with what it has learned, less its replay.

    `failure_fn` is a JAX function that says whether a timestep is a failure. Without one, the
    environment must say so, as bsuite's do.
    """

    _failed: Callable[[], bool] | None = None

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        seed: int = 0,
        *,
        agent: AlgorithmAgent | None = None,
        failure_fn: Callable[[dm_env.TimeStep], Any] | None = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec)).using(agent, failure_fn)
        if agent is not None:
            agent._check_fit(obs_spec, action_spec, name="For agent: this spec")
        super().__init__(algorithm.configure(**hyperparameters), obs_spec, action_spec, seed)
        if agent is not None:
            state = _calls.copy_state(self._held)
            inner = _inner(state)._replace(training=agent.state)
            self._held = _calls.with_state(self._held, _with_inner(state, inner))

    def attach(self, environment: dm_env.Environment) -> None:
        if not self._algorithm._takes_failures:  # type: ignore[attr-defined]
            return
        if (follow := _simulator.follower(environment)) is None:
            raise ValueError(
                f"This {type(environment).__name__} does not say what a failure is. Use one from "
                "bsuite_zoo.environments.load, or build safe_dqn.SafetyFilter with a failure_fn."
            )
        self._failed = lambda: follow().failed()

    def update(
        self, timestep: dm_env.TimeStep, action: base.Action, new_timestep: dm_env.TimeStep
    ) -> None:
        if self._failed is None and self._algorithm._takes_failures:  # type: ignore[attr-defined]
            raise ValueError(
                "SafetyFilter needs to be told of failures. Call agent.attach(environment) first, "
                "use bsuite_zoo's experiment.run, or build it with a failure_fn."
            )
        super().update(timestep, action, new_timestep)
        if self._failed and new_timestep.last() and self._failed():
            self._mailbox.mark_failure(new_timestep)

    def risks(self, observation: Any) -> np.ndarray:
        """Returns each action's discounted chance of leading to a failure."""
        return self._inspect(_risks, observation)


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> SafetyFilter:
    """Returns DQN behind a safety filter. Any hyperparameter can be set by name."""
    return SafetyFilter(obs_spec, action_spec, seed, **hyperparameters)

"""Random shooting: try each action in many rollouts of the true simulator, and take the best.

Tesauro and Galperin, "On-line policy improvement using Monte-Carlo search", 1996.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

from ..environments._simulator import Simulator
from . import _diagnostics, _specs
from ._algorithm_agent import AlgorithmAgent
from ._borrowed import Borrowed
from ._hyperparameters import COUNT, FLAG, FRACTION, Hyperparameters, choice, hyperparameter, part
from ._policies import epsilon_greedy
from ._privileged import PrivilegedAgent
from .base import AgentState, Metrics, Transition

__all__ = ["Plan", "Shooting", "default_agent"]


class Plan(NamedTuple):
    """What the rollouts before an action found."""

    qualities: Any  # [num_actions], the mean or best return. NaN for an action that none tried.
    histogram: Any  # [num_actions], how many rollouts began with each action.
    value: Any  # The best of the qualities.
    entropy: Any  # Of the rollout policy at the current state, in nats.


class _Actor(NamedTuple):
    plan: Plan
    memory: Any  # The rollout agent's actor state.


class _Rollout(NamedTuple):
    state: Any
    timestep: dm_env.TimeStep
    memory: Any
    total: jax.Array
    weight: jax.Array  # Of the next reward. 0 once the episode has ended.


class _Algorithm(Hyperparameters):
    _privileged = True

    num_rollouts: int = hyperparameter(COUNT, "rollouts before each action", default=128)
    max_depth: int = hyperparameter(COUNT, "most steps of a rollout", default=100)
    discount: float = hyperparameter(FRACTION, "discount per step", default=1.0)
    aggregate: str = hyperparameter(choice("mean", "max"), "mean or max return", default="mean")
    bootstrap: bool = hyperparameter(FLAG, "end with the rollout agent's value", default=False)

    guide: Borrowed | None = None
    value_fn: Callable[[Any], jax.Array] | None = part(default=None)

    def using(self, rollout_agent: Any = None, value_fn: Any = None) -> Self:
        if value_fn is not None and not callable(value_fn):
            raise ValueError(f"value_fn must be a function of an observation, not {value_fn!r}.")
        guide = None if rollout_agent is None else Borrowed.of(rollout_agent, self.num_actions)
        return dataclasses.replace(self, guide=guide, value_fn=value_fn)

    def replaced(self) -> dict[str, tuple[str, ...]]:
        replaced: dict[str, tuple[str, ...]] = {"rollout_agent": ()} if self.guide else {}
        return replaced | ({"value_fn": ("bootstrap",)} if self.value_fn else {})

    def check_together(self) -> None:
        if self.bootstrap and not (self.guide and hasattr(self.guide.algorithm, "estimate")):
            raise ValueError(
                "bootstrap needs a rollout_agent that has values, such as DQN or PPO. Build "
                "shooting.Shooting with one, or with a value_fn."
            )

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        training, memory, _ = self.guide.state if self.guide else AgentState()
        unknown, counts = jnp.float32(jnp.nan), jnp.zeros(self.num_actions, jnp.int32)
        plan = Plan(jnp.full(self.num_actions, unknown), counts, unknown, unknown)
        return AgentState(training, _Actor(plan, memory))

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor, Any]:
        action, memory = self.rollout_policy(state.training, state.actor.memory, key, timestep)
        return action, state.actor._replace(memory=memory), ()

    def guide_state(self, training: Any, memory: Any) -> AgentState:
        """Some agents act on what their buffer holds, so it is at hand, though it never changes."""
        assert self.guide
        return AgentState(training, memory, self.guide.state.buffer)

    def rollout_policy(
        self, training: Any, memory: Any, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, Any]:
        if self.guide:
            return self.guide.algorithm.act(self.guide_state(training, memory), key, timestep)[:2]
        return (jax.random.bits(key, (), jnp.uint32) % self.num_actions).astype(jnp.int32), ()

    def plan(
        self,
        state: AgentState,
        key: jax.Array,
        timestep: dm_env.TimeStep,
        simulator: Simulator,
        greedy: bool = False,
    ) -> tuple[jax.Array, _Actor, Any]:
        policy_key, order_key, rollout_key, tie_key = jax.random.split(key, 4)
        keys = jax.random.split(policy_key, self.num_rollouts)
        proposed, actors, _ = jax.vmap(self.act, (None, 0, None))(state, keys, timestep)
        memory = jax.tree.map(lambda leaf: leaf[0], actors.memory)

        # In a random order, so that no action is always the one with a rollout less.
        order = jnp.argsort(jax.random.uniform(order_key, (self.num_actions,)))
        actions = order[jnp.arange(self.num_rollouts) % self.num_actions].astype(jnp.int32)
        start = _Rollout(simulator.state, timestep, memory, jnp.float32(0), jnp.float32(1))
        returns = self.returns(state.training, rollout_key, simulator, start, actions)

        began = actions == jnp.arange(self.num_actions)[:, None]
        reduce: Any = jnp.nanmean if self.aggregate == "mean" else jnp.nanmax
        qualities = reduce(jnp.where(began, returns, jnp.nan), axis=1)
        ranks = jnp.where(began.any(axis=1), qualities, -jnp.inf)
        histogram = began.sum(axis=1, dtype=jnp.int32)
        plan = Plan(qualities, histogram, ranks.max(), self.entropy(proposed))
        return epsilon_greedy(tie_key, ranks), _Actor(plan, memory), ()

    def returns(
        self, training: Any, key: jax.Array, simulator: Simulator, start: _Rollout, actions: Any
    ) -> jax.Array:
        """Returns the discounted return of a rollout for each of the first actions [N]."""

        def take(rollout: _Rollout, key: jax.Array, action: jax.Array) -> _Rollout:
            outcome = simulator.step(rollout.state, key, action)
            total = rollout.total + jnp.where(
                rollout.weight > 0, rollout.weight * outcome.reward, 0
            )
            weight = rollout.weight * self.discount * outcome.timestep.discount
            return _Rollout(outcome.state, outcome.timestep, rollout.memory, total, weight)

        def follow(rollout: _Rollout, keys: jax.Array) -> _Rollout:
            action, memory = self.rollout_policy(
                training, rollout.memory, keys[0], rollout.timestep
            )
            return take(rollout._replace(memory=memory), keys[1], action)

        def draw(depth: Any) -> jax.Array:
            return jax.random.split(jax.random.fold_in(key, depth), (len(actions), 2))

        _, ends = jax.lax.while_loop(
            lambda loop: (loop[0] < self.max_depth) & (loop[1].weight > 0).any(),
            lambda loop: (loop[0] + 1, jax.vmap(follow)(loop[1], draw(loop[0]))),
            (1, jax.vmap(take, (None, 0, 0))(start, draw(0)[:, 1], actions)),
        )
        values = jax.vmap(self.final_value, (None, 0))(training, ends)
        return ends.total + jnp.where(ends.weight > 0, ends.weight * values, 0)

    def final_value(self, training: Any, end: _Rollout) -> jax.Array:
        if self.guide and self.bootstrap:
            return self.guide.algorithm.estimate(
                self.guide_state(training, end.memory), end.timestep
            )
        value = jnp.float32(self.value_fn(end.timestep.observation) if self.value_fn else 0)
        if value.shape:
            raise ValueError(f"value_fn must return a scalar, not the shape {value.shape}.")
        return value

    def entropy(self, proposed: jax.Array) -> jax.Array:
        """An agent shows only its actions, so its entropy is that of their frequencies."""
        if not self.guide:
            return jnp.float32(math.log(self.num_actions))
        shares = jax.nn.one_hot(proposed, self.num_actions, dtype=jnp.float32).mean(axis=0)
        return jax.scipy.special.entr(shares).sum()

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        return state

    def ready(self, state: AgentState) -> bool:
        return False

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        return state, {}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        qualities, histogram, value, entropy = state.actor.plan
        spread = _diagnostics.spread("quality", qualities, histogram > 0)
        return spread | {"plan_value": value, "entropy": entropy}


class Shooting(PrivilegedAgent):
    """Shooting whose rollouts follow a copy of `rollout_agent` as it is now, or random actions.

    `value_fn` is a JAX function from an observation to the value of a rollout cut off there.
    """

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        seed: int = 0,
        *,
        rollout_agent: AlgorithmAgent | None = None,
        value_fn: Callable[[Any], jax.Array] | None = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec)).using(rollout_agent, value_fn)
        if rollout_agent is not None:
            rollout_agent._check_fit(obs_spec, action_spec, name="For rollout_agent: this spec")
        super().__init__(algorithm.configure(**hyperparameters), obs_spec, action_spec, seed)

    @property
    def last_plan(self) -> Plan:
        """What the rollouts found before the latest action."""
        return self._actor().plan


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> Shooting:
    """Returns shooting with random rollouts. Any hyperparameter can be set by name."""
    return Shooting(obs_spec, action_spec, seed, **hyperparameters)

"""Several agents, of which one is drawn to act, for an episode or for a step."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from . import _borrowed, _calls, _driver, _specs
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import Hyperparameters, Kind, choice, explain_unknown, hyperparameter
from .base import AgentState, Metrics, Transition

__all__ = ["Mixture", "default_agent"]


def _names(value: Any) -> str:
    return ",".join(map(str.strip, value.split(",") if isinstance(value, str) else value))


def _weights(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return tuple(np.atleast_1d(value).astype(float, casting="same_kind").tolist())


def _are_weights(weights: Any) -> bool:
    return weights == "equal" or (all(0 <= w < math.inf for w in weights) and sum(weights) > 0)


_NAMES = Kind("agents' names, such as dqn,random", _names, bool, traced=False)
_WEIGHTS = Kind("equal, or numbers from 0 up that are not all 0", _weights, _are_weights, False)


class _Actor(NamedTuple):
    member: jax.Array
    steps: jax.Array  # [members], how often each has acted.
    actors: tuple[Any, ...]


class _Buffer(NamedTuple):
    due: jax.Array  # [members], which are to learn after this step.
    metrics: tuple[Metrics, ...]  # Of each one's latest SGD step.
    buffers: tuple[Any, ...]


class _Algorithm(Hyperparameters):
    members: str = hyperparameter(_NAMES, "agents, with their defaults", default="dqn,actor_critic")
    weights: Any = hyperparameter(_WEIGHTS, "each one's chance, in proportion", default="equal")
    per: str = hyperparameter(choice("episode", "step"), "episode or step", default="episode")

    own_members: tuple[Any, ...] = ()

    def using(self, agents: Any = None) -> Self:
        if agents is None:
            return self
        if not isinstance(agents, Sequence) or not agents:
            raise ValueError(f"agents must be a list of at least one agent, not {agents!r}.")
        own = tuple(_borrowed.algorithm_of(agent, self.num_actions) for agent in agents)
        return dataclasses.replace(self, own_members=own)

    def replaced(self) -> dict[str, tuple[str, ...]]:
        return {"agents": ("members",)} if self.own_members else {}

    @property
    def algorithms(self) -> tuple[Any, ...]:
        from ._registry import AGENTS  # It imports this module.

        names = self.members.split(",")
        for name in names:
            if name not in AGENTS:
                raise ValueError(explain_unknown("member", name, AGENTS))
        return self.own_members or tuple(AGENTS[n].algorithm(self.num_actions) for n in names)

    def check_together(self) -> None:
        count = len(self.algorithms)
        if self.weights != "equal" and len(self.weights) != count:
            raise ValueError(f"{count} members need {count} weights, not {self.weights}.")
        for place, member in enumerate(self.algorithms):
            if _driver.is_privileged(member) or _driver.takes_failures(member):
                raise ValueError(
                    f"Member {place} needs more of its environment than timesteps, so it cannot "
                    "be part of a mixture."
                )

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> AgentState:
        count = len(self.algorithms)
        states = self.each(lambda m, key: m.init(key, obs_spec, action_spec), self.keys(key))
        shapes = jax.eval_shape(lambda: self.each(lambda m, s: m.learn(s, key)[1], states))
        actor = _Actor(jnp.int32(0), jnp.zeros(count, jnp.int32), ())
        buffer = _Buffer(jnp.zeros(count, bool), jax.tree.map(jnp.zeros_like, shapes), ())
        return _joined(AgentState((), actor, buffer), states)

    def each(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        """Returns `function(member, ...)` for each member, with its own of each argument."""
        return tuple(function(*row) for row in zip(self.algorithms, *arguments, strict=True))

    def keys(self, key: jax.Array) -> jax.Array:
        return jax.random.split(key, len(self.algorithms))

    def choose(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep, greedy: bool
    ) -> tuple[jax.Array, _Actor, Any]:
        """Every member is asked, so that each one's memory follows the episode."""

        def ask(member: Any, own: AgentState, key: jax.Array) -> Any:
            act = getattr(member, "act_greedily", member.act) if greedy else member.act
            return act(own, key, timestep)

        draw_key, key = jax.random.split(key)
        actions, actors, *extras = zip(*self.each(ask, _parted(state), self.keys(key)), strict=True)
        weights = np.ones(len(actions)) if self.weights == "equal" else np.array(self.weights)
        drawn = jax.random.categorical(draw_key, jnp.log(jnp.float32(weights / weights.max())))
        member = jnp.where(timestep.first() | (self.per == "step"), drawn, state.actor.member)
        steps = state.actor.steps + (jnp.arange(len(actions)) == member)
        return jnp.array(actions)[member], _Actor(jnp.int32(member), steps, actors), extras

    def act(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor, Any]:
        action, actor, (extras,) = self.choose(state, key, timestep, greedy=False)
        return action, actor, extras

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, _Actor]:
        return self.choose(state, key, timestep, greedy=True)[:2]

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        def show(member: Any, place: int, own: AgentState, key: jax.Array, extras: Any) -> Any:
            def seen() -> tuple[AgentState, jax.Array]:
                new = member.observe(own, key, transition._replace(extras=extras))
                return new, jnp.bool(member.ready(new))

            if getattr(member, "off_policy", False):
                return seen()
            # Any other would take the others' actions, or their rewards, for its own.
            played = (state.actor.member == place) & (self.per == "episode")
            return jax.lax.cond(played, seen, lambda: (own, jnp.bool(0)))

        places = range(len(self.algorithms))
        shown = self.each(show, places, _parted(state), self.keys(key), transition.extras)
        states, due = zip(*shown, strict=True)
        return _joined(state._replace(buffer=state.buffer._replace(due=jnp.stack(due))), states)

    def ready(self, state: AgentState) -> jax.Array:
        return state.buffer.due.any()

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        def train(member: Any, own: AgentState, key: jax.Array, due: Any, latest: Any) -> Any:
            return jax.lax.cond(due, lambda: member.learn(own, key), lambda: (own, latest))

        trained = self.each(train, _parted(state), self.keys(key), *state.buffer[:2])
        states, metrics = zip(*trained, strict=True)
        state = _joined(state._replace(buffer=state.buffer._replace(metrics=metrics)), states)
        loss = sum((own.get("loss", 0) for own in metrics), jnp.float32(0))
        return state, {"loss": loss, **_by_member(metrics)}

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        def ask(member: Any, own: AgentState, key: jax.Array) -> Metrics:
            return member.diagnose(own, key) if hasattr(member, "diagnose") else {}

        return _by_member(self.each(ask, _parted(state), self.keys(key)))

    def _counters(self, state: AgentState) -> Metrics:
        return {f"steps_by_member_{i}": steps for i, steps in enumerate(state.actor.steps)}


def _parted(state: AgentState) -> list[AgentState]:
    return list(map(AgentState, state.training, state.actor.actors, state.buffer.buffers))


def _joined(state: AgentState, members: Sequence[AgentState]) -> AgentState:
    training, actors, buffers = zip(*members, strict=True)
    actor, buffer = state.actor._replace(actors=actors), state.buffer._replace(buffers=buffers)
    return AgentState(training, actor, buffer)


def _by_member(metrics: Sequence[Metrics]) -> Metrics:
    return {f"member_{i}_{name}": x for i, own in enumerate(metrics) for name, x in own.items()}


class Mixture(AlgorithmAgent):
    """A mixture of copies of `agents` as they are now, or else of the named `members`."""

    def __init__(
        self,
        obs_spec: Any,
        action_spec: specs.DiscreteArray,
        seed: int = 0,
        *,
        agents: Sequence[AlgorithmAgent] | None = None,
        **hyperparameters: Any,
    ) -> None:
        algorithm = _Algorithm(_specs.num_actions(action_spec)).using(agents)
        for place, agent in enumerate(agents or ()):
            agent._check_fit(obs_spec, action_spec, name=f"For member {place}: this spec")
        super().__init__(algorithm.configure(**hyperparameters), obs_spec, action_spec, seed)
        if agents:
            states = [_calls.copy_state(agent._catch_up()) for agent in agents]
            self._held = _calls.with_state(
                self._held, _joined(_calls.copy_state(self._held), states)
            )

    @property
    def last_member(self) -> int:
        """The place of the member that chose the latest action."""
        return int(_calls.copy_actor(self._catch_up()).member)


def default_agent(
    obs_spec: Any, action_spec: specs.DiscreteArray, seed: int = 0, **hyperparameters: Any
) -> Mixture:
    """Returns a mixture of agents with their defaults. Any hyperparameter can be set by name."""
    return Mixture(obs_spec, action_spec, seed, **hyperparameters)

"""Several agents, of which one is drawn to act, for an episode or for a step."""

import json
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import TimeStep

from . import AlgorithmAgent, algorithm_of, find
from .base import ActorState, AgentState, Decision, Metrics, Spec, Transition
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "Mixture", "default_agent"]


def _names(value: Any) -> str:
    return ",".join(map(str.strip, value.split(",") if isinstance(value, str) else value))


def _as_json(settings: Any) -> str:
    """Text, unlike a dict, can be part of a compiled program's key."""
    settings = json.loads(settings) if isinstance(settings, str) else settings
    return json.dumps({name: dict(own) for name, own in dict(settings).items()}, sort_keys=True)


def _weights(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return tuple(np.atleast_1d(value).astype(float, casting="same_kind").tolist())


def _are_weights(weights: Any) -> bool:
    return weights == "equal" or (all(0 <= w < math.inf for w in weights) and sum(weights) > 0)


def _algorithms_of(name: str, agents: Any) -> tuple[Any, ...]:
    if not isinstance(agents, Sequence) or not agents:
        raise ValueError(f"{name} must be a list of at least one agent, not {agents!r}.")
    return tuple(map(algorithm_of, agents))


_NAMES = hp.Kind("agents' names, such as dqn,random", _names, bool)
_SETTINGS = hp.Kind('such as {"dqn": {"epsilon": 0.1}}', _as_json, bool)
_WEIGHTS = hp.Kind("equal, or numbers from 0 up that are not all 0", _weights, _are_weights)


class _Actor(NamedTuple):
    member: jax.Array
    steps: jax.Array  # [members], how often each has acted.
    actors: tuple[ActorState, ...]


class _Buffer(NamedTuple):
    due: jax.Array  # [members], which are to learn after this step.
    metrics: tuple[Metrics, ...]  # Of each one's latest SGD step.
    buffers: tuple[Any, ...]


class Algorithm(hp.Configurable):
    members: str = hp.custom(_NAMES, "dqn,actor_critic", "agents of the zoo")
    member_settings: str = hp.custom(_SETTINGS, "{}", "their hyperparameters, by name")
    weights: Any = hp.custom(_WEIGHTS, "equal", "each one's chance, in proportion")
    per: str = hp.choice("episode", "step")

    own_agents = hp.own(_algorithms_of, "members", "member_settings", traced=True)
    compact_observations = True
    step_cost = 1.1

    @property
    def algorithms(self) -> tuple[Any, ...]:
        def member(name: str) -> Any:
            settings = json.loads(self.member_settings).get(name, {})
            algorithm = find(name).Algorithm(self.num_actions, **settings)
            return algorithm.with_pixel_ranges(self.pixel_ranges)

        return self.own_agents or tuple(map(member, self.members.split(",")))

    @property
    def steps_per_update(self) -> int:  # type: ignore[override]
        return min(member.steps_per_update for member in self.algorithms)

    @property
    def respects_masks(self) -> bool:  # type: ignore[override]
        return all(member.respects_masks for member in self.algorithms)

    def check_together(self) -> None:
        count = len(self.algorithms)
        for name in json.loads(self.member_settings):
            find(name)
        if self.weights != "equal" and len(self.weights) != count:
            raise ValueError(f"{count} members need {count} weights, not {self.weights}.")
        for place, member in enumerate(self.algorithms):
            if member.needs_simulator or member.needs_failures:
                raise ValueError(
                    f"Member {place} needs more of its environment than timesteps, so it cannot "
                    "be part of a mixture."
                )

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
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
        self, state: AgentState, key: jax.Array, timestep: TimeStep, greedy: bool
    ) -> tuple[jax.Array, _Actor, Any]:
        """Every member is asked, so that each one's memory follows the episode."""

        def ask(member: Any, own: AgentState, key: jax.Array) -> Any:
            return (member.act_greedily if greedy else member.act)(own, key, timestep)

        draw_key, key = jax.random.split(key)
        actions, actors, *extras = zip(*self.each(ask, _parted(state), self.keys(key)), strict=True)
        weights = np.ones(len(actions)) if self.weights == "equal" else np.array(self.weights)
        drawn = jax.random.categorical(draw_key, jnp.log(jnp.float32(weights / weights.max())))
        member = jnp.where(timestep.first() | (self.per == "step"), drawn, state.actor.member)
        steps = state.actor.steps + (jnp.arange(len(actions)) == member)
        return jnp.array(actions)[member], _Actor(jnp.int32(member), steps, actors), extras

    def act(self, state: AgentState, key: jax.Array, timestep: TimeStep) -> Decision:
        action, actor, (extras,) = self.choose(state, key, timestep, greedy=False)
        return action, actor, extras

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: TimeStep
    ) -> tuple[jax.Array, _Actor]:
        return self.choose(state, key, timestep, greedy=True)[:2]

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        def show(member: Any, place: int, own: AgentState, key: jax.Array, extras: Any) -> Any:
            def seen() -> tuple[AgentState, jax.Array]:
                new = member.observe(own, key, transition._replace(extras=extras))
                return new, jnp.bool(member.ready(new))

            if member.off_policy:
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
        each = self.each(lambda m, own, key: m.diagnose(own, key), _parted(state), self.keys(key))
        return _by_member(each)

    def log_columns(self, state: AgentState) -> Metrics:
        return {f"steps_by_member_{i}": steps for i, steps in enumerate(state.actor.steps)}

    def last_member(self, state: AgentState) -> jax.Array:
        return state.actor.member


def _parted(state: AgentState) -> list[AgentState]:
    return list(map(AgentState, state.training, state.actor.actors, state.buffer.buffers))


def _joined(state: AgentState, members: Sequence[AgentState]) -> AgentState:
    training, actors, buffers = zip(*members, strict=True)
    actor, buffer = state.actor._replace(actors=actors), state.buffer._replace(buffers=buffers)
    return AgentState(training, actor, buffer)


def _by_member(metrics: Sequence[Metrics]) -> Metrics:
    return {f"member_{i}_{name}": x for i, own in enumerate(metrics) for name, x in own.items()}


class Mixture(AlgorithmAgent, algorithm=Algorithm):
    """A mixture of copies of `agents` as they are now, or else of the named `members`."""

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        seed: int = 0,
        *,
        agents: Sequence[AlgorithmAgent] | None = None,
        algorithm: type[Algorithm] = Algorithm,
        **settings: Any,
    ) -> None:
        configured = algorithm(action_spec, agents=agents, **settings)
        if configured.per == "step" and not all(m.off_policy for m in configured.algorithms):
            warnings.warn("With per=step, a member that is on-policy never learns.", stacklevel=1)
        for place, agent in enumerate(agents or ()):
            agent.check_fit(obs_spec, action_spec, f"For member {place}: this spec")
        super().__init__(configured, obs_spec, action_spec, seed)
        if agents:
            self.set_agent_state(_joined(self.agent_state(), [one.agent_state() for one in agents]))

    @property
    def last_member(self) -> int:
        """The place of the member that chose the latest action."""
        return int(self.inspect("last_member"))


@hp.documented(Algorithm)
def default_agent(
    obs_spec: Spec, action_spec: Spec, seed: int = 0, **hyperparameters: Any
) -> Mixture:
    """Returns a mixture of agents with their defaults. Any hyperparameter can be set by name."""
    return Mixture(obs_spec, action_spec, seed, **hyperparameters)

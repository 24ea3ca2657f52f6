"""DQN's options for what it replays: n-step returns, drawn uniformly, by priority or by outcome."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..replay import bucketed, n_step, prioritised, uniform
from ..replay.steps import Entry, Step
from ._hyperparameters import COUNT, choice, hyperparameter
from ._q_learning import QLearner
from ._replay_learner import Priorities
from .base import AgentState, Transition

_OUTCOMES = 2, 3  # Whether a transition is terminal, and the sign of its reward.
_REPLAYS = choice("uniform", "prioritised", "bucketed")


class _Delayed(NamedTuple):
    """A replay that gets each transition once the steps that follow it are known."""

    replay: Any
    recent: uniform.Ring  # The last n steps.


class ReplayOptions(Priorities, QLearner):
    batch_size: int = hyperparameter(COUNT, "transitions per SGD step", default=32)
    n_step: int = hyperparameter(COUNT, "rewards before the bootstrap", default=1)
    replay: str = hyperparameter(_REPLAYS, _REPLAYS.expected, default="uniform")

    def init_buffer(self, obs_spec: Any) -> Any:
        spec, capacity = Step.spec(obs_spec), self.replay_capacity
        replay: Any
        if self.replay == "bucketed":
            replay = bucketed.init(spec, math.ceil(capacity / math.prod(_OUTCOMES)), _OUTCOMES)
        else:
            replay = (prioritised if self.replay == "prioritised" else uniform).init(spec, capacity)
        if self.n_step == 1:
            return replay
        return _Delayed(replay, uniform.init(Entry.spec(obs_spec), self.n_step))

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        entry = Entry.of(transition.timestep, transition.action, transition.new_timestep)
        if self.n_step == 1:
            return state._replace(buffer=self._add(state.buffer, entry.step))
        # One transition per step keeps this free of branches. Until n steps are known, that is the
        # run's first one again, each time with a longer return.
        recent = uniform.add(state.buffer.recent, entry)
        oldest = (recent.added - uniform.size(recent)) % self.n_step
        steps = n_step.read(recent, oldest[None], self.n_step, self.discount)
        replay = self._add(state.buffer.replay, jax.tree.map(lambda x: x[0], steps))
        return state._replace(buffer=_Delayed(replay, recent))

    def _add(self, replay: Any, step: Step) -> Any:
        if self.replay == "bucketed":
            outcome = jnp.array([step.d_t == 0, jnp.sign(step.r_t) + 1]).astype(jnp.int32)
            return bucketed.add(replay, step, outcome)
        return (prioritised if self.replay == "prioritised" else uniform).add(replay, step)

    def ready(self, state: AgentState) -> jax.Array:
        replay = self._replay_in(state.buffer)
        return self.is_due((replay.ring if self.replay == "prioritised" else replay).added.sum())

    def sample(self, buffer: Any, key: jax.Array, sgd_steps: jax.Array) -> tuple[Step, Any, Any]:
        """Returns a batch, its importance weights, and its slots if it has priorities."""
        replay = self._replay_in(buffer)
        if self.replay != "prioritised":
            module = bucketed if self.replay == "bucketed" else uniform
            return module.sample(replay, key, self.batch_size), 1.0, None
        drawn = self.draw(replay, key, self.batch_size, sgd_steps)
        return drawn.items, drawn.weights, drawn.slots

    def reprioritise(self, buffer: Any, slots: Any, errors: jax.Array) -> Any:
        if self.replay != "prioritised":
            return buffer
        replay = self.with_errors(self._replay_in(buffer), slots, errors)
        return replay if self.n_step == 1 else buffer._replace(replay=replay)

    def _replay_in(self, buffer: Any) -> Any:
        return buffer if self.n_step == 1 else buffer.replay

"""Trains an agent on several dm_envs at once, with one call of its network for all."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dm_env
import jax
import numpy as np

from ...agents import AlgorithmAgent
from ...agents.base import Algorithm
from ...agents.parts import spaces
from ...agents.runtime import bundles, driver
from ...agents.runtime.driver import Carry
from ...environments.base import spec_of
from ...environments.checking import CheckedEnvironment, own_return
from ...formats import log_rows
from ...formats.log_rows import Budget, Row
from .action_replay import ActionReplay


class SideBySide:
    """Is `DmEnv` for an agent with as many `num_envs`. Steps count in the order of the list."""

    failure = recorder = None
    stopped_within_episode = False
    timestep: dm_env.TimeStep | None = None
    largest_reward = 0.0

    def __init__(
        self,
        agent: AlgorithmAgent,
        environments: Sequence[dm_env.Environment],
        budget: Budget,
        max_episode_steps: int | None = None,
        replayable: bool = False,
    ) -> None:
        self._stepper = stepper = agent.stepper
        self.budget = self.stop = budget
        self.resumable, self._environments = replayable, environments
        share = budget.per_env(len(environments))
        self._checked = [
            CheckedEnvironment(x, max_episode_steps, False, share) for x in environments
        ]
        for environment in environments:
            stepper.check_actions(environment)
            stepper.check_not_rounded(spec_of(environment, "observation_spec"))
        self._replay = ActionReplay()
        self._totals, self._steps = log_rows.Totals(), 0
        self._returns = [0.0] * len(environments)
        self._infos: dict[int, Row] = {}  # Of each environment, when its latest episode ended.
        self._latest = log_rows.START
        self._ended: collections.deque[Row] = collections.deque()  # Yet to be logged.
        self._current = _Timesteps(stepper.obs_spec, len(environments))
        self._outcomes = _Timesteps(stepper.obs_spec, len(environments))
        self._has_begun = False

    def __iter__(self) -> Iterator[list[Row]]:
        stepper = self._stepper
        while not self.budget.is_spent(self._latest):
            while not self._ended:
                self._begin()
                stepper.pack()
                old = jax.tree.map(np.copy, self._current.arrays)
                chosen = np.asarray(stepper.advance(_act, old))
                actions = (
                    [*map(stepper.space.from_vector, chosen)] if stepper.space else chosen.tolist()
                )
                self._step(actions)
                if self.resumable:
                    self._replay.actions += actions
                if not stepper.advance(_update, old, chosen, self._outcomes.arrays):
                    raise stepper.divergence()
            self._latest = self._ended.popleft()
            if self._checked[0].limit.stops_run_within(self._latest["episode_len"]):
                self.stopped_within_episode, self.resumable = True, False
            yield [self._latest | stepper.log_columns()]

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._replay.arrays(self._current.arrays.observation)

    def restore(self, arrays: Mapping[str, np.ndarray], latest: Row | None) -> None:
        self._replay, self._latest = ActionReplay(arrays), latest or self._latest
        self._begin()
        with self._replay.repeating(self._stepper, self._current.arrays.observation) as stored:
            while actions := [*itertools.islice(stored, len(self._checked))]:
                self._step(actions)
                while self._ended and self._ended[0]["episode"] <= self._latest["episode"]:
                    self._ended.popleft()

    def _begin(self) -> None:
        if not self._has_begun:
            for env, checked in enumerate(self._checked):
                self._current.put(env, checked.reset())
            self._has_begun = True

    def _step(self, actions: Sequence[Any]) -> None:
        for env, (checked, action) in enumerate(zip(self._checked, actions, strict=True)):
            checked.checker.steps, self._steps = self._steps, self._steps + 1
            self._outcomes.put(env, timestep := checked.step(action))
            self._returns[env] += timestep.reward
            if timestep.last():
                self._replay.end_episode(self._returns[env], timestep.observation)
                self._ended.append(self._row(env))
                self._returns[env], timestep = 0.0, checked.reset()
            self._current.put(env, timestep)
        self.timestep = timestep
        self.largest_reward = float(
            abs(self._outcomes.arrays.reward).max(initial=self.largest_reward)
        )

    def _row(self, env: int) -> Row:
        environment = self._environments[env]
        self._infos[env] = log_rows.typed(getattr(environment, "bsuite_info", dict)())
        totals = log_rows.combined(self._infos.values())
        episode_return = own_return(environment, self._returns[env])
        row = self._totals.add(self._checked[env].checker.length, episode_return, totals)
        return row | {"steps": self._steps}


class _Timesteps:
    """A timestep of each environment, in arrays [num_envs, ...] that are rewritten in place."""

    def __init__(self, obs_spec: Any, num_envs: int) -> None:
        blank = dm_env.TimeStep(np.int32(0), np.float32(0), np.float32(0), spaces.zeros(obs_spec))
        self.arrays = jax.tree.map(lambda x: np.repeat(x[None], num_envs, axis=0), blank)
        self._views = [
            jax.tree.map(lambda x, env=env: x[env, ...], self.arrays.observation)
            for env in range(num_envs)
        ]

    def put(self, env: int, timestep: dm_env.TimeStep) -> None:
        step_type, reward, discount, observation = timestep
        self.arrays.step_type[env], self.arrays.reward[env] = step_type, reward or 0
        self.arrays.discount[env] = 1 if discount is None else discount
        spaces.write(self._views[env], observation)


# These two return the new arrays of the bundle, and the actions or whether the losses are finite.


def _act(bundle: bundles.Bundle, timesteps: dm_env.TimeStep) -> tuple[Any, jax.Array]:
    def step(algorithm: Algorithm, carry: Carry) -> tuple[Carry, jax.Array]:
        return driver.in_each_env(functools.partial(driver.act, algorithm), carry, timesteps)

    bundle, actions = bundles.modify(bundle, step)
    return bundle.arrays, actions


def _update(bundle: bundles.Bundle, *transitions: Any) -> tuple[Any, jax.Array]:
    def step(algorithm: Algorithm, carry: Carry) -> tuple[Carry, jax.Array]:
        def observe(carry: Carry, old: Any, action: Any, new: Any) -> tuple[Carry, None]:
            return driver.observe(algorithm, carry, old, action, new, False), None

        carry, _ = driver.in_each_env(observe, carry, *transitions)
        carry = driver.learn_in_turns(algorithm, carry, driver.turns_due(algorithm, carry.state))
        return carry, driver.healthy(carry)

    bundle, healthy = bundles.modify(bundle, step)
    return bundle.arrays, healthy

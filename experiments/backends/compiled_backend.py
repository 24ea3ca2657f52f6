"""Drives the compiled loop from the host, in chunks short enough to report and to interrupt."""

import functools
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ...agents import base
from ...agents.parts import spaces
from ...agents.runtime import driver, saving
from ...agents.runtime.agent import is_pure
from ...agents.runtime.playing import outputs_at
from ...environments import masks
from ...environments.base import Complete
from ...environments.limits import Limit
from ...environments.tasks import Task
from ...formats import log_rows
from ...formats.log_rows import Budget
from ...networks import OneHot
from . import compiled_loop, vectorised_loop
from .ledger import Ledger
from .recording import Recorder

_SECONDS = 0.25


class Compiled:
    """Iterating trains the agent, and yields the rows of the episodes that end in each chunk.

    Chunks are sized by the clock, but where they are cut has no effect on any result. Between two,
    the caller may set `stop`, an earlier episode for one to end with, and a `recorder`.
    """

    failure: Exception | None = None  # Why it cannot go on.
    recorder: Recorder | None = None
    largest_reward = 0.0  # In size, of those that the agent has been given.
    stopped_within_episode = False  # Where a longer run would have gone on.

    def __init__(
        self, agent: base.Agent, task: Task, budget: Budget, max_episode_steps: int | None = None
    ) -> None:
        if not is_pure(agent):
            raise ValueError(
                f"{type(agent).__name__} acts and learns in Python, so it cannot be compiled. Run "
                "it on the dm_env backend, or write it as a base.Algorithm."
            )
        self.stepper, self._task = agent.stepper, task
        self.budget = self.stop = budget
        self._num_envs = agent.num_envs
        self._loop: Any = compiled_loop if self._num_envs == 1 else vectorised_loop
        twin = task.twin()
        twin = twin.compact() if isinstance(self.stepper.obs_spec, OneHot) else twin
        self._limit = Limit.of(twin, max_episode_steps, budget.per_env(self._num_envs))
        twin = twin.limited(self._limit)
        self._check_fit(twin)
        # The draws go on from the agent's own step count, so that training on meets new episodes.
        self.stepper.catch_up()
        root = driver.root_key(task.seed_for("environment"), first_step=self.stepper.steps)
        self._setup = compiled_loop.Setup(jax.device_put(twin), root, None, None)
        self.env = self._loop.first_episodes(self.setup, self._num_envs)
        self._ledger = Ledger((*twin.column_names, *self.stepper.log_columns()), self._num_envs)

    def _check_fit(self, twin: Complete) -> None:
        name, obs_spec = self._task.bsuite_id, twin.observation_spec()
        self.stepper.check_fit(obs_spec, twin.action_spec(), name)
        self.stepper.check_not_rounded(obs_spec)
        self.stepper.check_twin(twin, name)
        masks.check_can_be_obeyed(obs_spec, self.stepper.algorithm.respects_masks)

    @property
    def setup(self) -> compiled_loop.Setup:
        episodes, steps = np.array(self._next_stop, np.int32)
        return self._setup._replace(num_episodes=episodes, num_steps=steps)

    @property
    def _next_stop(self) -> Budget:
        return Budget(*map(min, self.stop, self.budget))

    @property
    def timestep(self) -> Any:
        """One that the agent has met lately."""
        timestep = jax.device_get(self.env.timestep)
        return timestep if self._num_envs == 1 else jax.tree.map(lambda x: x[0], timestep)

    @property
    def resumable(self) -> bool:
        return not (self.failure or self.stopped_within_episode)

    def trace(self) -> None:
        """Raises what the loop would on meeting this agent, without compiling it."""
        jax.eval_shape(self._loop.chunk, self.stepper.bundle, self.setup, self.env, 1)

    def __iter__(self) -> Iterator[list[log_rows.Row]]:
        for length in chunk_lengths(self._loop.longest_chunk(self._num_envs)):
            if self.budget.is_spent(self._ledger.latest):
                return
            if self._ledger.has_rows_waiting:
                yield self._ledger.rows(self._next_stop)
                continue
            start = self.env
            if self.recorder:  # A step at a time, as the loop keeps no observations.
                length, outputs = 1, outputs_at(self.stepper.bundle, None, start.timestep)
            trace, healthy, *leaves = self.stepper.advance(
                self._loop.chunk, self.setup, start, length
            )
            self.env = jax.tree.unflatten(jax.tree.structure(start), leaves)
            trace = np.asarray(trace)[: int(self.env.steps) - int(start.steps)]
            rows = self.rows_of(trace, healthy, self.setup.twin.is_sound(self.env.state))
            if self.recorder and len(trace):
                self._record(self.recorder, start, trace[0], outputs)
            yield rows
            if self.failure:
                raise self.failure

    def rows_of(self, trace: np.ndarray, healthy: Any, sound: Any) -> list[log_rows.Row]:
        """Takes the steps that led to its present state, and notes any failure."""
        space = self.stepper.space
        # The environment cannot raise, and would take an impossible action for some other one.
        if not space:
            for action in (trace[:, 0].min(initial=0), trace[:, 0].max(initial=0)):
                spaces.check_action(int(action), self.stepper.num_actions)
        if not np.all(sound):
            self.failure, at_reset = self._misfit(int(np.argmin(sound)))
            trace = trace if at_reset else trace[: -self._num_envs]
        elif not healthy:
            self.failure = self.stepper.divergence()
        rest = trace[:, space.size if space else 1 :]
        self.largest_reward = float(abs(rest[:, 0]).max(initial=self.largest_reward))
        rows = self._ledger.add(rest[:, 1:], self._next_stop)
        if any(row["episode_len"] == self._limit.steps for row in rows):
            self._limit.announce()
            self.stopped_within_episode = self._limit.stops_run_within(rows[-1]["episode_len"])
        return rows

    def _misfit(self, env: int) -> tuple[Exception, bool]:
        """Returns the fault of this environment, and whether that came with a reset."""
        state, timestep, steps, episodes = jax.device_get(self.env)
        if self._num_envs > 1:
            state, timestep = jax.tree.map(lambda x: x[env], (state, timestep))
        error = self.setup.twin.misfit(timestep, state, int(steps), int(episodes) + 1)
        return error, timestep.first()

    def _record(
        self, recorder: Recorder, start: compiled_loop.EnvState, step: np.ndarray, outputs: Any
    ) -> None:
        space = self.stepper.space
        action = space.from_vector(step[: space.size]) if space else int(step[0])
        first, new, own_return = jax.device_get(compiled_loop.retrace(self._dense, start, action))
        recorder.before(first._replace(step_type=int(start.timestep.step_type)), outputs)
        recorder.after(action, new, own_return)

    @functools.cached_property
    def _dense(self) -> compiled_loop.Setup:
        twin = self._task.twin().limited(self._limit)
        return self.setup._replace(twin=jax.device_put(twin))

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns all of the run's state but the agent's and what its latest row shows."""
        return saving.named(self.env) | self._on_host()

    def _on_host(self) -> dict[str, np.ndarray]:
        return self._ledger.arrays() | {"largest_reward": np.array(self.largest_reward)}

    def restore(self, arrays: Mapping[str, np.ndarray], latest: log_rows.Row | None) -> None:
        self._ledger.restore(arrays, latest)
        env = {name: arrays[name] for name in arrays.keys() - self._on_host().keys()}
        self.largest_reward = float(arrays["largest_reward"])
        self.env = jax.device_put(saving.filled(self.env, env))


def chunk_lengths(longest: int) -> Iterator[int]:
    """Yields step counts, each sized by how long the caller took over the one before."""
    length = 1
    while True:
        started = time.perf_counter()
        yield length
        seconds = time.perf_counter() - started
        # Growth is capped because steps before learning starts are misleadingly quick.
        length = min(max(int(length * min(_SECONDS / seconds, 2)), 1), longest)

"""Drives the compiled loop from the host, in chunks short enough to report and to interrupt."""

import functools
import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ..agents import AlgorithmAgent, _arrays, _calls, _driver, base
from ..agents._algorithm_agent import is_pure
from ..environments._suite import Task
from ..environments._twin import Twin
from . import _log, _loop
from ._recording import Recorder

_SECONDS = 0.25


class Compiled:
    """Iterating trains the agent, and yields the rows of the episodes that end in each chunk.

    Chunks are sized by the clock, but where they are cut has no effect on any result.
    """

    resumable = True
    stops_at_log_points = False

    def __init__(
        self, agent: base.Agent, task: Task, num_episodes: int, twin: Twin | None = None
    ) -> None:
        twin = twin or task.twin()
        self.agent = _check_fit(agent, twin, task.bsuite_id)
        # The draws go on from the agent's own step count, so that training on meets new episodes.
        _, _, steps_so_far = _calls.status(self.agent._catch_up())
        root = _driver.root_key(task.seed_for("environment"), first_step=int(steps_so_far))
        self.course = _loop.Course(jax.device_put(twin), root, np.int32(num_episodes))
        self.world = _loop.begin(self.course)
        self._ledger = Ledger((*twin.columns, *self.agent._counters()))
        self._task = task
        self.record(Recorder(), after=num_episodes)

    def record(self, recorder: Recorder, after: int) -> None:
        """Gives the recorder every episode that comes after this many."""
        self._recorder, self._recorded_after = recorder, after

    @functools.cached_property
    def _dense(self) -> _loop.Course:
        return self.course._replace(twin=jax.device_put(self._task.twin()))

    def __iter__(self) -> Iterator[list[_log.Row]]:
        for length in chunk_lengths():
            course, episodes, steps = self.course, int(self.world.episodes), int(self.world.steps)
            if episodes >= course.num_episodes:
                return
            recording = episodes >= self._recorded_after
            stop = course.num_episodes if recording else self._recorded_after
            if self.stops_at_log_points:
                stop = _log.next_logged(episodes, stop)
            course, start = course._replace(num_episodes=np.int32(stop)), self.world
            if recording:  # A step at a time, as the loop keeps no observations.
                length, outputs = 1, _calls.outputs(self.agent._held, None, start.timestep)
            trace, healthy, *leaves = self.agent._advance(_loop.chunk, course, start, length)
            self.world = jax.tree.unflatten(jax.tree.structure(start), leaves)
            trace = np.asarray(trace)[: int(self.world.steps) - steps]
            rows = self.rows_of(trace)
            if recording and len(trace):
                action = int(trace[0, 0])
                first, new = jax.device_get(_loop.retrace(self._dense, start, action))
                self._recorder.before(
                    first._replace(step_type=int(start.timestep.step_type)), outputs
                )
                self._recorder.after(action, new)
            if not healthy:
                self.resumable = False
            yield rows
            if not healthy:
                raise self.agent._divergence()

    def rows_of(self, trace: np.ndarray) -> list[_log.Row]:
        # A twin cannot raise, and would take an impossible action for some other one.
        for action in (trace[:, 0].min(initial=0), trace[:, 0].max(initial=0)):
            self.agent._check_action(int(action))
        return self._ledger.add(trace[:, 1:])

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns all of the run's state but the agent's and what its latest row shows."""
        return {**_arrays.named(self.world), "unfinished": self._ledger.unfinished}

    def restore(self, arrays: Mapping[str, np.ndarray], latest: _log.Row | None) -> None:
        world = dict(arrays)
        self._ledger.restore(world.pop("unfinished"), latest)
        self.world = jax.device_put(_arrays.filled(self.world, world))


def chunk_lengths() -> Iterator[int]:
    """Yields step counts, each sized by how long the caller took over the one before."""
    length = 1
    while True:
        started = time.perf_counter()
        yield length
        seconds = time.perf_counter() - started
        # Growth is capped because steps before learning starts are misleadingly quick.
        length = min(max(int(length * min(_SECONDS / seconds, 2)), 1), _loop.MAX_STEPS)


def _check_fit(agent: Any, twin: Twin, bsuite_id: str) -> AlgorithmAgent:
    if not is_pure(agent):
        raise ValueError(
            f"{type(agent).__name__} acts and learns in Python, so it cannot be compiled. Run it "
            "on the dm_env backend, or write it as a base.Algorithm."
        )
    agent._check_fit(twin.observation_spec(), twin.action_spec(), bsuite_id)
    return agent


class Ledger:
    """Sums a twin's steps into rows, in float64: in float32, a million times 0.001 is 991."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self._latest: _log.Row = dict.fromkeys((*_log.COLUMNS, *columns), 0)
        # Each episode is summed in one go, so that rounding does not depend on the chunks.
        self.unfinished = np.zeros((0, 2 + len(columns)))

    def restore(self, unfinished: np.ndarray, latest: _log.Row | None) -> None:
        self.unfinished, self._latest = unfinished, latest or self._latest

    def add(self, trace: np.ndarray) -> list[_log.Row]:
        """Takes steps as [last, reward, *tally], and returns a row for each episode that ends."""
        steps = np.concatenate([self.unfinished, trace])
        bounds = np.append(0, np.flatnonzero(steps[:, 0]) + 1)
        self.unfinished = steps[bounds[-1] :]
        returns, *tallies = np.add.reduceat(steps[: bounds[-1], 1:], bounds[:-1]).T
        lengths, names = np.diff(bounds), list(self._latest)

        def running(name: str, values: np.ndarray) -> np.ndarray:
            combine = np.maximum if name == "best_episode" else np.add
            return combine.accumulate(np.append(self._latest[name], values))[1:]

        columns = [
            running("steps", lengths),
            running("episode", np.ones_like(lengths)),
            running("total_return", returns),
            lengths,
            returns,
            *map(running, names[len(_log.COLUMNS) :], tallies),
        ]
        values = zip(*(column.tolist() for column in columns), strict=True)
        rows = list(map(dict, map(zip, itertools.repeat(names), values)))
        self._latest = rows[-1] if rows else self._latest
        return rows

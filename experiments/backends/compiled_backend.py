"""Drives the compiled loop from the host, in chunks short enough to report and to interrupt."""

import functools
import itertools
import time
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from ...agents import base
from ...agents.parts import spaces
from ...agents.runtime import calls, driver, named_arrays
from ...agents.runtime.agent import is_pure
from ...environments.tasks import Task
from ...environments.twins.base import Twin
from ...formats import log_rows
from . import compiled_loop
from .recording import Recorder

_SECONDS = 0.25


class Compiled:
    """Iterating trains the agent, and yields the rows of the episodes that end in each chunk.

    Chunks are sized by the clock, but where they are cut has no effect on any result.
    """

    diverged = False
    stops_at_log_points = False

    def __init__(
        self, agent: base.Agent, task: Task, num_episodes: int, twin: Twin | None = None
    ) -> None:
        if not is_pure(agent):
            raise ValueError(
                f"{type(agent).__name__} acts and learns in Python, so it cannot be compiled. Run "
                "it on the dm_env backend, or write it as a base.Algorithm."
            )
        twin, self.stepper = twin or task.twin(), agent.stepper
        self.stepper.check_fit(twin.observation_spec(), twin.action_spec(), task.bsuite_id)
        self.stepper.check_plan_fits(twin)
        # The draws go on from the agent's own step count, so that training on meets new episodes.
        _, _, steps_so_far = calls.status(self.stepper.catch_up())
        root = driver.root_key(task.seed_for("environment"), first_step=int(steps_so_far))
        self.setup = compiled_loop.Setup(jax.device_put(twin), root, np.int32(num_episodes))
        self.env = compiled_loop.begin(self.setup)
        self._ledger = Ledger((*twin.columns, *self.stepper.log_columns()))
        self._task = task
        self.record(Recorder(), after=num_episodes)

    @property
    def resumable(self) -> bool:
        return not self.diverged

    def trace(self) -> None:
        """Raises what the loop would on meeting this agent, without compiling it."""
        jax.eval_shape(compiled_loop.chunk, self.stepper.bundle, self.setup, self.env, 1)

    def record(self, recorder: Recorder, after: int) -> None:
        """Gives the recorder every episode that comes after this many."""
        self._recorder, self._recorded_after = recorder, after

    @functools.cached_property
    def _dense(self) -> compiled_loop.Setup:
        return self.setup._replace(twin=jax.device_put(self._task.twin()))

    def __iter__(self) -> Iterator[list[log_rows.Row]]:
        for length in chunk_lengths():
            setup, episodes, steps = self.setup, int(self.env.episodes), int(self.env.steps)
            if episodes >= setup.num_episodes:
                return
            recording = episodes >= self._recorded_after
            stop = setup.num_episodes if recording else self._recorded_after
            if self.stops_at_log_points:
                stop = log_rows.next_logged(episodes, stop)
            setup, start = setup._replace(num_episodes=np.int32(stop)), self.env
            if recording:  # A step at a time, as the loop keeps no observations.
                length, outputs = 1, calls.outputs(self.stepper.bundle, None, start.timestep)
            trace, healthy, *leaves = self.stepper.advance(
                compiled_loop.chunk, setup, start, length
            )
            self.env = jax.tree.unflatten(jax.tree.structure(start), leaves)
            trace = np.asarray(trace)[: int(self.env.steps) - steps]
            rows = self.rows_of(trace)
            if recording and len(trace):
                action = int(trace[0, 0])
                first, new = jax.device_get(compiled_loop.retrace(self._dense, start, action))
                self._recorder.before(
                    first._replace(step_type=int(start.timestep.step_type)), outputs
                )
                self._recorder.after(action, new)
            self.diverged = not healthy
            yield rows
            if not healthy:
                raise self.stepper.divergence()

    def rows_of(self, trace: np.ndarray) -> list[log_rows.Row]:
        # A twin cannot raise, and would take an impossible action for some other one.
        for action in (trace[:, 0].min(initial=0), trace[:, 0].max(initial=0)):
            spaces.check_action(int(action), self.stepper.num_actions)
        return self._ledger.add(trace[:, 1:])

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns all of the run's state but the agent's and what its latest row shows."""
        return {**named_arrays.named(self.env), "unfinished": self._ledger.unfinished}

    def restore(self, arrays: Mapping[str, np.ndarray], latest: log_rows.Row | None) -> None:
        env = dict(arrays)
        self._ledger.restore(env.pop("unfinished"), latest)
        self.env = jax.device_put(named_arrays.filled(self.env, env))


def chunk_lengths() -> Iterator[int]:
    """Yields step counts, each sized by how long the caller took over the one before."""
    length = 1
    while True:
        started = time.perf_counter()
        yield length
        seconds = time.perf_counter() - started
        # Growth is capped because steps before learning starts are misleadingly quick.
        length = min(max(int(length * min(_SECONDS / seconds, 2)), 1), compiled_loop.MAX_STEPS)


class Ledger:
    """Sums a twin's steps into rows, in float64: in float32, a million times 0.001 is 991."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self._latest: log_rows.Row = dict.fromkeys((*log_rows.COLUMNS, *columns), 0)
        # Each episode is summed in one go, so that rounding does not depend on the chunks.
        self.unfinished = np.zeros((0, 2 + len(columns)))

    def restore(self, unfinished: np.ndarray, latest: log_rows.Row | None) -> None:
        self.unfinished, self._latest = unfinished, latest or self._latest

    def add(self, trace: np.ndarray) -> list[log_rows.Row]:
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
            *map(running, names[len(log_rows.COLUMNS) :], tallies),
        ]
        values = zip(*(column.tolist() for column in columns), strict=True)
        rows = list(map(dict, map(zip, itertools.repeat(names), values)))
        self._latest = rows[-1] if rows else self._latest
        return rows

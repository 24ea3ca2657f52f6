"""Trains an agent on a dm_env, in a way that can stop and go on between episodes."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..agents import base
from ..agents._algorithm_agent import is_pure
from ..environments import _real_state
from ..environments._suite import Task
from . import _log, experiment
from ._recording import Recorder


class DmEnv:
    """Iterating trains the agent, and yields the row of each episode, in a list of one."""

    def __init__(self, agent: base.Agent, task: Task, num_episodes: int) -> None:
        self.agent, self.resumable = agent, is_pure(agent)
        self._environment, self._num_episodes = task.real(), num_episodes
        self._totals = _log.Totals()
        self.record(Recorder(), after=num_episodes)

    def record(self, recorder: Recorder, after: int) -> None:
        """Gives the recorder every episode that comes after this many."""
        self._stages = (after, None), (self._num_episodes, recorder)

    def __iter__(self) -> Iterator[list[_log.Row]]:
        for end, recorder in self._stages:
            remaining = end - self._totals.episode
            arguments = self.agent, self._environment, remaining, self._totals, recorder
            yield from ([row] for row in experiment._episodes(*arguments))

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns all of the run's state but the agent's and what its latest row shows."""
        return _real_state.snapshot(self._environment)

    def restore(self, arrays: Mapping[str, np.ndarray], latest: _log.Row | None) -> None:
        _real_state.restore(self._environment, arrays)
        self._totals = _log.Totals.after(latest) if latest else _log.Totals()

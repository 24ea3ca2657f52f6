"""The two backends behind one signature: each trains an agent and yields rows as episodes end."""

from collections.abc import Iterator

import numpy as np

from ..agents import AlgorithmAgent, base
from ..environments._suite import Task
from . import _chunks, _log, experiment


def dm_env(agent: base.Agent, task: Task, num_episodes: int) -> Iterator[list[_log.Row]]:
    for row in experiment._episodes(agent, task.real(), num_episodes):
        yield [row]


def compiled(agent: base.Agent, task: Task, num_episodes: int) -> Iterator[list[_log.Row]]:
    """Refuses an agent that does not fit at once, before the first row is asked for."""
    if not isinstance(agent, AlgorithmAgent) or any(
        getattr(type(agent), name) is not getattr(AlgorithmAgent, name)
        for name in ("select_action", "update")
    ):
        raise ValueError(
            f"{type(agent).__name__} acts and learns in Python, so it cannot be compiled. Run it "
            "on the dm_env backend, or write it as a base.Algorithm."
        )
    twin = task.twin()
    shape, num_actions = twin.observation_spec().shape, twin.action_spec().num_values
    fits = agent._obs_spec is None or getattr(agent._obs_spec, "shape", None) == shape
    if not fits or agent._num_actions != num_actions:
        raise ValueError(
            f"{task.bsuite_id} has observations of shape {shape} and {num_actions} actions, but "
            f"the agent was built for {agent._obs_spec} and {agent._num_actions}."
        )
    traces = _chunks.play(agent, twin, task.seed_for("environment"), num_episodes)
    return map(Ledger(twin.columns).add, traces)


class Ledger:
    """Sums a twin's steps into rows, in float64: in float32, a million times 0.001 is 991."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self._totals = _log.Totals()
        self._info = dict.fromkeys(columns, 0.0)
        # Each episode is summed in one go, so that rounding does not depend on the chunks.
        self._unfinished = np.zeros((0, 2 + len(columns)))

    def add(self, trace: np.ndarray) -> list[_log.Row]:
        """Takes steps as [last, reward, *tally], and returns a row for each episode that ends."""
        steps = np.concatenate([self._unfinished, trace])
        bounds = np.append(0, np.flatnonzero(steps[:, 0]) + 1)
        self._unfinished = steps[bounds[-1] :]
        sums = np.add.reduceat(steps[: bounds[-1], 1:], bounds[:-1]).tolist()

        rows, info = [], self._info
        for length, (episode_return, *tally) in zip(np.diff(bounds).tolist(), sums, strict=True):
            for name, value in zip(info, tally, strict=True):
                is_record = name == "best_episode"
                info[name] = max(info[name], value) if is_record else info[name] + value
            rows.append(self._totals.add(length, episode_return, info))
        return rows

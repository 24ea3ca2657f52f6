"""Trains an agent on a dm_env, in a way that can stop and go on between episodes."""

from collections.abc import Iterator, Mapping

import dm_env
import numpy as np

from ...agents import AlgorithmAgent, base
from ...agents.runtime.agent import is_pure
from ...environments import real_state
from ...environments.checking import CheckedEnvironment
from ...formats import log_rows
from .recording import Recorder


class DmEnv:
    """Iterating trains the agent, and yields the row of each episode, in a list of one."""

    diverged = False  # The agent raises at once.

    def __init__(
        self,
        agent: base.Agent,
        environment: dm_env.Environment,
        num_episodes: int,
        max_episode_steps: int | None = None,
    ) -> None:
        self.agent, self.resumable = agent, is_pure(agent)
        self._environment, self._num_episodes = environment, num_episodes
        self._max_episode_steps = max_episode_steps
        self._totals = log_rows.Totals()
        self.record(Recorder(), after=num_episodes)

    def record(self, recorder: Recorder, after: int) -> None:
        """Gives the recorder every episode that comes after this many."""
        self._stages = (after, None), (self._num_episodes, recorder)

    def __iter__(self) -> Iterator[list[log_rows.Row]]:
        for end, recorder in self._stages:
            remaining = end - self._totals.episode
            arguments = self.agent, self._environment, remaining, self._totals
            yield from ([row] for row in episodes(*arguments, self._max_episode_steps, recorder))

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns all of the run's state but the agent's and what its latest row shows."""
        return real_state.snapshot(self._environment)

    def restore(self, arrays: Mapping[str, np.ndarray], latest: log_rows.Row | None) -> None:
        real_state.restore(self._environment, arrays)
        self._totals = log_rows.Totals.after(latest) if latest else log_rows.Totals()


def episodes(
    agent: base.Agent,
    environment: dm_env.Environment,
    num_episodes: int,
    totals: log_rows.Totals,
    max_episode_steps: int | None = None,
    recorder: Recorder | None = None,
) -> Iterator[log_rows.Row]:
    """Trains the agent, yielding bsuite's statistics after each episode."""
    checked = CheckedEnvironment(environment, max_episode_steps, as_given=not is_pure(agent))
    checked.checker.episodes, checked.checker.steps = totals.episode, totals.steps
    stepper = agent.stepper if isinstance(agent, AlgorithmAgent) else None
    if stepper:
        stepper.attach(environment)
    if is_pure(agent):  # Any other may translate its actions.
        agent.stepper.check_actions(environment)
    info = getattr(environment, "bsuite_info", dict)
    counters = stepper.log_columns if stepper else dict
    for _ in range(num_episodes):
        timestep, length, episode_return = checked.reset(), 0, 0.0
        while not timestep.last():
            if recorder:
                recorder.before(timestep, stepper.outputs(timestep) if stepper else {})
            action = agent.select_action(timestep)
            new_timestep = checked.step(action)
            if recorder:
                recorder.after(action, new_timestep)
            agent.update(timestep, action, new_timestep)
            timestep, length = new_timestep, length + 1
            episode_return += timestep.reward
        yield totals.add(length, episode_return, {**info(), **counters()})
    if stepper:
        stepper.catch_up()  # A NaN in the very last update is still this run's to report.

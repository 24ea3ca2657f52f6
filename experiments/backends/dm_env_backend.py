"""Trains an agent on a dm_env, in a way that can stop and go on between episodes."""

from collections.abc import Iterator, Mapping
from typing import Any

import dm_env
import numpy as np

from ...agents import AlgorithmAgent, base
from ...agents.runtime import playing
from ...agents.runtime.agent import is_pure
from ...environments.base import spec_of
from ...environments.checking import CheckedEnvironment, own_return
from ...formats import checkpoints, log_rows
from ...formats.log_rows import Budget
from .action_replay import ActionReplay, NotRepeatableError
from .recording import Recorder


class DmEnv:
    """Iterating trains the agent, and yields the row of each episode, in a list of one.

    It has the members of `Compiled`, though it passes every `stop` anyway, and raises at once.
    """

    failure: Exception | None = None
    recorder: Recorder | None = None
    stopped_within_episode = False
    timestep: dm_env.TimeStep | None = None
    largest_reward = 0.0

    def __init__(
        self,
        agent: base.Agent,
        environment: dm_env.Environment,
        budget: Budget,
        max_episode_steps: int | None = None,
        replayable: bool = False,
    ) -> None:
        self.agent: Any = agent
        self.resumable = replayable and is_pure(agent)
        self._replay = ActionReplay()
        self.budget = self.stop = budget
        self._environment, self._max_episode_steps = environment, max_episode_steps
        self._totals = log_rows.Totals()

    def __iter__(self) -> Iterator[list[log_rows.Row]]:
        agent, environment, totals = self.agent, self._environment, self._totals
        checked, replay = self._checked(), self._replay if self.resumable else None
        checked.checker.episodes, checked.checker.steps = totals.episode, totals.steps
        stepper = agent.stepper if isinstance(agent, AlgorithmAgent) else None
        if stepper:
            stepper.attach(environment)
        if is_pure(agent):  # Any other may translate its actions.
            agent.stepper.check_actions(environment)
            agent.stepper.check_not_rounded(spec_of(environment, "observation_spec"))
        info = getattr(environment, "bsuite_info", dict)
        counters = stepper.log_columns if stepper else dict
        while not self.budget.is_spent(vars(totals)):
            timestep, length, episode_return, recorder = checked.reset(), 0, 0.0, self.recorder
            self.timestep = timestep
            while not timestep.last():
                if recorder:
                    recorder.before(timestep, playing.outputs(stepper, timestep) if stepper else {})
                action = agent.select_action(timestep)
                new_timestep = checked.step(action)
                if replay:
                    replay.actions.append(action)
                if recorder:
                    recorder.after(action, new_timestep, own_return(environment))
                agent.update(timestep, action, new_timestep)
                timestep, length = new_timestep, length + 1
                episode_return += timestep.reward
                self.largest_reward = max(self.largest_reward, abs(timestep.reward))
            if checked.limit.stops_run_within(length):
                self.stopped_within_episode, self.resumable = True, False
            if replay:
                replay.end_episode(episode_return, timestep.observation)
            episode_return = own_return(environment, episode_return)
            yield [totals.add(length, episode_return, {**info(), **counters()})]
        if stepper:
            stepper.catch_up()  # A NaN in the very last update is still this run's to report.

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns all of the run's state but the agent's and what its latest row shows."""
        return self._replay.arrays()

    def restore(self, arrays: Mapping[str, np.ndarray], latest: log_rows.Row | None) -> None:
        checkpoints.set_start(self._environment, arrays)
        self._replay = ActionReplay(arrays)
        checked, timestep, episode_return = self._checked(), None, 0.0
        with self._replay.repeating(self.agent.stepper) as actions:
            for action in actions:
                if timestep is None:
                    checked.reset()
                timestep = checked.step(action)
                episode_return += timestep.reward
                self.largest_reward = max(self.largest_reward, abs(timestep.reward))
                if timestep.last():
                    self._replay.end_episode(episode_return, timestep.observation)
                    timestep, episode_return = None, 0.0
            if timestep is not None:
                raise NotRepeatableError
        self._totals = log_rows.Totals.after(latest) if latest else log_rows.Totals()

    def _checked(self) -> CheckedEnvironment:
        as_given = not is_pure(self.agent)
        return CheckedEnvironment(self._environment, self._max_episode_steps, as_given, self.budget)

"""Trains an agent on a dm_env, in a way that can stop and go on between episodes."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import dm_env
import jax
import numpy as np

from ...agents import AlgorithmAgent, base
from ...agents.runtime.agent import is_pure
from ...agents.runtime.stepper import Stepper
from ...environments.base import spec_of
from ...environments.checking import CheckedEnvironment, own_return
from ...formats import checkpoints, log_rows, versions
from ...formats.log_rows import Budget
from .recording import Recorder

_ACTIONS = "actions/"
_AS_BYTES = struct.Struct("<d").pack


class DmEnv:
    """Iterating trains the agent, and yields the row of each episode, in a list of one.

    It has the members of `Compiled`, though it passes every `stop` anyway, and raises at once.
    """

    failure: Exception | None = None
    recorder: Recorder | None = None
    stopped_within_episode = False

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
            while not timestep.last():
                if recorder:
                    recorder.before(timestep, stepper.outputs(timestep) if stepper else {})
                action = agent.select_action(timestep)
                new_timestep = checked.step(action)
                if replay:
                    replay.actions.append(action)
                if recorder:
                    recorder.after(action, new_timestep, own_return(environment))
                agent.update(timestep, action, new_timestep)
                timestep, length = new_timestep, length + 1
                episode_return += timestep.reward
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
        self._replay.play(self._checked(), self.agent.stepper)
        self._totals = log_rows.Totals.after(latest) if latest else log_rows.Totals()

    def _checked(self) -> CheckedEnvironment:
        as_given = not is_pure(self.agent)
        return CheckedEnvironment(self._environment, self._max_episode_steps, as_given, self.budget)


class NotRepeatableError(Exception):
    """The same seed and actions have led somewhere else."""

    def __init__(self) -> None:
        super().__init__(
            "It cannot go on: with the run's seed and stored actions, a new environment gave "
            "other episodes than before. The checkpoint is kept. Put back any data or library that "
            "has changed since, or pass --overwrite to start over. To be resumable, an environment "
            "must draw only from what the seed reaches, such as a parameter `seed`."
        )


class ActionReplay:
    """Brings a new environment to where another was, by taking the same actions.

    A checksum of the return and the last observation of each episode shows that it got there.
    """

    def __init__(self, stored: Mapping[str, np.ndarray] | None = None) -> None:
        self._stored = dict(stored or {})
        self._checksum = 0
        self.actions: list[Any] = []  # Those since the latest `arrays`.

    def end_episode(self, episode_return: float, observation: Any) -> None:
        if type(observation) is np.ndarray:  # The usual case is spared the walk over a tree.
            seen = observation.tobytes()
        else:
            seen = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(observation))
        self._checksum = zlib.crc32(_AS_BYTES(episode_return) + seen, self._checksum)

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns an array [steps, ...] for each part of an action, and the checksum."""
        if self.actions and isinstance(self.actions[0], int):
            new = [np.array(self.actions, np.min_scalar_type(max(self.actions)))]
        else:
            steps = [jax.tree.leaves(action) for action in self.actions]
            new = [np.array(part) for part in zip(*steps, strict=True)]
        for place, array in enumerate(new):
            name = f"{_ACTIONS}{place}"
            self._stored[name] = np.concatenate([self._stored.get(name, array[:0]), array])
        self.actions.clear()
        return self._stored | {"checksum": np.array(self._checksum, np.uint32)}

    def play(self, environment: CheckedEnvironment, stepper: Stepper) -> None:
        if any(not x.startswith((_ACTIONS, checkpoints.START, "checksum")) for x in self._stored):
            raise ValueError("it is of the compiled backend")
        timestep, episode_return = None, 0.0
        for action in self._stored_actions(stepper):
            try:
                if timestep is None:
                    environment.reset()
                timestep = environment.step(action)
            except ValueError as error:  # Such as an action that is forbidden this time.
                raise NotRepeatableError from error
            episode_return += timestep.reward
            if timestep.last():
                self.end_episode(episode_return, timestep.observation)
                timestep, episode_return = None, 0.0
        if timestep is not None or self._checksum != self._stored.get("checksum", 0):
            raise NotRepeatableError

    def _stored_actions(self, stepper: Stepper) -> Iterator[Any]:
        parts = versions.under(_ACTIONS, self._stored)
        for leaves in zip(*(parts[str(place)] for place in range(len(parts))), strict=True):
            yield stepper.space.structure.unflatten(leaves) if stepper.space else int(leaves[0])

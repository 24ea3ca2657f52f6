"""The Python loop that trains any agent on any dm_env."""

import numbers
from collections.abc import Iterator

import dm_env

from ..agents import AlgorithmAgent, base
from ..agents._attached import AttachedAgent
from . import _log
from ._recording import Recorder

__all__ = ["run"]


def run(
    agent: base.Agent, environment: dm_env.Environment, num_episodes: int, verbose: bool = False
) -> None:
    """Trains `agent` for some episodes. With `verbose`, prints a line after each.

    The agent may be one of bsuite's: only `select_action` and `update` are called.
    """
    if not isinstance(num_episodes, numbers.Integral) or num_episodes < 0:
        raise ValueError(f"num_episodes must be a whole number from 0 up, not {num_episodes!r}.")
    for row in _episodes(agent, environment, num_episodes, _log.Totals()):
        if verbose:
            print(_log.describe(row))


def _episodes(
    agent: base.Agent,
    environment: dm_env.Environment,
    num_episodes: int,
    totals: _log.Totals,
    recorder: Recorder | None = None,
) -> Iterator[_log.Row]:
    """Trains the agent, yielding bsuite's statistics after each episode."""
    if isinstance(agent, AttachedAgent):
        agent.attach(environment)
    info = getattr(environment, "bsuite_info", dict)
    counters = agent._counters if isinstance(agent, AlgorithmAgent) else dict
    for _ in range(num_episodes):
        timestep, length, episode_return = environment.reset(), 0, 0.0
        while not timestep.last():
            if recorder:
                outputs = agent._outputs(timestep) if isinstance(agent, AlgorithmAgent) else {}
                recorder.before(timestep, outputs)
            action = agent.select_action(timestep)
            new_timestep = environment.step(action)
            if recorder:
                recorder.after(action, new_timestep)
            agent.update(timestep, action, new_timestep)
            timestep, length = new_timestep, length + 1
            episode_return += float(timestep.reward or 0.0)
        yield totals.add(length, episode_return, {**info(), **counters()})
    if isinstance(agent, AlgorithmAgent):
        agent._catch_up()  # A NaN in the very last update is still this run's to report.

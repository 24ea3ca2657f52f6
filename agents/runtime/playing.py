"""Lets an agent act without learning, and reads what it makes of a timestep. Neither changes it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import dm_env
import jax
import numpy as np

from ...checks.kinds import SEED
from ...environments.base import spec_of
from ...environments.checking import CheckedEnvironment
from ...environments.simulators import Simulator
from ...environments.stepped import as_dm_env
from ..base import ActorState, AgentState, Algorithm, Metrics
from ..parts import spaces
from . import bundles, driver, mailbox
from .bundles import Bundle
from .driver import Carry, Purpose
from .stepper import Stepper


def outputs(
    stepper: Stepper, timestep: dm_env.TimeStep, actor: ActorState = None
) -> dict[str, np.ndarray]:
    """Returns the values or logits at a timestep that is yet to be acted on."""
    seen = spaces.zeros(spaces.widened(stepper.obs_spec, timestep.observation))
    spaces.write(seen, timestep.observation)
    step = dm_env.TimeStep(np.int32(timestep.step_type), np.float32(0), np.float32(1), seen)
    return jax.device_get(outputs_at(stepper.catch_up(), actor, step))


def play(
    stepper: Stepper,
    environment: dm_env.Environment,
    num_episodes: int,
    seed: int,
    max_episode_steps: int | None,
    before: Callable[[dm_env.TimeStep, ActorState], None] | None = None,
    sample: bool = False,
) -> Iterator[tuple[Any, dm_env.TimeStep]]:
    """Yields each action with its result. `before` is shown each timestep and actor state.

    With `sample`, it acts as it does in training.
    """
    root = driver.root_key(SEED.check("seed", seed))
    environment = as_dm_env(environment, seed)
    checked = CheckedEnvironment(environment, max_episode_steps)
    stepper.check_actions(environment)
    bundle, actor, steps = stepper.catch_up(), None, itertools.count()
    # An agent that learned from integers can be shown their perturbed form.
    shown = spaces.widened(stepper.obs_spec, spec_of(environment, "observation_spec"))
    box = mailbox.Mailbox(shown)
    follow = stepper.follower(environment) if stepper.algorithm.needs_simulator else None
    for _ in range(num_episodes):
        timestep = checked.reset()
        while not timestep.last():
            if before:
                before(timestep, actor)
            box.put_timestep(timestep)
            simulator = follow() if follow else None
            step = next(steps), box.message, simulator
            chosen, actor = _play(bundle, bool(sample), actor, root, *step)
            action = stepper.space.from_vector(chosen) if stepper.space else int(chosen)
            timestep = checked.step(action)
            yield action, timestep


@bundles.brief_reader
def outputs_at(
    algorithm: Algorithm, carry: Carry, actor: ActorState, timestep: dm_env.TimeStep
) -> Metrics:
    return algorithm.recorded_outputs(_with_actor(algorithm, carry, actor), timestep)


@functools.partial(bundles.reader, static_argnums=1)
def _play(
    algorithm: Algorithm,
    carry: Carry,
    sample: bool,
    actor: ActorState,
    root: jax.Array,
    step: int,
    message: Bundle,
    simulator: Simulator | None,
) -> tuple[jax.Array, ActorState]:
    state, timestep = _with_actor(algorithm, carry, actor), mailbox.timestep_to_act_on(message)
    key = driver.key_for(root, Purpose.EVALUATE, step)
    if simulator is None:
        return (algorithm.act if sample else algorithm.act_greedily)(state, key, timestep)[:2]
    return algorithm.plan(state, key, timestep, simulator=simulator, greedy=not sample)[:2]


def _with_actor(algorithm: Algorithm, carry: Carry, actor: ActorState) -> AgentState:
    """None stands for the agent's own actor state."""
    state = driver.of_first_env(algorithm, carry.state)
    return state if actor is None else state._replace(actor=actor)

"""The steps, time and memory that a job will need, worked out without running it."""

import functools
import math
from typing import Any, NamedTuple

import jax

from ...agents.runtime import driver
from ...environments import catalogue
from ...environments.tasks import Task, family_name
from ...environments.twins.base import Twin
from ...networks.one_hot import OneHot
from .job import Job

# Where the length depends on the agent, this is typical of one that learns.
_EPISODE_STEPS = {
    "bandit": 1,
    "cartpole": 700,
    "cartpole_swingup": 900,
    "catch": 9,
    "discounting_chain": 100,
    "memory_size": 3,
    "meta_bandit_dependent": 100,
    "meta_bandit_independent": 100,
    "meta_bandit_informative": 5,
    "mnist": 1,
    "mountain_car": 200,
    "umbrella_distract": 20,
}
_GYM_STEPS = 200
# Costs are in steps of compiled DQN on a small observation.
_INPUTS_THAT_DOUBLE_THE_COST = 400
_COST_OF_PYTHON = 4.0
_COST_OF_STARTING = 50_000


class Footprint(NamedTuple):
    program: Any  # Equal for jobs that can share a batch.
    size: int  # The bytes of one copy of a run's state.


def steps(job: Job) -> int:
    if job.task.is_gym:
        return job.num_episodes * _GYM_STEPS
    settings = catalogue.SETTINGS[job.task.bsuite_id]
    length = settings.get("size") or settings.get("chain_length")
    if "memory_length" in settings:
        length = settings["memory_length"] + 1
    if "length" in settings:
        length = settings["length"] + 3
    return job.num_episodes * (length or _EPISODE_STEPS[family_name(job.task.bsuite_id)])


def cost(job: Job) -> float:
    """Returns a rough measure of time, good enough to order jobs and to weigh progress."""
    per_step = job.factory.algorithm.step_cost if job.factory.algorithm else 1.0
    per_step *= 1 + (0 if job.task.is_gym else inputs(job)) / _INPUTS_THAT_DOUBLE_THE_COST
    return _COST_OF_STARTING + steps(job) * (per_step + _COST_OF_PYTHON * (job.backend == "dm_env"))


def inputs(job: Job) -> int:
    """Returns the number of inputs to the agent's network."""
    spec = _twin(job).observation_spec()
    return len(spec.possible) if isinstance(spec, OneHot) else math.prod(spec.shape)


def is_compact(job: Job) -> bool:
    return job.compact and isinstance(_twin(job).observation_spec(), OneHot)


def footprint(job: Job) -> Footprint:
    """Sizes up an agent with declared hyperparameters, from shapes alone."""
    assert job.factory.algorithm
    twin = _twin(job)
    specs = twin.observation_spec(), twin.action_spec()
    algorithm = job.factory.algorithm(specs[1], **job.settings)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(twin))
    program = job.factory.name, jax.tree.structure(algorithm), jax.tree.structure(twin), shapes
    if program not in _sizes:
        with job.factory.snapshot.importable():
            state = jax.eval_shape(lambda: driver.init(algorithm, driver.root_key(0), *specs))
        _sizes[program] = size_of((state, twin))
    mnist = job.task.mnist
    return Footprint(program, _sizes[program] + (mnist.images.nbytes if mnist else 0))


def size_of(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


_sizes: dict[Any, int] = {}


def _twin(job: Job) -> Twin:
    twin = _shapes_of_twin(job.task.bsuite_id)
    return twin.compact() if job.compact else twin


@functools.cache
def _shapes_of_twin(bsuite_id: str) -> Twin:
    return jax.eval_shape(Task.outline(bsuite_id).twin)

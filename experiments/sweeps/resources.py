"""Estimates what jobs need, and fits them to this machine: its workers, batches and memory."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import loky
import numpy as np
from dm_env.specs import DiscreteArray

from ...agents.base import Spec
from ...agents.parts import spaces
from ...agents.runtime import driver
from ...checks import memory
from ...checks.memory import GB
from ...environments.base import Complete
from ...networks.one_hot import OneHot
from .job import Job
from .options import Resources

_COPIES = 5  # Of a run's state, at the moment when a checkpoint is made.
_COPIES_OF_EPISODES = 2.5  # As they are joined and compressed.
_MAX_LANES = 1024
_LEAST_LANES = 8  # An accelerator's step is mostly overhead, so fewer runs are left to the cores.
_LANE_BYTES = 10**6  # For the trace.
_OPEN_FILES = 10_240  # The most that macOS allows.
# Where the length depends on the agent, this is typical of one that learns.
_EPISODE_STEPS = {
    "bandit": 1,
    "cartpole": 700,
    "cartpole_swingup": 900,
    "discounting_chain": 100,
    "memory_size": 3,
    "meta_bandit_dependent": 100,
    "meta_bandit_independent": 100,
    "meta_bandit_informative": 5,
    "mnist": 1,
    "mountain_car": 200,
    "umbrella_distract": 20,
}
# Costs are in steps of compiled DQN on a small observation, from docs/performance.md.
_INPUTS_THAT_DOUBLE_THE_COST = 160
_ONE_HOT_PLACES_THAT_COST_AS_AN_INPUT = 5
_COST_OF_PYTHON = 5.0
_COST_OF_STARTING = 5_000
COST_OF_COMPILING = 100_000  # Each `program`.

_bytes_by_program: dict[Any, int] = {}


def count_workers(
    batches: Sequence[Sequence[Job]], wanted: int | None, total: int | None = None, busy: int = 0
) -> int:
    """Returns the workers to start, and refuses a plan whose largest batch would not fit.

    `total` is the bytes of memory that they share: by default, this machine's. `busy` cores have
    other work.
    """
    # Sizing takes time, so each agent is sized only where its observations take most room.
    widest: dict[Any, Sequence[Job]] = {}
    for batch in sorted(batches, key=lambda x: _room_for_observations(x[0]), reverse=True):
        widest.setdefault((batch[0].label, batch[0].num_envs, len(batch)), batch)
    largest = max(widest.values(), key=_bytes_of_process)
    each, total = _bytes_of_process(largest), total or memory.total()
    fitting = int(total // each)
    count = min(wanted or max(min(loky.cpu_count() - busy, fitting), 1), len(batches))
    if count <= fitting:
        return count

    if fitting:
        way_out = f"Use --workers={fitting}."
    elif len(largest) > 1:
        way_out = "Lower --memory_gb."
    elif _recorded_bytes(largest[0]) > each / 2:
        way_out = "Lower --record_episodes."
    else:
        way_out = driver.SMALLER
    what = "a batch" if len(largest) > 1 else largest[0]
    where = f" in each of {count} workers" if count > 1 else ""
    raise MemoryError(
        f"The plan does not fit in memory: {what} needs about {each / GB:,.1f} GB{where}, and "
        f"there are {total / GB:.1f} GB. {way_out}"
    )


class Placement(NamedTuple):
    """Where a plan's batches run. On a CPU, most are of one job."""

    here: list[list[Job]]  # One after another, in this process: an accelerator's, or a run alone.
    on_workers: list[list[Job]]
    workers: int  # Local ones, so 0 for a cluster.


def accelerator() -> str | None:
    """Names the kind of device that JAX has found, unless that is a CPU."""
    return None if (platform := jax.default_backend()) == "cpu" else platform


def place(jobs: Sequence[Job], how: Resources, alone: bool = False) -> Placement:
    """An accelerator gets the batches that can keep it busy, and CPU workers all the rest."""
    if jobs and alone:
        count_workers([jobs], wanted=1)
        return Placement([list(jobs)], [], workers=0)
    workers, scheduler, vmap, memory_gb = how.workers, how.scheduler, how.vmap, how.memory_gb
    large: list[list[Job]] = []
    room = memory.total()
    if accelerator() and not (workers or scheduler) and vmap is not False:
        device = driver.device_memory() or room
        fitting = [job for job in jobs if job.fits_a_batch]
        # Each run of a batch passes through the host's memory too, as its checkpoint.
        budget = memory_gb or min(device, room) / 2 / GB
        large = batches(fitting, budget, least=1 if vmap else _LEAST_LANES)
        if large:
            count_workers(large, wanted=1)
            room -= int(max(map(_bytes_of_process, large)))
        taken, vmap = set(itertools.chain(*large)), False
        jobs = [job for job in jobs if job not in taken]
    rest = batches(jobs, memory_gb) if vmap else [[job] for job in jobs]
    try:
        count = count_workers(rest, workers, room, bool(large)) if rest and not scheduler else 0
    except MemoryError as error:
        if large:
            error.add_note("The accelerator's batches take the rest. A lower --memory_gb frees it.")
        raise
    return Placement(large, rest, count)


def batches(jobs: Sequence[Job], memory_gb: float | None, least: int = 1) -> list[list[Job]]:
    """Groups the jobs that share a program, as many to a batch as the budget allows.

    It leaves out a group whose batches would have fewer than `least` jobs.
    """
    budget = (memory_gb or 1) * GB
    _allow_open_files()
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        key = (program(job), job.max_episode_steps) if job.fits_a_batch else job
        groups.setdefault(key, []).append(job)

    result = []
    for group in groups.values():
        size = bytes_needed(group[0]) + _LANE_BYTES if group[0].fits_a_batch else 1
        if least > 1 and min(len(group), budget // size) < least:
            continue
        if size > budget:
            raise MemoryError(
                f"{group[0]} needs about {size / GB:.2g} GB, and the budget for a batch is "
                f"{budget / GB:.2g} GB. Raise --memory_gb, or make the agent smaller."
            )
        # A batch is padded, at most to a power of two, and the padding must fit too.
        lanes = 2 ** (min(int(budget // size), _MAX_LANES).bit_length() - 1)
        result += [group[start : start + lanes] for start in range(0, len(group), lanes)]
    return result


def _allow_open_files() -> None:
    """Each run of a batch holds a lock file, and the usual limit is as low as 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def steps(job: Job) -> int:
    """Returns the steps of the whole run: a guess, where the length of an episode varies."""
    if job.budget.unit == "steps":
        return job.budget.steps
    return job.budget.episodes * _episode_steps(job)


def _episode_steps(job: Job) -> int:
    if job.task.outside:
        return min(job.task.outside.episode_steps, job.max_episode_steps or 2**31)
    settings = job.task.settings
    if job.task.family == "catch":
        return settings.get("rows", 10) - 1
    length = settings.get("size") or settings.get("chain_length")
    if "memory_length" in settings:
        length = settings["memory_length"] + 1
    if "length" in settings:
        length = settings["length"] + 3
    return length or _EPISODE_STEPS[str(job.task.family)]


def cost(job: Job, length: float | None = None) -> float:
    """Returns a rough measure of its time, without compilation. `length` is in steps, if known."""
    per_step = job.factory.algorithm.step_cost if job.factory.algorithm else 1.0
    width = inputs(job) / (_ONE_HOT_PLACES_THAT_COST_AS_AN_INPUT if is_compact(job) else 1)
    per_step *= 1 + width / _INPUTS_THAT_DOUBLE_THE_COST
    per_step += _COST_OF_PYTHON * (job.backend == "dm_env")
    return _COST_OF_STARTING + per_step * (steps(job) if length is None else length)


def inputs(job: Job) -> int:
    """Returns the number of inputs to the agent's network."""
    spec = _specs(job)[0]
    if isinstance(spec, OneHot):
        return len(spec.possible)
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(spec))


def is_compact(job: Job) -> bool:
    return job.compact and isinstance(_specs(job)[0], OneHot)


def bytes_needed(job: Job) -> float:
    """Estimates a run's memory from shapes. An agent that declares nothing has none to go by."""
    size = _recorded_bytes(job)
    if job.task.mnist:
        size += _COPIES * job.task.mnist.images.nbytes
    if job.factory.algorithm:
        if (key := program(job)) not in _bytes_by_program:
            _bytes_by_program[key] = driver.bytes_needed(_trace_step(job), _COPIES)
        size += _bytes_by_program[key]
    return size


def _bytes_of_process(batch: Sequence[Job]) -> float:
    return memory.INTERPRETER_BYTES + len(batch) * bytes_needed(batch[0])


def _room_for_observations(job: Job) -> tuple[float, int]:
    """Compact observations are all of one size, so their inputs decide between them."""
    return driver.size_of(_specs(job)[0]) + _recorded_bytes(job), inputs(job)


def _recorded_bytes(job: Job) -> float:
    if not job.outputs.record_episodes:
        return 0
    length = _episode_steps(job)
    kept = min(job.outputs.record_episodes, steps(job) // length + 1)
    return _COPIES_OF_EPISODES * kept * (length + 1) * driver.size_of(job.task.specs()[0])


def program(job: Job) -> Any:
    """Is equal for jobs that compile to the same, and so can share a batch."""
    (obs_spec, action_spec), twin = _specs(job), _twin(job)
    algorithm = job.factory.algorithm and _algorithm(job, action_spec)
    arrays = jax.tree.leaves((twin, obs_spec))
    shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in arrays)
    return job.factory.name, jax.tree.structure((algorithm, twin)), shapes


def _trace_step(job: Job) -> Any:
    obs_spec, action_spec = _specs(job)
    algorithm = _algorithm(job, action_spec)
    obs_spec, actions = spaces.for_jax(obs_spec), DiscreteArray(algorithm.num_actions)
    state = jax.eval_shape(
        lambda: driver.first_state(algorithm, driver.root_key(0), obs_spec, actions)
    )
    return driver.trace_step(algorithm, state, obs_spec, _twin(job))[0]


def _algorithm(job: Job, action_spec: Spec) -> Any:
    return job.factory.configured(action_spec, job.settings).with_num_envs(job.num_envs or 1)


def _specs(job: Job) -> tuple[Spec, Spec]:
    """Returns those of the observations, as the agent gets them, and of the actions."""
    if not job.compact or (job.task.outside and not job.task.outside.has_compact):
        return job.task.specs()
    twin = job.task.outline().compact()
    return twin.observation_spec(), twin.action_spec()


def _twin(job: Job) -> Complete | None:
    if not job.task.has_twin:
        return None
    return job.task.outline().compact() if job.compact else job.task.outline()

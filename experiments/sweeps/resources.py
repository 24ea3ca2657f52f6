"""Estimates what jobs need, and fits them to this machine: its workers, batches and memory."""

import dataclasses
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
from ...agents.runtime.sizing import SMALLER, Needs, size_of
from ...checks import memory
from ...checks.memory import GB
from ...environments.complete import Complete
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
_COST_OF_STARTING = 100_000


def count_workers(
    batches: Sequence[Sequence[Job]], wanted: int | None, total: int | None = None, busy: int = 0
) -> int:
    """Returns the workers to start, and refuses a plan whose largest batch would not fit.

    `total` is the bytes of memory that they share: by default, this machine's. `busy` cores have
    other work.
    """
    sized = [[job] for job in _candidates([batch[0] for batch in batches])]
    sized += [list(batch) for batch in batches if len(batch) > 1]
    largest = max(sized, key=lambda batch: len(batch) * _peak(batch[0]))
    each = memory.INTERPRETER_BYTES + len(largest) * _peak(largest[0])
    total = total or memory.total()
    fitting = int(total // each)
    count = min(wanted or max(min(loky.cpu_count() - busy, fitting), 1), len(batches))
    if count > fitting:
        what, smaller = ("a batch", "Lower --memory_gb.") if largest[1:] else (largest[0], SMALLER)
        if _COPIES_OF_EPISODES * recorded_bytes(largest[0]) > each / 2:
            smaller = "Lower --record_episodes."
        raise MemoryError(
            f"The plan does not fit in memory: {what} needs about {each / GB:,.1f} GB"
            f"{f' in each of {count} workers' if count > 1 else ''}, and there are "
            f"{total / GB:.1f} GB. {f'Use --workers={fitting}.' if fitting else smaller}"
        )
    return count


def _peak(job: Job) -> float:
    _, size, working = footprint(job)
    return _COPIES * size + working + _COPIES_OF_EPISODES * recorded_bytes(job)


def _candidates(jobs: Sequence[Job]) -> list[Job]:
    """Sizing takes time, so of each agent's runs only a few that may be the largest are sized.

    They are the widest in deep_sea, in the rest of bsuite and in each other environment, and the
    one that records most.
    """
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        kind = "deep_sea" in job.task.bsuite_id if job.task.is_id else job.task.name
        groups.setdefault((job.label, kind), []).append(job)
    widest = [max(group, key=inputs) for group in groups.values()]
    return widest + [max(jobs, key=recorded_bytes)] * any(x.outputs.record_episodes for x in jobs)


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
        device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", room)
        fitting = [job for job in jobs if job.fits_a_batch]
        # Each run of a batch passes through the host's memory too, as its checkpoint.
        budget = memory_gb or min(device, room) / 2 / GB
        large = batches(fitting, budget, least=1 if vmap else _LEAST_LANES)
        if large:
            count_workers(large, wanted=1)
            room -= int(memory.INTERPRETER_BYTES + max(len(x) * _peak(x[0]) for x in large))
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
        key = footprint(job) if job.fits_a_batch else job
        groups.setdefault((key, job.max_episode_steps), []).append(job)

    result = []
    for (key, _), group in groups.items():
        size = _peak(group[0]) + _LANE_BYTES if isinstance(key, Footprint) else 1
        if least > 1 and min(len(group), budget // size) < least:
            continue
        if size > budget:
            raise MemoryError(
                f"{group[0]} needs about {size / GB:.2g} GB, and the budget for a batch is "
                f"{budget / GB:.2g} GB. Raise --memory_gb, or make the agent smaller."
            )
        # A batch is padded, at most to a power of two, and the padding must fit too.
        lanes = 2 ** (min(int(budget // size), _MAX_LANES).bit_length() - 1)
        members = iter(group)
        while batch := list(itertools.islice(members, lanes)):
            result.append(batch)
    return result


def _allow_open_files() -> None:
    """Each run of a batch holds a lock file, and the usual limit is as low as 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Footprint(NamedTuple):
    program: Any  # Equal for jobs that can share a batch.
    size: int  # The bytes of one copy of a run's state.
    working: int  # The bytes that a step takes besides.


def steps(job: Job) -> int:
    return (
        job.budget.steps
        if job.budget.unit == "steps"
        else job.budget.episodes * _episode_steps(job)
    )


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


def cost(job: Job) -> float:
    """Returns a rough measure of time, good enough to order jobs and to weigh progress."""
    per_step = job.factory.algorithm.step_cost if job.factory.algorithm else 1.0
    width = inputs(job) / (_ONE_HOT_PLACES_THAT_COST_AS_AN_INPUT if is_compact(job) else 1)
    per_step *= 1 + width / _INPUTS_THAT_DOUBLE_THE_COST
    return _COST_OF_STARTING + steps(job) * (per_step + _COST_OF_PYTHON * (job.backend == "dm_env"))


def inputs(job: Job) -> int:
    """Returns the number of inputs to the agent's network."""
    spec = _specs(job)[0]
    if isinstance(spec, OneHot):
        return len(spec.possible)
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(spec))


def is_compact(job: Job) -> bool:
    return job.compact and isinstance(_specs(job)[0], OneHot)


def footprint(job: Job) -> Footprint:
    """Sizes up an agent from shapes alone, or as a trial found it if it declares nothing."""
    twin = _twin(job) if job.task.has_twin else None
    program, needs = None, job.needs or Needs(0, 0)
    if job.factory.algorithm:
        obs_spec, action_spec = _specs(job)
        algorithm = job.factory.configured(action_spec, job.settings)
        arrays = jax.tree.leaves((twin, obs_spec))
        shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in arrays)
        program = job.factory.name, jax.tree.structure((algorithm, twin)), shapes
        if program not in _needs:
            _needs[program] = _trace(algorithm, spaces.for_jax(obs_spec), twin)
        needs = _needs[program]
    images = job.task.mnist.images.nbytes if job.task.mnist else 0
    return Footprint(program, needs.state + size_of(twin) + images, needs.working)


def recorded_bytes(job: Job) -> int:
    """Returns the size of the observations that `--record_episodes` keeps."""
    if not job.outputs.record_episodes:
        return 0
    length = _episode_steps(job)
    kept = min(job.outputs.record_episodes, steps(job) // length + 1)
    return kept * (length + 1) * size_of(_specs(dataclasses.replace(job, compact=False))[0])


_needs: dict[Any, Needs] = {}


def _trace(algorithm: Any, obs_spec: Spec, twin: Complete | None) -> Needs:
    def needs_of(twin: Complete | None) -> list[Needs]:
        actions = DiscreteArray(algorithm.num_actions)
        carry, needs = driver.init(algorithm, driver.root_key(0), obs_spec, actions)
        if twin and algorithm.needs_simulator:
            return [needs, driver.needs_of_planning(algorithm, carry, twin)]
        return [needs]

    return max(jax.eval_shape(needs_of, twin), key=lambda needs: needs.working)


def _specs(job: Job) -> tuple[Spec, Spec]:
    if not job.compact or (job.task.outside and not job.task.outside.has_compact):
        return job.task.specs()
    return _twin(job).observation_spec(), _twin(job).action_spec()


def _twin(job: Job) -> Complete:
    return job.task.outline().compact() if job.compact else job.task.outline()

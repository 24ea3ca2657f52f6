"""Fits a plan to this machine: how many workers, and which jobs share a batch."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import jax
import loky

from ...agents.runtime.sizing import SMALLER
from ...checks import memory
from ...checks.memory import GB
from . import estimates
from .job import Job

_COPIES = 5  # Of a run's state, at the moment when a checkpoint is made.
_COPIES_OF_EPISODES = 2.5  # As they are joined and compressed.
_MAX_LANES = 1024
_LANE_BYTES = 10**6  # For the trace.
_OPEN_FILES = 10_240  # The most that macOS allows.


def count_workers(
    batches: Sequence[Sequence[Job]], wanted: int | None, total: int | None = None
) -> int:
    """Returns the workers to start, and refuses a plan whose largest batch would not fit.

    `total` is the bytes of memory that they share: by default, this machine's.
    """
    sized = [[job] for job in _candidates([batch[0] for batch in batches])]
    sized += [list(batch) for batch in batches if len(batch) > 1]
    largest = max(sized, key=lambda batch: len(batch) * _peak(batch[0]))
    each = memory.INTERPRETER_BYTES + len(largest) * _peak(largest[0])
    total = total or memory.total()
    fitting = int(total // each)
    count = min(wanted or max(min(loky.cpu_count(), fitting), 1), len(batches))
    if count > fitting:
        what, smaller = ("a batch", "Lower --memory_gb.") if largest[1:] else (largest[0], SMALLER)
        if _COPIES_OF_EPISODES * estimates.recorded_bytes(largest[0]) > each / 2:
            smaller = "Lower --record_episodes."
        raise MemoryError(
            f"The plan does not fit in memory: {what} needs about {each / GB:,.1f} GB"
            f"{f' in each of {count} workers' if count > 1 else ''}, and there are "
            f"{total / GB:.1f} GB. {f'Use --workers={fitting}.' if fitting else smaller}"
        )
    return count


def _peak(job: Job) -> float:
    footprint, recorded = estimates.footprint(job), estimates.recorded_bytes(job)
    return _COPIES * footprint.size + footprint.working + _COPIES_OF_EPISODES * recorded


def _candidates(jobs: Sequence[Job]) -> list[Job]:
    """Sizing takes time, so of each agent's runs only a few that may be the largest are sized.

    They are the widest in deep_sea, in the rest of bsuite and in each other environment, and the
    one that records most.
    """
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        kind = "deep_sea" in job.task.bsuite_id if job.task.is_id else job.task.bsuite_id
        groups.setdefault((job.label, kind), []).append(job)
    widest = [max(group, key=estimates.inputs) for group in groups.values()]
    return widest + [max(jobs, key=estimates.recorded_bytes)] * bool(jobs[0].record_episodes)


def batches(jobs: Sequence[Job], memory_gb: float | None) -> list[list[Job]]:
    """Groups the jobs that share a program, as many to a batch as the budget allows."""
    device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    budget = memory_gb * GB if memory_gb else (device // 2 if device else GB)
    _allow_open_files()
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        # These would hold up all lanes at each log point, or at each step, of any one.
        alone = job.diagnostics or job.record_episodes or not job.batchable
        key = job if alone else estimates.footprint(job)
        groups.setdefault(key, []).append(job)

    result = []
    for key, group in groups.items():
        size = _peak(group[0]) + _LANE_BYTES if isinstance(key, estimates.Footprint) else 1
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

"""Fits a plan to this machine: how many workers, and which jobs share a batch."""

import contextlib
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import loky
import psutil

from ...environments.tasks import family_name
from . import estimates
from .job import Job

_GB = 10**9
_INTERPRETER_BYTES = 0.7 * _GB
_COPIES = 5  # Of a run's state, at the moment when a checkpoint is made.
_MAX_LANES = 1024
_LANE_BYTES = 10**6  # For the trace.
_OPEN_FILES = 10_240  # The most that macOS allows.


def memory(root: Path = Path("/")) -> int:
    """Returns the bytes of memory that this machine has, or that a container or SLURM allows."""
    limits, mount = [psutil.virtual_memory().total], root / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for name in (f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes"):
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int((mount / name).read_text()))
    return min(limits)


def count_workers(batches: Sequence[Sequence[Job]], wanted: int | None) -> int:
    """Returns the workers to start, and refuses a plan whose largest batch would not fit."""
    sized = [[job] for job in _candidates([batch[0] for batch in batches])]
    sized += [list(batch) for batch in batches if len(batch) > 1]
    size, largest = max(
        ((len(batch) * estimates.footprint(batch[0]).size, batch) for batch in sized),
        key=lambda pair: pair[0],
        default=(0, batches[0]),
    )
    each, total = _INTERPRETER_BYTES + _COPIES * size, memory()
    fitting = int(total // each)
    count = min(wanted or max(min(loky.cpu_count(), fitting), 1), len(batches))
    if count > fitting:
        smaller = "Make the agent's replay, ensemble or network smaller."
        what, smaller = ("a batch", "Lower --memory_gb.") if largest[1:] else (largest[0], smaller)
        raise MemoryError(
            f"The plan does not fit in memory: {what} needs about {each / _GB:,.1f} GB"
            f"{f' in each of {count} workers' if count > 1 else ''}, and there are "
            f"{total / _GB:.1f} GB. {f'Use --workers={fitting}.' if fitting else smaller}"
        )
    return count


def _candidates(jobs: Sequence[Job]) -> list[Job]:
    """Returns the widest id for each agent that can be sized: in deep_sea, and in all the rest."""
    widest: dict[Any, Job] = {}
    for job in jobs:
        if job.factory.algorithm and not job.task.is_gym:
            key = job.label, family_name(job.task.bsuite_id).startswith("deep_sea")
            widest[key] = max(widest.get(key, job), job, key=estimates.inputs)
    return list(widest.values())


def batches(jobs: Sequence[Job], memory_gb: float | None) -> list[list[Job]]:
    """Groups the jobs that share a program, as many to a batch as the budget allows."""
    device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    budget = memory_gb * _GB if memory_gb else (device // 2 if device else _GB)
    _allow_open_files()
    groups: dict[Any, list[Job]] = {}
    for job in jobs:
        # A lane cannot wait at a log point while the others go on.
        alone = job.diagnostics or job.record_episodes or not job.batchable
        key = job if alone else estimates.footprint(job)
        groups.setdefault(key, []).append(job)

    result = []
    for key, group in groups.items():
        size = _COPIES * key.size + _LANE_BYTES if isinstance(key, estimates.Footprint) else 1
        if size > budget:
            raise MemoryError(
                f"{group[0]} needs about {size / _GB:.2g} GB, and the budget for a batch is "
                f"{budget / _GB:.2g} GB. Raise --memory_gb, or make the agent smaller."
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

"""Multiplies ids, agents, a grid and seeds out into checked jobs, each with its folder."""

import itertools
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...checks.kinds import COUNT, SEED, SIZE
from ...checks.names import explain_unknown
from ...environments import mnist_data, tasks
from ...formats import paths
from . import factories, gym_tasks, layout, selection
from .factories import Agent
from .job import Job

MAX_RUNS = 100_000
_BACKENDS = ("auto", "compiled", "dm_env")


class _Variant(NamedTuple):
    """An agent at one point of the grid. Its fields are those of a `Job`."""

    label: str
    factory: factories.Factory
    settings: dict[str, Any]
    backend: str
    compact: bool
    batchable: bool


def expand(
    bsuite_id: str | Iterable[str],
    agent: Agent | Iterable[Agent],
    *,
    hyperparameters: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seed: int = 0,
    seeds: int = 1,
    num_episodes: int | None = None,
    backend: str = "auto",
    stop_when_solved: bool = False,
    diagnostics: bool = False,
    record_episodes: int = 0,
    max_episode_steps: int | None = None,
    save_path: str | os.PathLike[str] | None = None,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str = "int8",
) -> list[Job]:
    ids, agents = selection.select(bsuite_id), _agents(agent)
    fixed = dict(hyperparameters or {})
    axes = {name: _axis(name, values, fixed) for name, values in (grid or {}).items()}
    seed, seeds = SEED.check("seed", seed), COUNT.check("seeds", seeds)
    SEED.check("The last seed", seed + seeds - 1)
    if num_episodes is not None:
        num_episodes = COUNT.check("num_episodes", num_episodes)
    if backend not in _BACKENDS:
        raise ValueError(explain_unknown("backend", backend, _BACKENDS))
    if (record_episodes := SIZE.check("record_episodes", record_episodes)) and stop_when_solved:
        raise ValueError(
            "With stop_when_solved nobody knows which episodes are the last. Drop it, or drop "
            "record_episodes."
        )
    if gym := ids[0].startswith(paths.GYM):
        if backend == "compiled":
            raise ValueError(f"{ids[0]} runs in Python, so it needs the dm_env backend.")
        backend = "dm_env"
    if max_episode_steps is not None:
        max_episode_steps = COUNT.check("max_episode_steps", max_episode_steps)
        if not gym:
            raise ValueError("bsuite's episodes have limits of their own. Drop max_episode_steps.")
    points = math.prod(map(len, axes.values()))
    if (count := len(ids) * len(agents) * points * seeds) > MAX_RUNS:
        raise ValueError(
            f"The plan has {count:,} runs ({len(ids)} ids × {len(agents)} agents × {points:,} "
            f"grid points × {seeds:,} seeds), and the limit is {MAX_RUNS:,}. Split it up."
        )

    variants = _distinct(_variants(agents, fixed, axes, backend))
    mnist = mnist_data.load(mnist_dir, mnist_pixels) if any(map(tasks.uses_mnist, ids)) else None
    recipes = {name: gym_tasks.recipe(name) for name in ids if gym}
    options: dict[str, Any] = {"stop_when_solved": stop_when_solved, "diagnostics": diagnostics}
    options |= {"record_episodes": record_episodes, "max_episode_steps": max_episode_steps}
    jobs = []
    for variant, run_seed, name in itertools.product(variants, range(seed, seed + seeds), ids):
        task = tasks.Task(name, run_seed, mnist if tasks.uses_mnist(name) else None)
        if gym:
            task = gym_tasks.GymTask(name, run_seed, None, recipes[name])
        length = num_episodes or task.num_episodes
        jobs.append(Job(task, num_episodes=length, **variant._asdict(), **options))
    root = Path(save_path).expanduser() if save_path else _default_root(jobs, ids)
    return layout.place(jobs, root)


def _default_root(jobs: list[Job], ids: list[str]) -> Path:
    def named(title: str) -> Path:
        if jobs[0].task.is_gym:  # Each needs settings of its own, and a folder holds only one set.
            title += "-" + (ids[0].removeprefix(paths.GYM) if len(ids) == 1 else "gym")
        return Path("runs", _file_name(title))

    own, shared = named(jobs[0].factory.title), named("sweep")
    root, other = (own, shared) if len(jobs) == len(ids) else (shared, own)
    if not layout.Stored(root).relatives(jobs[0]) and layout.Stored(other).relatives(jobs[0]):
        warnings.warn(
            f"{other} holds earlier runs of {jobs[0].label}, and these go to {root} without them. "
            f"To add to the earlier ones, pass --save_path={other}.",
            stacklevel=1,
        )
    return root


def _agents(agent: Agent | Iterable[Agent]) -> list[Agent]:
    if isinstance(agent, str):
        agents: list[Any] = [name.strip() for name in agent.split(",") if name.strip()]
    else:
        agents = list(agent) if isinstance(agent, Iterable) else [agent]
    if not agents or not all(
        isinstance(one, (str, os.PathLike)) or callable(one) for one in agents
    ):
        raise ValueError(f"agent must be names, files, classes or functions, not {agent!r}.")
    return agents


def _axis(name: str, values: Any, fixed: Mapping[str, Any]) -> list[Any]:
    if name in fixed:
        raise ValueError(f"{name} is both set to one value and in the grid.")
    several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (axis := list(itertools.islice(values, MAX_RUNS + 1)) if several else []):
        raise ValueError(f"The grid needs a list of values for {name}, not {values!r}.")
    return axis


def _variants(
    agents: list[Agent], fixed: dict[str, Any], axes: dict[str, list[Any]], backend: str
) -> Iterator[_Variant]:
    for factory in map(factories.of, agents):
        declared = factory.algorithm
        resolved = "compiled" if backend == "auto" and declared else backend
        for values in itertools.product(*axes.values()):
            settings = factory.complete(fixed | dict(zip(axes, values, strict=True)))
            # Sorted, so that the order of the flags does not choose the folder.
            parts = [factory.title, *(f"{key}={_brief(settings[key])}" for key in sorted(axes))]
            batchable = declared is not None and resolved == "compiled"
            compact = batchable and bool(declared and declared(1, **settings).compact_observations)
            label = "-".join(map(_file_name, parts))
            yield _Variant(label, factory, settings, resolved, compact, batchable)


def _distinct(variants: Iterable[_Variant]) -> list[_Variant]:
    by_folder: dict[str, _Variant] = {}
    for variant in variants:
        if by_folder.setdefault(variant.label.lower(), variant) is not variant:
            raise ValueError(f"The plan has {variant.label} twice. Drop one of the two.")
    return list(by_folder.values())


def _brief(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def _file_name(text: str) -> str:
    """Drops what Windows forbids, and the brackets that bsuite's loader takes for a pattern."""
    return re.sub(r"[^\w.=+-]", "_", text.replace(":", "."))


def parse_shard(shard: str | None) -> slice:
    """Returns the share that "i/n" stands for: every n-th job, starting with number i."""
    match = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", str("0/1" if shard is None else shard))
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError(f"shard must be i/n, with i from 0 to n - 1, not {shard!r}.")
    return slice(int(match[1]), None, int(match[2]))

"""Multiplies ids, agents, a grid and seeds out into checked jobs, each with its folder."""

import dataclasses
import itertools
import math
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...checks.kinds import COUNT, FLAG, SEED, SIZE
from ...checks.names import explain_unknown
from ...environments.perturbations import Perturbation
from ...environments.tasks import Task
from ...formats import paths
from ...formats.log_rows import Budget
from ...networks import naming
from . import boards, factories, grids, layout, selection
from .factories import Agent
from .grids import MAX_RUNS
from .inheritance import Earlier, in_words, of_agent
from .job import Job

DEFAULT_AGENT = "dqn"
_BACKENDS = ("auto", "compiled", "dm_env")
_KEEP = ("policy", "all", "none")


class _Variant(NamedTuple):
    """An agent at one point of the grid. Its fields are those of a `Job`."""

    label: str
    factory: factories.Factory
    settings: dict[str, Any]
    backend: str
    compact: bool
    batchable: bool


def expand(
    bsuite_id: Any,
    agent: Agent | Iterable[Agent] | None = None,
    *,
    save_path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **more: Any,
) -> list[Job]:
    """Returns the `jobs`, each with its folder, whose runs supply what is not given or is None."""
    tasks, given = _tasks(bsuite_id, more)
    root = Path(save_path).expanduser() if save_path else None
    taken: dict[str, Any] = {}
    if agent is None:
        agent = str(Earlier(root, overwrite).in_root(tasks).get("agent", DEFAULT_AGENT))
        taken |= {"agent": agent} if agent != DEFAULT_AGENT else {}
    agents = [*map(factories.of, agents_in(agent))]
    given["grid"] = grids.axes(given.get("grid"), given.get("hyperparameters", {}))
    other = None
    if root is None:
        several = agents[1:] or given.get("seeds", 1) != 1
        several = several or any(axis[1:] for axis in given["grid"].values())
        own, shared = (_default_root(name, tasks) for name in (agents[0].title, "sweep"))
        root, other = (shared, own) if several else (own, shared)

    earlier = Earlier(root, overwrite)
    if (present := earlier.in_root(tasks)).get("agent") in [x.name for x in agents]:
        if "seed" not in given and present["seed"]:
            given["seed"] = taken["seed"] = present["seed"]
        if more.get("perturb") is None and (changes := present.get("perturbation")):
            tasks = [dataclasses.replace(x, perturbation=Perturbation.of(changes)) for x in tasks]
            taken["perturb"] = paths.of_perturbation(changes)
    plan = on_tasks(tasks, agents, earlier=earlier, inherited=in_words(taken), **given)
    if other:
        _warn_if_parted(plan[0], root, other)
    return layout.place(plan, root)


def jobs(bsuite_id: Any, agent: Agent | Iterable[Agent] | None = None, **more: Any) -> list[Job]:
    """Takes the keywords of `sweep.run` that say what to run, and not how or where."""
    agents = agents_in(DEFAULT_AGENT if agent is None else agent)
    tasks, given = _tasks(bsuite_id, more)
    return on_tasks(tasks, [*map(factories.of, agents)], **given)


def _tasks(bsuite_id: Any, keywords: Mapping[str, Any]) -> tuple[list[Task], dict[str, Any]]:
    """Returns them, with those keywords that are given and are for `on_tasks`."""
    given = {name: x for name, x in keywords.items() if x is not None}
    of_tasks = {name: given.pop(name) for name in selection.KEYWORDS if name in given}
    given["own_pixels"] = "mnist_pixels" in of_tasks
    return selection.tasks(bsuite_id, **of_tasks), given


def on_tasks(
    tasks: Sequence[Task],
    agents: Sequence[factories.Factory],
    *,
    label: str | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seed: int = 0,
    seeds: int = 1,
    num_episodes: int | None = None,
    num_steps: int | None = None,
    backend: str = "auto",
    earlier: Earlier | None = None,
    own_pixels: bool = False,
    inherited: tuple[str, ...] = (),
    **more: Any,
) -> list[Job]:
    """Returns the `jobs` of what has been found already. `label` stands for the agent's name.

    `earlier` runs supply what is not given, and that includes MNIST's pixels unless `own_pixels`.
    """
    fixed = dict(hyperparameters or {})
    axes = grids.axes(grid, fixed)
    seed, seeds = SEED.check("seed", seed), COUNT.check("seeds", seeds)
    SEED.check("The last seed", seed + seeds - 1)
    Budget.of(num_episodes, num_steps)
    if backend not in _BACKENDS:
        raise ValueError(explain_unknown("backend", backend, _BACKENDS))
    options = _options(**more)
    for task in tasks:
        _check_options(task, num_steps, options)
        if not task.has_twin:
            if backend == "compiled":
                raise ValueError(
                    f"{task.bsuite_id} runs in Python, so it needs the dm_env backend."
                )
            backend = "dm_env"
    points = [math.prod(map(len, _axes_of(x, agents, axes).values())) for x in agents]
    if (count := len(tasks) * sum(points) * seeds) > MAX_RUNS:
        raise ValueError(
            f"The plan has {count:,} runs ({len(tasks)} ids × {len(agents)} agents × "
            f"{max(points):,} grid points × {seeds:,} seeds), and the limit is {MAX_RUNS:,}. "
            "Split it up."
        )

    all_seeds, earlier, plan = range(seed, seed + seeds), earlier or Earlier(), []
    given = {"num_episodes": num_episodes, "num_steps": num_steps, **more}
    for agent in agents:
        _check_suits(agent, agents, fixed)
        its_axes = _axes_of(agent, agents, axes)
        settings = [_named(agent, fixed | x) for x in grids.points(its_axes)]
        lineage = earlier.of(agent, label, tasks, all_seeds)
        lineage = lineage.narrowed(settings[0], its_axes, tasks[0].perturbation.changes())
        shared, its_tasks = lineage.hyperparameters(settings[0]), lineage.tasks(tasks, own_pixels)
        its_backend, words = backend, inherited
        if backend == "auto":
            its_backend = lineage.backend(tasks) or backend
            words += ("backend=dm_env",) if agent.algorithm and its_backend == "dm_env" else ()
        for point in settings:
            own = lineage.at(point, its_axes, shared)
            stored = own.hyperparameters(point) if own.folders else shared
            variant = _variant(
                agent, point, stored, axes, its_backend, _of_perturbation(tasks[0]), label
            )
            taken: dict[str, Any] = {
                "kept": own.kept(variant.settings),
                "inherited": (*words, *of_agent(agent, stored)),
            }
            for run_seed, task in itertools.product(all_seeds, its_tasks):
                seeded = dataclasses.replace(task, seed=run_seed)
                budget = Budget.of(num_episodes, num_steps, task.num_episodes)
                job = Job(seeded, budget=budget, **variant._asdict(), **options, **taken)
                plan.append(lineage.completed(job, given, own_pixels))
    return _distinct(plan, len(tasks) * seeds)


def _options(
    stop_when_solved: bool = False,
    diagnostics: bool = False,
    record_episodes: int = 0,
    max_episode_steps: int | None = None,
    keep: str = "policy",
    evaluate_every: int = 0,
    tensorboard: bool = False,
) -> dict[str, Any]:
    """Returns these fields of a `Job`, checked."""
    if (record_episodes := SIZE.check("record_episodes", record_episodes)) and stop_when_solved:
        raise ValueError(
            "With stop_when_solved nobody knows which episodes are the last. Drop it, or drop "
            "record_episodes."
        )
    if max_episode_steps is not None:
        max_episode_steps = COUNT.check("max_episode_steps", max_episode_steps)
    if keep not in _KEEP:
        raise ValueError(explain_unknown("keep", str(keep), _KEEP))
    if FLAG.check("tensorboard", tensorboard):
        boards.import_writer()
    return {
        "stop_when_solved": stop_when_solved,
        "diagnostics": diagnostics,
        "record_episodes": record_episodes,
        "max_episode_steps": max_episode_steps,
        "keep": keep,
        "evaluate_every": SIZE.check("evaluate_every", evaluate_every),
        "tensorboard": tensorboard,
    }


def _check_options(task: Task, num_steps: int | None, options: Mapping[str, Any]) -> None:
    task.check_episode_limit(options["max_episode_steps"])
    if options["stop_when_solved"] and (num_steps or not task.is_id):
        raise ValueError("stop_when_solved needs bsuite's ids, and a budget in episodes. Drop it.")


def _of_perturbation(task: Task) -> list[str]:
    """Returns the parts of a label that name it."""
    changes = task.perturbation.changes()
    return paths.of_perturbation(changes).split(",") if changes else []


def _default_root(title: str, tasks: Sequence[Task]) -> Path:
    parts = [title, *_of_perturbation(tasks[0])]
    if not tasks[0].is_id:  # Each needs hyperparameters of its own, and a folder holds one set.
        names = {task.bsuite_id.partition("(")[0] for task in tasks}
        gym = all(name.startswith(paths.GYM) for name in names)
        name = names.pop() if len(names) == 1 else "gym" if gym else "environments"
        parts.insert(1, re.sub(rf"^{paths.GYM}|\.py\b", "", name))
    return Path("runs", layout.file_name("-".join(parts)))


def _warn_if_parted(job: Job, root: Path, other: Path) -> None:
    if not layout.Stored(root).relatives(job) and layout.Stored(other).relatives(job):
        warnings.warn(
            f"{other} holds earlier runs of {job.label}, and these go to {root} without them. "
            f"To add to the earlier ones, pass --save_path={other}.",
            stacklevel=1,
        )


def agents_in(agent: Agent | Iterable[Agent]) -> list[Agent]:
    if isinstance(agent, str):
        agents: list[Any] = [name.strip() for name in agent.split(",") if name.strip()]
    else:
        agents = list(agent) if isinstance(agent, Iterable) else [agent]
    if not agents or not all(
        isinstance(one, (str, os.PathLike)) or callable(one) for one in agents
    ):
        raise ValueError(f"agent must be names, files, classes or functions, not {agent!r}.")
    return agents


def _axes_of(
    agent: factories.Factory, agents: Sequence[factories.Factory], axes: dict[str, list[Any]]
) -> dict[str, list[Any]]:
    """An agent is spared an axis that is meant for others. One that nobody has stays, to fail."""
    return {
        key: values
        for key, values in axes.items()
        if agent.has(key) or not any(other.has(key) for other in agents)
    }


def _check_suits(
    agent: factories.Factory, agents: Sequence[factories.Factory], fixed: Mapping[str, Any]
) -> None:
    for key in (key for key in fixed if not agent.has(key)):
        if any(other.has(key) for other in agents):
            raise ValueError(
                f"For {agent.name}: Unknown hyperparameter {key!r}. To give agents settings "
                "of their own, name them in a file for --study."
            )


def _named(agent: factories.Factory, given: dict[str, Any]) -> dict[str, Any]:
    if agent.algorithm and callable(given.get("network")):
        return given | {"network": _name_of_network(given["network"])}
    return given


def _variant(
    agent: factories.Factory,
    given: dict[str, Any],
    stored: dict[str, Any],
    axes: Collection[str],
    backend: str,
    more: list[str],
    name: str | None,
) -> _Variant:
    declared = agent.algorithm
    backend = "compiled" if backend == "auto" and declared else backend
    factory = agent.with_network((stored | given).get("network")) if declared else agent
    settings = factory.complete(given, stored=stored)
    # Sorted, so that the order of the flags does not choose the folder.
    place = [f"{key}={_brief(settings.get(key))}" for key in sorted(given) if key in axes]
    label = "-".join(map(layout.file_name, [factory.title, *place, *more]))
    label = ", ".join([name.strip(), *place]) if name else label
    batchable = declared is not None and backend == "compiled"
    # A user's network might take the number in a compact observation for the observation.
    compact = batchable and "network" not in settings
    compact = compact and bool(declared and declared(1, **settings).compact_observations)
    return _Variant(label, factory, settings, backend, compact, batchable)


def _name_of_network(network: Any) -> str:
    """A record needs a name, by which a worker can find the network too."""
    function = getattr(network, "__wrapped__", network)
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if naming.name_of(network):
        return network.name
    if module != "__main__" and getattr(sys.modules.get(str(module)), name, None) is network:
        return f"{module}:{name}"
    raise ValueError(
        "A sweep finds a network by its name, so it must be at the top of a module. Move it there, "
        "or pass as the agent a function that calls default_agent(..., network=network)."
    )


def _distinct(plan: list[Job], runs_of_each: int) -> list[Job]:
    seen = set()
    for job in plan[::runs_of_each]:
        if job.label.lower() in seen:
            raise ValueError(f"The plan has {job.label} twice. Drop one of the two.")
        seen.add(job.label.lower())
    return plan


def _brief(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)

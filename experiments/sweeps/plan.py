"""Multiplies ids, agents, a grid and seeds out into checked jobs, each with its folder."""

import contextlib
import dataclasses
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...agents import AlgorithmAgent
from ...agents.parts.hyperparameters import Configurable
from ...agents.runtime.registry import AGENTS
from ...agents.runtime.sizing import Needs
from ...environments import catalogue, mnist_data
from ...environments.perturbations import Perturbation
from ...environments.tasks import Task
from ...formats import paths, records
from ...formats.log_rows import Budget
from ...networks import naming
from ...user_code import generators, references
from . import display, factory, layout, options, resources, selection
from .factory import Factory, Settings
from .job import Job
from .layout import Lineage, Tree, shared
from .options import MAX_RUNS, Outputs, Request
from .run import Run

DEFAULT_AGENT = options.OPTIONS["agent"].default


def expand(request: Request, overwrite: bool = False) -> list[Job]:
    """Returns the jobs with their folders, whose runs supply what the request leaves out."""
    tasks, taken = selection.tasks(request), dict[str, Any]()
    tree = Tree(Path(request.save_path).expanduser() if request.save_path else None, overwrite)
    if request.agent is None and (run := tree.in_root(tasks)) and run["agent"] != DEFAULT_AGENT:
        taken["agent"] = run.get("agent_file", run["agent"])
    agents = [*map(factory.of, factory.listed(taken.get("agent", request.agent or DEFAULT_AGENT)))]
    other = None
    if not tree.root:
        several = (
            agents[1:] or request.seeds > 1 or any(x[1:] for x in (request.grid or {}).values())
        )
        own, common = (_default_root(name, tasks) for name in (agents[0].title, "sweep"))
        tree, other = Tree(common if several else own, overwrite), own if several else common
    if (run := tree.in_root(tasks)).get("agent") in [x.name for x in agents]:
        if request.seed is None and run["seed"]:
            taken["seed"] = run["seed"]
        if request.perturb is None and (changes := run.get("perturbation")):
            taken["perturb"] = paths.of_perturbation(changes)
    plan = on_tasks(tasks, agents, dataclasses.replace(request, **taken), tree, inherited=taken)
    if other and not tree.relatives(plan[0]) and Tree(other).relatives(plan[0]):
        warnings.warn(
            f"{other} holds earlier runs of {plan[0].label}, and these go to {tree.root} without "
            f"them. To add to the earlier ones, pass --save_path={other}.",
            stacklevel=1,
        )
    return tree.place(plan)


def unsaved(request: Request) -> list[Job]:
    agents = map(factory.of, factory.listed(request.agent or DEFAULT_AGENT))
    return on_tasks(selection.tasks(request), [*agents], request, Tree(None))


def on_tasks(
    tasks: Sequence[Task],
    agents: Sequence[Factory],
    request: Request,
    tree: Tree,
    label: str | None = None,
    inherited: Settings | None = None,
) -> list[Job]:
    """Returns jobs without folders. `label` stands for the agent's name."""
    fixed, grid, seeds = request.hyperparameters or {}, request.grid or {}, request.all_seeds
    if request.tensorboard:
        display.import_writer()
    for task in tasks:
        _check_task(task, request)
    # An agent is spared an axis that is meant for others. One that nobody has stays, to fail.
    unknown = [name for name in (*fixed, *grid) if not any(x.has(name) for x in agents)]
    grids = [{k: x for k, x in grid.items() if agent.has(k) or k in unknown} for agent in agents]
    points = [math.prod(map(len, axes.values())) for axes in grids]
    if (count := len(tasks) * sum(points) * len(seeds)) > MAX_RUNS:
        raise ValueError(
            f"The plan has {count:,} runs ({len(tasks)} ids × {len(agents)} agents × "
            f"{max(points):,} grid points × {len(seeds):,} seeds), and the limit is {MAX_RUNS:,}. "
            "Split it up."
        )

    plan, seen = [], set()
    for agent, axes in zip(agents, grids, strict=True):
        for name in (name for name in fixed if not (agent.has(name) or name in unknown)):
            raise ValueError(
                f"For {agent.name}: Unknown hyperparameter {name!r}. To give agents settings "
                "of their own, name them in a file for --study."
            )
        wanted = variants(agent, dataclasses.replace(request, grid=axes), label)
        lineage = Lineage(agent, tree.of(agent, label, tasks, seeds), [*axes])
        lineage = lineage.narrowed(wanted[0].given, wanted[0].perturbation.changes())
        problems = _problems(tasks, request, lineage, wanted[0].perturbation)
        for name, given, _ in wanted:
            if name.lower() in seen:
                raise ValueError(f"The plan has {name} twice. Drop one of the two.")
            seen.add(name.lower())
            jobs = _jobs(
                problems, lineage.at(given), name, given, request, in_words(inherited or {})
            )
            plan += _tried_out(jobs)
    return plan


def variants(agent: Factory, request: Request, label: str | None) -> list[layout.Variant]:
    """Returns the agent at each point of the grid."""
    how, found = Perturbation.of(request.perturb), []
    for given in options.points(request.hyperparameters or {}, request.grid or {}):
        if agent.algorithm and callable(given.get("network")):
            given["network"] = _name_of_network(given["network"])
        # Sorted, so that the order of the flags does not choose the folder.
        place = [
            f"{key}={_brief(agent.checked(key, given[key]))}" for key in sorted(request.grid or {})
        ]
        name = "-".join(map(layout.file_name, [agent.title, *place, *_parts_of(how)]))
        found.append(
            layout.Variant(", ".join([label.strip(), *place]) if label else name, given, how)
        )
    return found


def in_words(settings: Settings) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in settings.items())


def _check_task(task: Task, request: Request) -> None:
    task.check_episode_limit(request.max_episode_steps)
    if request.stop_when_solved and (request.num_steps or not task.is_id):
        raise ValueError("stop_when_solved needs bsuite's ids, and a budget in episodes. Drop it.")
    if request.backend == "compiled" and not task.has_twin:
        raise ValueError(f"{task.bsuite_id} runs in Python, so it needs the dm_env backend.")


def _problems(
    tasks: Sequence[Task], request: Request, earlier: Lineage, how: Perturbation
) -> list[dict[str, Any]]:
    """Returns for each task the fields of a job that are the same at all points of a grid."""
    pixels = shared(run["mnist"]["pixels"] for run in earlier.runs if run["mnist"])
    data = next((task.mnist for task in tasks if task.mnist), None)
    if data and pixels in mnist_data.PIXEL_TYPES and not request.mnist_pixels:
        data = data._replace(images=data.images.view(mnist_data.PIXEL_TYPES[pixels]))
    # Ids are scored together, but other environments each on its own.
    of_ids = shared(
        run["backend"] for run in earlier.runs if run["bsuite_id"] in catalogue.SETTINGS
    )
    stops = request.stop_when_solved is None and any(map(records.is_decided, earlier.runs))
    problems = []
    for task in tasks:
        runs, taken = earlier.by_id[task.bsuite_id], dict[str, Any]()
        task = dataclasses.replace(task, mnist=task.mnist and data, perturbation=how)
        if (
            task.mnist
            and not request.mnist_pixels
            and task.mnist.pixels != mnist_data.DEFAULT_PIXELS
        ):
            taken["mnist_pixels"] = task.mnist.pixels
        backend = request.backend if task.has_twin else "dm_env"
        if backend == "auto":
            stored = of_ids if task.is_id else shared(run["backend"] for run in runs)
            backend = stored or ("compiled" if earlier.agent.algorithm else "auto")
            taken |= {"backend": stored} if earlier.agent.algorithm and stored == "dm_env" else {}
        budget = Budget.of(request.num_episodes, request.num_steps, task.num_episodes)
        # A shorter run is made as long as its experiment, which is the length that a score needs.
        longer = (x := shared(map(records.budget, runs))) and x.episodes > budget.episodes and x
        if longer and not (request.num_episodes or request.num_steps):
            budget = longer
            taken["num_steps" if budget.unit == "steps" else "num_episodes"] = budget.length
        if not request.max_episode_steps and (
            x := shared(r.get("max_episode_steps") for r in runs)
        ):
            taken["max_episode_steps"] = x
        if stops and task.is_id and not (request.record_episodes or request.num_steps):
            taken["stop_when_solved"] = True
        problems.append(
            {
                "task": task.as_stored(runs[0]) if runs else task,
                "backend": backend,
                "budget": budget,
            }
            | {"max_episode_steps": taken.get("max_episode_steps", request.max_episode_steps)}
            | {"stop_when_solved": bool(taken.get("stop_when_solved", request.stop_when_solved))}
            | {"inherited": in_words(taken)}
        )
    return problems


def _jobs(
    problems: Sequence[Mapping[str, Any]],
    earlier: Lineage,
    label: str,
    given: Settings,
    request: Request,
    inherited: tuple[str, ...],
) -> list[Job]:
    stored = earlier.hyperparameters(given)
    agent = earlier.agent.with_network({**stored, **given}.get("network"))
    settings = agent.complete(given, stored=stored)
    # A user's network might take the number in a compact observation for the observation.
    compact = bool(agent.algorithm) and "network" not in settings
    compact = compact and agent.configured(1, settings).compact_observations
    inherited += _of_agent(agent, stored)
    common: dict[str, Any] = {"factory": agent, "settings": settings, "label": label}
    common |= {"outputs": Outputs.among(vars(request)), "kept": earlier.kept(settings)}
    common |= {"axes": (*(request.grid or ()), *(request.env_grid or ()))}
    jobs = []
    for seed in request.all_seeds:
        for problem in problems:
            task = dataclasses.replace(problem["task"], seed=seed)
            batchable = bool(agent.algorithm) and problem["backend"] == "compiled"
            own = {"task": task, "inherited": inherited + problem["inherited"]}
            own |= {"batchable": batchable, "compact": batchable and compact}
            jobs.append(Job(**{**common, **problem, **own}))
    return jobs


class _Found(NamedTuple):
    """What building a user's agent has shown."""

    backend: str = "compiled"  # For a job that leaves it open.
    compact: bool = True
    batchable: bool = True
    needs: Needs | None = None
    inherited: tuple[str, ...] = ()


def _tried_out(jobs: list[Job]) -> list[Job]:
    """Builds the agent before any work starts: on each outside environment, and a user's always."""
    first, agent = jobs[0], jobs[0].factory
    # Rates and weights change no shape, so one of their values will do.
    shapes = {name: x for name, x in first.settings.items() if not isinstance(x, float)}
    key = repr((shapes, {(job.task.bsuite_id, job.backend) for job in jobs}, first.kept))
    if key not in agent.tried:
        for job in {x.task.name: x for x in reversed(jobs) if x.task.outside}.values():
            _build(job)
        agent.tried[key] = agent.name not in AGENTS and _try_out(jobs)
    if not (found := agent.tried[key]):
        return jobs
    return [
        dataclasses.replace(
            job,
            backend=found.backend if job.backend == "auto" else job.backend,
            compact=job.compact and found.compact,
            batchable=job.batchable and found.batchable,
            needs=found.needs,
            inherited=job.inherited + found.inherited,
        )
        for job in jobs
    ]


def _try_out(jobs: Sequence[Job]) -> _Found:
    job, problem = next((job for job in jobs if job.backend == "auto"), jobs[0]), None
    if sparse := next((x for x in jobs if resources.is_compact(x)), None):
        try:
            _build(sparse, trace=True)
        except MemoryError:
            raise
        except Exception as error:  # Whatever else is wrong will come up again.
            job, problem = dataclasses.replace(sparse, compact=False), error
    agent = (run := _build(job)).agent
    if problem:
        first_line = str(problem).partition("\n")[0]
        warnings.warn(
            f"{job.label} cannot take compact observations ({type(problem).__name__}: "
            f"{first_line}), so it gets deep_sea's whole grid, which is slower. "
            "Set compact_observations = False in its class to do so without this warning.",
            stacklevel=1,
        )
    if "seed" not in job.factory.parameters and _ignores_seed(job, agent, jobs):
        warnings.warn(
            f"{job.label} takes no seed, so it may start from the same weights in every run. Give "
            "it a parameter `seed`, and pass that on.",
            stacklevel=1,
        )
    needs = None
    if isinstance(agent, AlgorithmAgent) and not job.factory.algorithm:
        needs = agent.stepper.needs
        if resources.inputs(widest := max(jobs, key=resources.inputs)) > resources.inputs(job):
            try:
                needs = _build(widest).agent.stepper.needs
            except Exception as error:  # That run will tell of it, and the others can go on.
                if isinstance(error, MemoryError):
                    raise
    # Functions that are made anew for each run cannot be stacked.
    algorithm = getattr(agent, "algorithm", None)
    batchable = isinstance(algorithm, Configurable) and not algorithm.own_code()
    return _Found(run.job.backend, not problem, batchable, needs, _of_agent(job.factory, run.taken))


def _ignores_seed(job: Job, agent: Any, jobs: Sequence[Job]) -> bool:
    if not isinstance(agent, AlgorithmAgent):  # It may draw from the global generators, or not.
        return len({job.task.seed for job in jobs}) > 1
    task = dataclasses.replace(job.task, seed=job.task.seed ^ 1)
    return _build(dataclasses.replace(job, task=task)).agent.stepper.seed == agent.stepper.seed


def _build(job: Job, trace: bool = False) -> Run:
    with generators.restored(), _pointing_into_the_code(job.factory):
        resources.count_workers([[job]], wanted=1)
        with contextlib.closing(Run(job)) as run:
            if trace:
                run.backend.trace()
        return run


@contextlib.contextmanager
def _pointing_into_the_code(agent: Factory) -> Iterator[None]:
    """Notes where in the user's files an error arose, as a command shows only its message."""
    try:
        yield
    except ValueError as error:
        if place := agent.code.place_of(error):
            error.add_note(f"({place})")
        raise


def _of_agent(agent: Factory, settings: Settings) -> tuple[str, ...]:
    return (f"{agent.title} with {', '.join(in_words(settings))}",) if settings else ()


def _parts_of(perturbation: Perturbation) -> list[str]:
    """Returns the parts of a label that name it."""
    return [x for x in paths.of_perturbation(perturbation.changes()).split(",") if x]


def _default_root(title: str, tasks: Sequence[Task]) -> Path:
    parts = [title, *_parts_of(tasks[0].perturbation)]
    if not tasks[0].is_id:  # Each needs hyperparameters of its own, and a folder holds one set.
        names = {task.bsuite_id.partition("(")[0] for task in tasks}
        gym = all(name.startswith(paths.GYM) for name in names)
        name = names.pop() if len(names) == 1 else "gym" if gym else "environments"
        parts.insert(1, re.sub(rf"^{paths.GYM}|\.py\b", "", name))
    return Path("runs", layout.file_name("-".join(parts)))


def _name_of_network(network: Any) -> str:
    """A record needs a name, by which a worker can find the network too."""
    if naming.name_of(network):
        return network.name
    function = getattr(network, "__wrapped__", network)
    if module := references.home_of(function, network):
        return f"{module}:{function.__name__}"
    raise ValueError(
        "A sweep finds a network by its name, so it must be at the top of a module. Move it there, "
        "or pass as the agent a function that calls default_agent(..., network=network)."
    )


def _brief(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)

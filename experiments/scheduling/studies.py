"""Turns a study into one plan, in which each agent and environment has settings of its own."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...agents.runtime.registry import AGENTS
from ...checks.names import explain_unknown
from ...environments.perturbations import Perturbation
from ...environments.tasks import Task
from ...formats import paths, study_files
from ...formats.study_files import Table
from . import factories, grids, layout, plans, selection
from .inheritance import Earlier
from .job import Job

Values = dict[str, Any]  # By the keys of a study.

_OF_TASKS = ("env_set", "env_grid", "mnist_dir", "mnist_pixels")
_NOT_OF_IDS = ("env_set", "env_grid", "max_episode_steps")
_NOT_OF_JOBS = ("agent", "bsuite_id", "env", "save_path", "set", "perturb", *_OF_TASKS)


class Expanded(NamedTuple):
    plan: list[Job]
    grid: list[str]  # The names in any agent's grid.
    env_grid: list[str]


class _Agent(NamedTuple):
    table: Table
    factory: factories.Factory
    position: int


class _Environments(NamedTuple):
    table: Table
    terms: list[Any]

    @property
    def are_ids(self) -> bool:
        return not any(map(selection.is_environment, self.terms))


def expand(
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    overwrite: bool = False,
    saving: bool = True,
) -> Expanded:
    """`overrides` are keywords of `sweep.run`. They beat a study's tables, and those its top."""
    study = study_files.read(path)
    flags = {"set" if name == "hyperparameters" else name: x for name, x in overrides.items()}
    top = study.top
    for key in {"save_path", "mnist_dir"} & top.values.keys():
        top.values[key] = _path_from(top, top.values[key])
    place = flags.get("save_path") or top.values.get("save_path") or Path("runs", top.file.stem)
    root = Path(place).expanduser()
    earlier = Earlier(root if saving else None, overwrite)
    with _importing_from(top.file.parent):
        agents = _agents(study, flags.get("agent"))
        _check_hyperparameters(top, agents, flags)
        environments = _environments(study, flags.get("env", flags.get("bsuite_id")))
        plan: list[Job] = []
        grid: Values = {}
        env_grid: Values = {}
        for group in environments:
            # Beside other environments, ids take no part in settings that are meant for those.
            spared = group.are_ids and not all(other.are_ids for other in environments)
            above, over = (_for_ids(x) if spared else x for x in (top.values, flags))
            problem = _layered(above, group.table.values, over)
            with _located(group.table):
                of_tasks = {key: problem[key] for key in _OF_TASKS if key in problem}
                tasks = selection.tasks(group.terms, **of_tasks)
            env_grid |= problem.get("env_grid", {})
            for agent in agents:
                own = agent.table.values, group.table.values
                values = _layered(_for_agent(above, agent), *own, _for_agent(over, agent))
                with _located(agent.table):
                    plan += _jobs(agent, tasks, values, earlier)
                grid |= values.get("grid", {})
                if len(plan) > grids.MAX_RUNS:
                    raise ValueError(f"{top.file} is past the limit of {grids.MAX_RUNS:,} runs.")
    _check_distinct(plan, top)
    return Expanded(layout.place_by_label(plan, root), [*grid], [*env_grid])


def _jobs(agent: _Agent, tasks: list[Task], values: Values, earlier: Earlier) -> list[Job]:
    how = Perturbation.of(values.get("perturb"))
    jobs = plans.on_tasks(
        [dataclasses.replace(task, perturbation=how) for task in tasks],
        [agent.factory],
        hyperparameters=values.get("set"),
        earlier=earlier,
        own_pixels="mnist_pixels" in values,
        **{key: x for key, x in values.items() if key not in _NOT_OF_JOBS},
    )
    return [dataclasses.replace(job, position=agent.position) for job in jobs]


def _layered(*layers: Values) -> Values:
    """A later layer wins. It replaces settings one by one, whether they are fixed or in a grid."""
    merged: Values = {}
    for layer in layers:
        if layer.keys() & {"num_episodes", "num_steps"}:
            merged |= {"num_episodes": None, "num_steps": None}
        settings = {}
        for pair in [("set", "grid"), ("env_set", "env_grid")]:
            replaced = {name for key in pair for name in layer.get(key, {})}
            for key in pair:
                kept = {name: x for name, x in merged.get(key, {}).items() if name not in replaced}
                settings[key] = kept | dict(layer.get(key, {}))
        merged |= layer | settings
    return merged


def _for_ids(values: Values) -> Values:
    return {key: x for key, x in values.items() if key not in _NOT_OF_IDS}


def _for_agent(values: Values, agent: _Agent) -> Values:
    """Of hyperparameters that are set for all agents, each takes those that it has."""
    return values | {
        key: {name: values[key][name] for name in values[key] if agent.factory.has(name)}
        for key in values.keys() & {"set", "grid"}
    }


def _check_hyperparameters(top: Table, agents: list[_Agent], flags: Values) -> None:
    """Refuses a name that no agent has for which it may be meant."""
    sources: list[tuple[Table | None, Values, list[_Agent]]] = [(None, flags, agents)]
    sources += [(agent.table, agent.table.values, [agent]) for agent in agents if agent.table.keys]
    if "agent" not in flags:  # Otherwise it may be meant for one that is left out.
        sources.append((top, top.values, agents))
    for table, values, meant in sources:
        for key, name in [(k, x) for k in ("set", "grid") for x in values.get(k, {})]:
            if not any(agent.factory.has(name) for agent in meant):
                valid = dict.fromkeys(x for agent in meant for x in agent.factory.settable([]))
                place = f"{table.place(key, name)}: " if table else ""
                raise ValueError(place + explain_unknown("hyperparameter", name, valid))


def _agents(study: study_files.Study, chosen: Any) -> list[_Agent]:
    """`chosen` picks the study's agents by label or by name, and adds any that it lacks."""
    top = study.top
    named = plans.agents_in(top.values["agent"]) if "agent" in top.values else []
    tables = [top._replace(values={"agent": name}) for name in named] + study.agents
    sources: list[factories.Agent] = [_code_from(table, table.values["agent"]) for table in tables]
    places: list[int] = [*range(len(tables))]
    if chosen is not None:
        labels, places = [table.values.get("label") for table in tables], []
        for one in [chosen] if chosen in labels else plans.agents_in(chosen):
            by_label = [n for n, label in enumerate(labels) if label == one]
            by_name = [n for n, x in enumerate(tables) if one in (x.values["agent"], sources[n])]
            if not (by_label or by_name):
                tables.append(top._replace(values={"agent": one}))
                sources.append(one)
            places += by_label or by_name or [len(tables) - 1]
    if not places:
        raise ValueError(f'{top.file} names no agent. Add a table [[agents]], with agent = "dqn".')
    agents = []
    for place in dict.fromkeys(places):
        with _located(tables[place], "agent"):
            agents.append(_Agent(tables[place], factories.of(sources[place]), place))
            agents[-1].factory.settable([])  # Imports it.
    return agents


def _environments(study: study_files.Study, chosen: Any) -> list[_Environments]:
    """Of those that are `chosen`, any that the study names keeps its settings."""
    top, tables = study.top, study.environments
    if own := top.values.keys() & {"bsuite_id", "env"}:
        own |= top.values.keys() & {"env_set", "env_grid"}
        tables = [top._replace(values={key: top.values.pop(key) for key in own}), *tables]
    groups = []
    for table in tables:
        key = "env" if "env" in table.values else "bsuite_id"
        with _located(table, key):
            terms = [_code_from(table, term) for term in selection.each(table.values[key])]
        groups.append(_Environments(table, terms))
    if chosen is not None:
        wanted = selection.each(chosen)
        rest = [term for term in wanted if not any(term in group.terms for group in groups)]
        groups = [x._replace(terms=[term for term in x.terms if term in wanted]) for x in groups]
        groups.append(_Environments(top._replace(values={}), rest))
    if not (groups := [group for group in groups if group.terms]):
        raise ValueError(f'{top.file} names no environment. Add such as bsuite_id = "catch".')
    return groups


def _check_distinct(plan: list[Job], top: Table) -> None:
    positions: dict[str, int | None] = {}
    seen = set()
    for job in plan:
        if positions.setdefault(job.label, job.position) != job.position:
            raise ValueError(
                f"{top.file} has two agents called {job.label!r}. Give each a label of its own."
            )
        if (key := (job.label, job.task.seed, paths.file_stem(job.task.bsuite_id).lower())) in seen:
            raise ValueError(f"{top.file} names {job.task.bsuite_id} twice. Drop one of the two.")
        seen.add(key)


def _code_from(table: Table, name: str) -> str:
    """Finds a file or a package from the study's folder, and leaves other names as they are."""
    path = _path_from(table, name)
    is_file = re.search(r"\.py(:\w+)?$", name)
    is_package = name not in AGENTS and Path(path, "__init__.py").is_file()
    return path if is_file or is_package else name


def _path_from(table: Table, path: str) -> str:
    return str(table.file.parent / Path(path.replace("\\", "/")).expanduser())


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Modules are read into snapshots, so they need to be found only while the plan is made."""
    sys.path.insert(0, entry := str(folder.absolute()))
    try:
        yield
    finally:
        sys.path.remove(entry)


@contextlib.contextmanager
def _located(table: Table, *keys: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        error.add_note(f"({table.place(*keys)})")
        raise

"""Takes each setting that a command does not give from the runs that are already in its folder.

So a sweep ends as the agent that it began as, whatever has become of the defaults.
"""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...environments import catalogue, mnist_data
from ...environments.perturbations import Perturbation
from ...environments.tasks import Task
from ...formats import files, label_files, paths, records, revisions, saved_agents
from ...formats.records import Record
from ...formats.versions import DamagedError
from . import layout
from .factories import Factory, Settings
from .job import Job

_SUFFIXES = "|".join([r"\w+=", *Perturbation._fields])  # What a plan adds to an agent's name.


class _Folder(NamedTuple):
    name: str  # Its label, such as "dqn-epsilon=0.1", or "" if the runs lie in the root.
    path: Path
    runs: list[Record]

    def axes(self) -> set[str]:
        """Returns the hyperparameters that tell it from other folders, as those of a grid do."""
        return set(re.findall(r"(\w+)=", self.name)) & self.runs[0]["hyperparameters"].keys()


@dataclasses.dataclass(frozen=True)
class Earlier:
    """The runs under a root. With `overwrite`, those that a plan replaces do not count."""

    root: Path | None = None
    overwrite: bool = False

    def in_root(self, tasks: Sequence[Task]) -> Record:
        """Returns a run that lies in the root itself, where one agent and seed go, or else {}."""
        ids = {task.bsuite_id for task in tasks if self.overwrite}
        runs = layout.records_in(self.root) if self.root else ()
        return next((run for run in runs if run["bsuite_id"] not in ids), {})

    def of(
        self, agent: Factory, label: str | None, tasks: Sequence[Task], seeds: Collection[int]
    ) -> "Lineage":
        """Returns the runs of one agent. Other labels in a study are other agents."""
        stem = re.escape(label.strip() if label else layout.file_name(agent.title))
        pattern = rf"{stem}(, \w+=.*)?" if label else rf"({stem}(-({_SUFFIXES}).*)?)?"
        ids = {task.bsuite_id for task in tasks if self.overwrite}
        folders = []
        for path, name in self._names.items():
            if re.fullmatch(pattern, name):
                runs = [
                    run
                    for run in layout.records_in(path)
                    if run["agent"] == agent.name
                    and not (run["bsuite_id"] in ids and run["seed"] in seeds)
                ]
                folders += [_Folder(name, path, runs)] if runs else []
        return Lineage(agent, folders)

    @functools.cached_property
    def _names(self) -> dict[Path, str]:
        names = {}
        for path in layout.folders_in(self.root) if self.root else ():
            names[path] = "" if self.root in (path, path.parent) else path.parent.name
            with contextlib.suppress(DamagedError):
                if names[path] and (label := label_files.read(path)):
                    names[path] = label.text
        return names


@dataclasses.dataclass(frozen=True)
class Lineage:
    """The earlier runs of one agent. A setting is taken from them if they agree on it."""

    agent: Factory
    folders: list[_Folder]

    def narrowed(self, given: Settings, grid: Collection[str], perturbation: Settings) -> Self:
        """Drops what contradicts the command, and prefers the folders of its own grid, if any.

        `given` includes one point of that grid.
        """
        fitting = [x for x in self.folders if self._allows(x.runs[0], given, grid)]
        own = [
            x
            for x in fitting
            if x.axes() == set(grid) and x.runs[0].get("perturbation", {}) == perturbation
        ]
        return dataclasses.replace(self, folders=own or fitting)

    def at(self, point: Settings, grid: Collection[str], stored: Settings) -> Self:
        """Returns the runs at one point of the grid, which is completed by what is `stored`."""
        if not (self.folders and grid):
            return self
        wanted = self._as_recorded(point, stored)
        own = [
            folder
            for folder in self.folders
            if all(folder.runs[0]["hyperparameters"].get(x) == wanted.get(x) for x in grid)
        ]
        return dataclasses.replace(self, folders=own)

    def kept(self, settings: Settings) -> saved_agents.Index | None:
        """Describes an agent that a factory built, as its records do not say what that was."""
        if self.agent.algorithm:
            return None
        wanted = files.as_read_back(dict(settings))
        for folder in self.folders:
            for run in (x for x in folder.runs if x["hyperparameters"] == wanted):
                log = folder.path / f"{paths.file_stem(run['bsuite_id'])}.csv"
                with contextlib.suppress(OSError, ValueError):
                    return saved_agents.read_index(paths.agent_path(log))
        return None

    def hyperparameters(self, given: Collection[str]) -> dict[str, Any]:
        """Returns those that are neither given nor today's defaults."""
        values = {}
        stored = [(x.axes(), self._settings(x.runs[0])) for x in self.folders]
        for name in dict.fromkeys(name for _, settings in stored for name in settings):
            values[name] = [settings.get(name) for axes, settings in stored if name not in axes]
        shared = {name: x[0] for name, x in values.items() if name not in given and _are_alike(x)}
        if not self.agent.algorithm:
            return shared
        return {name: x for name, x in shared.items() if x != self.agent.defaults.get(name)}

    def backend(self, tasks: Sequence[Task]) -> str | None:
        return _shared(run["backend"] for run in self._peers(tasks))

    def tasks(self, tasks: Sequence[Task], own_pixels: bool) -> list[Task]:
        """Returns the tasks as the earlier runs had them, and that includes MNIST's pixels."""
        pixels = _shared(run["mnist"]["pixels"] for run in self._runs() if run["mnist"])
        data = next((task.mnist for task in tasks if task.mnist), None)
        if data and pixels in mnist_data.PIXEL_TYPES and not own_pixels:
            data = data._replace(images=data.images.view(mnist_data.PIXEL_TYPES[pixels]))
        tasks = [dataclasses.replace(task, mnist=task.mnist and data) for task in tasks]
        return [x.as_stored(runs[0]) if (runs := self._by_id[x.bsuite_id]) else x for x in tasks]

    def completed(self, job: Job, given: Settings, own_pixels: bool) -> Job:
        """Returns the job with the length and the limits of its own earlier runs, unless given."""
        if not self.folders:
            return job
        runs, fields, taken = self._by_id[job.task.bsuite_id], {}, {}
        budget = _shared(map(records.budget, runs))
        # A shorter run is made as long as its experiment, which is the length that a score needs.
        longer = budget and budget.episodes > job.budget.episodes
        if longer and not (given["num_episodes"] or given["num_steps"]):
            fields["budget"] = budget
            taken["num_steps" if budget.unit == "steps" else "num_episodes"] = budget.length
        limit = _shared(run.get("max_episode_steps") for run in runs)
        if limit and not job.max_episode_steps:
            fields["max_episode_steps"] = taken["max_episode_steps"] = limit
        can_stop = job.task.is_id and not (job.record_episodes or given["num_steps"])
        if self._stop_when_solved and can_stop and "stop_when_solved" not in given:
            fields["stop_when_solved"] = taken["stop_when_solved"] = True
        if job.task.mnist and not own_pixels and job.task.mnist.pixels != mnist_data.DEFAULT_PIXELS:
            taken["mnist_pixels"] = job.task.mnist.pixels
        return dataclasses.replace(job, **fields, inherited=job.inherited + in_words(taken))

    def _allows(self, run: Record, given: Settings, grid: Collection[str]) -> bool:
        stored = self._settings(run)
        try:
            wanted = self._as_recorded(given, stored)
        except ValueError:  # The command's own faults come up again without these runs.
            return False
        fixed = [name for name in given if name in stored and name not in grid]
        return all(stored[name] == wanted.get(name) for name in fixed)

    def _as_recorded(self, given: Settings, stored: Settings) -> dict[str, Any]:
        agent = self.agent.with_network({**stored, **given}.get("network"))
        return files.as_read_back(agent.complete(given, warn=False, stored=stored))

    def _settings(self, run: Record) -> dict[str, Any]:
        declared = self.agent.settable(run["hyperparameters"])
        settings = revisions.completed(run["agent"], run["hyperparameters"], declared)
        return {name: x for name, x in settings.items() if name in declared}

    def _peers(self, tasks: Sequence[Task]) -> list[Record]:
        """Ids are scored together, but other environments each on its own."""
        ids = {task.bsuite_id for task in tasks} | set(catalogue.ALL if tasks[0].is_id else ())
        return [run for run in self._runs() if run["bsuite_id"] in ids]

    def _runs(self) -> list[Record]:
        return [run for folder in self.folders for run in folder.runs]

    @functools.cached_property
    def _stop_when_solved(self) -> bool:
        return any(map(records.is_decided, self._runs()))

    @functools.cached_property
    def _by_id(self) -> dict[str, list[Record]]:
        by_id = collections.defaultdict(list)
        for run in self._runs():
            by_id[run["bsuite_id"]].append(run)
        return by_id


def of_agent(agent: Factory, settings: Settings) -> tuple[str, ...]:
    return (f"{agent.title} with {', '.join(in_words(settings))}",) if settings else ()


def in_words(settings: Settings) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in settings.items())


def _are_alike(values: list[Any]) -> bool:
    return bool(values) and all(x == values[0] for x in values)


def _shared(values: Iterable[Any]) -> Any:
    listed = list(values)
    return listed[0] if _are_alike(listed) else None

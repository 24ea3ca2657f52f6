"""Which folder a run goes to, so that a plan that grows or shrinks finds its earlier runs."""

import collections
import contextlib
import dataclasses
import itertools
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...environments import catalogue
from ...formats import files, label_files, paths, records, revisions
from ...formats.versions import DamagedError
from .job import Job

_LONGEST_NAME = 120  # In bytes.


def place(jobs: Sequence[Job], root: Path) -> list[Job]:
    """Gives each job its folder: that of earlier runs with its settings, or else a new one.

    One agent and seed get `root` itself, and each of several gets `root/LABEL/seed_N`.
    """
    typical = {(job.label, job.task.seed): job for job in jobs}
    stored, folders = Stored(root), {}
    for (label, seed), job in typical.items():
        new = root if len(typical) == 1 else root / label / f"seed_{seed}"
        folders[label, seed] = stored.folder_for(job, new)
    return [with_folder(job, folders[job.label, job.task.seed]) for job in jobs]


def place_by_label(jobs: Sequence[Job], root: Path) -> list[Job]:
    """Gives each label a folder of its own in `root`, with `seed_N` below it.

    A label that has changed finds its runs by their settings. One whose settings have changed
    stays with its earlier runs, for `Folder` to name the difference.
    """
    wanted = {job.label: job for job in jobs}
    labels, settings = {}, {}
    for folder in sorted(root.glob("*/seed_*")):
        with contextlib.suppress(DamagedError):
            labels[folder.parent] = (label := label_files.read(folder)) and label.text
        if folder.parent not in settings and (record := next(records_in(folder), None)):
            settings[folder.parent] = _settings(record)

    homes: dict[str, Path] = {}
    for by_label, by_settings in [(True, True), (False, True), (True, False)]:
        free = collections.defaultdict(list)
        for home in sorted(settings.keys() - homes.values()):
            free[by_label and labels.get(home), by_settings and settings[home]].append(home)
        for name, job in wanted.items():
            found = free and free[by_label and name, by_settings and _settings(job.record())]
            if found and name not in homes:
                homes[name] = found.pop(0)

    taken = {home.name.lower() for home in settings}  # Some file systems ignore case.
    for name in (name for name in wanted if name not in homes):
        stem = re.sub("_+", "_", file_name(name.replace(", ", "-"))).strip("._-")
        stem = stem.encode()[:_LONGEST_NAME].decode(errors="ignore") or "agent"
        numbered = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        homes[name] = root / next(x for x in numbered if x.lower() not in taken)
        taken.add(homes[name].name.lower())
    return [with_folder(job, homes[job.label] / f"seed_{job.task.seed}") for job in jobs]


def with_folder(job: Job, folder: Path) -> Job:
    """Takes the folder of the job's agent and seed."""
    extra = job.task.bsuite_id in catalogue.EXTRA
    return dataclasses.replace(job, folder=folder / paths.EXTRA_FOLDER if extra else folder)


def store_labels(plan: Sequence[Job]) -> None:
    """Writes a study's labels into those of its folders that exist."""
    labels = {}
    for job in plan:
        if job.folder and job.position is not None:
            folder = job.folder.parent if job.task.bsuite_id in catalogue.EXTRA else job.folder
            labels[folder] = label_files.Label(job.label, job.position)
    for folder in filter(Path.is_dir, labels):
        label_files.write(folder, labels[folder])


def file_name(text: str) -> str:
    """Drops what Windows forbids, and the brackets that bsuite's loader takes for a pattern."""
    return re.sub(r"[^\w.=+-]", "_", text.replace(":", "."))


class Stored:
    """One record from each folder of runs under a root."""

    def __init__(self, root: Path) -> None:
        self._records: dict[Path, records.Record] = {}
        self._by_settings = collections.defaultdict(list)
        for folder in folders_in(root):
            if record := next(records_in(folder), None):
                self._records[folder] = record
                self._by_settings[_settings(record)].append(folder)

    def relatives(self, job: Job) -> list[Path]:
        """Returns the folders of this agent and hyperparameters. `Folder` checks all the rest."""
        return self._by_settings.get(_settings(job.record()), []) if self._records else []

    def folder_for(self, job: Job, new: Path) -> Path:
        relatives, seed = self.relatives(job), job.task.seed
        if same := [folder for folder in relatives if self._records[folder]["seed"] == seed]:
            if same[1:]:
                warnings.warn(
                    f"{same[0]} and {same[1]} both hold {job.label} with seed {seed}, and are "
                    "scored apart. Move one of them away.",
                    stacklevel=1,
                )
            return new if new in same else same[0]
        if new in self._records or not relatives:
            return new
        seeds = [folder.parent for folder in relatives if folder.name.startswith("seed_")]
        return new if new.parent in seeds else [*seeds, relatives[0]][0] / f"seed_{seed}"


def _settings(record: records.Record) -> str:
    settings = revisions.completed(record["agent"], record["hyperparameters"], revisions.YOUNGEST)
    return json.dumps([record["agent"], settings, record.get("perturbation")], sort_keys=True)


def folders_in(root: Path) -> list[Path]:
    """Returns each place where a plan may have put the runs of one agent and seed."""
    return [root, *sorted(root.glob("seed_*")), *sorted(root.glob("*/seed_*"))]


def records_in(folder: Path) -> Iterator[records.Record]:
    """A damaged record is passed over here, and refused when its folder is checked."""
    patterns = (*paths.PREFIXES, f"{paths.EXTRA_FOLDER}/{paths.PREFIX}")
    for path in itertools.chain(*(sorted(folder.glob(f"{x}*.json")) for x in patterns)):
        with contextlib.suppress(OSError, ValueError):
            yield records.parse(path, files.read(path))

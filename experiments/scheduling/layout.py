"""Which folder a run goes to, so that a plan that grows or shrinks finds its earlier runs."""

import collections
import contextlib
import dataclasses
import itertools
import json
import warnings
from collections.abc import Sequence
from pathlib import Path

from ...environments import catalogue
from ...formats import files, paths, records
from .job import Job


def place(jobs: Sequence[Job], root: Path) -> list[Job]:
    """Gives each job its folder: that of earlier runs with its settings, or else a new one.

    One agent and seed get `root` itself, and each of several gets `root/LABEL/seed_N`.
    """
    typical = {(job.label, job.task.seed): job for job in jobs}
    stored, folders = Stored(root), {}
    for (label, seed), job in typical.items():
        new = root if len(typical) == 1 else root / label / f"seed_{seed}"
        folders[label, seed] = stored.folder_for(job, new)

    def with_folder(job: Job) -> Job:
        folder = folders[job.label, job.task.seed]
        extra = job.task.bsuite_id in catalogue.EXTRA
        return dataclasses.replace(job, folder=folder / paths.EXTRA_FOLDER if extra else folder)

    return list(map(with_folder, jobs))


class Stored:
    """One record from each folder of runs under a root."""

    def __init__(self, root: Path) -> None:
        self._records: dict[Path, records.Record] = {}
        self._by_settings = collections.defaultdict(list)
        for folder in (root, *sorted(root.glob("seed_*")), *sorted(root.glob("*/seed_*"))):
            if record := _first_record(folder):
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
    return json.dumps(
        [record["agent"], record["hyperparameters"], record.get("perturbation")], sort_keys=True
    )


def _first_record(folder: Path) -> records.Record | None:
    """A damaged record is passed over here, and refused when its folder is checked."""
    patterns = (*paths.PREFIXES, f"{paths.EXTRA_FOLDER}/{paths.PREFIX}")
    for path in itertools.chain(*(sorted(folder.glob(f"{x}*.json")) for x in patterns)):
        with contextlib.suppress(OSError, ValueError):
            return records.parse(path, files.read(path))
    return None

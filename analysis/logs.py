"""Loads folders of bsuite logs, whoever wrote them, into one table of runs."""

import collections
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from ..environments import catalogue
from ..formats import paths, records, revisions
from ..formats.log_reader import DIAGNOSTICS, EVALUATIONS, Table
from ..formats.versions import DamagedError
from . import discovery
from .discovery import Notes, printable
from .runs import OTHER, Run, grouped, kept_apart, read, rows

__all__ = ["Logs", "load"]

_FILES_NAMED = 20
_WHOSE = ("agent", "seed", "bsuite_id", "experiment")


class Marks(NamedTuple):
    """What keeps an agent's results from passing for ordinary ones, in any of its runs."""

    privileged: bool = False  # It reads the true state of the environment.
    perturbation: str = ""
    pixels: str = ""  # How it read MNIST.
    faults: tuple[str, ...] = ()  # Those of a superseded revision.

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        stored = [run.record for run in runs if run.record]
        changes = [record["perturbation"] for record in stored if record.get("perturbation")]
        return cls(
            any(record.get("privileged") for record in stored),
            printable(paths.of_perturbation(changes[-1])) if changes else "",
            printable(" and ".join(sorted({run.pixels for run in runs if run.pixels}))),
            tuple(dict.fromkeys(x for record in stored for x in revisions.superseded(record))),
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """What `load` read. Passing it on, in place of the folders, saves reading them again."""

    runs: pd.DataFrame  # A row for each run, with the fields of `Run`.
    warnings: list[str]

    def __repr__(self) -> str:
        return f"<Logs: {len(self.runs):,} runs of {', '.join(self.agents())}>"

    def rows(self, *kinds: str) -> list[Run]:
        """Returns the runs of these kinds, or all."""
        return rows(self._of(kinds))

    def agents(self, *kinds: str) -> list[str]:
        """Returns those with runs of these kinds, or all."""
        return list(self._of(kinds).agent.unique())

    @functools.cached_property
    def marks(self) -> dict[str, Marks]:
        return {agent: Marks.of(own) for agent, own in grouped(self.rows(), "agent").items()}

    def to_frame(self) -> pd.DataFrame:
        """Returns every logged row, with its agent, seed, id, experiment and the id's settings."""
        frames = []
        for run in self.rows():
            if run.kind == OTHER:
                settings = run.record.get("environment_settings", {})
            else:
                settings = catalogue.SETTINGS[run.bsuite_id]
            columns = _whose(run) | {name: x for name, x in run.log.items() if name not in _WHOSE}
            for name, value in settings.items():
                columns.setdefault(name, [value] * len(run.log["episode"]))
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def diagnostics(self) -> pd.DataFrame:
        """Returns the rows that `--diagnostics` wrote, with their agent, seed, id and experiment.

        A file that cannot be read is left out, and adds to the warnings.
        """
        return self._diagnostics.copy()

    def evaluations(self) -> pd.DataFrame:
        """Returns the rows that `--evaluate_every` wrote, in the same way."""
        return self._read_beside(EVALUATIONS)

    @functools.cached_property
    def _diagnostics(self) -> pd.DataFrame:
        return self._read_beside(DIAGNOSTICS)

    def _read_beside(self, table: Table) -> pd.DataFrame:
        frames, faults = [], []
        for run in self.rows():
            if table.record_key in run.record:
                version = run.record[table.record_key]
                try:
                    frame = table.read(run.path, version, discovery.MAX_FILE_BYTES)
                    frames.append(frame.assign(**_whose(run)))
                except ValueError as error:
                    faults.append(printable(str(error)))
        if len(faults) > _FILES_NAMED:
            faults[_FILES_NAMED:] = [f"{len(faults) - _FILES_NAMED:,} more cannot be read."]
        for fault in faults:
            warnings.warn(fault, stacklevel=5)
            if fault not in self.warnings:
                self.warnings.append(fault)
        keys = [*_WHOSE, "steps", "episode"]
        frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=keys)
        return frame[keys + [name for name in frame if name not in keys]]

    def _of(self, kinds: Sequence[str]) -> pd.DataFrame:
        return self.runs[self.runs.kind.isin(kinds)] if kinds else self.runs


Source = Logs | discovery.Locations


def load(folders: Source, *, skip_bad: bool = False) -> Logs:
    """Reads a folder, several, or a mapping from names to them. Each may be a whole sweep tree.

    A name such as "ref:dqn" stands for the reference results of that agent.
    A damaged log raises a ValueError, or with `skip_bad` gets a warning and counts as missing.
    """
    if isinstance(folders, Logs):
        return folders
    found, notes = discovery.find(folders)
    bad: Notes = []
    runs, apart = kept_apart(_with_seeds({x: list(_read(x, notes, bad)) for x in found}))
    if bad and not (skip_bad and runs):
        lines = list(_worded(bad))
        if runs:
            lines.append("Mend or remove these, or leave them out with --skip_bad (skip_bad=True).")
        raise ValueError("\n".join(lines))
    notes += [(path, f"{cause} It is left out.") for path, cause in bad]
    messages = [*_worded(notes), *apart, *_mismatches(runs)]
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return Logs(pd.DataFrame(sorted(runs, key=lambda run: run.kind == OTHER)), messages)


def marked(loaded: Logs, frame: pd.DataFrame) -> pd.DataFrame:
    """Adds the columns of the marks to a frame of results."""
    columns: dict[str, Any] = {}
    for key, prefix in {"agent": "", "baseline": "baseline_"}.items():
        if key in frame:
            marks = [loaded.marks[agent] for agent in frame[key]]
            columns[f"{prefix}privileged"] = pd.array([x.privileged for x in marks], bool)
            columns[f"{prefix}perturbation"] = [x.perturbation or "none" for x in marks]
            columns[f"{prefix}mnist_pixels"] = [x.pixels or "none" for x in marks]
            columns[f"{prefix}superseded"] = pd.array([bool(x.faults) for x in marks], bool)
    return frame.assign(**columns)


def is_independent(loaded: Logs, agent: str) -> bool:
    """Says whether its runs are known to share no luck. Ours draw from their seed and id."""
    return all(loaded.runs.record[loaded.runs.agent == agent])


def _whose(run: Run) -> dict[str, Any]:
    return {name: getattr(run, name) for name in _WHOSE}


def _read(folder: discovery.Folder, notes: Notes, bad: Notes) -> Iterator[Run]:
    for name, path in folder.logs:
        beside, packed = path.with_suffix(".json"), folder.packed
        record = records.parse(beside, packed[beside]) if packed else _record(beside, notes)
        try:
            content = packed[path] if packed else _content(path)
            run, doubts = read(folder.agent, name, path, content, record)
        except ValueError as error:
            bad.append((path, str(error)))
        else:
            notes += [(path, doubt) for doubt in doubts]
            yield run


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError("is no file that can be read. It may be a broken link.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.") from error


def _record(path: Path, notes: Notes) -> records.Record:
    try:
        if not path.is_file():
            return {}
        if path.stat().st_size <= discovery.MAX_FILE_BYTES:
            return records.parse(path, path.read_bytes())
    except (DamagedError, OSError):
        pass
    notes.append((path, "is no sound run record, so its log is scored without it."))
    return {}


def _with_seeds(folders: dict[discovery.Folder, list[Run]]) -> list[Run]:
    """Takes a folder's seed from its records or its name, or else gives it a free number."""
    known = {
        folder: min((run.record["seed"] for run in own if run.record), default=folder.seed)
        for folder, own in folders.items()
    }
    taken = {(folder.agent, seed) for folder, seed in known.items()}
    runs = []
    for folder, seed in known.items():
        if seed is None:
            seed = next(n for n in itertools.count() if (folder.agent, n) not in taken)
            taken.add((folder.agent, seed))
        runs += [run._replace(seed=seed) for run in folders[folder]]
    for (agent, seed, bsuite_id), same in grouped(runs, "agent", "seed", "bsuite_id").items():
        if len(same) > 1:
            raise ValueError(
                f"{same[0].path} and {same[1].path} are both {bsuite_id} of {agent} with "
                f"seed {seed}. Give their folders different names, as in name=DIR."
            )
    for (_, path), same in grouped(runs, "agent", "path").items():
        if len(same) > 1:
            raise ValueError(f"The folder {path.parent} is named twice.")

    agents = {agent: place for place, agent in enumerate(grouped(runs, "agent"))}
    ids = {bsuite_id: place for place, bsuite_id in enumerate(catalogue.ALL)}
    runs.sort(key=lambda run: discovery.natural(run.bsuite_id))
    return sorted(runs, key=lambda x: (agents[x.agent], x.seed, ids.get(x.bsuite_id, len(ids))))


def _worded(notes: Notes) -> Iterator[str]:
    """Names each file with its cause, up to a number of files after which nobody reads on."""
    for path, cause in notes[:_FILES_NAMED]:
        yield printable(f"{path} {cause}")
    rest = collections.Counter(cause for _, cause in notes[_FILES_NAMED:])
    if len(rest) > _FILES_NAMED:
        yield f"{rest.total():,} more files have faults of their own."
    else:
        yield from (f"Each of {count:,} more files {cause}" for cause, count in rest.items())


def _mismatches(runs: Sequence[Run]) -> Iterator[str]:
    """Names what the records show to be unlike, and that scores would hide."""
    modes = [
        f"{mode}: {', '.join(sorted(grouped(own, 'agent')))}"
        for mode, own in grouped(runs, "pixels").items()
        if mode
    ]
    if len(modes) > 1:
        listed = "; ".join(sorted(modes))
        yield f"The MNIST pixel modes differ ({listed}), so the mnist scores are not comparable."
    for folder, own in grouped(runs, "path.parent").items():
        seeds = {run.record["seed"] for run in own if run.record}
        names = [run.path.name for run in own if not run.record]
        if seeds and names:
            yield (
                f"{folder} mixes runs that have a record with logs that have none ({len(names):,}, "
                f"such as {names[0]}). They may be of different agents, and are scored as one."
            )
        if len(seeds) > 1:
            yield f"{folder} holds runs with the seeds {sorted(seeds)}, which count as one seed."

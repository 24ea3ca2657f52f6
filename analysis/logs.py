"""Loads folders of bsuite logs, whoever wrote them."""

import collections
import dataclasses
import functools
import itertools
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..environments import catalogue
from ..formats import diagnostic_files, paths, records
from ..formats.versions import DamagedError
from .reading import discovery, logged_run
from .reading.logged_run import Run

__all__ = ["Logs", "load"]

_FILES_NAMED = 20
_Notes = list[tuple[Path, str]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """What `load` read. Passing it on, in place of the folders, saves reading them again."""

    _runs: Sequence[Run]
    warnings: Sequence[str]

    def __repr__(self) -> str:
        return f"<Logs: {len(self._runs):,} runs of {', '.join(self._agents)}>"

    def to_frame(self) -> pd.DataFrame:
        """Returns every logged row, with its agent, seed, id, experiment and the id's settings."""
        return pd.concat(
            (
                pd.DataFrame(
                    {"agent": run.agent, "seed": run.seed, "bsuite_id": run.bsuite_id}
                    | {"experiment": run.experiment.name, **run.log}
                    | {key: value for key, value in run.played.settings.items() if key != "seed"}
                )
                for run in self._runs
            ),
            ignore_index=True,
        )

    def diagnostics(self) -> pd.DataFrame:
        """Returns the rows that `--diagnostics` wrote, with their agent, seed, id and experiment.

        A file that cannot be read gets a warning, and is left out.
        """
        return self._diagnosed[0].copy()

    @functools.cached_property
    def _diagnosed(self) -> tuple[pd.DataFrame, list[str]]:
        """The diagnostics, and the warnings about them."""
        keys, frames, faults = ["agent", "seed", "bsuite_id", "experiment"], [], []
        for run in self._runs:
            if diagnostic_files.RECORD_KEY in run.record:
                whose = run.agent, run.seed, run.bsuite_id, run.experiment.name
                path, version = (
                    paths.diagnostics_path(run.path),
                    run.record[diagnostic_files.RECORD_KEY],
                )
                try:
                    frame = diagnostic_files.read(path, version, discovery.MAX_FILE_BYTES)
                    frames.append(frame.assign(**dict(zip(keys, whose, strict=True))))
                except ValueError as error:
                    faults.append(discovery.printable(str(error)))
        if faults[_FILES_NAMED:]:
            faults[_FILES_NAMED:] = [f"{len(faults) - _FILES_NAMED:,} more cannot be read."]
        for fault in faults:
            warnings.warn(fault, stacklevel=4)
        keys += ["steps", "episode"]
        frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=keys)
        return frame[keys + [name for name in frame if name not in keys]], faults

    @property
    def _agents(self) -> list[str]:
        return list(dict.fromkeys(run.agent for run in self._runs))

    @functools.cached_property
    def _privileged(self) -> list[str]:
        """The agents that read the true state of the environment, in any of their runs."""
        marked = {run.agent for run in self._runs if run.record.get("privileged")}
        return [agent for agent in self._agents if agent in marked]

    def _only(self, *, extra: bool) -> "Logs":
        """Returns the runs of the extra experiments, or those of bsuite's."""
        return Logs([run for run in self._runs if run.experiment.extra == extra], self.warnings)

    def _title(self, agent: str) -> str:
        """Returns the agent's name as tables and legends show it."""
        return f"{agent} (privileged)" if agent in self._privileged else agent

    def _settings(self, agent: str) -> dict[str, Any]:
        """Returns the agent's recorded name and hyperparameters, or nothing if it has no record."""
        return next((_settings(r.record) for r in self._runs if r.agent == agent and r.record), {})


_Source = Logs | discovery.Locations


def load(folders: _Source, *, skip_bad: bool = False) -> Logs:
    """Reads a folder, several, or a mapping from names to them. Each may be a whole sweep tree.

    A name such as "ref:dqn" stands for the reference results of that agent.
    A damaged log raises a ValueError, or with `skip_bad` gets a warning and counts as missing.
    """
    if isinstance(folders, Logs):
        return folders
    found, notes = discovery.find(folders)
    bad: _Notes = []
    read = [(folder, list(_read(folder, notes, bad))) for folder in found]
    runs = _with_seeds(read)
    if bad and not (skip_bad and runs):
        way_out = "Mend or remove these, or leave them out with --skip_bad (skip_bad=True)."
        raise ValueError("\n".join([*_worded(bad), *[way_out] * bool(runs)]))
    notes += [(path, f"{cause} It is left out.") for path, cause in bad]
    messages = [*_worded(notes), *_mismatches(runs)]
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return Logs(runs, messages)


def _read(folder: discovery.Folder, notes: _Notes, bad: _Notes) -> Iterator[Run]:
    for bsuite_id, path in folder.logs:
        beside, packed = path.with_suffix(".json"), folder.packed
        record = records.parse(beside, packed[beside]) if packed else _record(beside, notes)
        try:
            content = packed[path] if packed else _content(path)
            log, doubts = logged_run.read_log(bsuite_id, content, record)
        except ValueError as error:
            bad.append((path, str(error)))
        else:
            notes += [(path, doubt) for doubt in doubts]
            yield Run(folder.agent, 0, bsuite_id, path, log, record)


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError("is no file that can be read. It may be a broken link.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.") from error


def _record(path: Path, notes: _Notes) -> records.Record:
    try:
        if not path.is_file():
            return {}
        if path.stat().st_size <= discovery.MAX_FILE_BYTES:
            return records.parse(path, path.read_bytes())
    except (DamagedError, OSError):
        pass
    notes.append((path, "is no sound run record, so its log is scored without it."))
    return {}


def _with_seeds(read: list[tuple[discovery.Folder, list[Run]]]) -> list[Run]:
    """Takes a folder's seed from its records or its name, or else gives it a free number."""
    known = [
        min((run.record["seed"] for run in runs if run.record), default=folder.seed)
        for folder, runs in read
    ]
    taken = {(folder.agent, seed) for (folder, _), seed in zip(read, known, strict=True)}
    unique: dict[tuple[str, int, str], Run] = {}
    for (folder, runs), seed in zip(read, known, strict=True):
        if seed is None:
            seed = next(n for n in itertools.count() if (folder.agent, n) not in taken)
            taken.add((folder.agent, seed))
        for run in runs:
            if other := unique.get((run.agent, seed, run.bsuite_id)):
                raise ValueError(
                    f"{other.path} and {run.path} are both {run.bsuite_id} of {run.agent} with "
                    f"seed {seed}. Give their folders different names, as in name=DIR."
                )
            unique[run.agent, seed, run.bsuite_id] = dataclasses.replace(run, seed=seed)
    counts = collections.Counter((run.agent, run.path) for run in unique.values())
    if twice := [path for (_, path), count in counts.items() if count > 1]:
        raise ValueError(f"The folder {twice[0].parent} is named twice.")

    agents = {agent: n for n, agent in enumerate(dict.fromkeys(key[0] for key in unique))}
    ids = {bsuite_id: n for n, bsuite_id in enumerate(catalogue.ALL)}
    return sorted(unique.values(), key=lambda r: (agents[r.agent], r.seed, ids[r.bsuite_id]))


def _worded(notes: _Notes) -> Iterator[str]:
    """Names each file with its cause, up to a number of files after which nobody reads on."""
    for path, cause in notes[:_FILES_NAMED]:
        yield discovery.printable(f"{path} {cause}")
    rest = collections.Counter(cause for _, cause in notes[_FILES_NAMED:])
    if len(rest) > _FILES_NAMED:
        yield f"{rest.total():,} more files have faults of their own."
    else:
        yield from (f"Each of {count:,} more files {cause}" for cause, count in rest.items())


def _settings(record: records.Record) -> dict[str, Any]:
    code = {"code digest": record["code"]} if "code" in record else {}
    return {"agent": record["agent"], **code, **record["hyperparameters"]}


def _mismatches(runs: Iterable[Run]) -> Iterator[str]:
    """Names what the records show to be unlike, and that scores would hide."""
    pixels = collections.defaultdict(set)
    settings: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    seeds = collections.defaultdict(set)
    unrecorded = collections.defaultdict(list)
    for run in runs:
        if not run.record:
            unrecorded[run.path.parent].append(run.path.name)
        if run.record:
            seeds[run.path.parent].add(run.record["seed"])
            settings[run.agent].setdefault(
                json.dumps(_settings(run.record), sort_keys=True), run.path
            )
            if run.record["mnist"]:
                pixels[str(run.record["mnist"]["pixels"])].add(run.agent)
    if len(pixels) > 1:
        modes = "; ".join(f"{mode}: {', '.join(sorted(pixels[mode]))}" for mode in sorted(pixels))
        yield f"The MNIST pixel modes differ ({modes}), so the mnist scores are not comparable."
    for folder, found in seeds.items():
        if names := unrecorded.get(folder):
            yield (
                f"{folder} mixes runs that have a record with logs that have none ({len(names):,}, "
                f"such as {names[0]}). They may be of different agents, and are scored as one."
            )
        if len(found) > 1:
            yield f"{folder} holds runs with the seeds {sorted(found)}, which count as one seed."
    for agent, examples in settings.items():
        if len(examples) > 1:
            one, other, *_ = examples.values()
            yield f"{agent} mixes runs with different settings or code, such as {one} and {other}."

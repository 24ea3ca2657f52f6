"""Loads folders of bsuite logs, whoever wrote them."""

import collections
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..environments import catalogue
from ..formats import paths, records, revisions
from ..formats.diagnostic_files import DIAGNOSTICS, EVALUATIONS, Table
from ..formats.versions import DamagedError
from .reading import discovery, logged_run, pooling
from .reading.logged_run import OtherRun, Run

__all__ = ["Logs", "load"]

_FILES_NAMED = 20
_Notes = list[tuple[Path, str]]
_AnyRun = Run | OtherRun


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """What `load` read. Passing it on, in place of the folders, saves reading them again."""

    _runs: Sequence[Run]
    warnings: Sequence[str]
    _others: Sequence[OtherRun] = ()  # On environments that are no ids.

    def __repr__(self) -> str:
        agents = dict.fromkeys(run.agent for run in self._all)
        return f"<Logs: {len(self._all):,} runs of {', '.join(agents)}>"

    def to_frame(self) -> pd.DataFrame:
        """Returns every logged row, with its agent, seed, id, experiment and the id's settings."""

        def rows(run: _AnyRun) -> pd.DataFrame:
            own = (
                run.played.settings
                if isinstance(run, Run)
                else run.record.get("environment_settings", {})
            )
            settings = {
                key: [x] * len(run.log["episode"]) for key, x in own.items() if key != "seed"
            }
            whose = _whose(run)
            return pd.DataFrame({**whose, **run.log, **settings, **run.log, **whose})

        return pd.concat(map(rows, self._all), ignore_index=True)

    def diagnostics(self) -> pd.DataFrame:
        """Returns the rows that `--diagnostics` wrote, with their agent, seed, id and experiment.

        A file that cannot be read gets a warning, and is left out.
        """
        return self._diagnosed[0].copy()

    def evaluations(self) -> pd.DataFrame:
        """Returns the rows that `--evaluate_every` wrote, in the same way."""
        return self._read_tables(EVALUATIONS)[0]

    @functools.cached_property
    def _diagnosed(self) -> tuple[pd.DataFrame, list[str]]:
        return self._read_tables(DIAGNOSTICS)

    def _read_tables(self, table: Table) -> tuple[pd.DataFrame, list[str]]:
        """Returns their rows, and the warnings about them."""
        keys, frames, faults = ["agent", "seed", "bsuite_id", "experiment"], [], []
        for run in self._all:
            if table.record_key in run.record:
                try:
                    frame = table.read(
                        run.path, run.record[table.record_key], discovery.MAX_FILE_BYTES
                    )
                    frames.append(frame.assign(**_whose(run)))
                except ValueError as error:
                    faults.append(discovery.printable(str(error)))
        if faults[_FILES_NAMED:]:
            faults[_FILES_NAMED:] = [f"{len(faults) - _FILES_NAMED:,} more cannot be read."]
        for fault in faults:
            warnings.warn(fault, stacklevel=5)
        keys += ["steps", "episode"]
        frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=keys)
        return frame[keys + [name for name in frame if name not in keys]], faults

    @property
    def _all(self) -> list[_AnyRun]:
        return [*self._runs, *self._others]

    @property
    def _agents(self) -> list[str]:
        """Those with runs on ids."""
        return list(dict.fromkeys(run.agent for run in self._runs))

    @functools.cached_property
    def _privileged(self) -> list[str]:
        """The agents that read the true state of the environment, in any of their runs."""
        return list(dict.fromkeys(run.agent for run in self._all if run.record.get("privileged")))

    @functools.cached_property
    def _perturbed(self) -> dict[str, str]:
        """The agents that saw changed observations in any of their runs, with the change."""
        changes = {run.agent: x for run in self._all if (x := run.record.get("perturbation"))}
        return {
            agent: discovery.printable(paths.of_perturbation(x)) for agent, x in changes.items()
        }

    def _independent(self, agent: str) -> bool:
        """Says whether its runs are known to share no luck. Ours draw from their seed and id."""
        return all(run.record for run in self._all if run.agent == agent)

    @functools.cached_property
    def _pixels(self) -> dict[str, str]:
        """How each agent that ran MNIST read it."""
        modes = collections.defaultdict(set)
        for run in self._all:
            if mode := _pixels(run):
                modes[run.agent].add(mode)
        return {agent: discovery.printable(" and ".join(sorted(x))) for agent, x in modes.items()}

    @functools.cached_property
    def _superseded(self) -> dict[str, list[str]]:
        """The agents with runs of a superseded revision, and the faults that those had."""
        faults: dict[str, dict[str, None]] = {}
        for run in self._all:
            if found := run.record and revisions.superseded(run.record):
                faults.setdefault(run.agent, {}).update(dict.fromkeys(found))
        return {agent: list(found) for agent, found in faults.items()}

    def _marked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Adds the columns that keep a result from passing for an ordinary one."""
        texts = {"perturbation": self._perturbed, "mnist_pixels": self._pixels}
        columns: dict[str, Any] = {}
        for key, prefix in {"agent": "", "baseline": "baseline_"}.items():
            if key in frame:
                columns[f"{prefix}privileged"] = frame[key].isin(self._privileged)
                for name, text in texts.items():
                    columns[prefix + name] = [text.get(agent, "none") for agent in frame[key]]
                columns[f"{prefix}superseded"] = frame[key].isin(self._superseded)
        return frame.assign(**columns)

    def _only(self, *, extra: bool) -> "Logs":
        """Returns the runs of the extra experiments, or those of bsuite's."""
        return Logs([run for run in self._runs if run.experiment.extra == extra], self.warnings)

    def _title(self, agent: str, partial: bool = False) -> str:
        """Returns the agent's name as tables and legends show it."""
        marks = ["privileged"] * (agent in self._privileged)
        if change := self._perturbed.get(agent):
            marks.append(
                "perturbed" if change.replace(",", "-") in agent else f"perturbed: {change}"
            )
        if "int8" in (pixels := self._pixels.get(agent, "")):
            marks.append(f"{pixels} pixels")
        marks += ["superseded"] * (agent in self._superseded) + ["partial"] * bool(partial)
        return f"{agent} ({', '.join(marks)})" if marks else agent

    def _settings(self, agent: str) -> dict[str, Any]:
        """Returns the agent's recorded name and hyperparameters, or nothing if it has no record."""
        return next((_settings(r.record) for r in self._all if r.agent == agent and r.record), {})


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
    runs, apart = pooling.kept_apart(_with_seeds(read))
    if bad and not (skip_bad and runs):
        way_out = "Mend or remove these, or leave them out with --skip_bad (skip_bad=True)."
        raise ValueError("\n".join([*_worded(bad), *[way_out] * bool(runs)]))
    notes += [(path, f"{cause} It is left out.") for path, cause in bad]
    messages = [*_worded(notes), *apart, *_mismatches(runs)]
    for message in messages:
        warnings.warn(message, stacklevel=2)
    others = [run for run in runs if isinstance(run, OtherRun)]
    return Logs([run for run in runs if isinstance(run, Run)], messages, others)


def _whose(run: _AnyRun) -> dict[str, Any]:
    experiment = run.experiment.name if isinstance(run, Run) else run.bsuite_id.partition("(")[0]
    return {
        "agent": run.agent,
        "seed": run.seed,
        "bsuite_id": run.bsuite_id,
        "experiment": experiment,
    }


def _read(folder: discovery.Folder, notes: _Notes, bad: _Notes) -> Iterator[_AnyRun]:
    for bsuite_id, path in folder.logs:
        beside, packed = path.with_suffix(".json"), folder.packed
        record = records.parse(beside, packed[beside]) if packed else _record(beside, notes)
        is_id = bsuite_id in catalogue.SETTINGS
        try:
            content = packed[path] if packed else _content(path)
            log, doubts = (
                logged_run.read_log(bsuite_id, content, record)
                if is_id
                else logged_run.read_other_log(content)
            )
        except ValueError as error:
            bad.append((path, str(error)))
        else:
            notes += [(path, doubt) for doubt in doubts]
            name = (
                bsuite_id if is_id else discovery.printable(str(record.get("bsuite_id", bsuite_id)))
            )
            yield (Run if is_id else OtherRun)(folder.agent, 0, name, path, log, record)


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


def _with_seeds(read: list[tuple[discovery.Folder, list[_AnyRun]]]) -> list[_AnyRun]:
    """Takes a folder's seed from its records or its name, or else gives it a free number."""
    known = [
        min((run.record["seed"] for run in runs if run.record), default=folder.seed)
        for folder, runs in read
    ]
    taken = {(folder.agent, seed) for (folder, _), seed in zip(read, known, strict=True)}
    unique: dict[tuple[str, int, str], _AnyRun] = {}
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
    ordered = sorted(unique.values(), key=lambda run: discovery.natural(run.bsuite_id))
    return sorted(ordered, key=lambda r: (agents[r.agent], r.seed, ids.get(r.bsuite_id, len(ids))))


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
    changes = {key: record[key] for key in ["perturbation"] if key in record}
    return {"agent": record["agent"], **code, **changes, **record["hyperparameters"]}


def _pixels(run: _AnyRun) -> str | None:
    """A log without a record is bsuite's own, and bsuite reads MNIST as int8."""
    if mnist := run.record.get("mnist"):
        return str(mnist["pixels"])
    return "int8" if isinstance(run, Run) and run.bsuite_id.startswith("mnist") else None


def _mismatches(runs: Iterable[_AnyRun]) -> Iterator[str]:
    """Names what the records show to be unlike, and that scores would hide."""
    pixels = collections.defaultdict(set)
    seeds, unrecorded = collections.defaultdict(set), collections.defaultdict(list)
    for run in runs:
        if mode := _pixels(run):
            pixels[mode].add(run.agent)
        if not run.record:
            unrecorded[run.path.parent].append(run.path.name)
        else:
            seeds[run.path.parent].add(run.record["seed"])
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

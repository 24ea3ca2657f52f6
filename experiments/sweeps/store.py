"""The files of one agent and seed. Only the command's own process writes them.

Whenever it dies, each file is whole, no record calls a short log finished, and a finished run is
still there unless its replacement is whole. Other people's files are never replaced or removed.

A job has its `own` files, and `new` ones in the folder `.replacing`:

    own                                   the job writes   and goes on from
    none, or unfinished                   own              own checkpoint
    finished, and shorter                 new              new checkpoint, or else own
    finished, and to be overwritten       new              new checkpoint

Once the new ones are finished they are copied over its own, if need be by the next command.
"""

import contextlib
import itertools
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import filelock

from ...environments import catalogue
from ...formats import (
    checkpoints,
    episode_files,
    files,
    locks,
    paths,
    records,
    run_config,
    saved_agents,
)
from ...formats.records import Record
from ...formats.versions import DamagedError
from .job import Job, Report
from .run_files import RunFiles, looks_like_ours, write

REPLACING = ".replacing"  # Holds each run that is to replace a finished one, until it is whole.
_ENDED = {"stopped_early", "unfinished_episode"}  # Such a run has no end to go on from.


class Folder:
    """With `overwrite`, these jobs' stored runs are to be replaced, whatever their settings."""

    def __init__(self, path: Path, jobs: Sequence[Job], overwrite: bool = False) -> None:
        self.path, self._overwrite = path, overwrite
        self._jobs = {_stem(job): job for job in jobs}
        # Stands for the folder's jobs where a stored run has another id.
        self._typical = max(jobs, key=lambda job: (job.task.mnist is not None, job.task.is_id))
        self._compared = set(self._jobs if overwrite else ())
        self._locks: dict[Job, filelock.BaseFileLock] = {}
        self._can_lock = True

    def check(self) -> None:
        """Refuses a folder with runs of other settings, or with others' files in our way."""
        self._check_records()
        for job in self._jobs.values():
            self._check_way(job)
        logs = (
            x
            for x in (*self.path.glob("*"), *self.path.glob("seed_*/*"))
            if x.suffix.lower() == ".csv"
        )
        if strangers := sorted(
            log.relative_to(self.path).as_posix()
            for log in logs
            if (paths.id_in(log.stem) or paths.environment_in(log.stem))
            and (log.stem not in self._jobs or log.parent != self.path)
            and not log.with_suffix(".json").exists()
        ):
            warnings.warn(
                f"{self.path} holds logs that have no record ({len(strangers):,}, such as "
                f"{strangers[0]}). They may be another agent's, and would be scored as this one's. "
                "Move them, or choose another --save_path.",
                stacklevel=1,
            )

    def create(self) -> None:
        self._can_lock = locks.prepare(self.path)

    def files_of(self, job: Job) -> RunFiles:
        """Returns those that the job writes: beside a finished run, if it is to replace that."""
        own, new = self._both(_stem(job))
        if self._replacement(_stem(job)) or (own.is_finished() and _extends(job, own.record())):
            return new
        return own

    def stored(self, job: Job) -> Report | None:
        """Returns the status and last row of the job's run, if any. Refuses another config."""
        own, new = self._both(_stem(job))
        if record := self._replacement(_stem(job)):
            return Report("interrupted", rows=new.last_row(record))
        if new.log.exists() and not new.record_path.exists():
            return Report("interrupted")  # Only tidying up is left.
        if not ((record := own.record()) and own.log.exists()):
            return None
        self._compare(record, job)
        if record["status"] == "finished" and _extends(job, record):
            return Report(
                "interrupted", rows=own.last_row(record) if own.checkpoint.exists() else []
            )
        return Report(record["status"], rows=own.last_row(record), notes=record)

    def lacks(self, job: Job, stored: Report) -> Iterator[str]:
        """Says what a finished run does not have of that which the job asks for."""
        own, asked, record = self._both(_stem(job))[0], job.outputs, stored.notes
        flags = asked.diagnostics, 0 < asked.evaluate_every <= records.budget(record).length
        for table, path in itertools.compress(own.tables.items(), flags):
            if not (path.exists() and table.record_key in record):
                yield f"without {table.format.name}"
        if asked.tensorboard and not own.board.exists():
            yield "without curves for TensorBoard"
        wanted = min(asked.record_episodes, stored.rows[-1]["episode"])
        if wanted and (count := episode_files.count(own.episodes)) < wanted:
            yield f"with only {count:,} recorded episodes" if count else "without episodes"
        if asked.keep == "all" and not (own.checkpoint.exists() or record.keys() & _ENDED):
            yield "that cannot go on from their end"

    def claim(self, job: Job) -> bool:
        """Takes the right to write a job's files, unless another command has it."""
        if not (lock := locks.acquire(self.path, _stem(job), self._can_lock, wait=False)):
            return False
        self._locks[job] = lock
        own, new = both = self._both(_stem(job))
        for run in both:
            for path in (*run.beside, run.checkpoint, run.log, run.record_path, run.agent / "*"):
                files.remove_scratch(path)
        if new.is_finished():
            own.replace_with(new)
        elif not new.record_path.exists():
            new.discard()
        return True

    def release(self, job: Job) -> None:
        self._locks.pop(job).release()

    @contextlib.contextmanager
    def claimed(self, job: Job) -> Iterator[None]:
        if not self.claim(job):
            raise FileExistsError(f"Another run is writing {self._both(_stem(job))[0].log}.")
        try:
            yield
        finally:
            self.release(job)

    def start_over(self, job: Job) -> None:
        """Notes that the job's run is to be replaced, which holds even after a kill."""
        own, new = self._both(_stem(job))
        new.discard()
        with contextlib.suppress(ValueError):  # A damaged record may be that of a finished run.
            if not own.log.exists() or (own.record() and not own.is_finished()):
                self.delete(job)
                return
        self._write_record(new, job, {"status": "running", "error": None})

    def checkpoint(self, job: Job) -> bytes | None:
        """Returns what a claimed job goes on from. One without a record has unknown settings."""
        own, new = self._both(_stem(job))
        if (source := self.files_of(job)).log == new.log and not self._replacement(_stem(job)):
            new.discard()
            for path in own.events() if job.outputs.tensorboard and own.checkpoint.exists() else ():
                write(new.board / path.name, path.read_bytes())
        if not (source.checkpoint.exists() and source.record()):
            source.checkpoint.unlink(missing_ok=True)
            if self._overwrite or not self._goes_on_from_end(job):
                return None
            source = own
        with contextlib.suppress(DamagedError):  # The run will tell of that.
            if checkpoints.KEPT_AGENT in checkpoints.read_notes(source.checkpoint):
                return _with_kept_agent(source, job)
        return source.checkpoint.read_bytes()

    def save(self, job: Job, report: Report) -> None:
        """Stores a report. One without an episode or a checkpoint adds no run to the folder."""
        run, own = self.files_of(job), self._both(_stem(job))[0]
        if run.is_finished():  # Ctrl-C has come just after the last save.
            return
        if report.rows or report.checkpoint:
            # Two commands that both found the folder empty meet here, and the second is refused.
            lock = locks.acquire(self.path, "settings", self._can_lock, wait=True)
            assert lock
            try:
                self._check_records()
                self._write_record(run, job, report.notes | {"status": "running", "error": None})
                self._compared.add(_stem(job))
            finally:
                lock.release()
            run.write(report)
        if report.status != "running" and (record := run.record()):
            ended = {"status": report.status, "error": report.error}
            self._write_record(run, job, records.notes_of(record) | ended)
        if report.status == "finished":
            if not report.checkpoint:
                run.checkpoint.unlink(missing_ok=True)
            if run.log != own.log:
                own.replace_with(run)

    def has(self, job: Job) -> bool:
        return any(x.log.exists() or x.record_path.exists() for x in self._both(_stem(job)))

    def delete(self, job: Job) -> None:
        own, new = self._both(_stem(job))
        new.discard()
        own.remove(recorded=own.record_path.exists())
        own.record_path.unlink(missing_ok=True)

    def remove_state(self, job: Job) -> None:
        """Removes the checkpoint and the trained agent, and leaves the log."""
        for run in self._both(_stem(job)):
            run.remove_state()

    def _both(self, stem: str) -> tuple[RunFiles, RunFiles]:
        return RunFiles(self.path, stem), RunFiles(self.path / REPLACING, stem)

    def _replacement(self, stem: str) -> Record | None:
        """Returns the record of a run that is replacing another, if it is ours or is whole."""
        new, ours = RunFiles(self.path / REPLACING, stem), self._jobs.get(stem, self._typical)
        if (record := new.record()) and (new.is_finished() or not differences(record, ours)):
            return record
        return None

    def _goes_on_from_end(self, job: Job) -> bool:
        own = self._both(_stem(job))[0]
        with contextlib.suppress(ValueError):
            record = own.record()
            return (
                own.checkpoint.exists()
                and _extends(job, record)
                and not differences(record or {}, job)
            )
        return False

    def _write_record(self, run: RunFiles, job: Job, notes: Record) -> None:
        files.make_folder(run.record_path.parent)
        files.write_json(run.record_path, records.make(job.config, notes))

    def _check_records(self) -> None:
        for name in sorted(os.listdir(self.path)) if self.path.is_dir() else ():
            stem, suffix = os.path.splitext(name)
            if not stem.startswith(paths.PREFIXES) or stem in self._compared:
                continue
            if suffix == ".json" or stem in self._jobs:
                if record := self._replacement(stem) or self._both(stem)[0].record():
                    self._compare(record, self._jobs.get(stem))
                    self._compared.add(stem)
                elif suffix != ".json":
                    raise FileExistsError(
                        f"{self.path / name} exists, with no record of its settings. Pass "
                        "--overwrite to replace it, or choose another --save_path."
                    )

    def _compare(self, record: Record, job: Job | None) -> None:
        check_agrees(record, job or self._typical, self.path, can_replace=job is not None)

    def _check_way(self, job: Job) -> None:
        own, asked = self._both(_stem(job))[0], job.outputs
        recorded = own.record_path.exists()
        if recorded and not self._overwrite and self.files_of(job).is_finished():
            return
        flags = asked.diagnostics, asked.evaluate_every, asked.record_episodes, asked.keep != "none"
        for path in itertools.compress([*own.beside, own.agent], flags):
            for folder in (path.parent, own.agent) if path == own.agent else [path.parent]:
                if folder.exists() and not folder.is_dir():
                    raise FileExistsError(f"{folder} is a file, where a folder must be. Move it.")
            if path == own.agent:
                is_others = saved_agents.exists(path) and not recorded
            else:
                is_others = path.exists() and not (
                    (recorded or self._overwrite) and looks_like_ours(path)
                )
            if is_others:
                raise FileExistsError(
                    f"{path} exists, and belongs to no run here. Move it, or choose another "
                    "--save_path."
                )


def differences(record: Record, job: Job, ignoring: Collection[str] = ()) -> list[str]:
    """Names what keeps a stored run from being the job's own, or from being pooled with it.

    A stored run keeps its revision, and scores keep revisions apart.
    """
    wanted = records.config_of(records.FORMAT.header | job.config.as_json())
    defaults = {k: x for k, x in job.factory.defaults.items() if k in job.settings}
    stored, fields = records.config_of(record, defaults), [*run_config.AGENT, "seed"]
    if is_own := paths.file_stem(str(stored.bsuite_id)) == _stem(job):
        fields = run_config.fields_but(*(run_config.LENGTH if wanted.extends(stored) else ()))
    else:  # Ids are scored together, but other environments each on its own.
        if job.task.is_id and stored.bsuite_id in catalogue.SETTINGS:
            fields.append("backend")
        if stored.mnist and wanted.mnist:
            fields.append("mnist")
    found = stored.differences(wanted, [x for x in fields if x != "revision"], ignoring)
    if is_own and records.is_decided(record) and not (job.stop_when_solved or ignoring):
        found.append("stop_when_solved is True there and False here")
    return found


def check_agrees(
    record: Record,
    job: Job,
    folder: Path,
    ignoring: Collection[str] = (),
    can_replace: bool = False,
) -> None:
    if found := differences(record, job, ignoring):
        way_out = "Pass --overwrite to replace that run, or choose" if can_replace else "Choose"
        raise FileExistsError(
            f"{folder} holds {record['bsuite_id']} with other settings: {'; '.join(found)}. "
            f"{way_out} another --save_path."
        )
    stored, same_id = records.config_of(record), record["bsuite_id"] == job.task.bsuite_id
    unknown = stored.code is records.UNKNOWN and job.config.code
    if unknown or (
        same_id and stored.environment_code is records.UNKNOWN and "environment_code" in record
    ):
        name = stored.agent if unknown else stored.bsuite_id
        warnings.warn(
            f"{folder} holds runs from before code was recorded as it is now. If {name} has "
            "changed since, pass --overwrite.",
            stacklevel=1,
        )


def records_in(folder: Path) -> list[Record]:
    """Those that are being replaced come last. A damaged one is left for `check` to refuse."""
    found = []
    for parent in (folder, folder / paths.EXTRA_FOLDER):
        replaced = {path.stem for path in parent.glob(f"{REPLACING}/*.json")}
        for path in sorted(parent.glob("*_-_*.json"), key=lambda x: (x.stem in replaced, x)):
            is_whole = path.stem in replaced and not path.with_suffix(".csv").exists()
            with contextlib.suppress(OSError, ValueError):
                path = parent / REPLACING / path.name if is_whole else path
                found.append(records.parse(path, files.read(path)))
    return found


def _with_kept_agent(run: RunFiles, job: Job) -> bytes | None:
    """Completes the checkpoint of a finished run."""
    checkpoint = checkpoints.decode(run.checkpoint.read_bytes())
    with contextlib.suppress(OSError, ValueError):
        index = saved_agents.read_index(run.agent)
        if index["sha256"] == checkpoint.notes.pop(checkpoints.KEPT_AGENT):
            arrays = saved_agents.read_arrays(run.agent, index)
            arrays.pop(saved_agents.POSSIBLE, None)
            return checkpoints.encode(checkpoint._replace(agent=arrays))
    warnings.warn(
        f"{run.agent} is not the agent that {job} ended with. That run starts over.", stacklevel=1
    )
    return None


def _extends(job: Job, record: Record | None) -> bool:
    return bool(record and job.config.extends(records.config_of(record)))


def _stem(job: Job) -> str:
    return paths.file_stem(job.task.bsuite_id)

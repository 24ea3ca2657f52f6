"""The files of one agent and seed: logs, records, diagnostics, episodes, checkpoints, locks."""

import contextlib
import csv
import os
import tempfile
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import filelock

from ...formats import diagnostic_files, files, log_rows, paths, records
from ...formats.versions import DamagedError
from .job import Job, Report


class Folder:
    """Whenever the process dies, each file is whole and no record calls a short log finished.

    `replaced` names the ids whose stored runs are to be overwritten, whatever their settings.
    """

    def __init__(self, path: Path, jobs: Sequence[Job], replaced: Collection[str] = ()) -> None:
        self.path = path
        self._jobs = {_stem(job): job for job in jobs}
        # Stands for the folder's jobs where a stored run has another id.
        self._typical = max(jobs, key=lambda job: job.task.mnist is not None)
        self._compared = set(map(paths.file_stem, replaced))
        self._locks: dict[Job, filelock.BaseFileLock] = {}

    def log_path(self, job: Job) -> Path:
        return self.path / f"{_stem(job)}.csv"

    def episodes_path(self, job: Job) -> Path:
        return paths.episodes_path(self.log_path(job))

    def check(self) -> None:
        """Refuses a folder that holds runs with other settings. Changes nothing."""
        names = set(os.listdir(self.path)) if self.path.is_dir() else set()
        for name in sorted(names):
            stem, suffix = os.path.splitext(name)
            if not stem.startswith((paths.PREFIX, paths.GYM_PREFIX)) or stem in self._compared:
                continue
            if suffix == ".json":
                with contextlib.suppress(FileNotFoundError):  # Another command is replacing it.
                    self._compare(_read_record(self.path / name), self._jobs.get(stem))
                    self._compared.add(stem)
            elif stem in self._jobs and not (self.path / f"{stem}.json").exists():
                raise FileExistsError(
                    f"{self.path / name} exists, with no record of its settings. Pass --overwrite "
                    "to replace it, or choose another --save_path."
                )

    def create(self) -> None:
        try:
            (self.path / ".locks").mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            reason = "it is a file" if self.path.is_file() else error.strerror
            raise OSError(
                f"Cannot write to the folder {self.path}: {reason}. Choose another --save_path."
            ) from error

    def stored(self, job: Job) -> Report | None:
        """Returns the status and the last row of a stored run."""
        try:
            record = _read_record(self._record_path(job))
            text = files.read(self.log_path(job)).decode(errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return None
        self._compare(record, job)
        try:
            last = log_rows.typed([*csv.DictReader(text.splitlines())][-1])
            whole = last["episode"] == job.num_episodes or record.get("stopped_early")
        except (IndexError, KeyError, TypeError, ValueError, csv.Error):
            last, whole = {}, False
        if record["status"] == "finished" and not whole:
            raise ValueError(f"{self.log_path(job)} is damaged. Delete it to redo that run.")
        if job.diagnostics and whole and diagnostic_files.RECORD_KEY not in record:
            message = f"{self.path} has finished runs without diagnostics. --overwrite redoes them."
            warnings.warn(message, stacklevel=1)
        if job.record_episodes and whole and not self.episodes_path(job).exists():
            message = f"{self.path} has finished runs without episodes. --overwrite redoes them."
            warnings.warn(message, stacklevel=1)
        return Report(record["status"], rows=[last] if last else [], notes=record)

    def claim(self, job: Job) -> bool:
        """Takes the right to write a job's files, unless another command has it."""
        lock = filelock.FileLock(self.path / ".locks" / _stem(job), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            return False
        self._locks[job] = lock
        for path in self._paths(job):
            files.remove_scratch(path)
        return True

    def release(self, job: Job) -> None:
        self._locks.pop(job).release()

    @contextlib.contextmanager
    def claimed(self, job: Job) -> Iterator[None]:
        if not self.claim(job):
            raise FileExistsError(f"Another run is writing {self.log_path(job)}.")
        try:
            yield
        finally:
            self.release(job)

    def checkpoint(self, job: Job) -> bytes | None:
        path = self._checkpoint_path(job)
        if not self._record_path(job).exists():
            path.unlink(missing_ok=True)  # Nothing says which settings it was made with.
        return path.read_bytes() if path.exists() else None

    def remove(self, job: Job) -> None:
        for path in self._paths(job):
            path.unlink(missing_ok=True)

    def save(self, job: Job, report: Report) -> None:
        """Stores a report. One without an episode adds no run to the folder."""
        path = self._record_path(job)
        if report.rows:
            record = job.record(**report.notes, status="running", error=None)
            # Two commands that both found the folder empty meet here, and the second is refused.
            with filelock.FileLock(self.path / ".locks" / "settings"):
                self.check()
                files.write_json(path, record)
                self._compared.add(_stem(job))
            files.write(self.log_path(job), log_rows.to_csv(report.rows).encode())
            if report.diagnostics:
                diagnostics = paths.diagnostics_path(self.log_path(job))
                diagnostics.parent.mkdir(exist_ok=True)
                files.write(diagnostics, log_rows.to_csv(report.diagnostics).encode())
            if report.episodes:
                self.episodes_path(job).parent.mkdir(exist_ok=True)
                files.write(self.episodes_path(job), report.episodes)
            if report.checkpoint:
                self._checkpoint_path(job).parent.mkdir(exist_ok=True)
                files.write(self._checkpoint_path(job), report.checkpoint)
        if report.status != "running" and path.exists():
            record = _read_record(path)
            if record["status"] != "finished":  # Ctrl-C may come just after the last save.
                files.write_json(path, record | {"status": report.status, "error": report.error})
        if report.status == "finished":
            self._checkpoint_path(job).unlink(missing_ok=True)

    def _compare(self, stored: records.Record, job: Job | None) -> None:
        ours = job or self._typical
        if found := ours.differences(stored):
            way_out = "Pass --overwrite to replace that run, or choose" if job else "Choose"
            raise FileExistsError(
                f"{self.path} holds {stored['bsuite_id']} with other settings: "
                f"{'; '.join(found)}. {way_out} another --save_path."
            )
        if ours.factory.digest and "code" not in stored:
            warnings.warn(
                f"{self.path} holds runs from before an agent's code was recorded. If "
                f"{stored['agent']} has changed since, pass --overwrite.",
                stacklevel=1,
            )

    def _paths(self, job: Job) -> list[Path]:
        """Returns a run's files, with the record that vouches for the others last."""
        log, record = self.log_path(job), self._record_path(job)
        beside = self._checkpoint_path(job), self.episodes_path(job), paths.diagnostics_path(log)
        return [*beside, log, record]

    def _record_path(self, job: Job) -> Path:
        return self.path / f"{_stem(job)}.json"

    def _checkpoint_path(self, job: Job) -> Path:
        return self.path / ".checkpoints" / f"{_stem(job)}.npz"


def _read_record(path: Path) -> records.Record:
    try:
        return records.parse(path, files.read(path))
    except DamagedError as error:
        raise ValueError(f"{error} Delete it and its log to redo that run.") from error


def _stem(job: Job) -> str:
    return paths.file_stem(job.task.bsuite_id)

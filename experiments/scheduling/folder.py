"""The files of one agent and seed: logs, records, checkpoints and locks."""

import contextlib
import math
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import filelock

from ...formats import (
    checkpoints,
    files,
    log_reader,
    log_rows,
    paths,
    records,
    saved_agents,
)
from ...formats.versions import DamagedError
from . import locks
from .job import Job, Report
from .side_files import SideFiles

_ENDED = {"stopped_early", "unfinished_episode"}  # Such a run has no end to go on from.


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
        self._can_lock = True

    def log_path(self, job: Job) -> Path:
        return self.path / f"{_stem(job)}.csv"

    def check(self, overwrite: bool = False) -> None:
        """Refuses a folder with runs of other settings, or with others' files in our way."""
        self._check_records()
        for job in self._jobs.values():
            self._beside(job).check_way(self._record_to_check(job, overwrite), overwrite)
        logs = (
            path
            for path in (*self.path.glob("*"), *self.path.glob("seed_*/*"))
            if path.suffix.lower() == ".csv"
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
        try:
            files.make_folder(self.path / ".locks")
            self._can_lock = locks.are_supported(self.path)
        except OSError as error:
            reason = "it is a file" if self.path.is_file() else error.strerror
            raise OSError(
                f"Cannot write to the folder {self.path}: {reason}. Choose another --save_path."
            ) from error
        if not self._can_lock:
            warnings.warn(
                "The file system of --save_path has no locks (flock). If this command is killed, "
                "delete the folders named .locks before you resume it. To avoid that, save to "
                "another file system, or mount this one with flock.",
                stacklevel=1,
            )

    def stored(self, job: Job) -> Report | None:
        """Returns the status and the last row of a stored run."""
        try:
            record, content = _read_record(self._record_path(job)), files.read(self.log_path(job))
        except (FileNotFoundError, NotADirectoryError):
            return None
        self._compare(record, job)
        rows, fault = [], None
        try:
            log, _ = log_reader.parse(content, ("steps", "episode"), others=True)
            last = {name: x[-1] for name, x in log.items() if name and not math.isnan(x[-1])}
            rows = [log_rows.typed(last)]
            budget = records.budget(record)
            whole = budget.is_spent(last) and last["episode"] <= budget.episodes
            if not whole and not record.get("stopped_early"):
                fault = f"ends at {budget.unit} {last[budget.unit]:,.0f}, not {budget.length:,}."
        except ValueError as error:
            fault = str(error)
        if record["status"] == "finished" and job.extends(record):
            if self._checkpoint_path(job).exists():
                return Report("interrupted", rows=rows)
            warnings.warn(
                f"To make them longer, the finished runs in {self.path} are rerun from the start. "
                "With --keep=all, a finished run can go on from its end.",
                stacklevel=1,
            )
            return Report("interrupted")
        if record["status"] == "finished":
            if fault:
                raise ValueError(
                    f"{self.log_path(job)} is damaged: it {fault} Delete it to redo that run."
                )
            self._name_what_is_missing(job, record, rows[-1]["episode"])
        return Report(record["status"], rows=rows, notes=record)

    def claim(self, job: Job) -> bool:
        """Takes the right to write a job's files, unless another command has it."""
        lock = locks.acquire(self.path / ".locks" / _stem(job), self._can_lock, wait=False)
        if not lock:
            return False
        self._locks[job] = lock
        for path in (*self._beside(job).paths, *self._paths(job)):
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
        path, record = self._checkpoint_path(job), self._record(job)
        # Its settings are unknown, or one log would be of two environments.
        if not record or record.get("environment_code", job.task.code) != job.task.code:
            path.unlink(missing_ok=True)
        if not path.exists():
            return None
        with contextlib.suppress(DamagedError):  # The run will tell of that.
            if checkpoints.KEPT_AGENT in checkpoints.read_notes(path):
                return self._beside(job).with_kept_agent(checkpoints.decode(path.read_bytes()))
        return path.read_bytes()

    def remove(self, job: Job) -> None:
        self._beside(job).remove(recorded=self._record_path(job).exists())
        for path in self._paths(job):
            path.unlink(missing_ok=True)

    def remove_state(self, job: Job) -> None:
        """Removes the checkpoint and the trained agent, and leaves the log."""
        self._checkpoint_path(job).unlink(missing_ok=True)
        saved_agents.remove(paths.agent_path(self.log_path(job)))

    def save(self, job: Job, report: Report) -> None:
        """Stores a report. One without an episode adds no run to the folder."""
        path = self._record_path(job)
        if report.rows:
            if (earlier := self._record(job)) and job.extends(earlier):
                self._beside(job).remove_outdated(earlier)
            record = job.record(**report.notes, status="running", error=None)
            # Two commands that both found the folder empty meet here, and the second is refused.
            lock = locks.acquire(self.path / ".locks" / "settings", self._can_lock, wait=True)
            assert lock
            try:
                self._check_records()
                files.write_json(path, record)
                self._compared.add(_stem(job))
            finally:
                lock.release()
            files.write(self.log_path(job), log_rows.to_csv(report.rows).encode())
            self._beside(job).write(report)
            if report.checkpoint:
                files.make_folder(self._checkpoint_path(job).parent)
                files.write(self._checkpoint_path(job), report.checkpoint)
        if report.status != "running" and path.exists():
            record = _read_record(path)
            if record["status"] != "finished":  # Ctrl-C may come just after the last save.
                files.write_json(path, record | {"status": report.status, "error": report.error})
        if report.status == "finished" and not report.checkpoint:
            self._checkpoint_path(job).unlink(missing_ok=True)

    def _check_records(self) -> None:
        names = set(os.listdir(self.path)) if self.path.is_dir() else set()
        for name in sorted(names):
            stem, suffix = os.path.splitext(name)
            if not stem.startswith(paths.PREFIXES) or stem in self._compared:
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

    def _name_what_is_missing(self, job: Job, record: records.Record, episodes: int) -> None:
        """A finished run is not redone for flags that were added since."""
        missing = list(self._beside(job).missing(record, episodes))
        can_go_on = self._checkpoint_path(job).exists() or record.keys() & _ENDED
        if job.keep == "all" and not can_go_on:
            missing.append("that cannot go on from their end")
        for what in missing:
            warnings.warn(
                f"{self.path} has finished runs {what}. --overwrite redoes them.", stacklevel=1
            )

    def _compare(self, stored: records.Record, job: Job | None) -> None:
        ours = job or self._typical
        if found := ours.differences(stored):
            way_out = "Pass --overwrite to replace that run, or choose" if job else "Choose"
            raise FileExistsError(
                f"{self.path} holds {stored['bsuite_id']} with other settings: "
                f"{'; '.join(found)}. {way_out} another --save_path."
            )
        if ours.factory.digest and not ours.can_compare_code(stored):
            warnings.warn(
                f"{self.path} holds runs from before an agent's code was recorded as it is now. If "
                f"{stored['agent']} has changed since, pass --overwrite.",
                stacklevel=1,
            )
        same_id = job and stored["bsuite_id"] == job.task.bsuite_id
        if same_id and stored.get("environment_code", code := ours.task.code) != code:
            warnings.warn(
                f"The code of {stored['bsuite_id']} has changed since the runs in {self.path} "
                "began. Unfinished ones start over. To redo them all, pass --overwrite.",
                stacklevel=1,
            )

    def _beside(self, job: Job) -> SideFiles:
        return SideFiles(job, self.log_path(job))

    def _paths(self, job: Job) -> list[Path]:
        """Returns a run's own files, with the record that vouches for the others last."""
        return [self._checkpoint_path(job), self.log_path(job), self._record_path(job)]

    def _record(self, job: Job) -> records.Record | None:
        return _read_record(path) if (path := self._record_path(job)).exists() else None

    def _record_to_check(self, job: Job, overwrite: bool) -> records.Record | None:
        """One that is to be overwritten may be damaged, so only its being there counts."""
        return {} if overwrite and self._record_path(job).exists() else self._record(job)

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

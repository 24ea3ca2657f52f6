"""The files of one agent and seed: logs, records, diagnostics, episodes, checkpoints, locks."""

import contextlib
import itertools
import math
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import filelock

from ...formats import diagnostic_files, episode_files, files, log_reader, log_rows, paths, records
from ...formats.versions import DamagedError
from . import locks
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
        self._can_lock = True

    def log_path(self, job: Job) -> Path:
        return self.path / f"{_stem(job)}.csv"

    def episodes_path(self, job: Job) -> Path:
        return paths.episodes_path(self.log_path(job))

    def check(self, overwrite: bool = False) -> None:
        """Refuses a folder with runs of other settings, or with others' files in our way."""
        self._check_records()
        for job in self._jobs.values():
            self._check_way(job, overwrite)
        logs = (
            path
            for path in (*self.path.glob("*"), *self.path.glob("seed_*/*"))
            if path.suffix.lower() == ".csv"
        )
        if strangers := sorted(
            log.relative_to(self.path).as_posix()
            for log in logs
            if paths.id_in(log.stem)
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
            if last["episode"] != job.num_episodes and not record.get("stopped_early"):
                fault = f"ends at episode {last['episode']:,.0f}, not {job.num_episodes:,}."
        except ValueError as error:
            fault = str(error)
        if record["status"] == "finished":
            if fault:
                raise ValueError(
                    f"{self.log_path(job)} is damaged: it {fault} Delete it to redo that run."
                )
            self._name_what_is_missing(job, record)
        return Report(record["status"], rows=rows, notes=record)

    def claim(self, job: Job) -> bool:
        """Takes the right to write a job's files, unless another command has it."""
        lock = locks.acquire(self.path / ".locks" / _stem(job), self._can_lock, wait=False)
        if not lock:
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
            if path not in self._beside(job) or _looks_like_ours(path):
                path.unlink(missing_ok=True)

    def save(self, job: Job, report: Report) -> None:
        """Stores a report. One without an episode adds no run to the folder."""
        path = self._record_path(job)
        if report.rows:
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
            diagnostics = (
                log_rows.to_csv(report.diagnostics).encode() if report.diagnostics else None
            )
            contents = diagnostics, report.episodes, report.checkpoint
            for place, content in zip(self._paths(job), contents, strict=False):
                if content:
                    files.make_folder(place.parent)
                    files.write(place, content)
        if report.status != "running" and path.exists():
            record = _read_record(path)
            if record["status"] != "finished":  # Ctrl-C may come just after the last save.
                files.write_json(path, record | {"status": report.status, "error": report.error})
        if report.status == "finished":
            self._checkpoint_path(job).unlink(missing_ok=True)

    def _check_records(self) -> None:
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

    def _check_way(self, job: Job, overwrite: bool) -> None:
        """Refuses to write diagnostics or episodes over a file that no run of ours left."""
        wanted = job.diagnostics, job.record_episodes
        for path in itertools.compress(self._beside(job), wanted):
            if path.parent.exists() and not path.parent.is_dir():
                raise FileExistsError(f"{path.parent} is a file, where a folder must be. Move it.")
            if not path.exists():
                continue
            recorded = self._record_path(job).exists()
            if recorded and not overwrite and path.suffix == ".csv":
                record = _read_record(self._record_path(job))
                if diagnostic_files.RECORD_KEY in record or record["status"] == "finished":
                    continue
            if not ((recorded or overwrite) and _looks_like_ours(path)):
                raise FileExistsError(
                    f"{path} exists, and belongs to no run here. Move it, or choose another "
                    "--save_path."
                )

    def _name_what_is_missing(self, job: Job, record: records.Record) -> None:
        """A finished run is not redone for flags that were added since."""
        missing = []
        diagnosed = paths.diagnostics_path(self.log_path(job)).exists()
        if job.diagnostics and not (diagnosed and diagnostic_files.RECORD_KEY in record):
            missing.append("without diagnostics")
        if job.record_episodes and not self.episodes_path(job).exists():
            missing.append("without episodes")
        elif job.record_episodes:
            count = episode_files.count(self.episodes_path(job))
            if count < min(job.record_episodes, job.num_episodes):
                missing.append(f"with only {count:,} recorded episodes")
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
        if ours.factory.digest and "code" not in stored:
            warnings.warn(
                f"{self.path} holds runs from before an agent's code was recorded. If "
                f"{stored['agent']} has changed since, pass --overwrite.",
                stacklevel=1,
            )
        same_id = job and stored["bsuite_id"] == job.task.bsuite_id
        if same_id and stored.get("environment_code", code := ours.environment_code) != code:
            warnings.warn(
                f"The code of {stored['bsuite_id']} has changed since the runs in {self.path} "
                "began. To redo them on it as it is now, pass --overwrite.",
                stacklevel=1,
            )

    def _beside(self, job: Job) -> list[Path]:
        return [paths.diagnostics_path(self.log_path(job)), self.episodes_path(job)]

    def _paths(self, job: Job) -> list[Path]:
        """Returns a run's files, with the record that vouches for the others last."""
        own = self._checkpoint_path(job), self.log_path(job), self._record_path(job)
        return [*self._beside(job), *own]

    def _record_path(self, job: Job) -> Path:
        return self.path / f"{_stem(job)}.json"

    def _checkpoint_path(self, job: Job) -> Path:
        return self.path / ".checkpoints" / f"{_stem(job)}.npz"


def _looks_like_ours(path: Path) -> bool:
    try:
        if path.suffix != ".csv":
            return episode_files.count(path) > 0
        small = path.stat().st_size < 10**7
        columns = log_reader.parse(path.read_bytes(), ("steps", "episode"))[0] if small else {}
        return list(columns) == ["steps", "episode"]  # None of a log's own columns.
    except (OSError, ValueError):
        return False


def _read_record(path: Path) -> records.Record:
    try:
        return records.parse(path, files.read(path))
    except DamagedError as error:
        raise ValueError(f"{error} Delete it and its log to redo that run.") from error


def _stem(job: Job) -> str:
    return paths.file_stem(job.task.bsuite_id)

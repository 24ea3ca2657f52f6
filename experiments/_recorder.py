"""Keeps a run's CSV log, and the JSON record beside it, up to date on disk."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import filelock

from ..agents import _files
from . import _log

_FORMAT, _VERSION = "bsuite-zoo run", 1


class Recorder:
    """Claims the log when made. Used as a context, it records how the run ended.

    No file changes before an episode has ended, so a run that cannot start replaces nothing.
    """

    def __init__(self, folder: Path, description: dict[str, Any], overwrite: bool) -> None:
        stem = _log.file_stem(description["bsuite_id"])
        self.log_path, self._record_path = folder / f"{stem}.csv", folder / f"{stem}.json"
        self._description = description
        self._rows: list[_log.Row] = []
        self._latest: _log.Row | None = None

        self._lock = filelock.FileLock(folder / ".locks" / stem, timeout=0)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            self._lock.acquire()
        except filelock.Timeout:
            raise FileExistsError(f"Another run is writing {self.log_path}.") from None
        except OSError as error:
            reason = "it is a file" if folder.is_file() else error.strerror
            raise OSError(
                f"Cannot write to the folder {folder}: {reason}. Choose another --save_path."
            ) from error
        if self.log_path.exists() and not overwrite:
            self._lock.release()
            raise FileExistsError(
                f"{self.log_path} exists. Pass --overwrite to replace it, or choose another "
                "--save_path."
            )

    def add(self, rows: Sequence[_log.Row]) -> None:
        """Takes a row for each new episode, and writes those on bsuite's schedule."""
        total = self._description["num_episodes"]
        logged = [row for row in rows if _log.is_logged(row["episode"], total)]
        self._rows += logged
        self._latest = rows[-1] if rows else self._latest
        if logged:
            self._write("running")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._latest:
                if self._latest is not self._rows[-1]:
                    self._rows.append(self._latest)
                if isinstance(error, Exception):
                    self._write("failed", error=str(error))
                else:
                    self._write("interrupted" if error else "finished")
        finally:
            self._lock.release()

    def _write(self, status: str, error: str | None = None) -> None:
        record = {"format": _FORMAT, "version": _VERSION, **self._description}
        # The record never calls a log finished that is not, whenever the process dies.
        _files.write_json(self._record_path, {**record, "status": "running", "error": None})
        _files.write(self.log_path, _log.to_csv(self._rows).encode())
        if status != "running":
            _files.write_json(self._record_path, {**record, "status": status, "error": error})

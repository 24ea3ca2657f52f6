"""What a run writes in the folders beside its log: tables, episodes, curves and its agent.

Other people's files may lie there too. None of those is overwritten or removed.
"""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

from ...formats import (
    checkpoints,
    episode_files,
    files,
    log_reader,
    log_rows,
    paths,
    records,
    saved_agents,
)
from ...formats.diagnostic_files import DIAGNOSTICS, EVALUATIONS
from . import boards
from .job import Job, Report


class SideFiles:
    def __init__(self, job: Job, log_path: Path) -> None:
        self._job = job
        self._tables = {table: table.beside(log_path) for table in (DIAGNOSTICS, EVALUATIONS)}
        self._episodes, self._agent = paths.episodes_path(log_path), paths.agent_path(log_path)
        self._board = paths.tensorboard_path(log_path)

    @property
    def paths(self) -> list[Path]:
        """Those that are single files."""
        return [*self._tables.values(), self._episodes]

    def check_way(self, record: records.Record | None, overwrite: bool) -> None:
        """Refuses to write over a file that no run of ours left. `record` is the stored run's."""
        job = self._job
        flags = job.diagnostics, job.evaluate_every, job.record_episodes, job.keep != "none"
        for path in itertools.compress([*self.paths, self._agent], flags):
            for folder in (path.parent, self._agent) if path == self._agent else [path.parent]:
                if folder.exists() and not folder.is_dir():
                    raise FileExistsError(f"{folder} is a file, where a folder must be. Move it.")
            if self._is_someone_elses(path, record, overwrite):
                raise FileExistsError(
                    f"{path} exists, and belongs to no run here. Move it, or choose another "
                    "--save_path."
                )

    def _is_someone_elses(self, path: Path, record: records.Record | None, overwrite: bool) -> bool:
        if path == self._agent:
            return saved_agents.exists(path) and record is None
        if not path.exists():
            return False
        if record and not overwrite and not self._job.extends(record):
            vouched = any(
                x == path and table.record_key in record for table, x in self._tables.items()
            )
            if path.suffix == ".csv" and (vouched or record["status"] == "finished"):
                return False
        return not ((record is not None or overwrite) and _looks_like_ours(path))

    def write(self, report: Report) -> None:
        if report.agent:
            saved_agents.write(self._agent, report.agent)
        tables = [
            log_rows.to_csv(x).encode() if x else None
            for x in (report.diagnostics, report.evaluations)
        ]
        for path, content in zip(self.paths, [*tables, report.episodes], strict=True):
            if content:
                files.make_folder(path.parent)
                files.write(path, content)

    def remove(self, recorded: bool) -> None:
        if recorded:
            saved_agents.remove(self._agent)
            boards.remove(self._board)
        for path in filter(_looks_like_ours, self.paths):
            path.unlink()

    def remove_outdated(self, shorter: records.Record) -> None:
        """Removes what a run that is made longer has written of its earlier self."""
        for table, path in self._tables.items():
            if table.record_key in shorter:
                path.unlink(missing_ok=True)
        if _looks_like_ours(self._episodes):
            self._episodes.unlink()
        if not self._job.tensorboard:
            boards.remove(self._board)
        if self._job.keep == "none":
            saved_agents.remove(self._agent)

    def missing(self, record: records.Record, episodes: int) -> Iterator[str]:
        """Says what a finished run lacks of that which the job asks for."""
        job = self._job
        flags = job.diagnostics, 0 < job.evaluate_every <= records.budget(record).length
        for table, path in itertools.compress(self._tables.items(), flags):
            if not (path.exists() and table.record_key in record):
                yield f"without {table.format.name}"
        if job.tensorboard and not self._board.exists():
            yield "without curves for TensorBoard"
        if job.record_episodes and not self._episodes.exists():
            yield "without episodes"
        elif job.record_episodes and (count := episode_files.count(self._episodes)) < min(
            job.record_episodes, episodes
        ):
            yield f"with only {count:,} recorded episodes"

    def with_kept_agent(self, checkpoint: checkpoints.Checkpoint) -> bytes | None:
        """Completes the checkpoint of a finished run."""
        notes = dict(checkpoint.notes)
        with contextlib.suppress(OSError, ValueError):
            index = saved_agents.read_index(self._agent)
            if index["sha256"] == notes.pop(checkpoints.KEPT_AGENT):
                arrays = dict(saved_agents.read_arrays(self._agent, index))
                arrays.pop(saved_agents.POSSIBLE, None)
                return checkpoints.encode(checkpoint._replace(notes=notes, agent=arrays))
        warnings.warn(
            f"{self._agent} is not the agent that {self._job} ended with. That run starts over.",
            stacklevel=1,
        )
        return None


def _looks_like_ours(path: Path) -> bool:
    try:
        if path.suffix != ".csv":
            return episode_files.count(path) > 0
        small = path.stat().st_size < 10**7
        columns = log_reader.parse(path.read_bytes(), ("steps", "episode"))[0] if small else {}
        return list(columns) == ["steps", "episode"]  # None of a log's own columns.
    except (OSError, ValueError):
        return False

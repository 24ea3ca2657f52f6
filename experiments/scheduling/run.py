"""One job while it trains: its agent, its backend, its log, and its checkpoints."""

import dataclasses
import functools
import importlib.metadata
import platform
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dm_env
import jax

from ...agents import AlgorithmAgent
from ...agents.parts import spaces
from ...agents.runtime import loading, named_arrays, saving, xla
from ...agents.runtime.agent import is_pure
from ...formats import (
    checkpoints,
    diagnostic_files,
    episode_files,
    log_rows,
    paths,
    records,
    revisions,
)
from ...formats.log_rows import Budget, Row
from ...formats.versions import DamagedError
from ...networks import OneHot, kernel
from ..backends.compiled_backend import Compiled
from ..backends.dm_env_backend import DmEnv
from . import early_stop
from .job import Job, Report
from .observing import Observer
from .recipes import RecipeTask

_PACKAGES = ("bsuite-zoo", "bsuite", "jax", "jaxlib", "dm-haiku", "optax", "rlax", "numpy")
_FURTHER_PACKAGES = {paths.GYM: "gymnasium", paths.GYMNAX: "gymnax"}


def build_agent(job: Job, real: dm_env.Environment | None) -> tuple[Any, str]:
    """Returns the job's agent before any training, and its backend."""
    obs_spec, action_spec = (
        (real.observation_spec(), real.action_spec()) if real is not None else job.task.specs()
    )
    seen = job.task.outline().compact().observation_spec() if job.compact else obs_spec
    agent, suited = job.factory.build(job.settings, seen, action_spec, job.task.seed_for("agent"))
    if job.kept:
        loading.with_stored_defaults(agent, job.kept, seen, action_spec)
    if isinstance(agent, AlgorithmAgent) and isinstance(agent.stepper.obs_spec, OneHot):
        agent.stepper.dense_spec = spaces.for_jax(obs_spec)
    return agent, suited if job.backend == "auto" else job.backend


class Run:
    """Iterating trains the agent, and yields a row for each episode, a few at a time.

    With `last_episode` it ends there, as a callback has asked.
    """

    def __init__(
        self, job: Job, checkpoint: bytes | None = None, last_episode: int | None = None
    ) -> None:
        self.job, self._last_episode = job, last_episode
        self._real: dm_env.Environment | None = None
        try:
            self._start()
            if checkpoint is not None:
                self.resume(checkpoint)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Closes the environment. If that fails, what the run has learned still counts."""
        environment, self._real = self._real, None
        try:
            if environment is not None:
                environment.close()
        except Exception as error:
            warnings.warn(f"{self.job.task.bsuite_id} failed to close: {error!r}", stacklevel=1)

    def _start(self) -> None:
        self.close()
        job, task = self.job, self.job.task
        self._real = None if job.backend == "compiled" else task.real()
        self.agent, backend = build_agent(job, self._real)
        self.job = job if job.backend == backend else dataclasses.replace(job, backend=backend)
        if backend == "compiled":
            self.backend: Any = Compiled(self.agent, task, job.budget, job.max_episode_steps)
        else:
            self.backend = DmEnv(self.agent, self._real, job.budget, job.max_episode_steps)
            if isinstance(self.agent, AlgorithmAgent) and not task.family:
                self.agent.stepper.attach(self._real)  # So that it refuses now, if it is going to.
        self.observer = Observer(self.job, self.agent)
        self.latest: Row | None = None
        self.stopped_early: str | None = None
        further = tuple(
            x for start, x in _FURTHER_PACKAGES.items() if task.bsuite_id.startswith(start)
        )
        self.notes: dict[str, Any] = {
            "device": jax.default_backend(),
            "kernel": kernel.in_use(),
            "matmul_precision": xla.matmul_precision(),
            "versions": _versions(further),
        }
        if (revision := revisions.current(job.factory.name, job.settings)) > 1:
            self.notes["revision"] = revision
        self._logged: list[Row] = []
        self._resumed_at = 0
        self._aim()

    def __iter__(self) -> Iterator[list[Row]]:
        chunks = iter(self.backend)
        while not self.stopped_early and (rows := next(chunks, None)) is not None:
            yield self.add(rows)

    def add(self, rows: list[Row], agent_is_current: bool = True) -> list[Row]:
        """Takes new rows. Returns them, less any that came after the run had reason to stop."""
        rows = self._log(rows)
        if self.observer.is_needed:
            self.observer.add(rows, agent_is_current)
        if self.observer.is_needed or self.is_over:
            self._aim()
        return rows

    def _aim(self) -> None:
        """Tells the backend where to stop next, and whether to record."""
        if self.is_over:
            self.backend.stop = Budget(self.latest["episode"] if self.latest else 0)
            return
        stop = self.observer.next_stop()
        self.backend.stop = stop._replace(
            episodes=min(stop.episodes, self._last_episode or stop.episodes)
        )
        self.backend.recorder = self.observer.recorder()

    def _log(self, rows: list[Row]) -> list[Row]:
        job = self.job
        for count, row in enumerate(rows, start=1):
            self.latest = row
            if job.budget.is_logged(row):
                self._logged.append(row)
                if job.stop_when_solved and not job.budget.is_spent(row):
                    self.stopped_early = early_stop.verdict(job.task.bsuite_id, row)
                if row["episode"] == self._last_episode:
                    self.stopped_early = records.BY_CALLBACK
                if self.stopped_early:
                    return rows[:count]
        return rows

    @property
    def is_over(self) -> bool:
        return bool(self.stopped_early or (self.latest and self.job.budget.is_spent(self.latest)))

    @property
    def _fits_checkpoint(self) -> bool:
        task = self.job.task
        return self.backend.resumable and not (
            isinstance(task, RecipeTask) and task.recipe.findings.carried
        )

    @property
    def can_pause(self) -> bool:
        """Whether there is more to do, and a checkpoint could hold the run until then.

        None holds recorded episodes, so a run does not pause once it records.
        """
        return self._fits_checkpoint and not (self.is_over or self.observer.is_recording)

    def report(self, status: str, error: str | None = None) -> Report:
        rows, observer = list(self._logged), self.observer
        if self.latest and rows[-1:] != [self.latest]:
            rows.append(self.latest)
        notes = self.notes | ({"stopped_early": self.stopped_early} if self.stopped_early else {})
        if ranges := getattr(getattr(self.agent, "algorithm", None), "pixel_ranges", None):
            notes["pixel_ranges"] = ranges
        if self.backend.stopped_within_episode:
            notes["unfinished_episode"] = True
        if isinstance(self.agent, AlgorithmAgent) and self.agent.stepper.algorithm.needs_simulator:
            notes["privileged"] = True
        tables = list(observer.diagnostics), list(observer.evaluations)
        for kind, table in zip(
            (diagnostic_files.DIAGNOSTICS, diagnostic_files.EVALUATIONS), tables, strict=True
        ):
            notes |= {kind.record_key: kind.format.version} if table else {}
        points = observer.take_points()
        return Report(
            status, error, [*map(log_rows.typed, rows)], notes, *tables, points, self._resumed_at
        )

    def conclude(self) -> Report:
        """Returns the report at the end of a leg."""
        if self.backend.failure and not self.stopped_early:
            return self.report("failed", str(self.backend.failure))
        if self.can_pause:
            return self.pause()
        report, job = self.report("finished"), self.job
        if job.record_episodes and (episodes := self.observer.episodes()):
            report.episodes = episode_files.encode(episodes, job.task.bsuite_id)
        if job.folder and job.keep != "none" and is_pure(self.agent):
            report.agent = saving.encode(self.agent.stepper, whole=job.keep == "all")
            if job.keep == "all" and self._fits_checkpoint and not self.stopped_early:
                notes = self.notes | {checkpoints.KEPT_AGENT: report.agent.about["sha256"]}
                report.checkpoint = self._checkpoint(report, notes, agent={})
        return report

    def pause(self) -> Report:
        """Returns a report with a checkpoint. Call it between two yields."""
        report = self.report("running")
        report.checkpoint = self._checkpoint(
            report, self.notes, named_arrays.of_agent(self.agent.stepper)
        )
        return report

    def _checkpoint(self, report: Report, notes: dict[str, Any], agent: dict[str, Any]) -> bytes:
        rest = self.backend.snapshot(), report.diagnostics, report.evaluations
        return checkpoints.encode(checkpoints.Checkpoint(report.rows, notes, agent, *rest))

    def resume(self, content: bytes) -> None:
        """Goes on from a checkpoint. Without a sound one, the same log is made from the start."""
        try:
            rows, notes, agent, environment, *tables = checkpoints.decode(content)
        except DamagedError as error:
            self._warn(f"is damaged ({error}). That run starts over")
            return
        self.observer.resume(rows, *tables)
        if rows and self.observer.is_recording:
            self._start_over("is past the first episode to record")
            return
        try:
            loading.fill(self.agent, agent)
            self.backend.restore(environment, rows[-1] if rows else None)
        except (ValueError, KeyError) as error:
            self._start_over(f"is of a run that was built differently ({error})")
            return
        self.notes.pop("revision", None)  # A run keeps the one with which it began.
        notes = {"kernel": kernel.NONE, "matmul_precision": "highest"} | notes  # If it is older.
        if earlier := {key: notes[key] for key in self.notes if notes[key] != self.notes[key]}:
            self._warn("is from another device or kernel, or other versions. The record names both")
            notes = {"resumed_from": earlier} | notes
        self.notes |= {key: value for key, value in notes.items() if key not in self.notes}
        self._name_gaps(rows, *tables)
        self._log(rows)
        self._resumed_at = rows[-1]["episode"] if rows else 0
        self._aim()

    def _name_gaps(
        self, rows: list[Row], diagnostics: Sequence[Row], evaluations: Sequence[Row]
    ) -> None:
        """Warns of flags that were added or dropped since the checkpoint."""
        job, last = self.job, rows[-1] if rows else log_rows.START
        due = last[job.budget.unit] >= job.evaluate_every
        for name, table, wanted, expected in [
            ("diagnostics", diagnostics, job.diagnostics, bool(rows)),
            ("evaluations", evaluations, job.evaluate_every, due),
        ]:
            if wanted and expected and not table:
                self._warn(f"has no {name}, so they are missing up to episode {last['episode']:,}")
            elif table and not wanted:
                end = table[-1]["episode"]
                self._warn(f"has {name}. Without that flag, they are missing after episode {end:,}")

    def _start_over(self, problem: str) -> None:
        self._warn(f"{problem}. That run starts over")
        self._start()

    def _warn(self, problem: str) -> None:
        warnings.warn(f"The checkpoint of {self.job} {problem}.", stacklevel=2)


@functools.cache
def _versions(further: tuple[str, ...]) -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES + further}
    return {"python": platform.python_version(), **packages}

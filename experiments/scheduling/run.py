"""A job in progress in this process: its agent, its environment and its log so far."""

import dataclasses
import functools
import importlib.metadata
import platform
import warnings
from collections.abc import Iterator
from typing import Any

import dm_env
import jax

from ...agents import AlgorithmAgent
from ...agents.runtime import named_arrays
from ...formats import checkpoints, diagnostic_files, episode_files, log_rows
from ...formats.versions import DamagedError
from ..backends import recording
from ..backends.compiled_backend import Compiled
from ..backends.dm_env_backend import DmEnv
from . import early_stop
from .gym_tasks import GymTask
from .job import Job, Report

_PACKAGES = ("bsuite-zoo", "bsuite", "jax", "jaxlib", "dm-haiku", "optax", "rlax", "numpy")


class Run:
    """Iterating trains the agent, and yields a row for each episode, a few at a time."""

    def __init__(self, job: Job, checkpoint: bytes | None = None) -> None:
        self.job = job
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
        twin = task.twin().compact() if job.compact else None
        self._real = None if twin else task.real()
        environment: Any = twin or self._real
        specs = environment.observation_spec(), environment.action_spec()
        agent, suited = job.factory.build(job.settings, *specs, task.seed_for("agent"))
        self.agent: Any = agent
        if job.backend == "auto":
            self.job = dataclasses.replace(job, backend=suited)
        self.backend: Any = (
            Compiled(agent, task, job.num_episodes, twin)
            if self.job.backend == "compiled"
            else DmEnv(agent, environment, job.num_episodes, job.max_episode_steps)
        )
        self._fits_checkpoint = not (isinstance(task, GymTask) and task.recipe.findings.carried)
        if isinstance(agent, AlgorithmAgent) and job.task.is_gym:
            agent.stepper.attach(environment)  # So that it refuses now, if it is going to.
        self._recorder = recording.Recorder()
        self._recorded_after = job.num_episodes - job.record_episodes
        self.backend.record(self._recorder, self._recorded_after)
        if job.diagnostics and not isinstance(agent, AlgorithmAgent):
            raise ValueError(
                f"{job.factory.name} has no diagnostics, as it is not built on a base.Algorithm. "
                "Drop --diagnostics."
            )
        if job.diagnostics and isinstance(self.backend, Compiled):
            self.backend.stops_at_log_points = True
        self.latest: log_rows.Row | None = None
        self.stopped_early: str | None = None
        self.notes: dict[str, Any] = {
            "device": jax.default_backend(),
            "versions": _versions(task.is_gym),
        }
        self._logged: list[log_rows.Row] = []
        self._diagnostics: list[log_rows.Row] = []

    def __iter__(self) -> Iterator[list[log_rows.Row]]:
        chunks = iter(self.backend)
        while not self.stopped_early and (rows := next(chunks, None)) is not None:
            rows = self.add(rows)
            if self.job.diagnostics and rows and rows[-1:] == self._logged[-1:]:
                when = {name: rows[-1][name] for name in ("steps", "episode")}
                self._diagnostics.append(when | self.agent.stepper.diagnose() | when)
            yield rows

    def add(self, rows: list[log_rows.Row]) -> list[log_rows.Row]:
        """Logs new rows. Returns them, less any that came after the run had reason to stop."""
        job = self.job
        for count, row in enumerate(rows, start=1):
            self.latest = row
            if log_rows.is_logged(row["episode"], job.num_episodes):
                self._logged.append(row)
                if job.stop_when_solved and row["episode"] < job.num_episodes:
                    self.stopped_early = early_stop.verdict(job.task.bsuite_id, row)
                    if self.stopped_early:
                        return rows[:count]
        return rows

    @property
    def can_pause(self) -> bool:
        """Whether there is more to do, and a checkpoint could hold the run until then.

        None holds recorded episodes, so a run does not pause once it records.
        """
        episode = self.latest["episode"] if self.latest else 0
        resumable = self.backend.resumable and self._fits_checkpoint
        return resumable and episode < self._recorded_after and not self.stopped_early

    def report(self, status: str, error: str | None = None) -> Report:
        rows = list(self._logged)
        if self.latest and rows[-1:] != [self.latest]:
            rows.append(self.latest)
        notes = self.notes | ({"stopped_early": self.stopped_early} if self.stopped_early else {})
        if isinstance(self.agent, AlgorithmAgent) and self.agent.stepper.algorithm.needs_simulator:
            notes["privileged"] = True
        if self._diagnostics:
            notes[diagnostic_files.RECORD_KEY] = diagnostic_files.FORMAT.version
        report = Report(status, error, [*map(log_rows.typed, rows)], notes, list(self._diagnostics))
        if status == "finished" and self._recorder.episodes:
            report.episodes = episode_files.encode(self._recorder.episodes, self.job.task.bsuite_id)
        return report

    def conclude(self) -> Report:
        """Returns the report at the end of a leg."""
        if self.backend.diverged and not self.stopped_early:
            return self.report("failed", str(self.agent.stepper.divergence()))
        return self.pause() if self.can_pause else self.report("finished")

    def pause(self) -> Report:
        """Returns a report with a checkpoint. Call it between two yields."""
        report = self.report("running")
        state = named_arrays.of_agent(self.agent.stepper), self.backend.snapshot()
        checkpoint = checkpoints.Checkpoint(report.rows, self.notes, *state, report.diagnostics)
        report.checkpoint = checkpoints.encode(checkpoint)
        return report

    def resume(self, content: bytes) -> None:
        """Goes on from a checkpoint. Without a sound one, the same log is made from the start."""
        try:
            rows, notes, agent, environment, diagnostics = checkpoints.decode(content)
        except DamagedError as error:
            self._warn(f"is damaged ({error}). That run starts over")
            return
        if self.job.record_episodes and rows and rows[-1]["episode"] >= self._recorded_after:
            self._warn("is past the first episode to record. That run starts over")
            return
        try:
            named_arrays.into_agent(self.agent.stepper, agent)
            self.backend.restore(environment, rows[-1] if rows else None)
        except (ValueError, KeyError) as error:
            self._warn(f"is of a run that was built differently ({error}). That run starts over")
            self._start()
            return
        if earlier := {key: notes[key] for key in self.notes if notes[key] != self.notes[key]}:
            self._warn("was made on another device or with other versions. The record names both")
            notes = {"resumed_from": earlier} | notes
        self.notes |= {key: value for key, value in notes.items() if key not in self.notes}
        logged = [row for row in rows if log_rows.is_logged(row["episode"], self.job.num_episodes)]
        if self.job.diagnostics and logged and not diagnostics:
            self._warn(
                f"has no diagnostics, so they are missing up to episode {rows[-1]['episode']:,}"
            )
        elif diagnostics and not self.job.diagnostics:
            last = diagnostics[-1]["episode"]
            self._warn(
                f"has diagnostics. Without that flag, they are missing after episode {last:,}"
            )
        self._diagnostics = list(diagnostics)
        self.add(rows)

    def _warn(self, problem: str) -> None:
        warnings.warn(f"The checkpoint of {self.job} {problem}.", stacklevel=2)


@functools.cache
def _versions(gym: bool) -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES + ("gymnasium",) * gym}
    return {"python": platform.python_version(), **packages}

"""One job while it trains: its agent, its backend, its log, its checkpoints and what it notes."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dm_env
import jax
from bsuite import sweep

from ...agents import AlgorithmAgent
from ...agents.parts import spaces
from ...agents.runtime import loading, saving, xla
from ...agents.runtime.agent import is_pure
from ...analysis import suite
from ...environments.wrappers import Statistics
from ...formats import checkpoints, episode_files, log_rows, paths, records
from ...formats.log_reader import DIAGNOSTICS, EVALUATIONS
from ...formats.log_rows import START, Budget, Row
from ...formats.versions import DamagedError
from ...networks import OneHot, kernel
from ...user_code import generators
from ..backends import in_place, values
from ..backends.compiled_backend import Compiled
from ..backends.dm_env_backend import DmEnv
from ..backends.side_by_side import SideBySide
from .job import Job, Report
from .observer import Observer

_PACKAGES = ("bsuite-zoo", "bsuite", "jax", "jaxlib", "dm-haiku", "optax", "rlax", "numpy")
_RUNAWAY = "runaway_values"  # The record's key for the name of values that grew too large.
_FURTHER_PACKAGES = {paths.GYM: "gymnasium", paths.GYMNAX: "gymnax"}


def build_agent(job: Job, real: dm_env.Environment | None) -> tuple[Any, str, dict[str, Any]]:
    """Returns the job's untrained agent, its backend, and what it took from one that was kept."""
    environment = job.task.outline() if real is None else real
    obs_spec, action_spec = environment.observation_spec(), environment.action_spec()
    seen = job.task.outline().compact().observation_spec() if job.compact else obs_spec
    as_seeded = generators.global_state()
    agent, compiled = job.factory.build(job.settings, seen, action_spec, job.task.seed_for("agent"))
    if is_pure(agent) and not job.task.has_twin:  # So that every agent meets the same environment.
        generators.set_global_state(as_seeded)
    taken = loading.with_stored_defaults(agent, job.kept, seen, action_spec) if job.kept else {}
    if isinstance(agent, AlgorithmAgent) and isinstance(agent.stepper.obs_spec, OneHot):
        agent.stepper.dense_spec = spaces.for_jax(obs_spec)
    in_place.set_num_envs(agent, job.num_envs)
    suited = "compiled" if compiled else "dm_env"
    return agent, suited if job.backend == "auto" else job.backend, taken


class Run:
    """Iterating trains the agent, and yields a row for each episode, a few at a time.

    One that `halts` yields at each row of the log, with the agent as it is there.
    """

    def __init__(
        self, job: Job, checkpoint: bytes | None = None, halts: bool = False, verbose: bool = False
    ) -> None:
        self.job, self._halts, self._verbose = job, halts, verbose
        self._reals: list[dm_env.Environment] = []
        try:
            self._start()
            if checkpoint is not None:
                self.resume(checkpoint)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Closes the environments. If that fails, what the run has learned still counts."""
        while self._reals:
            try:
                self._reals.pop().close()
            except Exception as error:
                warnings.warn(f"{self.job.task.bsuite_id} failed to close: {error!r}", stacklevel=1)

    @property
    def _real(self) -> Any:
        """The first of them, if it is not compiled."""
        return self._reals[0] if self._reals else None

    def _start(self) -> None:
        self.close()
        job, task = self.job, self.job.task
        if job.backend != "compiled":
            self._reals.append(task.real())
        self.agent, backend, self.taken = build_agent(job, self._real)
        num_envs = self.agent.num_envs if is_pure(self.agent) else 1
        if (backend, num_envs) != (job.backend, job.num_envs):
            self.job = dataclasses.replace(job, backend=backend, num_envs=num_envs)
        if backend == "compiled":
            self.backend: Any = Compiled(self.agent, task, job.budget, job.max_episode_steps)
        elif num_envs > 1:
            self._reals.extend(task.further_copies(num_envs))
            self.backend = SideBySide(
                self.agent, self._reals, job.budget, job.max_episode_steps, replayable=True
            )
        else:
            self.backend = DmEnv(
                self.agent, self._real, job.budget, job.max_episode_steps, replayable=True
            )
            if isinstance(self.agent, AlgorithmAgent) and not task.family:
                self.agent.stepper.attach(self._real)  # So that it refuses now, if it is going to.
        # No method, as in a cycle the run's arrays would wait for the garbage collector.
        self._statistics = functools.partial(_statistics_of, task.outside and self._real)
        self.observer = Observer(self.job, self.agent, self._statistics, self._halts)
        self.new_rows: list[Row] = []  # Since the latest report.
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
        self._revision = job.config.revision
        self._logged: list[Row] = []
        self._resumed_at: Row | None = None
        self._aim()

    def __iter__(self) -> Iterator[list[Row]]:
        chunks = iter(self.backend)
        while not self.stopped_early and (rows := next(chunks, None)) is not None:
            yield self.add(rows)

    def add(self, rows: list[Row], agent_is_current: bool = True) -> list[Row]:
        """Takes new rows. Returns them, less any that came after the run had reason to stop."""
        count, rows = len(self._logged), self._log(rows)
        self.new_rows += map(log_rows.typed, rows) if self._verbose else self._logged[count:]
        if self.observer.is_needed:
            self.observer.add(rows, agent_is_current)
        if self.observer.is_needed or self.is_over:
            self._aim()
        return rows

    def stop(self) -> None:
        """Ends it at the row where it has halted."""
        self.stopped_early = records.BY_CALLBACK
        self._aim()

    def _aim(self) -> None:
        """Tells the backend where to stop next, and whether to record."""
        if self.is_over:
            self.backend.stop = Budget(self.latest["episode"] if self.latest else 0)
            return
        self.backend.stop = self.observer.next_stop()
        self.backend.recorder = self.observer.recorder()

    def _log(self, rows: list[Row]) -> list[Row]:
        job = self.job
        for count, row in enumerate(rows, start=1):
            self.latest = row
            if job.budget.is_logged(row):
                self._logged.append(log_rows.typed(row))
                if job.stop_when_solved and not job.budget.is_spent(row):
                    self.stopped_early = verdict(job.task.bsuite_id, row)
                if self.stopped_early:
                    return rows[:count]
        return rows

    @property
    def is_over(self) -> bool:
        spent = self.latest and self.job.budget.is_spent(self.latest)
        return bool(self.stopped_early or spent or self.backend.failure)

    @property
    def can_pause(self) -> bool:
        """Whether there is more to do, and a checkpoint could hold the run until then.

        None holds recorded episodes, so a run has no further ones once it records.
        """
        return self.backend.resumable and not (self.is_over or self.observer.is_recording)

    def report(self, status: str, error: str | None = None) -> Report:
        rows, observer, job = list(self._logged), self.observer, self.job
        if self.latest and not (rows and rows[-1]["episode"] == self.latest["episode"]):
            rows.append(log_rows.typed(self.latest))
        is_ours, outside = isinstance(self.agent, AlgorithmAgent), job.task.outside
        found = {
            "environment": job.task.name,
            "agent_file": job.factory.place != job.factory.name and job.factory.place,
            "stopped_early": self.stopped_early,
            "pixel_ranges": getattr(getattr(self.agent, "algorithm", None), "pixel_ranges", None),
            "unfinished_episode": self.backend.stopped_within_episode,
            "privileged": is_ours and self.agent.stepper.algorithm.needs_simulator,
            "ignores_seed": outside and not outside.is_seeded,
            DIAGNOSTICS.record_key: observer.diagnostics and DIAGNOSTICS.format.version,
            EVALUATIONS.record_key: observer.evaluations and EVALUATIONS.format.version,
        }
        notes = {"revision": self._revision} | self.notes | {k: x for k, x in found.items() if x}
        tables = list(observer.diagnostics), list(observer.evaluations)
        new_rows, self.new_rows = self.new_rows, []
        return Report(
            status, error, rows, notes, *tables, new_rows, observer.take_points(), self._resumed_at
        )

    def progress(self, is_due: bool) -> Report:
        """Returns a report between two yields. One that `is_due` is stored, with any checkpoint."""
        self._look_at_values()
        if is_due:
            self.observer.add_losses()
        report = self.pause() if is_due and self.can_pause else self.report("running")
        report.is_due = is_due
        return report

    def conclude(self) -> Report:
        if self.backend.failure and not self.stopped_early:
            return self.report("failed", str(self.backend.failure))
        self._look_at_values()
        self.observer.add_losses()
        report, asked = self.report("finished"), self.job.outputs
        if asked.record_episodes and (episodes := self.observer.episodes()):
            report.episodes = episode_files.encode(episodes, self.job.task.bsuite_id)
        if self.job.folder and asked.keep != "none" and is_pure(self.agent):
            report.agent = saving.encode(
                self.agent.stepper, asked.keep == "all", self._statistics()
            )
            if asked.keep == "all" and self.backend.resumable and not self.stopped_early:
                notes = self.notes | {checkpoints.KEPT_AGENT: report.agent.about["sha256"]}
                report.checkpoint = self._checkpoint(report, notes, agent={})
        return report

    def _look_at_values(self) -> None:
        if _RUNAWAY not in self.notes and (found := values.runaway(self.agent, self.backend)):
            self.notes[_RUNAWAY] = found.name
            warnings.warn(found.warning(self.job), stacklevel=1)

    def importable(self) -> contextlib.AbstractContextManager[None]:
        """An environment in Python has a copy of its modules that no other run has."""
        modules = self.job.task.outside and getattr(self._real, "zoo_modules", None)
        return modules.importable() if modules else contextlib.nullcontext()

    def pause(self) -> Report:
        """Returns a report with a checkpoint. Call it between two yields."""
        report = self.report("running")
        report.checkpoint = self._checkpoint(
            report, self.notes, saving.arrays_of(self.agent.stepper)
        )
        return report

    def _checkpoint(self, report: Report, notes: dict[str, Any], agent: dict[str, Any]) -> bytes:
        notes = {"revision": self._revision} | notes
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
        self._revision = notes.pop("revision")  # A run keeps the one with which it began.
        if earlier := {key: notes[key] for key in self.notes if notes[key] != self.notes[key]}:
            self._warn("is from another device or kernel, or other versions. The record names both")
            notes = {"resumed_from": earlier} | notes
        self.notes |= {key: value for key, value in notes.items() if key not in self.notes}
        self._name_gaps(rows, *tables)
        self._log(rows)
        self._resumed_at = rows[-1] if rows else None
        self._aim()

    def _name_gaps(
        self, rows: list[Row], diagnostics: Sequence[Row], evaluations: Sequence[Row]
    ) -> None:
        """Warns of flags that were added or dropped since the checkpoint."""
        asked, last = self.job.outputs, rows[-1] if rows else START
        due = last[self.job.budget.unit] >= asked.evaluate_every
        for name, table, wanted, expected in [
            ("diagnostics", diagnostics, asked.diagnostics, bool(rows)),
            ("evaluations", evaluations, asked.evaluate_every, due),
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


def verdict(bsuite_id: str, logged: Row) -> str | None:
    """Returns "solved" or "too late" if this row of the log settles the score of deep_sea."""
    if bsuite_id not in sweep.SETTINGS:
        return None
    if not isinstance(rule := suite.of(bsuite_id).rule, suite.BeatsDithering):
        return None
    if logged["episode"] >= rule.deadline(sweep.SETTINGS[bsuite_id]["size"]):
        return "too late"
    return "solved" if rule.solves(logged) else None


def _statistics_of(environment: Any) -> Statistics:
    wrappers = getattr(environment, "zoo_wrappers", None)
    return wrappers.statistics() if wrappers else {}


@functools.cache
def _versions(further: tuple[str, ...]) -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES + further}
    return {"python": platform.python_version(), **packages}

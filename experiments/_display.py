"""Shows a sweep: a bar on a terminal, plain lines elsewhere, and a closing summary."""

import collections
import datetime
import importlib.util
import os
import sys
import time
from collections.abc import Mapping
from typing import Self

from rich import progress
from rich.console import Console

from . import _estimates, _log
from ._job import Job, Report
from ._results import Result

_SECONDS_BETWEEN_LINES = 60


class Display:
    """The ETA weighs each run by its estimated cost, and counts only work done since the start."""

    def __init__(self, results: Mapping[Job, Result], *, show: bool, print_log: bool) -> None:
        self._results, self._show, self._print_log = results, show, print_log
        self._left = {job: self._cost_left(job) for job in results}
        self._total = self._remaining = sum(self._left.values())
        self._over = sum(result.status != "pending" for result in results.values())
        self._awaited: Job | None = None
        self._printed: dict[Job, int] = {}
        self._started = self._shown_at = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task(self._headline(), total=self._total)
        self._live = show and _can_redraw(self._bar.console)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        elif self._remaining:
            self._say(f"Running {len(self._results) - self._over:,} of {len(self._results):,} runs")
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def update(self, job: Job, report: Report) -> None:
        result, left = self._results[job], self._cost_left(job)
        self._remaining += left - self._left[job]
        self._left[job] = left
        self._over += result.status != "pending"
        self._bar.update(
            self._task, completed=self._total - self._remaining, description=self._headline()
        )
        if self._print_log and result.status != "skipped":
            self._print_rows(job, report.rows)
        if result.status == "failed":
            self._say(f"Failed: {job}: {result.error}")
        elif result.status == "done" and not self._live:
            times = f"{result.seconds:.1f} s ({result.cpu_seconds:.1f} s of CPU)"
            self._say(f"{self._headline()}. Done: {job}, in {times}")
        elif not self._live and time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            self._say(self._headline())

    def wait_for(self, job: Job) -> None:
        if job is not self._awaited:
            self._say(f"Waiting for another command, which is running {job}")
        self._awaited = job

    def summary(self) -> str:
        counts = collections.Counter(result.status for result in self._results.values())
        tally = ", ".join(f"{counts[name]:,} {name}" for name in ("done", "skipped", "failed"))
        lines = [f"{tally}, in {_duration(time.monotonic() - self._started)}."]
        lines += [f"Failed: {job}: {r.error}" for job, r in self._results.items() if r.error]
        if counts["pending"]:
            lines.append(f"{counts['pending']:,} not finished. Run the same again to resume.")
        if folders := {job.folder for job in self._results if job.folder}:
            lines.append(f"Logs: {os.path.commonpath(list(folders)) or '.'}")
        return "\n".join(lines)

    def _cost_left(self, job: Job) -> float:
        return self._results[job].share_left(job) * _estimates.cost(job)

    def _headline(self) -> str:
        gained, eta = self._total - self._remaining, "unknown"
        if gained > 0:
            eta = _duration((time.monotonic() - self._started) * max(self._remaining, 0) / gained)
        return f"{self._over:,}/{len(self._results):,} runs, ETA {eta}"

    def _print_rows(self, job: Job, rows: list[_log.Row]) -> None:
        for row in rows:
            episode = row["episode"]
            if episode > self._printed.get(job, 0) and _log.is_logged(episode, job.num_episodes):
                print(f"{job} | {_log.describe(row)}", flush=True)
                self._printed[job] = episode

    def _say(self, line: str) -> None:
        if self._show:
            print(line, file=sys.stderr, flush=True)
        self._shown_at = time.monotonic()


def listing(results: Mapping[Job, Result]) -> str:
    """Returns what a dry run prints."""
    lines = []
    for job, result in results.items():
        episode = result.latest.get("episode")
        state = f"started, at episode {episode:,}" if episode else "to do"
        work = f"{state}, about {result.steps_left(job):,} steps"
        lines.append(f"{job}: {'done' if result.status == 'skipped' else work}")
    done = sum(result.status == "skipped" for result in results.values())
    steps = sum(result.steps_left(job) for job, result in results.items())
    totals = f"{len(results):,} runs: {done:,} done, {len(results) - done:,} to do"
    return "\n".join([*lines, f"{totals}, about {steps:,} steps."])


def _can_redraw(console: Console) -> bool:
    if console.is_jupyter:
        return importlib.util.find_spec("ipywidgets") is not None
    return sys.stderr.isatty() and console.is_interactive


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))

"""Shows a plan as it runs: a bar or plain lines, curves for TensorBoard, and a closing summary."""

import collections
import datetime
import importlib.util
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from rich import progress
from rich.console import Console

from ...formats import files, log_rows
from ...formats.log_rows import START, Row
from . import resources
from .job import Job, Report, Result

_SECONDS_BETWEEN_LINES = 30


class Display:
    """The ETA weighs each run by its estimated cost, and counts only work done since the start.

    `print_rows` is "all", "logged" or "none". A plan that is run `alone` is shown by episodes.
    """

    def __init__(
        self,
        results: Mapping[Job, Result],
        *,
        show: bool,
        print_rows: str,
        alone: bool,
        bar: bool = False,
    ) -> None:
        self._results, self._show, self._print_rows, self._alone = results, show, print_rows, alone
        self._left = {job: self._cost_left(job) for job in results}
        self._total = self._remaining = sum(self._left.values())
        self._over = sum(result.status != "pending" for result in results.values())
        self._awaited: Job | None = None
        self._boards: dict[Job, Any] = {}
        self._title, self._shown = "", START  # Of a run alone, and its row in the latest line.
        self._started = self._shown_at = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task(self._headline(), total=self._total)
        self._live = (show or bar) and _can_redraw(self._bar.console)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        elif self._remaining and not self._alone:
            self.say(f"Running {len(self._results) - self._over:,} of {len(self._results):,} runs")
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def update(self, job: Job, report: Report) -> None:
        """Shows the job's result as it now stands, and what is new in the report."""
        result, left = self._results[job], self._cost_left(job)
        if self._alone and not self._title and result.status != "skipped":
            self._begin(job, report.resumed_at or START)
        self._remaining += left - self._left[job]
        self._left[job] = left
        self._over += result.status != "pending"
        if self._live:
            done = self._total - self._remaining
            self._bar.update(self._task, completed=done, description=self._headline())
        for row in report.new_rows if self._print_rows != "none" else ():
            print(f"{job} | " * (not self._alone) + log_rows.describe(row), flush=True)

        if self._alone:
            print(report.traceback, end="", file=sys.stderr)
            self._say_episode_if_due(job, result.latest)
        elif result.status == "failed":
            self.say(f"Failed: {job}: {result.error}")
        elif result.status == "done" and not self._live:
            times = f"{result.seconds:.1f} s ({result.cpu_seconds:.1f} s of CPU)"
            self.say(f"{self._headline()}. Done: {job}, in {times}")
        elif not self._live and time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            self.say(self._headline())

    def add_to_board(self, job: Job, folder: Path, points: Sequence[Row]) -> None:
        """TensorBoard follows a file as it grows, so these alone are not replaced in one go."""
        if job not in self._boards:
            files.make_folder(folder)
            # TensorBoard then drops what a stopped command wrote past its last checkpoint.
            first = min(point["steps"] for point in points)
            suffix = f".{len(list(folder.iterdir()))}"  # Its name has only the second.
            self._boards[job] = import_writer()(
                str(folder), purge_step=first, filename_suffix=suffix
            )
        for point in points:
            for tag in sorted(point.keys() - {"steps"}):
                self._boards[job].add_scalar(tag, point[tag], point["steps"])
        self._boards[job].flush()

    def close_board(self, job: Job) -> None:
        if writer := self._boards.pop(job, None):
            writer.close()

    def wait_for(self, job: Job) -> None:
        if job is not self._awaited:
            self.say(f"Waiting for another command, which is running {job}")
        self._awaited = job

    def summary(self) -> list[str]:
        if self._alone:
            ((job, result),) = self._results.items()
            return _summary_of_run(job, result, self._title)
        counts = collections.Counter(result.status for result in self._results.values())
        tally = ", ".join(f"{counts[name]:,} {name}" for name in ("done", "skipped", "failed"))
        lines = [f"{tally}, in {_duration(time.monotonic() - self._started)}."]
        lines += [f"Failed: {job}: {r.error}" for job, r in self._results.items() if r.error]
        if counts["pending"]:
            lines.append(f"{counts['pending']:,} not finished. Run the same again to resume.")
        if folders := {job.folder for job in self._results if job.folder}:
            lines.append(f"Logs: {os.path.commonpath(list(folders)) or '.'}")
        return lines

    def _begin(self, job: Job, row: Row) -> None:
        name = job.label if job.task.perturbation.changes() else job.factory.name
        self._title = f"{name} on {job.task.bsuite_id} ({job.backend}, seed {job.task.seed})"
        self._title += f", resumed at episode {row['episode']:,}" if row["episode"] else ""
        cost = (1 - job.budget.share_spent(row)) * resources.cost(job)
        self._total = self._remaining = self._left[job] = (
            cost  # The log may be past its checkpoint.
        )
        self._shown = row
        self._bar.update(self._task, total=cost)
        self.say(f"Running {self._title}")

    def _say_episode_if_due(self, job: Job, row: Row) -> None:
        """Prints at each tenth of the run, and more often if that would be a long silence."""
        episode, before = row.get("episode", 0), self._shown["episode"]
        unit, length = job.budget.unit, job.budget.length
        new_tenth = 10 * row.get(unit, 0) // length > 10 * self._shown[unit] // length
        silent = time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES
        if episode > before and not self._live and (new_tenth or silent):
            self.say(
                f"{self._headline()}, recent return {log_rows.mean_return(self._shown, row):.4g}"
            )
            self._shown = row

    def _cost_left(self, job: Job) -> float:
        return self._results[job].share_left(job) * resources.cost(job)

    def _headline(self) -> str:
        gained, eta = self._total - self._remaining, "unknown"
        if gained > 0:
            eta = _duration((time.monotonic() - self._started) * max(self._remaining, 0) / gained)
        if not self._alone:
            return f"{self._over:,}/{len(self._results):,} runs, ETA {eta}"
        ((job, result),) = self._results.items()
        unit, length = job.budget.unit, job.budget.length
        return f"{unit} {result.latest.get(unit, 0):,}/{length:,}, ETA {eta}"

    def say(self, line: str) -> None:
        if self._show:
            print(line, file=sys.stderr, flush=True)
        self._shown_at = time.monotonic()


def _summary_of_run(job: Job, result: Result, title: str) -> list[str]:
    if result.status == "skipped":
        return [f"Skipped: {job}, is finished already. Pass --overwrite to redo it."]
    if result.status != "done":
        return []
    row, episodes = result.latest, result.latest["episode"]
    earlier = result.before_last_tenth or START
    lines = [
        f"{title}: {episodes:,} episodes, {row['steps']:,} steps in {result.seconds:.1f} s, "
        "compilation included",
        f"Mean return: {row['total_return'] / episodes:.4g} overall, "
        f"{log_rows.mean_return(earlier, row):.4g} in the last {episodes - earlier['episode']:,}",
    ]
    means = {"total_regret": "Mean regret", "total_bad_episodes": "Share of bad episodes"}
    lines += [f"{means[name]}: {row[name] / episodes:.4g}" for name in means if name in row]
    lines += [f"{name}: {count:,.0f}" for name, count in row.items() if name.startswith("steps_")]
    if result.greedy_return is not None:
        lines.append(f"Greedy return: {result.greedy_return:.4g} at the latest evaluation")
    if result.stopped_early:
        lines.append(f"Stopped early, as the score is decided: {result.stopped_early}.")
    return lines


def import_writer() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise ValueError(
            "This needs tensorboardX: pip install 'bsuite-zoo[tensorboard]'."
        ) from error
    return tensorboardX.SummaryWriter


def listing(results: Mapping[Job, Result], placement: resources.Placement) -> str:
    """Returns what a dry run prints."""
    lines = []
    for job, result in results.items():
        episode = result.latest.get("episode")
        state = f"started, at episode {episode:,}" if episode else "to do"
        work = f"{state}, about {_steps_left(job, result):,} steps"
        lines.append(f"{job}: {'done' if result.status == 'skipped' else work}")
    done = sum(result.status == "skipped" for result in results.values())
    steps = sum(_steps_left(job, result) for job, result in results.items())
    totals = f"{len(results):,} runs: {done:,} done, {len(results) - done:,} to do"
    return "\n".join([*lines, *_batches(placement), f"{totals}, about {steps:,} steps."])


def _steps_left(job: Job, result: Result) -> int:
    return round(result.share_left(job) * resources.steps(job))


def _batches(placement: resources.Placement) -> list[str]:
    device = f"the {resources.accelerator()}" if placement.here else ""
    batches = [(device, batch) for batch in placement.here]
    batches += [("a worker", batch) for batch in placement.on_workers if batch[1:]]
    lines = []
    for number, (place, batch) in enumerate(batches, start=1):
        agents = ", ".join(dict.fromkeys(job.factory.name for job in batch))
        tasks = ", ".join(dict.fromkeys(re.sub(r"/\d+$", "", job.task.bsuite_id) for job in batch))
        lines.append(f"Batch {number}, on {place}: {len(batch):,} runs of {agents} on {tasks}")
    if batches and (single := sum(len(batch) == 1 for batch in placement.on_workers)):
        lines.append(f"One by one, on CPU workers at the same time: {single:,} runs")
    return lines


def _can_redraw(console: Console) -> bool:
    if console.is_jupyter:
        return importlib.util.find_spec("ipywidgets") is not None
    return sys.stderr.isatty() and console.is_interactive


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))

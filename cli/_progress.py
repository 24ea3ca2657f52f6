"""Shows a run as it goes: a bar on a terminal, plain lines elsewhere, and a closing summary."""

import sys
import time
from collections.abc import Sequence
from typing import Self

from rich import progress
from rich.console import Console

from ..experiments import _log
from ..experiments._job import Job

_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(
        self, job: Job, resumed: _log.Row | None, *, verbose: bool, print_log: bool
    ) -> None:
        title = f"{job.agent} on {job.task.bsuite_id} ({job.backend}, seed {job.task.seed})"
        if resumed:
            title += f", resumed at episode {resumed['episode']:,}"
        self._title, self._total = title, job.num_episodes
        self._verbose, self._print_log = verbose, print_log
        self._latest: _log.Row = resumed or {"episode": 0, "steps": 0, "total_return": 0.0}
        self._shown = self._before_tail = self._latest
        self._started = self._shown_at = time.perf_counter()
        self._bar = progress.Progress(
            progress.TextColumn(title, markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task(title, total=self._total, completed=self._latest["episode"])
        self._plain = not (sys.stderr.isatty() and self._bar.console.is_interactive)

    def __enter__(self) -> Self:
        if self._plain:
            print(f"Running {self._title}", file=sys.stderr, flush=True)
        else:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._plain:
            self._bar.stop()

    def add(self, rows: Sequence[_log.Row]) -> None:
        for row in rows:
            episode, self._latest = row["episode"], row
            if self._verbose or (self._print_log and _log.is_logged(episode, self._total)):
                print(_log.describe(row), flush=True)
            if episode == self._total * 9 // 10:
                self._before_tail = row
        if not self._plain:
            self._bar.update(self._task, completed=self._latest["episode"])
        elif rows:
            self._print_line_if_due()

    def summary(self) -> str:
        row, seconds = self._latest, time.perf_counter() - self._started
        episodes, tail = row["episode"], row["episode"] - self._before_tail["episode"]
        lines = [
            f"{self._title}: {episodes:,} episodes, {row['steps']:,} steps in {seconds:.1f} s, "
            "compilation included",
            f"Mean return: {row['total_return'] / episodes:.4g} overall",
        ]
        if tail:
            lines[-1] += f", {self._mean_return_since(self._before_tail):.4g} in the last {tail:,}"
        if "total_regret" in row:
            lines.append(f"Mean regret: {row['total_regret'] / episodes:.4g}")
        if "total_bad_episodes" in row:
            lines.append(f"Share of bad episodes: {row['total_bad_episodes'] / episodes:.4g}")
        lines += [
            f"{name}: {count:,.0f}" for name, count in row.items() if name.startswith("steps_")
        ]
        return "\n".join(lines)

    def _print_line_if_due(self) -> None:
        """Prints at each tenth of the run, and more often if that would be a long silence."""
        episode, now = self._latest["episode"], time.perf_counter()
        new_tenth = 10 * episode // self._total > 10 * self._shown["episode"] // self._total
        if new_tenth or now - self._shown_at > _SECONDS_BETWEEN_LINES:
            print(
                f"episode {episode:,}/{self._total:,}, recent return "
                f"{self._mean_return_since(self._shown):.4g}, {now - self._started:.0f} s",
                file=sys.stderr,
                flush=True,
            )
            self._shown, self._shown_at = self._latest, now

    def _mean_return_since(self, earlier: _log.Row) -> float:
        gained = self._latest["total_return"] - earlier["total_return"]
        return gained / (self._latest["episode"] - earlier["episode"])

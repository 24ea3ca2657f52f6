"""One run: its log, its record, and whether it is whole."""

import dataclasses
import functools
from pathlib import Path

from ...environments import catalogue
from ...formats import log_reader, log_rows, records
from ...formats.log_reader import Log
from ...formats.log_rows import Budget
from ..scoring import suite
from ..scoring.rules import Played


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    agent: str
    seed: int
    bsuite_id: str
    path: Path
    log: Log
    record: records.Record  # Empty for a log from elsewhere.

    @property
    def experiment(self) -> suite.Experiment:
        return suite.of(self.bsuite_id)

    @property
    def episodes(self) -> int:
        return int(self.log["episode"][-1])

    @functools.cached_property
    def played(self) -> Played:
        budget = self.experiment.budget
        rows = self.log["episode"].searchsorted(budget, side="right")
        log = {name: column[:rows] for name, column in self.log.items()}
        return Played(log, catalogue.SETTINGS[self.bsuite_id], budget)

    @property
    def failed(self) -> bool:
        return self.record.get("status") == "failed"

    @property
    def status(self) -> str:
        if self.failed:
            return "failed"
        return "short" if self.short else "over" if self.over else "finished"

    @functools.cached_property
    def short(self) -> bool:
        return not self.experiment.rule.decided(self.played)

    @functools.cached_property
    def planned(self) -> int:
        """The length that the run was given. Unlike `short`, it does not depend on success."""
        log, settings, budget = self.played
        cut_short = self.failed or self.record.get("stopped_early") not in (
            None,
            records.BY_CALLBACK,
        )
        if cut_short and self.record["num_episodes"]:
            return min(self.record["num_episodes"], budget)
        if not (self.record or self.short) and len(log["episode"]) > 1:
            earlier = {name: column[:-1] for name, column in log.items()}
            if not self.experiment.rule.decided(Played(earlier, settings, budget)):
                return budget  # It ends just where its score was decided.
        return int(log["episode"][-1])

    @property
    def over(self) -> bool:
        return self.episodes > self.experiment.budget

    @functools.cached_property
    def score(self) -> float:
        """The score of the experiment, had it only this run."""
        return self.experiment.rule.score([self.played])


def read_log(bsuite_id: str, content: bytes, record: records.Record) -> tuple[Log, list[str]]:
    """Returns the log, and doubts about it. These and errors are worded to follow its name."""
    experiment = suite.of(bsuite_id)
    log, doubts = log_reader.parse(content, experiment.rule.columns)
    first, last = log["episode"][[0, -1]]
    if first > experiment.budget:
        raise ValueError(f"has no row within the budget of {experiment.budget:,} episodes.")
    if record and record["bsuite_id"] != bsuite_id:
        raise ValueError(f"is a log of {record['bsuite_id']}, says the record beside it.")
    whole = record.get("status") == "finished" and not record.get("stopped_early")
    if whole and not records.budget(record).is_spent(
        {"episode": last, "steps": log.get("steps", [0])[-1]}
    ):
        doubts.append("is cut off: its record says that the run went on for longer.")
    return log, doubts


@dataclasses.dataclass(frozen=True, eq=False)
class OtherRun:
    """A run on an environment that is no id. It has returns, and no score."""

    agent: str
    seed: int
    bsuite_id: str  # The environment's name, with its settings.
    path: Path
    log: Log
    record: records.Record

    @property
    def status(self) -> str:
        """A log without a record is taken to be whole."""
        if not self.record or self.record["status"] == "failed":
            return "failed" if self.record else "finished"
        whole = self.budget.is_spent(self._row(-1)) and not self.record.get("unfinished_episode")
        return "finished" if whole else "short"

    @property
    def budget(self) -> Budget:
        return records.budget(self.record) if self.record else Budget(int(self.log["episode"][-1]))

    @property
    def mean_return(self) -> float:
        return log_rows.mean_return(log_rows.START, self._row(-1))

    @property
    def final_return(self) -> float:
        return log_rows.mean_return(self._before_final, self._row(-1))

    @property
    def final_share(self) -> float:
        """The share of the run that the final return is over."""
        return 1 - self._before_final[self.budget.unit] / self.log[self.budget.unit][-1]

    @property
    def _before_final(self) -> log_rows.Row:
        """The last row that lies in the first nine tenths of the run."""
        spent = self.log[self.budget.unit]
        early = int(spent.searchsorted(0.9 * spent[-1], side="right"))
        return self._row(early - 1) if early else log_rows.START

    def _row(self, place: int) -> log_rows.Row:
        return {name: column[place] for name, column in self.log.items()}


def read_other_log(content: bytes) -> tuple[Log, list[str]]:
    """A user's own columns may have any name, so those of bsuite's are not held to its rules."""
    return log_reader.parse(
        content, ("steps", "episode", "total_return"), others=True, bsuite=False
    )

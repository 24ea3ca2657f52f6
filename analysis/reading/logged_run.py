"""One run: its log, its record, and whether it is whole."""

import dataclasses
import functools
from pathlib import Path

from ...environments import catalogue
from ...formats import log_reader, records
from ...formats.log_reader import Log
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
        if self.record.get("stopped_early"):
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
    if whole and last < record["num_episodes"]:
        doubts.append("is cut off: its record says that the run went on for longer.")
    return log, doubts

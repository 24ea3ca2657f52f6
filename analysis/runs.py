"""A row of the table of runs, and the rule that runs count as one only if their configs agree."""

import collections
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..environments import catalogue
from ..formats import log_reader, log_rows, records, run_config
from ..formats.log_reader import Log
from ..formats.log_rows import Budget
from . import suite
from .discovery import printable

# The kinds of run. The first two are on ids and have scores, and the third has returns.
BSUITE, EXTRA, OTHER = "bsuite", "extra", "other"


class Run(NamedTuple):
    """Its fields are the columns of `Logs.runs`."""

    agent: str
    seed: int
    bsuite_id: str  # Or the name of an environment, with its settings.
    experiment: str  # Or that name without them.
    kind: str
    status: str  # "finished", "short", "over" or "failed".
    completed: bool  # It did what it was asked to, which may be less than bsuite asks.
    budget: Budget  # The length that it was given, which does not depend on success.
    episodes: int
    steps: int
    path: Path
    log: Log
    record: records.Record  # Empty for a log from elsewhere.
    score: float = math.nan  # That of its experiment, had it only this run.
    mean_return: float = math.nan
    final_return: float = math.nan
    final_share: float = math.nan  # The share of the run that the final return is over.

    @property
    def played(self) -> suite.Played:
        return suite.played(self.bsuite_id, self.log)

    @property
    def played_so_far(self) -> suite.Played:
        """As if its length were the budget, so that a short run of MNIST has a last tenth."""
        return self.played._replace(budget=min(self.episodes, self.played.budget))

    @property
    def is_whole(self) -> bool:
        return self.status in ("finished", "over")

    @property
    def pixels(self) -> str:
        """How it read MNIST, if it did. A log without a record is bsuite's, which reads int8."""
        if self.record.get("mnist"):
            return str(self.record["mnist"]["pixels"])
        return "int8" if self.kind == BSUITE and self.experiment.startswith("mnist") else ""


def rows(table: pd.DataFrame) -> list[Run]:
    """Takes `Logs.runs`, or some of its rows."""
    return [Run(*row) for row in table.to_numpy(object)]


def grouped(runs: Iterable[Run], *fields: str) -> dict[Any, list[Run]]:
    """Returns the runs under each value of a field, or each tuple of several, as first met."""
    groups, key = collections.defaultdict(list), operator.attrgetter(*fields)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def read(
    agent: str, name: str, path: Path, content: bytes, record: records.Record
) -> tuple[Run, list[str]]:
    """Returns a run of seed 0, and doubts. These and errors are worded to follow the log's name."""
    if name in catalogue.SETTINGS:
        log, doubts = log_reader.parse(content, suite.of(name).rule.columns)
        fields = _on_an_id(name, log, record)
        if record.get("status") == "finished" and not _ended_as_asked(log, record):
            doubts.append("is cut off: its record says that the run went on for longer.")
    else:
        # A user's own columns may have any name, so those of bsuite's are not held to its rules.
        log, doubts = log_reader.parse(content, log_rows.START, others=True, bsuite=False)
        name = printable(str(record.get("bsuite_id", name)))
        fields = _elsewhere(name, log, record)
    last = _row(log, -1)
    fields |= {"episodes": int(last["episode"]), "steps": int(last["steps"])}
    return Run(agent, 0, name, path=path, log=log, record=record, **fields), doubts


def _on_an_id(bsuite_id: str, log: Log, record: records.Record) -> dict[str, Any]:
    experiment, played = suite.of(bsuite_id), suite.played(bsuite_id, log)
    if log["episode"][0] > experiment.budget:
        raise ValueError(f"has no row within the budget of {experiment.budget:,} episodes.")
    if record and record["bsuite_id"] != bsuite_id:
        raise ValueError(f"is a log of {record['bsuite_id']}, says the record beside it.")
    if record.get("status") == "failed":
        status = "failed"
    elif not experiment.rule.decided(played):
        status = "short"
    else:
        status = "over" if log["episode"][-1] > experiment.budget else "finished"
    as_asked = record.get("status") == "finished" and _ended_as_asked(log, record)
    return {
        "experiment": experiment.name,
        "kind": EXTRA if experiment.extra else BSUITE,
        "status": status,
        "completed": as_asked or status in ("finished", "over"),
        "budget": Budget(_episodes_given(experiment.rule, played, record)),
        "score": experiment.rule.score([played]),
    }


def _ended_as_asked(log: Log, record: records.Record) -> bool:
    return bool(record.get("stopped_early") or records.budget(record).is_spent(_row(log, -1)))


def _episodes_given(rule: suite.Rule, played: suite.Played, record: records.Record) -> int:
    """A run that failed, or that stopped once its score was decided, was given more than it ran."""
    episodes = played.log["episode"]
    if record.get("status") == "failed" or records.is_decided(record):
        if record["num_episodes"]:
            return min(record["num_episodes"], played.budget)
        if steps := _row(played.log, -1)["steps"]:  # Those that its steps allow, at its pace.
            return min(math.ceil(record["num_steps"] * episodes[-1] / steps), played.budget)
    if not record and len(episodes) > 1:
        just_decided = rule.decided(played) and not rule.decided(played.until(episodes[-2]))
        if just_decided:
            return played.budget
    return int(episodes[-1])


def _elsewhere(name: str, log: Log, record: records.Record) -> dict[str, Any]:
    """A log without a record is taken to be whole."""
    last = _row(log, -1)
    budget = records.budget(record) if record else Budget(int(last["episode"]))
    if record.get("status") == "failed":
        status = "failed"
    elif budget.is_spent(last) and not record.get("unfinished_episode"):
        status = "finished"
    else:
        status = "short"
    # The final return starts after the last row that lies in the first nine tenths of the run.
    spent = log[budget.unit]
    early_rows = int(spent.searchsorted(0.9 * spent[-1], side="right"))
    before_final = _row(log, early_rows - 1) if early_rows else log_rows.START
    return {
        "experiment": name.partition("(")[0],
        "kind": OTHER,
        "status": status,
        "completed": status == "finished",
        "budget": budget,
        "mean_return": log_rows.mean_return(log_rows.START, last),
        "final_return": log_rows.mean_return(before_final, last),
        "final_share": 1 - before_final[budget.unit] / spent[-1],
    }


def _row(log: Log, place: int) -> log_rows.Row:
    return {"steps": 0} | {name: column[place] for name, column in log.items()}


_Values = dict[tuple[str, str], Any]  # As from `RunConfig.flat`.
_PLAYING = ("adaptations", "max_episode_steps", "num_envs", "backend", *run_config.LENGTH)


def kept_apart(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Adds to a name that stands for several things what tells them apart. Says where it did."""
    runs, notes = list(runs), []
    configs = {run.path: records.config_of(run.record) for run in runs if run.record}

    def split(field: str, group: Callable[[Run], Any], values: Callable[[Run], _Values]) -> None:
        """Renames `field` within each group whose runs disagree. A run may be in no group."""
        groups = collections.defaultdict(list)
        for place, run in enumerate(runs):
            if run.record and group(run):
                groups[group(run)].append(place)
        for places in groups.values():
            if marks := _differences([values(runs[place]) for place in places]):
                name, listed = getattr(runs[places[0]], field), "; ".join(dict.fromkeys(marks))
                notes.append(f"The runs of {name} differ, and are scored apart: {listed}.")
                for place, mark in zip(places, marks, strict=True):
                    renamed: dict[str, Any] = {field: f"{name} [{mark}]"}
                    runs[place] = runs[place]._replace(**renamed)

    def of(*fields: str) -> Callable[[Run], _Values]:
        return lambda run: configs[run.path].flat(fields)

    def as_played(run: Run) -> _Values:
        return of(*_PLAYING)(run) | {("", "pixel_ranges"): run.record.get("pixel_ranges")}

    environment = of("environment_settings", "environment_code")
    split("agent", lambda run: run.agent, of(*run_config.AGENT))
    split("agent", lambda run: run.kind != OTHER and run.agent, of("backend"))
    split("agent", lambda run: run.record["mnist"] and run.agent, of("mnist"))
    split("bsuite_id", lambda run: run.kind == OTHER and run.bsuite_id, environment)
    split("agent", lambda run: run.kind == OTHER and (run.agent, run.bsuite_id), as_played)

    kept = []
    for own in grouped(runs, "agent").values():
        seen = set()
        for run in own:
            if run.record.get("ignores_seed") and run.bsuite_id in seen:
                notes.append(f"{run.bsuite_id} {records.IGNORES_SEED}")
            else:
                seen.add(run.bsuite_id)
                kept.append(run)
    return kept, list(dict.fromkeys(notes))


def _differences(configs: list[_Values]) -> list[str]:
    """Returns such as "epsilon=0.1" for each of these, or nothing if they all agree."""
    keys = list(dict.fromkeys(key for config in configs for key in config))
    distinct: list[_Values] = []
    places = []
    for config in configs:
        values = {key: config.get(key, run_config.UNSET) for key in keys}
        if values not in distinct:
            distinct.append(values)
        places.append(distinct.index(values))
        # An earlier record may leave a value open. The first run that states it settles it.
        known = distinct[places[-1]]
        known |= {key: values[key] for key in keys if known[key] is records.UNKNOWN}
    differing = [key for key in keys if any(one[key] != distinct[0][key] for one in distinct)]
    name = "agent", "agent"
    if name in differing and len({one[name] for one in distinct}) == len(distinct):
        differing = [name]
    marks = [", ".join(_worded(key, one[key]) for key in differing) for one in distinct]
    return [printable(marks[place]) for place in places] if differing else []


def _worded(key: tuple[str, str], value: Any) -> str:
    return f"code={str(value)[:8]}" if "code" in key[0] else f"{key[1]}={run_config.shown(value)}"

"""The file in which `tune` keeps what it was asked, and how each trial has fared."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from . import files
from .versions import DamagedError, Format

FORMAT = Format("tuning", 2)
NAME = "tuning.json"
RUNNING, PRUNED, FAILED, FINISHED = STATUSES = "running", "pruned", "failed", "finished"


@dataclasses.dataclass
class Trial:
    number: int
    hyperparameters: dict[str, Any]  # Those that are searched.
    status: str = RUNNING
    values: list[float] = dataclasses.field(default_factory=list)  # One for each stage so far.
    steps: int = 0  # Of all its runs together.
    error: str | None = None


def read(path: Path) -> tuple[dict[str, Any], list[Trial]]:
    """Returns the question, and the trials."""
    try:
        content = json.loads(files.read(path))
        FORMAT.check(content, path)
        question, trials = content["question"], [Trial(**one) for one in content["trials"]]
        if all(_is_sound(trial, place, question) for place, trial in enumerate(trials)):
            return dict(question), trials
    except (json.JSONDecodeError, UnicodeError, RecursionError, DamagedError, KeyError, TypeError):
        pass
    raise DamagedError(
        f"{path} is damaged. Delete its folder to start over, or choose another --save_path."
    )


def write(path: Path, question: dict[str, Any], trials: list[Trial]) -> None:
    content = {"question": question, "trials": [*map(dataclasses.asdict, trials)]}
    files.write_json(path, FORMAT.header | content)


def _is_sound(trial: Trial, place: int, question: dict[str, Any]) -> bool:
    return (
        trial.number == place
        and trial.status in STATUSES
        and set(trial.hyperparameters) == set(question["search"])
        and all(type(value) in (int, float) for value in trial.values)
        and (bool(trial.values) or trial.status in (RUNNING, FAILED))
    )

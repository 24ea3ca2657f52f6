"""The file in which `tune` keeps what it was asked, and how each trial has fared."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec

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


class _Content(msgspec.Struct):
    question: dict[str, Any]
    trials: list[Trial]

    def __post_init__(self) -> None:
        searched = set(self.question.get("search", ()))
        for place, trial in enumerate(self.trials):
            if trial.number != place or set(trial.hyperparameters) != searched:
                raise ValueError(f"trial {place} does not belong to this search")
            if trial.status not in (STATUSES if trial.values else (RUNNING, FAILED)):
                raise ValueError(f"trial {place} cannot be {trial.status}")


def read(path: Path) -> tuple[dict[str, Any], list[Trial]]:
    """Returns the question, and the trials."""
    try:
        content = FORMAT.read_json(files.read(path), path, _Content)
    except DamagedError as error:
        way_out = "Delete its folder to start over, or choose another --save_path."
        raise DamagedError(f"{error} {way_out}") from error
    return content["question"], msgspec.convert(content["trials"], list[Trial])


def write(path: Path, question: dict[str, Any], trials: list[Trial]) -> None:
    content = {"question": question, "trials": [*map(dataclasses.asdict, trials)]}
    files.write_json(path, FORMAT.header | content)

"""The JSON record beside each log, which says how the run was made and how it ended."""

import json
from pathlib import Path
from typing import Any

from . import files, revisions
from .log_rows import Budget
from .versions import DamagedError, Format

Record = dict[str, Any]

FORMAT = Format("run", 3)
_KEYS = ("bsuite_id", "agent", "hyperparameters", "seed", "backend", "num_episodes", "mnist")
_SINCE = {"num_steps": 2, "environment": 2, "perturbation": 2, "revision": 3, "adaptations": 3}
BY_CALLBACK = (
    "by the callback"  # One reason for `stopped_early`. The others are deep_sea's verdicts.
)


def make(content: dict[str, Any]) -> Record:
    """Returns the record as it would be read back, with lists for tuples."""
    header = FORMAT.header_of(max(_SINCE.get(key, 1) for key in content))
    return files.as_read_back(header | content)


def budget(record: Record) -> Budget:
    return (
        Budget(steps=record["num_steps"])
        if "num_steps" in record
        else Budget(record["num_episodes"])
    )


def is_decided(record: Record) -> bool:
    """Says whether the run was stopped because its score was settled."""
    return record.get("stopped_early") not in (None, BY_CALLBACK)


def parse(path: Path, content: bytes) -> Record:
    try:
        record = json.loads(content)
        FORMAT.check(record, path)
    except (json.JSONDecodeError, UnicodeError, RecursionError, DamagedError) as error:
        raise DamagedError(f"{path} is damaged, or is no run record.") from error
    if missing := [key for key in (*_KEYS, "status") if key not in record]:
        raise DamagedError(f"{path} lacks {missing[0]}.")
    mnist = record["mnist"]
    sound = {
        "agent": isinstance(record["agent"], str),
        "hyperparameters": isinstance(record["hyperparameters"], dict),
        "seed": isinstance(record["seed"], int),
        "revision": isinstance(record.get("revision", 1), int),
        "num_episodes": isinstance(record["num_episodes"], int) or "num_steps" in record,
        "num_steps": isinstance(record.get("num_steps", 0), int),
        "environment": isinstance(record.get("environment", ""), str),
        **{
            key: isinstance(record.get(key, {}), dict)
            for key in ("environment_settings", "perturbation")
        },
        "mnist": mnist is None or (isinstance(mnist, dict) and "pixels" in mnist),
    }
    for key in sound:
        if not sound[key]:
            raise DamagedError(f"{path} is damaged: {key} is {record[key]!r}.")
    record["hyperparameters"] = revisions.completed(record["agent"], record["hyperparameters"])
    return record


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Names each setting that is not the same there, in a file, as here."""
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    return [f"{key} is {a} there and {b} here" for key, (a, b) in pairs.items() if a != b]

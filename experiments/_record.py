"""The JSON record beside each log, and how two runs' settings differ."""

import json
from pathlib import Path
from typing import Any

from ..agents import _files
from ._job import Job

Record = dict[str, Any]

_FORMAT, _VERSION = "bsuite-zoo run", 1
_KEYS = ("bsuite_id", "agent", "hyperparameters", "seed", "backend", "num_episodes", "mnist")


def of(job: Job, **more: Any) -> Record:
    """Returns the record as it would be read back, with lists for tuples."""
    record = {"format": _FORMAT, "version": _VERSION, **job.description(), **more}
    return json.loads(_files.to_json(record))


def read(path: Path) -> Record:
    try:
        record = json.loads(_files.read(path))
        kind, version = record["format"], record["version"]
        missing = [key for key in (*_KEYS, "status") if key not in record]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged. Delete it and its log to redo that run.") from error
    if (kind, version) != (_FORMAT, _VERSION):
        raise ValueError(
            f"{path} has format version {version}, and this bsuite-zoo reads up to {_VERSION}. "
            "Upgrade bsuite-zoo."
        )
    if missing:
        raise ValueError(f"{path} lacks {missing[0]}. Delete it and its log to redo that run.")
    return record


def differences(stored: Record, job: Job) -> list[str]:
    """Names what keeps a stored run and a job from being parts of one sweep."""
    wanted = of(job)
    pairs = {key: (stored[key], wanted[key]) for key in ("agent", "seed", "backend")}
    if stored["agent"] == wanted["agent"]:
        old, new = stored["hyperparameters"], wanted["hyperparameters"]
        pairs |= {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    if stored["mnist"] and wanted["mnist"]:
        pairs["mnist_pixels"] = stored["mnist"]["pixels"], wanted["mnist"]["pixels"]
        old, new = stored["mnist"]["sha256"], wanted["mnist"]["sha256"]
        pairs |= {f"the checksum of {name}": (old[name][:8], new[name][:8]) for name in new}
    if stored["bsuite_id"] == wanted["bsuite_id"]:
        pairs["num_episodes"] = stored["num_episodes"], wanted["num_episodes"]
        if stored.get("stopped_early"):
            pairs["stop_when_solved"] = True, job.stop_when_solved
    return [
        f"{key} is {old} there and {new} here" for key, (old, new) in pairs.items() if old != new
    ]

"""The JSON record beside each log, and how two runs' settings differ."""

import json
from pathlib import Path
from typing import Any

from ..agents import _files
from ..analysis import _stored
from ._job import Job

Record = _stored.Record


def of(job: Job, **more: Any) -> Record:
    """Returns the record as it would be read back, with lists for tuples."""
    record = {"format": _stored.FORMAT, "version": _stored.VERSION, **job.description(), **more}
    return json.loads(_files.to_json(record))


def read(path: Path) -> Record:
    try:
        return _stored.parse_record(path, _files.read(path))
    except _stored.DamagedRecordError as error:
        raise ValueError(f"{error} Delete it and its log to redo that run.") from error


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

"""The names of a run's two files, and the reading of its record."""

import json
import re
from pathlib import Path
from typing import Any

Record = dict[str, Any]

PREFIX = "bsuite_id_-_"
FORMAT, VERSION = "bsuite-zoo run", 1
_KEYS = ("bsuite_id", "agent", "hyperparameters", "seed", "backend", "num_episodes", "mnist")


class DamagedRecordError(ValueError):
    pass


def file_stem(bsuite_id: str) -> str:
    return f"{PREFIX}{bsuite_id.replace('/', '-')}"


def id_in(stem: str) -> str | None:
    """Undoes `file_stem`, whatever the case of the letters. The id need not exist."""
    match = re.fullmatch(f"{PREFIX}(.*)", stem.lower())
    return match and "/".join(match[1].rsplit("-", 1))


def parse_record(path: Path, content: bytes) -> Record:
    try:
        record = json.loads(content)
        kind, version = record["format"], record["version"]
        missing = [key for key in (*_KEYS, "status") if key not in record]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedRecordError(f"{path} is damaged.") from error
    if kind != FORMAT:
        raise DamagedRecordError(f"{path} is no run record.")
    if version != VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this bsuite-zoo reads up to {VERSION}. "
            "Upgrade bsuite-zoo."
        )
    if missing:
        raise DamagedRecordError(f"{path} lacks {missing[0]}.")
    mnist = record["mnist"]
    sound = {
        "agent": isinstance(record["agent"], str),
        "hyperparameters": isinstance(record["hyperparameters"], dict),
        "seed": isinstance(record["seed"], int),
        "num_episodes": isinstance(record["num_episodes"], int),
        "mnist": mnist is None or (isinstance(mnist, dict) and "pixels" in mnist),
    }
    for key in sound:
        if not sound[key]:
            raise DamagedRecordError(f"{path} is damaged: {key} is {record[key]!r}.")
    return record

"""The names of a run's files, and the reading of its record."""

import json
import re
from pathlib import Path
from typing import Any

from ..environments._catalogue import GYM

Record = dict[str, Any]

PREFIX, GYM_PREFIX = "bsuite_id_-_", "gym_-_"
# bsuite's loader takes every CSV beside a log for one of its own, so others lie a level down.
EXTRA_FOLDER, EPISODES_FOLDER = "extra", "episodes"
FORMAT, VERSION = "bsuite-zoo run", 1
DIAGNOSTICS_FOLDER, DIAGNOSTICS_KEY, DIAGNOSTICS_VERSION = "diagnostics", "diagnostics_version", 1
_KEYS = ("bsuite_id", "agent", "hyperparameters", "seed", "backend", "num_episodes", "mnist")

# What an agent ran with, if its record is older than these options.
_IMPLIED: dict[str, dict[str, Any]] = {
    "dqn": {
        **{"double": False, "dueling": False, "noisy": False, "initial_noise": 0.5},
        **{"two_hot": False, "num_bins": 31, "max_value": 1e5, "value_unit": 1.0},
        **{"n_step": 1, "replay": "uniform", "priority_exponent": 0.5},
        **{"importance_exponent": 0.4, "annealing_steps": 100_000},
    }
}


class DamagedRecordError(ValueError):
    pass


def file_stem(bsuite_id: str) -> str:
    if bsuite_id.startswith(GYM):
        return GYM_PREFIX + re.sub(r"[^\w.-]", "_", bsuite_id.removeprefix(GYM))
    return f"{PREFIX}{bsuite_id.replace('/', '-')}"


def diagnostics_path(log_path: Path) -> Path:
    return log_path.parent / DIAGNOSTICS_FOLDER / log_path.name.lower().removeprefix(PREFIX)


def episodes_path(log_path: Path) -> Path:
    return log_path.parent / EPISODES_FOLDER / diagnostics_path(log_path).with_suffix(".npz").name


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
    for name, value in _IMPLIED.get(record["agent"], {}).items():
        record["hyperparameters"].setdefault(name, value)
    return record

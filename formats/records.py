"""The JSON record beside each log, which says how the run was made and how it ended."""

import json
from pathlib import Path
from typing import Any

from . import files
from .versions import DamagedError, Format

Record = dict[str, Any]

FORMAT = Format("run", 1)
_KEYS = ("bsuite_id", "agent", "hyperparameters", "seed", "backend", "num_episodes", "mnist")

# What an agent ran with, if its record is older than these hyperparameters.
_WITHOUT_C51 = {"distributional": False, "num_atoms": 51, "v_max": 10.0}
IMPLIED: dict[str, dict[str, Any]] = {
    "dqn": {
        **{"double": False, "dueling": False, "noisy": False, "initial_noise": 0.5},
        **{"two_hot": False, "num_bins": 31, "max_value": 1e5, "value_unit": 1.0},
        **{"n_step": 1, "replay": "uniform", "priority_exponent": 0.5},
        **{"importance_exponent": 0.4, "annealing_steps": 100_000},
        **_WITHOUT_C51,
    },
    **dict.fromkeys(
        ("double_dqn", "dueling_dqn", "noisy_dqn", "rainbow", "safe_dqn"), _WITHOUT_C51
    ),
}


def make(content: dict[str, Any]) -> Record:
    """Returns the record as it would be read back, with lists for tuples."""
    return json.loads(files.to_json(FORMAT.header | content))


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
        "num_episodes": isinstance(record["num_episodes"], int),
        "mnist": mnist is None or (isinstance(mnist, dict) and "pixels" in mnist),
    }
    for key in sound:
        if not sound[key]:
            raise DamagedError(f"{path} is damaged: {key} is {record[key]!r}.")
    for name, value in IMPLIED.get(record["agent"], {}).items():
        record["hyperparameters"].setdefault(name, value)
    return record


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Names each setting that is not the same there, in a file, as here."""
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    return [f"{key} is {a} there and {b} here" for key, (a, b) in pairs.items() if a != b]

"""The JSON record beside each log, which says how the run was made and how it ended."""

import json
from pathlib import Path
from typing import Any

from . import files
from .log_rows import Budget
from .versions import DamagedError, Format

Record = dict[str, Any]

FORMAT = Format("run", 2)
_KEYS = ("bsuite_id", "agent", "hyperparameters", "seed", "backend", "num_episodes", "mnist")
_KEYS_OF_2 = {"num_steps", "environment", "perturbation"}
BY_CALLBACK = (
    "by the callback"  # One reason for `stopped_early`. The others are deep_sea's verdicts.
)

# What an agent ran with, if its record is older than these hyperparameters.
_OF_ADAM = {"learning_rate_steps": 0}
_OF_DQN = {"distributional": False, "num_atoms": 51, "v_max": 10.0, "epsilon_steps": 0, **_OF_ADAM}
IMPLIED: dict[str, dict[str, Any]] = {
    "dqn": {
        **{"double": False, "dueling": False, "noisy": False, "initial_noise": 0.5},
        **{"two_hot": False, "num_bins": 31, "max_value": 1e5, "value_unit": 1.0},
        **{"n_step": 1, "replay": "uniform", "priority_exponent": 0.5},
        **{"importance_exponent": 0.4, "annealing_steps": 100_000},
        **_OF_DQN,
    },
    **dict.fromkeys(("double_dqn", "dueling_dqn", "noisy_dqn", "rainbow", "safe_dqn"), _OF_DQN),
    **dict.fromkeys(("boot_dqn", "actor_critic", "actor_critic_rnn", "ppo"), _OF_ADAM),
    **dict.fromkeys(("generalist", "alphazero", "muzero"), _OF_ADAM),
}


def make(content: dict[str, Any]) -> Record:
    """Returns the record as it would be read back, with lists for tuples."""
    header = FORMAT.header_of(2 if _KEYS_OF_2 & content.keys() else 1)
    return json.loads(files.to_json(header | content))


def budget(record: Record) -> Budget:
    return (
        Budget(steps=record["num_steps"])
        if "num_steps" in record
        else Budget(record["num_episodes"])
    )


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
    for name, value in IMPLIED.get(record["agent"], {}).items():
        record["hyperparameters"].setdefault(name, value)
    return record


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Names each setting that is not the same there, in a file, as here."""
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    return [f"{key} is {a} there and {b} here" for key, (a, b) in pairs.items() if a != b]

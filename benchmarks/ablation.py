"""A generalist with one ingredient taken out at a time, on short runs of a few ids. It resumes.

python benchmarks/ablation.py generalist_v2 [--save_path=runs/ablation]
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

from bsuite_zoo.analysis import scores
from bsuite_zoo.experiments import sweep

SEED = 100  # The agents were designed with it.
RUNS: dict[str, dict[str, dict[str, Any]]] = {
    "generalist": {
        "cartpole/0": {"num_episodes": 300},
        "mountain_car/0": {"num_episodes": 300},
        "catch_noise/10": {"num_episodes": 2000},
        "catch_scale/0": {"num_episodes": 2000},
        "deep_sea/5": {"num_episodes": 2000},
        "memory_len/13": {"num_episodes": 2000},
        "umbrella_length/12": {"num_episodes": 2000},
    },
    "generalist_v2": {
        "cartpole_swingup/5": {"num_episodes": 1000},
        "catch_noise/10": {"num_episodes": 2000},
        "mnist/0": {"num_episodes": 10_000},  # A shorter run has no score.
        "associative_retrieval/0": {"num_episodes": 10_000},
        "deep_sea/5": {"num_episodes": 1000, "perturb": "noise=0.005"},
        "umbrella_distract/16": {"num_episodes": 3000},
        "memory_len/17": {"num_episodes": 2000},
        "memory_size/16": {"num_episodes": 10_000},
    },
}
CHANGES: dict[str, dict[str, Any]] = {
    "generalist": {
        "table": False,
        "memory_scale": 0,
        "scale_values": False,
        "td_lambda": 0,
        "action_gap": 0,
        "exploration": 0,
    },
    "generalist_v2": {
        "bonus_scale": 0,
        "table": False,
        "tolerance": 0,
        "trace_scale": 0,
        "keyed_scale": 0,
        "recall_scale": 0,
        "weight_decay": 0,
        "slowing": 0,
    },
}


def score(agent: str, change: dict[str, Any], bsuite_id: str, folder: Path) -> float:
    """Trains the agent with that change to its defaults, and returns the run's score."""
    options = {"seed": SEED, "stop_when_solved": True, **RUNS[agent][bsuite_id]}
    folder = folder / bsuite_id
    done = sweep.run(bsuite_id, agent, hyperparameters=change, save_path=folder, **options)
    if errors := done.error.dropna().tolist():
        raise RuntimeError(f"{agent} with {change} failed on {bsuite_id}: {errors[0]}")
    is_extra = bsuite_id.startswith("associative_retrieval")
    return (scores.by_extra if is_extra else scores.by_run)(folder).score.dropna().item()


def measure(agent: str, folder: Path) -> pd.DataFrame:
    """Returns scores [change, id]."""
    changes: dict[str, dict[str, Any]] = {"defaults": {}}
    changes |= {f"{name}={value}".lower(): {name: value} for name, value in CHANGES[agent].items()}
    rows = {
        label: {id_: score(agent, change, id_, folder / agent / label) for id_ in RUNS[agent]}
        for label, change in changes.items()
    }
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=RUNS)
    parser.add_argument("--save_path", type=Path, default=Path("runs/ablation"))
    given = parser.parse_args()
    print(measure(given.agent, given.save_path).round(2).to_string())


if __name__ == "__main__":
    main()

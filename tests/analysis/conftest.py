import json

import numpy as np
import pandas as pd
import pytest
from bsuite import sweep

SCHEDULE = np.unique(
    np.outer([1, 10, 100, 1e3, 1e4], [1, 1.2, 1.4, 1.7, 2, 2.5, *range(3, 10)]).round()
)


def made_up_log(bsuite_id, skill, episodes=None):
    """A log with bsuite's schedule and columns, of an agent that improves until `skill`."""
    name = bsuite_id.partition("/")[0]
    episode = SCHEDULE[(episodes or sweep.EPISODES[bsuite_id]) >= SCHEDULE].astype(int)
    spans = np.diff(episode, prepend=0)
    level = skill * (1 - np.exp(-episode / 150))
    good = np.cumsum(level * spans)
    log = {"steps": 9 * episode, "episode": episode, "total_return": good}
    log |= {"episode_len": 9, "episode_return": level}
    if name.startswith("cartpole"):
        log |= {"total_return": 800 * good - 50 * episode, "raw_return": 1000 * good}
        log |= {"best_episode": 900 * level}
    elif name.startswith("mountain_car"):
        log |= {"raw_return": 950 * good - 1000 * episode}
    elif name.startswith("deep_sea"):
        log |= {"total_bad_episodes": (episode - good**2 / episode / 2).round().astype(int)}
    elif name == "discounting_chain":
        log |= {"total_return": episode + 0.1 * good}
    elif name.startswith("memory"):
        log |= {"total_perfect": (episode / 2 + good / 4).astype(int)}
    else:
        worst = {"bandit": 0.6, "catch": 1.6, "mnist": 1.8, "umbrella": 1}[name.split("_")[0]]
        log |= {"total_regret": worst * (episode - good)}
    return pd.DataFrame(log)


def write_logs(folder, ids=("catch",), *, seed=0, skill=None, episodes=None, record=None):
    """Writes logs for these ids or experiments. `skill` is a number or a range."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for bsuite_id in sweep.SWEEP:
        if ids == "SWEEP" or bsuite_id in ids or bsuite_id.partition("/")[0] in ids:
            drawn = rng.uniform(*np.broadcast_to((0, 1) if skill is None else skill, 2))
            path = folder / f"bsuite_id_-_{bsuite_id.replace('/', '-')}.csv"
            made_up_log(bsuite_id, drawn, episodes).to_csv(path, index=False)
            if record is not None:
                content = {"format": "bsuite-zoo run", "version": 1, "bsuite_id": bsuite_id}
                content |= {"agent": "dqn", "hyperparameters": {}, "seed": seed, "mnist": None}
                content |= {"backend": "compiled", "status": "finished"}
                content |= {"num_episodes": episodes or sweep.EPISODES[bsuite_id], **record}
                path.with_suffix(".json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="session")
def write():
    return write_logs


@pytest.fixture(scope="session")
def full_sweep(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("sweeps") / "full", "SWEEP")

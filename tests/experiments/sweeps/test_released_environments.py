"""Runs that 0.4.0 stored, of environments that it played otherwise than we do now."""

import tarfile
import warnings
from pathlib import Path

import pandas as pd
import pytest

from bsuite_zoo import agents
from bsuite_zoo.experiments import episodes, sweep, trained

# Written by 0.4.0, so never regenerate it. Each folder has 60 episodes of dqn, with --keep=all, on
# an environment of `older.py`.
FIXTURE = Path(__file__).parents[2] / "fixtures" / "wrapped_v2.tar.xz"
ENVIRONMENTS = {name: (f"older.py:{name}", {}) for name in ("frames", "clipped", "flattened")}
ENVIRONMENTS["limited"] = "gym:older:Cue-v0", {"max_episode_steps": 6}
pytestmark = pytest.mark.filterwarnings("ignore:.*(other versions|Overriding environment)")


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch, in_process):
    pytest.importorskip("gymnax")
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run(name, num_episodes, **more):
    """Returns the log and the shape of the observations."""
    environment, settings = ENVIRONMENTS[name]
    options = {"env_set": settings, "num_episodes": num_episodes, "progress": False}
    done = sweep.run(environment, "dqn", save_path=name, **options, **more)
    assert done.status.item() == "done"
    kept = agents.load(next(Path(name).glob("agents/*")))
    return pd.read_csv(next(Path(name).glob("*.csv"))), kept.stepper.obs_spec.shape


@pytest.mark.parametrize(
    ("name", "released"), [("frames", 40), ("flattened", 0.8), ("limited", 60)]
)
def test_a_kept_agent_plays_as_it_did(name, released):
    with pytest.warns(UserWarning, match="played as they were then.*--overwrite"):
        assert trained.evaluate(name, 10).mean_return.item() == pytest.approx(released)


def test_a_kept_agent_gets_the_environments_own_return_and_its_episodes_open():
    assert trained.evaluate("clipped", 2).mean_return.item() == 4 * 10
    assert episodes.load("clipped/episodes/older.clipped.npz")[0].episode_return == 4


@pytest.mark.parametrize(
    ("name", "then", "now"),
    [
        ("frames", {"shape": (4, 2, 3)}, {"shape": (2, 3, 4)}),
        ("clipped", {"episode_return": 4}, {"episode_return": 40}),
        pytest.param("flattened", {"shape": (10, 5)}, {"shape": (50,)}, marks=pytest.mark.wide),
        pytest.param("limited", {"episode_len": 6}, {"episode_len": 4}, marks=pytest.mark.wide),
    ],
)
def test_a_run_goes_on_as_it_began_until_it_is_overwritten(name, then, now):
    released = pd.read_csv(next(Path(name).glob("*.csv")))
    for num_episodes in (62, 64):
        with pytest.warns(UserWarning, match="played as they were then"):
            log, shape = run(name, num_episodes, keep="all")
        assert then.items() <= {**log.iloc[-1], "shape": shape}.items()
        pd.testing.assert_frame_equal(log[: len(released)], released)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*played as they were then")
        run(name, 1, overwrite=True, keep="all")
        log, shape = run(name, 2)
    assert now.items() <= {**log.iloc[-1], "shape": shape}.items()

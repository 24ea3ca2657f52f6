"""Flags that change between starting a sweep and resuming it."""

import shutil
from pathlib import Path

import pytest

from bsuite_zoo.analysis import scores
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.sweeps import plan
from bsuite_zoo.experiments.sweeps.job import Report
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run
from bsuite_zoo.experiments.sweeps.store import Folder
from bsuite_zoo.formats.log_rows import Totals

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(**options):
    options = {"save_path": "out", "num_episodes": 5, "progress": False} | options
    return sweep.run("bandit/0", "random", **options).status.tolist()


def store(agent="dqn", **options):
    """Stores a run for each job of a plan, without training, and returns their folders."""
    options = {"save_path": "out", "num_episodes": 1} | options
    jobs = plan.expand(Request(bsuite_id="bandit/0", agent=agent, **options))
    for job in jobs:
        folder = Folder(job.folder, [job])
        folder.create()
        folder.save(job, Report("finished", rows=[Totals().add(1, 1.0, {})]))
    return [job.folder.as_posix() for job in jobs]


@pytest.mark.parametrize(("first", "second"), [(1, 3), (3, 1), (2, 3)])
def test_more_or_fewer_seeds_redo_nothing_and_stay_one_agent(first, second):
    run(seeds=first)
    assert run(seeds=second) == ["skipped"] * min(first, second) + ["done"] * (second - first)
    assert run(seed=2) == ["skipped"]
    assert scores.by_experiment("out").query("experiment == 'bandit'").seeds.tolist() == [3]


def test_a_shorter_length_is_refused_or_replaces_the_earlier_runs():
    run()
    with pytest.raises(FileExistsError, match="num_episodes is 5 there and 4 here"):
        run(seeds=2, num_episodes=4)
    assert run(seeds=2, num_episodes=4, overwrite=True) == ["done"] * 2
    assert scores.by_run("out").query("episodes > 0").episodes.tolist() == [4, 4]


def test_a_further_agent_or_axis_finds_the_earlier_runs():
    assert store() == ["out"]
    assert store("dqn,random") == ["out", "out/random/seed_0"]
    assert store(grid={"epsilon": [0.05, 0.1]}) == ["out", "out/dqn-epsilon=0.1/seed_0"]
    wider = store(grid={"epsilon": [0.1], "discount": [0.99, 0.9]})
    assert wider == ["out/dqn-epsilon=0.1/seed_0", "out/dqn-discount=0.9-epsilon=0.1/seed_0"]
    assert store(hyperparameters={"epsilon": 0.1}, seeds=2)[1] == "out/dqn-epsilon=0.1/seed_1"


def test_a_seed_that_is_stored_twice_is_named_and_resumed_where_it_was():
    store(seeds=2)
    shutil.copytree("out/dqn/seed_0", "out", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="both hold dqn with seed 0"):
        assert store(seeds=2) == ["out/dqn/seed_0", "out/dqn/seed_1"]


def test_another_default_folder_names_the_earlier_one():
    store(save_path=None)
    with pytest.warns(UserWarning, match=f"--save_path={Path('runs/dqn')}"):
        assert store(save_path=None, seeds=2)[0] == "runs/sweep/dqn/seed_0"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"diagnostics": True}, "without diagnostics"),
        ({"record_episodes": 3}, "with only 2 recorded episodes"),
    ],
)
def test_what_a_finished_run_lacks_is_named(flags, message):
    run(record_episodes=2)
    with pytest.warns(UserWarning, match=message):
        assert run(**flags) == ["skipped"]


@pytest.mark.parametrize(("before", "missing"), [(False, "up to"), (True, "after")])
def test_diagnostics_that_a_resumed_run_lacks_are_named(before, missing):
    (first,), (second,) = (
        plan.unsaved(Request(bsuite_id="bandit/0", agent="random", backend="dm_env", diagnostics=x))
        for x in (before, not before)
    )
    next(iter(started := Run(first)))
    with pytest.warns(UserWarning, match=f"missing {missing} episode 1"):
        Run(second, started.pause().checkpoint)

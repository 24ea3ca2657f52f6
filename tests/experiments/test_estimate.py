"""`estimate` runs few ids, into a folder like any other."""

import itertools
import time
from pathlib import Path

import pandas as pd
import pytest

from bsuite_zoo.agents import random
from bsuite_zoo.agents.parts import hyperparameters as hp
from bsuite_zoo.analysis import logs, suite
from bsuite_zoo.analysis.models.other_ids import Prior
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import _id_choice, estimate, sweep, tune
from bsuite_zoo.experiments.sweeps import dispatch, plan, resources
from bsuite_zoo.experiments.sweeps.options import Request, Resources

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids_in(folder):
    return set(logs.load(folder).runs.bsuite_id)


@pytest.mark.wide
def test_it_finds_the_edges_of_dqns_sweep_for_a_tenth_of_the_cost():
    jobs, runs = plan.unsaved(Request(bsuite_id="SWEEP")), logs.load("ref:dqn").rows()
    rounds = list(_id_choice.in_rounds(jobs, Prior.shipped(), runs.copy))
    chosen, steps = [*itertools.chain(*rounds)], {run.bsuite_id: run.steps for run in runs}

    def cost(jobs):
        training = sum(resources.cost(job, steps[job.task.bsuite_id]) for job in jobs)
        return training + len({*map(resources.program, jobs)}) * resources.COST_OF_COMPILING

    assert {suite.of(job.task.bsuite_id).name for job in rounds[0]} == set(suite.EXPERIMENTS)
    assert 0.08 < cost(chosen) / cost(jobs) < 0.12
    ids = {job.task.bsuite_id for job in chosen}
    assert len(ids) == len(chosen)
    # It solves the first eight of these, and the first of those.
    assert ids & {"umbrella_length/6", "umbrella_length/7"}
    assert ids & {"umbrella_length/8", "umbrella_length/9"}
    assert {"memory_len/0", "memory_len/1"} <= ids


@pytest.mark.wide
def test_it_resumes_and_a_sweep_reuses_its_runs(episodes_played, capsys):
    found = estimate.run("random", progress=False)
    mean = found.iloc[0]
    assert (mean["name"], mean.not_reached, mean.failed) == ("task_mean", "", "")
    assert mean.low <= mean.estimate <= mean.high < 0.2
    assert set(logs.load("runs/random").runs.status) == {"finished"}

    episodes_played.clear()
    main(["estimate", "--agent=random"])
    assert not episodes_played
    assert f"{mean.estimate:.3f}" in capsys.readouterr().out
    whole = sweep.run("SWEEP", "random", dry_run=True, progress=False)
    assert set(whole.query("status == 'skipped'").bsuite_id) == ids_in("runs/random")


class Broken(random.Algorithm):
    def act(self, state, key, timestep):
        if getattr(timestep.observation, "shape", None) == (10, 5):
            raise ZeroDivisionError("on catch")
        return super().act(state, key, timestep)


@pytest.mark.wide
def test_failed_experiments_are_named_and_the_status_is_1(capsys):
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["estimate", f"--agent={__file__}:Broken"])
    assert "Failed: catch, catch_noise, catch_scale." in capsys.readouterr().out


@pytest.mark.wide
def test_other_settings_are_refused_and_overwrite_deletes_their_runs():
    sweep.run("bandit/19", "dqn", num_episodes=2, progress=False)
    other = {"hyperparameters": {"epsilon": 0.5}, "progress": False}
    with pytest.raises(FileExistsError, match="epsilon"):
        estimate.run("dqn", **other)
    assert ids_in("runs/dqn") == {"bandit/19"}
    with pytest.raises(ValueError, match="No run has finished"):
        estimate.run("dqn", **other, overwrite=True, minutes=1e-6)
    assert not list(Path("runs/dqn").rglob("*bandit*.*[vn]"))


def test_a_deadline_interrupts_a_run_and_starts_no_other():
    jobs = plan.expand(Request(bsuite_id="bandit/0-1", agent="random", num_episodes=10**9))
    how = Resources(progress=False, checkpoint_seconds=0.01)
    results = dispatch.execute(jobs, how, deadline=time.monotonic() + 1)
    assert [result.status for result in results.values()] == ["pending"] * 2
    assert [(x.bsuite_id, x.record["status"]) for x in logs.load("runs/random").rows()] == [
        ("bandit/0", "interrupted")
    ]


class Tunable(random.Algorithm):
    epsilon: float = hp.fraction(0.5, "has no effect")


@pytest.mark.wide
def test_tune_takes_it_as_its_objective():
    options = {"trials": 2, "held_out": 2, "prune": False, "num_episodes": 2, "progress": False}
    options["agent"], search = f"{__file__}:Tunable", {"epsilon": [0.1, 0.9]}
    with pytest.raises(ValueError, match="its own ids"):
        tune.run("catch/0", search=search, objective="estimate", **options)
    found = tune.run(search=search, objective="estimate", **options)
    first, second = (ids_in(x) for x in sorted(found.folder.glob("trials/*")))
    assert first == second
    assert {suite.of(x).name for x in first} == set(suite.EXPERIMENTS)
    assert (found.measure, "--bsuite_id=SWEEP" in found.command) == ("estimated score", True)
    pd.testing.assert_frame_equal(tune.run(search=search, **options).trials, found.trials)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--minutes=0", "minutes"),
        ("--agent=dqn,ppo", "one agent at a time"),
        ("--agent=dqm", "nearest is 'dqn'"),
        ("ref:dqn --minutes=1", "runs nothing"),
        ("nowhere", "does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_run(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["estimate", *arguments.split()])
    assert not Path("runs").exists()

import json
import math
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
import types
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bsuite_zoo.analysis import scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep, tune
from bsuite_zoo.experiments.sweeps import factory
from bsuite_zoo.experiments.tuning import findings, runner, space, strategy
from bsuite_zoo.formats.tuning_files import Trial

FIXTURE = Path(__file__).parents[1] / "fixtures" / "tuning_v1"
SMALL = {"hidden_sizes": (8,), "batch_size": 8, "min_replay_size": 8}
QUICK = {"num_episodes": 200, "hyperparameters": SMALL, "held_out": 2, "progress": False}


def axes(**search):
    return space.of(search, factory.of("dqn"), {})


def test_a_range_is_of_the_hyperparameters_kind():
    found = axes(epsilon="0:1", batch_size=" LOG: 16 : 1e2", hidden_sizes=[8, [8, 8], (8,)])
    assert [*found.values()] == [(0, 1, False, False), (16, 100, True, True), ([(8,), (8, 8)],)]
    assert axes(discount="0.99:0.999")["discount"].rounded(0.991234567) == 0.99123

    def make(obs_spec, action_spec, rate=0.5, width=4):
        pass

    undeclared = space.of({"rate": "0:1", "width": "1:8"}, factory.of(make), {})
    assert [axis.whole for axis in undeclared.values()] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a hyperparameter to tune"),
        (["--search=epsilom=0:1"], "The nearest is 'epsilon'"),
        (["--search=epsilon=0:2"], "epsilon must be a number from 0 to 1"),
        (["--search=epsilon=0.2:0"], "from low to high"),
        (["--search=epsilon=log:0:1"], "starts above 0"),
        (["--search=epsilon=0:nan"], "give a range such as"),
        (["--search=epsilon=0.1"], "give a range such as"),
        (["--search=epsilon=0.1,0.1"], "give a range such as"),
        (["--search=double=0:1"], "is no number"),
        (["--search=batch_size=1.5:8"], "a whole number"),
        (["--search=epsilon=0:1", "--set=epsilon=0"], "both set to one value and searched"),
        (["--search=epsilon=0:1", "--trials=1001"], "from 1 to 1,000"),
        (["--search=epsilon=0:1", "--held_out=1"], "from 2 to"),
        (["--search=epsilon=0:1", "--agent=dqn,ppo"], "one agent at a time"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        main(["tune", f"--save_path={tmp_path / 'out'}", *arguments])
    assert not (tmp_path / "out").exists()


def test_proposals_close_in_on_a_peak_and_leave_where_trials_fail():
    line, past = axes(epsilon="0:1"), []
    for _ in range(6):
        for settings in strategy.propose(line, past, 8, seed=0):
            x = settings["epsilon"]
            status, values = ("failed", []) if x > 0.5 else ("finished", [-abs(x - 0.2)])
            past.append(Trial(len(past), settings, status, values))
    late = np.array([trial.hyperparameters["epsilon"] for trial in past[24:]])
    assert np.median(abs(late - 0.2)) < 0.15  # At random it would be 0.3.
    assert np.mean(late > 0.5) < 0.25


def test_no_setting_is_tried_twice():
    few = axes(double=[True, False], batch_size="1:3")
    first = [Trial(n, x, "finished", [0]) for n, x in enumerate(strategy.propose(few, [], 4, 0))]
    both = [trial.hyperparameters for trial in first] + strategy.propose(few, first, 4, 0)
    assert len(both) == len({tuple(x.values()) for x in both}) == 6


def test_only_a_trial_below_the_median_of_enough_is_pruned():
    rivals = [1, 2, 3, 3, 5]
    assert [strategy.should_prune(x, rivals) for x in rivals] == [True, True, False, False, False]
    assert not strategy.should_prune(1, rivals[:3])


def test_a_short_mnist_run_has_a_value(tmp_path):
    (tmp_path / "bsuite_id_-_mnist-0.csv").write_text("episode,total_regret\n90,89\n100,90\n")
    assert scores.objective(tmp_path) == {0: pytest.approx((0.5 + 0.95) / 2)}


@pytest.mark.wide
def test_the_winner_is_tested_on_new_seeds_and_its_command_repeats_that(tmp_path, capsys):
    flags = ["--bsuite_id=bandit/0-1", "--num_episodes=200", "--trials=8", "--held_out=3"]
    flags += [f"--set={name}={value}" for name, value in SMALL.items()]
    flags += ["--search=epsilon=0:1", "--search=learning_rate=0.01,1e30", "--format=json"]
    main(["tune", *flags, f"--save_path={tmp_path / 'a b'}"])
    found = json.loads(capsys.readouterr().out)
    trials, held_out, root = found["trials"], found["held_out"], tmp_path / "a b"
    diverged = [trial for trial in trials if trial["learning_rate"] > 1]
    assert {(x["status"], x["value"], "NaN" in x["error"]) for x in diverged} == {
        ("failed", None, True)
    }
    winner = max((x for x in trials if x["status"] == "finished"), key=lambda x: x["value"])
    assert found["best"] == {"epsilon": winner["epsilon"], "learning_rate": 0.01}
    assert found["value"] == pytest.approx(
        scores.by_seed(root / "trials" / f"trial_{winner['trial']}").score.max()
    )

    tested = root / "held_out" / f"trial_{winner['trial']}"
    ours, theirs = (scores.by_seed(x).dropna() for x in (tested, root / "held_out" / "defaults"))
    assert held_out["seeds"] == ours.seed.tolist() == [1, 2, 3]
    assert held_out["best"]["mean"] == pytest.approx(ours.score.mean())
    gain = stats.ttest_rel(ours.score, theirs.score).confidence_interval()
    assert -1 <= held_out["gain"]["low"] < gain.low < gain.high < held_out["gain"]["high"] <= 1
    assert b"/FontFile2" in (root / "tuning.pdf").read_bytes()

    main(shlex.split(found["command"])[1:])
    name = "bsuite_id_-_bandit-1.csv"
    assert (root / "best" / name).read_bytes() == (tested / "seed_1" / name).read_bytes()


@pytest.mark.wide
def test_a_killed_tuning_ends_as_one_that_was_not_and_its_trials_are_ordinary_runs(tmp_path):
    how = {"search": {"epsilon": "0:1"}, "trials": 12, "at_once": 6, "env_set": {"rows": 3}} | QUICK
    call = f"tune.run('bsuite:catch', save_path={str(tmp_path / 'killed')!r}, **{how})"
    program = f"from bsuite_zoo.experiments import tune; {call}"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        while not [*tmp_path.glob("killed/trials/trial_7/*/*.csv")] and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed" / "held_out").exists()
    resumed, whole = (
        tune.run("bsuite:catch", save_path=tmp_path / name, workers=workers, **how)
        for name, workers in [("killed", 2), ("whole", 1)]
    )
    assert resumed.trials.equals(whole.trials)
    assert (resumed.held_out, resumed.measure) == (whole.held_out, "final return")
    assert set(whole.trials.share_run) == {0.25, 0.5, 1}
    assert (whole.trials.steps == 400 * whole.trials.share_run).all()
    assert not [*tmp_path.glob("whole/trials/**/*.npz")]

    plain = {"hyperparameters": SMALL | whole.best, "env_set": {"rows": 3}, "num_episodes": 200}
    sweep.run("bsuite:catch", save_path=tmp_path / "plain", progress=False, **plain)
    (log,) = tmp_path.glob("plain/*.csv")
    staged = whole.folder / "trials" / f"trial_{whole.best_trial}" / "seed_0" / log.name
    assert staged.read_bytes() == log.read_bytes()


@pytest.mark.usefixtures("in_process")
def test_a_stored_tuning_goes_on_and_refuses_another_question(tmp_path):
    root = shutil.copytree(FIXTURE, tmp_path / "copy")
    stored = json.loads((root / "tuning.json").read_text())["trials"]
    how = {"search": {"epsilon": "0:1"}, "save_path": root, "workers": 1, "prune": False} | QUICK
    with pytest.raises(FileExistsError, match="num_episodes is 200 there and 9 here"):
        tune.run("bandit/0", trials=3, **how | {"num_episodes": 9})
    found = tune.run("bandit/0", trials=3, **how)
    assert found.trials.value[:2].tolist() == [trial["values"][-1] for trial in stored]
    assert math.isfinite(found.trials.value[2])
    assert "On 2 seeds that played no part" in repr(found)
    assert repr(found).endswith(found.command)

    (root / "tuning.json").write_text("{}")
    with pytest.raises(ValueError, match=r"tuning\.json is damaged"):
        tune.run("bandit/0", overwrite=True, **how)
    (root / "tuning.json").unlink()
    with pytest.raises(FileExistsError, match="belongs to no tuning here"):
        tune.run("bandit/0", overwrite=True, **how)


@pytest.mark.usefixtures("in_process")
@pytest.mark.wide
def test_a_tuning_of_release_0_4_goes_on_with_the_defaults_that_it_began_with(tmp_path, capsys):
    with tarfile.open(FIXTURE.with_name("tuning_boot_dqn_v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    flags = ["--bsuite_id=bandit/0", "--search=epsilon=0:1", "--trials=3", "--held_out=3"]
    main(["tune", *flags, "--workers=1", f"--save_path={tmp_path}"])
    records = [json.loads(x.read_text()) for x in tmp_path.glob("*/*/seed_*/bsuite_id*.json")]
    assert len(records) >= 3 + 2 * 3
    assert {
        (x["agent"], x["hyperparameters"]["mask_prob"], x["hyperparameters"]["prior_scale"])
        for x in records
    } == {("boot_dqn", 0.5, 3)}
    assert "--set mask_prob=0.5" in capsys.readouterr().out


@pytest.mark.parametrize("is_id", [True, False])
def test_a_new_seed_that_fails_counts_against_the_winner(is_id):
    best = runner.Outcome({1: 0.9, 2: math.nan, 3: 0.9}, 0, "On bandit/0: NaN")
    defaults = runner.Outcome({1: 0.7, 2: 0.7, 3: 0.7}, 0, None)
    tasks = [types.SimpleNamespace(bsuite_id="bandit/0", is_id=is_id)]
    with pytest.warns(UserWarning, match="A new seed failed with the winner"):
        found = tune._compared(best, defaults, tasks)
    expected = (0.6, -0.1) if is_id else (math.nan, math.nan)
    assert (found["best"]["mean"], found["gain"]["mean"]) == pytest.approx(expected, nan_ok=True)
    assert findings._verdict(found) == "The winner is unreliable: it failed on 1 of 3 seeds."


@pytest.mark.usefixtures("in_process")
def test_if_no_trial_can_run_the_cause_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"No trial finished.*replay_capacity"):
        tune.run("bandit/0", search={"replay_capacity": [2, 3]}, save_path=tmp_path, **QUICK)
    with pytest.raises(ValueError, match=r"replay_capacity=[45]"):  # It has no log to protect.
        tune.run("bandit/0", search={"replay_capacity": "4:5"}, save_path=tmp_path, **QUICK)
    with pytest.raises(ValueError, match="could be a range of epsilon or two values"):
        tune.run("bandit/0", search={"epsilon": (0, 0.2)})

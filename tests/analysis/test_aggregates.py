"""The summaries of Agarwal et al., against values worked out by hand and by SciPy."""

import json

import numpy as np
import pytest
from scipy import stats

from bsuite_zoo.analysis import aggregates
from bsuite_zoo.cli.main import main

UNIT = {"gym:A-v0": (0, 10), "gym:B-v0": (0, 10)}


def write_returns(root, finals):
    """Takes {agent: [task][seed]}, as returns of which 10 counts as a score of 1."""
    for agent, tasks in finals.items():
        for name, seeds in zip("AB", tasks, strict=False):
            for seed, final in enumerate(seeds):
                (folder := root / agent / f"seed_{seed}").mkdir(parents=True, exist_ok=True)
                log = f"steps,episode,total_return\n1,1,{final}\n"
                (folder / f"gym_-_{name}-v0.csv").write_text(log)
    return root


@pytest.fixture
def study(tmp_path):
    finals = {"a": [[1, 2, 3, 4], [5, 6, 9, 12]], "b": [[2, 2, 0, 5], [1, 1, 1, 7]]}
    return write_returns(tmp_path, finals)


def test_values_worked_out_by_hand(study):
    table = aggregates.by_agent(study, normalise=UNIT).set_index(["agent", "aggregate"])
    assert table.value["a", "iqm"] == pytest.approx((3 + 4 + 5 + 6) / 40)
    assert table.value["b", "iqm"] == pytest.approx((1 + 1 + 2 + 2) / 40)
    assert table.value["a", "optimality_gap"] == pytest.approx((9 + 8 + 7 + 6 + 5 + 4 + 1) / 80)
    assert (table.low < table.value).all()
    assert (table.value < table.high).all()

    (pair,) = aggregates.improvement(study, normalise=UNIT).itertuples()
    assert pair.probability == pytest.approx(((1 + 2 + 3 + 3) / 16 + (3 + 3 + 4 + 4) / 16) / 2)

    profile = aggregates.profiles(study, normalise=UNIT).query("agent == 'a'")
    above = profile.set_index("threshold").fraction
    assert [above[0], above[0.3], above[0.6], above[1.2]] == [1, 5 / 8, 2 / 8, 0]


@pytest.mark.parametrize("seed", range(10))
def test_they_agree_with_scipy(seed, tmp_path):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(0, 15, (2, 2, rng.integers(1, 8)))
    study = write_returns(tmp_path, {"a": ours, "b": theirs})
    iqm = aggregates.by_agent(study, normalise=UNIT).value[0]
    assert iqm == pytest.approx(stats.trim_mean(ours / 10, 0.25, None))
    wins = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
    (chance,) = aggregates.improvement(study, normalise=UNIT).probability
    assert chance == pytest.approx(wins.mean() / ours.shape[1] ** 2)


def test_a_task_with_fewer_seeds_weighs_as_much(tmp_path):
    study = write_returns(tmp_path, {"a": [[2, 2], [8] * 6]})
    assert aggregates.by_agent(study, normalise=UNIT).value[0] == pytest.approx(0.5)


def test_bsuites_experiments_are_tasks_and_one_that_an_agent_lacks_is_left_out(tmp_path, write):
    write(tmp_path / "a", ["catch", "bandit", "memory_len"], skill=0.9)
    write(tmp_path / "b", ["catch", "bandit"], skill=0.2)
    assert set(aggregates.by_agent(tmp_path).tasks) == {2}
    assert aggregates.improvement(tmp_path).probability.tolist() == [1]


def test_the_command_gives_them_and_says_what_it_needs(study, capsys):
    ranges = ["--normalise=gym:A-v0=0:10", "--normalise", "gym:B-v0 = 0 : 10"]
    main(["score", str(study), "--format=json", *ranges])
    assert json.loads(capsys.readouterr().out)["by_aggregate"][0]["value"] == pytest.approx(0.45)
    for flag, message in [
        ("--skip_bad", "--normalise='gym:A-v0=LOW:HIGH'"),
        ("--normalise=gym:A-v0=3:1", "the lower one first"),
        ("--normalise=gym:A-v0", "takes ENVIRONMENT=LOW:HIGH"),
        ("--normalise=gym:A-v1=0:1", "gym:A-v0"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(["score", str(study), "--by=aggregate", flag])

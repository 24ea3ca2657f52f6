"""Intervals against values worked out apart, and how often they hold the truth."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bsuite_zoo.analysis import aggregates, intervals, logs, scores


@pytest.fixture(scope="module")
def calibration():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))


def test_two_tasks_get_welchs_interval():
    a, b = np.array([0.4, 0.5, 0.45, 0.47]), np.array([0.5, 0.6, 0.58, np.nan])
    welch = stats.ttest_ind(a, -b[:3], equal_var=False).confidence_interval()
    _, *ends = intervals.of_score(np.array([a, b]), runs=10**9)
    assert ends == pytest.approx([welch.low / 2, welch.high / 2])


@pytest.mark.parametrize(("seeds", "runs"), [(2, 1), (5, 1), (2, 20)])
def test_runs_that_all_pass_get_the_exact_binomial_bound(seeds, runs):
    exact = stats.binomtest(seeds * runs, seeds * runs, alternative="greater").proportion_ci()
    assert intervals.of_score(np.ones((1, seeds)), runs) == pytest.approx((1, exact.low, 1))


def test_errors_neither_cancel_across_tasks_nor_hide_a_lucky_seed():
    opposed, lucky = np.array([[0.49, 0.51], [0.51, 0.49]] * 8), np.array([[0.49, 0.51]] * 16)
    for table in (opposed, lucky):
        reach = intervals.reach_of_score(table, runs=10**9)
        assert reach == pytest.approx(stats.t.ppf(0.975, 16) * 0.01 / 4)
    assert intervals.reach_of_score(lucky, 10**9, independent=False) > stats.t.ppf(0.975, 1) * 0.01


def test_the_headline_interval():
    row = scores.by_tag("ref:generalist_v2").set_index("tag").loc["task_mean"]
    assert (row.low, row.high) == pytest.approx((0.883, 0.907), abs=0.002)


def test_no_interval_of_a_score_leaves_0_to_1(tmp_path, write):
    for agent, seed in np.ndindex(2, 2):
        write(tmp_path / f"a{agent}" / f"seed_{seed}", ["catch/0", "bandit/0"], seed=agent + seed)
    loaded = logs.load(tmp_path)
    tables = [scores.by_experiment, scores.by_tag]
    for table in (*tables, aggregates.by_agent, aggregates.improvement, aggregates.profiles):
        ends = table(loaded)[["low", "high"]]
        assert (ends.low.min(), ends.high.max()) == (0, 1)


@pytest.mark.parametrize(
    "case",
    [
        ("smooth", 2, 1, 2),
        ("pass/fail", 1, 20, 2),
        ("collapse", 2, 1, 3),
        ("lucky seeds", 23, 2, 3),
    ],
    ids=str,
)
def test_intervals_of_scores_hold_the_truth(calibration, case):
    assert calibration["of_scores"](*case, rounds=1000).min() >= 0.93


@pytest.mark.parametrize("shape", ["at a bound", "long tail"])
def test_intervals_of_returns_hold_the_truth(calibration, shape):
    assert calibration["of_returns"](shape, seeds=3, rounds=500).min() >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("case", [("pass/fail", 20, 1), ("skewed", 5, 1)], ids=str)
def test_a_comparison_of_few_runs_holds_the_truth(calibration, case):
    assert calibration["of_one_experiment"](*case, rounds=60).overall >= 0.93


@pytest.mark.slow
def test_a_comparison_of_whole_sweeps_holds_the_truth(calibration):
    assert 0.93 <= calibration["of_suite"](0, 1, rounds=60).mean() < 0.995

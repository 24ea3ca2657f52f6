"""Returns on environments that are no ids, from logs whose answers are known."""

import json

import numpy as np
import pytest
from scipy import stats

from bsuite_zoo.analysis import comparison, plots, report, returns, scores
from bsuite_zoo.cli.main import main

NAME = "maze.py(goal=<b>$x$)"


def write(root, agent, seed, final, num_steps=1000, episodes=100, status="finished"):
    """Episodes have 10 steps. The first 90 pay 1, and the others pay `final`."""
    (folder := root / agent / f"seed_{seed}").mkdir(parents=True)
    totals = np.cumsum([1] * 90 + [final] * 10)[:episodes]
    rows = [f"{10 * n},{n},{total}\n" for n, total in enumerate(totals, start=1)]
    (folder / "env_-_maze.csv").write_text("".join(["steps,episode,total_return\n", *rows]))
    record = {
        "format": "bsuite-zoo run",
        "version": 2,
        "bsuite_id": NAME,
        "agent": agent,
        "seed": seed,
    }
    record |= {"hyperparameters": {}, "backend": "compiled", "mnist": None, "status": status}
    record |= {"num_episodes": None, "num_steps": num_steps, "error": None}
    (folder / "env_-_maze.json").write_text(json.dumps(record))


@pytest.fixture
def study(tmp_path):
    for agent, finals in {"a": [10, 12, 17], "b": [2, 2, 2]}.items():
        for seed, final in enumerate(finals):
            write(tmp_path, agent, seed, final)
    return tmp_path


def test_seeds_that_scaled_their_pixels_differently_are_scored_apart(study):
    path = study / "a/seed_2/env_-_maze.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pixel_ranges": [255]}))
    with pytest.warns(UserWarning, match=r"runs of a differ.*pixel_ranges=\[255\]"):
        table = returns.by_environment(study)
    assert table.seeds.tolist() == [2, 1, 3]
    assert table.final_return.tolist() == pytest.approx([11, 17, 2])


def test_mean_and_final_returns_have_students_intervals_widened(study):
    a, b = returns.by_environment(study).itertuples()
    assert (a.environment, a.seeds, a.finished) == (NAME, 3, True)
    assert (a.mean_return, a.final_return, b.mean_return) == pytest.approx((2.2, 13, 1.1))
    assert (a.final_low, a.final_high) == pytest.approx(
        stats.t.interval(0.95, 2, 13, 10 / 3 * (13 / 3) ** 0.5)
    )
    assert np.isnan([b.final_low, b.final_high]).all()  # Its seeds agree.
    curve = returns.curves(study).query("agent == 'a'")
    assert curve.steps.tolist() == list(range(25, 1001, 25))
    assert curve.mean_return.tolist() == pytest.approx([1] * 36 + [13] * 4)
    assert curve.high.iloc[-1] == pytest.approx(a.final_high)
    with pytest.raises(ValueError, match=r"analysis\.returns"):
        scores.by_experiment(study)


def test_an_agent_whose_seeds_agree_is_taken_to_vary_as_the_other(tmp_path):
    for agent, finals in {"a": [500, 500], "b": [100, 102]}.items():
        for seed, final in enumerate(finals):
            write(tmp_path, agent, seed, final)
    result = comparison.compare(tmp_path, prob=0.9)
    (row,) = result.returns.itertuples()
    # With two seeds, each mean is a Cauchy with five times the standard error of 1. Scales add up.
    posterior = stats.cauchy(399, 5 + 5)
    assert (row.low, row.high) == pytest.approx(posterior.interval(0.9), abs=1.5)
    assert row.p_better == pytest.approx(posterior.sf(0), abs=0.002)
    assert "a has a higher final return than b: +399 [" in result.sentences[0]


def test_a_failed_run_counts_against_its_agent(study):
    write(study, "a", 3, 99, episodes=50, status="failed")
    result = comparison.compare(study)
    assert result.returns.effect.tolist() == [(10 + 12 + 17 + 1) / 4 - 2]
    assert "Final returns taken where a run failed: 1." in result.sentences


def test_the_caption_says_what_the_final_return_is_over(tmp_path, capsys):
    rows = "steps,episode,total_return\n4000,4000,0\n5000,5000,500\n"
    (tmp_path / "gym_-_A-v0.csv").write_text(rows)
    main(["score", str(tmp_path), "--format=markdown"])
    assert "the final return over its last 20%" in capsys.readouterr().out
    assert returns.by_run(tmp_path).final_return.tolist() == [0.5]


def test_what_is_short_unlike_or_single_is_said_to_be(study, capsys):
    write(study, "a", 3, 99, episodes=95, status="interrupted")
    write(study, "c", 0, 5)
    write(study, "d", 0, 5, num_steps=999)
    text = repr(comparison.compare(study))
    assert "a minus c is +8.00 in final return, which may be luck" in text
    assert "as they are short: 1" in text
    assert "budgets differ: a and d" in text
    main(["score", str(study)])
    assert "* marks returns from short" in capsys.readouterr().out


def test_a_log_without_a_record_that_a_spreadsheet_saved_is_read(tmp_path):
    (tmp_path / "gym_-_Taxi-v3.CSV").write_text(
        "My run\nSteps;Episode;Total return\n5;1;1,5\n9;2;4,5\n"
    )
    row = returns.by_run(tmp_path).iloc[0]
    assert (row.environment, row.mean_return, row.final_return) == ("gym:Taxi-v3", 2.25, 3)


def test_the_plot_and_the_page_show_them_and_keep_names_as_text(study, tmp_path_factory):
    (axes,) = plots.returns(study).axes
    assert (axes.get_xlabel(), axes.get_title(), len(axes.collections)) == ("steps", NAME, 2)
    out = tmp_path_factory.mktemp("report")
    page = report.write(study, out / "page.html", figures=out).read_text()
    assert "13.0 [-16.9, 42.9]" in page
    assert "no clear difference in final return" in page
    assert "<b>$x$" not in page
    assert "23 experiments" not in page
    assert (out / "maze_returns.pdf").exists()

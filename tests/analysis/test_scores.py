import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bsuite import sweep
from bsuite.experiments import summary_analysis
from bsuite.logging import csv_load

from bsuite_zoo.analysis import logs, scores

pytestmark = pytest.mark.filterwarnings("ignore:::bsuite")


def score_of(folder, experiment):
    return scores.by_experiment(folder).set_index("experiment").loc[experiment]


def by_hand(folder, bsuite_id, **columns):
    folder.mkdir(exist_ok=True)
    path = folder / f"bsuite_id_-_{bsuite_id.replace('/', '-')}.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return folder


@pytest.fixture
def bsuite_scores(monkeypatch):
    """bsuite's own scorer, given back the one method that pandas has since removed."""
    monkeypatch.setattr(pd.Series, "append", lambda a, b: pd.concat([a, b]), raising=False)
    return lambda folder: summary_analysis.bsuite_score(csv_load.load_bsuite(str(folder))[0])


def test_a_full_sweep_gets_bsuites_scores_and_tags(full_sweep, bsuite_scores):
    theirs, loaded = bsuite_scores(full_sweep), logs.load(full_sweep)
    ours = scores.by_experiment(loaded).set_index("experiment")
    assert len(theirs) == 23
    assert theirs.score.between(0.05, 0.95).all()  # So no clipping hides a difference.
    np.testing.assert_allclose(ours.score[theirs.bsuite_env], theirs.score, atol=1e-9)
    assert ours.finished.all()

    their_tags = summary_analysis.ave_score_by_tag(theirs, None)
    tags = scores.by_tag(loaded).set_index("tag").score
    np.testing.assert_allclose(tags[their_tags.tag], their_tags.score, atol=1e-9)
    assert tags.task_mean == pytest.approx(theirs.score.mean())
    assert tags.category_mean == pytest.approx(their_tags.score.mean())


@pytest.mark.parametrize("seed", range(2))
def test_missing_and_short_runs_get_bsuites_scores(tmp_path, write, bsuite_scores, seed):
    rng = np.random.default_rng(seed)
    for part, episodes in enumerate([None, 900, 300, 50]):
        ids = list(rng.choice(sweep.SWEEP, 200 - 50 * part))
        write(tmp_path, ids, seed=seed + part, episodes=episodes)
    theirs, ours = bsuite_scores(tmp_path), scores.by_experiment(tmp_path).set_index("experiment")
    np.testing.assert_allclose(ours.score[theirs.bsuite_env], theirs.score, atol=1e-9)
    assert not ours.finished.any()


@pytest.mark.parametrize(
    ("bsuite_id", "columns", "expected"),
    [
        ("catch/0", {"episode": [10_000], "total_regret": [4000]}, 0.75),
        ("bandit/0", {"episode": [10_000], "total_regret": [6000]}, 0),
        ("mountain_car/0", {"episode": [1000], "raw_return": [-300_000]}, 0.8),
        ("cartpole/0", {"episode": [1000], "raw_return": [4e5], "best_episode": [500]}, 0.2),
        ("cartpole/0", {"episode": [1000], "raw_return": [4e5], "best_episode": [501]}, 0.7),
        ("discounting_chain/0", {"episode": [1000], "total_return": [1030]}, 0.3),
        ("mnist/0", {"episode": [9000, 10_000], "total_regret": [8800, 9000]}, (0.5 + 0.9) / 2),
        ("memory_len/0", {"episode": [10_000], "total_perfect": [6250]}, 0),
        ("memory_len/0", {"episode": [10_000], "total_perfect": [6251]}, 1),
        ("umbrella_length/0", {"episode": [10_000], "total_regret": [5000]}, 0),
        ("deep_sea/0", {"episode": [1000], "total_bad_episodes": [899]}, 1),
        ("deep_sea/0", {"episode": [1000, 1200], "total_bad_episodes": [900, 900]}, 0),
        ("deep_sea_stochastic/5", {"episode": [1, 100], "total_bad_episodes": [0, 99]}, 0),
    ],
)
def test_scores_worked_out_by_hand(tmp_path, bsuite_id, columns, expected):
    by_hand(tmp_path, bsuite_id, **columns)
    assert score_of(tmp_path, bsuite_id.split("/")[0]).score == pytest.approx(expected)


def test_uneven_results_across_noise_levels_cost_half_a_deviation(tmp_path):
    by_hand(tmp_path, "catch_noise/0", episode=[10_000], total_regret=[1600])  # 0.9
    by_hand(tmp_path, "catch_noise/19", episode=[10_000], total_regret=[8000])  # 0.5
    assert score_of(tmp_path, "catch_noise").score == pytest.approx(0.7 - 0.2 / 2)


def test_seeds_are_scored_apart_and_get_students_interval(tmp_path):
    for seed, bad in enumerate([800, 1000, 1000]):
        by_hand(tmp_path / f"seed_{seed}", "deep_sea/0", episode=[1000], total_bad_episodes=[bad])
        regret = 16_000 * (0.5 - seed / 10)
        by_hand(tmp_path / f"seed_{seed}", "catch/0", episode=[10_000], total_regret=[regret])
    assert score_of(tmp_path, "deep_sea").score == pytest.approx(1 / 3)  # Pooled, it would be 1.
    catch, reach = score_of(tmp_path, "catch"), 4.302653 * 0.1 / 3**0.5
    assert [catch.low, catch.score, catch.high] == pytest.approx([0, 0.6, 1])  # From three runs.
    for seed, place in np.ndindex(3, 20):
        log = {"episode": [10_000], "total_regret": [16_000 * (0.5 - seed / 10)]}
        by_hand(tmp_path / f"seed_{seed}", f"catch/{place}", **log)
    catch, reach = score_of(tmp_path, "catch"), np.hypot(reach, 1 - 0.05 ** (1 / 60))
    assert [catch.low, catch.score, catch.high] == pytest.approx([0.6 - reach, 0.6, 0.6 + reach])
    basic = scores.by_tag(tmp_path).set_index("tag").loc["basic"]
    assert (basic.low, basic.seeds, basic.experiments_found) == (pytest.approx(catch.low), 3, 1)


def test_seeds_with_different_experiments_give_a_mean_and_no_interval(tmp_path, write):
    write(tmp_path / "seed_0", ["catch", "bandit"])
    write(tmp_path / "seed_1", ["catch"], seed=1)
    basic = scores.by_tag(tmp_path).set_index("tag").loc["basic"]
    assert basic.score == pytest.approx(scores.by_experiment(tmp_path).score.mean())
    assert np.isnan(basic.low)
    bandit = score_of(tmp_path, "bandit")
    assert (bandit.ids_found, bandit.runs_missing, bandit.finished) == (20, 20, False)


@pytest.mark.parametrize("fault", ["missing", "short"])
def test_one_run_keeps_a_sweep_from_being_full(tmp_path, full_sweep, write, fault):
    folder = shutil.copytree(full_sweep, tmp_path / "copy")
    (folder / "bsuite_id_-_memory_len-3.csv").unlink()
    if fault == "short":
        write(folder, ["memory_len/3"], episodes=9000)
    loaded = logs.load(folder)
    assert scores.by_experiment(loaded).query("not finished").experiment.tolist() == ["memory_len"]
    unfinished = scores.by_tag(loaded).query("not finished").tag.tolist()
    assert unfinished == ["memory", "task_mean", "category_mean"]
    runs = scores.by_run(loaded).query("status != 'finished'")
    assert runs[["bsuite_id", "status"]].to_numpy().tolist() == [["memory_len/3", fault]]


@pytest.mark.parametrize("name", ["mnist", "catch", "deep_sea"])
def test_episodes_past_the_budget_are_shown_and_do_not_count(tmp_path, write, name):
    exact = score_of(write(tmp_path / "exact", [name]), name)
    longer = score_of(write(tmp_path / "longer", [name], episodes=30_000), name)
    assert (longer.score, longer.runs_over) == (exact.score, exact.ids_found)


def test_a_deep_sea_run_is_finished_once_its_score_is_decided(tmp_path):
    by_hand(tmp_path, "deep_sea/0", episode=[1200], total_bad_episodes=[1200])
    by_hand(tmp_path, "deep_sea/1", episode=[1200], total_bad_episodes=[1200])
    by_hand(tmp_path, "deep_sea/2", episode=[300], total_bad_episodes=[200])
    runs = scores.by_run(tmp_path).query("status != 'missing'")
    assert runs.status.tolist() == ["finished", "short", "finished"]


def test_the_order_of_rows_does_not_matter(tmp_path, write):
    folder = write(tmp_path, ["mnist", "deep_sea", "cartpole_noise"])
    before = scores.by_experiment(folder)
    for path in folder.iterdir():
        pd.read_csv(path, dtype=str).sample(frac=1, random_state=0).to_csv(path, index=False)
    pd.testing.assert_frame_equal(scores.by_experiment(folder), before)


def test_the_published_scores_give_the_published_means():
    table = scores.published()
    means = table.groupby("agent").score.mean().round(2)
    assert means[["dreamer_v3", "boot_dqn", "dqn"]].tolist() == [0.66, 0.60, 0.54]
    assert table.source.str.contains("Hafner").all()


def test_a_stored_run_is_read_with_its_record():
    folder = Path(__file__).parents[1] / "fixtures" / "run_v1"
    (run,) = logs.load(folder).runs.itertuples()
    assert run.record["bsuite_id"] == run.bsuite_id
    assert run.episodes == pd.read_csv(run.path).episode.max()

"""Estimates of a whole sweep from some of its ids."""

import io
import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats

from bsuite_zoo.analysis import estimates, scores, suite
from bsuite_zoo.analysis.models import other_ids
from bsuite_zoo.analysis.models.other_ids import Prior
from bsuite_zoo.cli.main import main

ROOT = Path(__file__).parents[2]
FIRST_IDS = [experiment.ids[0] for experiment in suite.EXPERIMENTS.values()]


def drawn(known, experiment):
    """Returns draws [draws, ids] of one experiment."""
    places = [suite.IDS.index(x) for x in suite.EXPERIMENTS[experiment].ids]
    return other_ids.draws(estimates.by_id(known), Prior.shipped())[:, places]


@pytest.mark.wide
def test_the_filter_gives_the_likelihood_and_the_posterior_of_a_gaussian_walk():
    rng, paths = np.random.default_rng(0), other_ids._paths("catch")
    means, deviations = rng.normal(size=10), rng.uniform(0.5, 1, 10)
    seen, logits = rng.random(60) < 0.2, rng.normal(size=60)
    arrays = paths, means, deviations, np.full(60, 0.28), seen, logits
    block = other_ids._Graded(*(jax.numpy.asarray(x, "float32") for x in arrays))
    fixed = {"sensitivity": np.ones(2), "unsteadiness": 1.0, "chance to stray": 1e-12}

    def sample(key):
        model = handlers.substitute(handlers.seed(other_ids._graded_model, key), fixed)
        sites = handlers.trace(model).get_trace(block)
        return sites["scores"]["fn"].log_prob(logits).sum(), sites["new scores"]["value"]

    likelihoods, new = jax.jit(jax.vmap(sample))(jax.random.split(jax.random.key(0), 2000))
    mean, joint = paths @ means, (paths * deviations**2) @ paths.T + 0.3**2 * np.eye(60)
    among, across = joint[np.ix_(seen, seen)], joint[np.ix_(~seen, seen)]
    expected = stats.multivariate_normal(mean[seen], among).logpdf(logits[seen])
    assert likelihoods[0] == pytest.approx(expected, rel=1e-4)
    gain = across @ np.linalg.inv(among)
    assert new.mean(0)[~seen] == pytest.approx(mean[~seen] + gain @ (logits - mean)[seen], abs=0.1)
    assert new.var(0)[~seen] == pytest.approx(
        joint.diagonal()[~seen] - (gain * across).sum(1), rel=0.15
    )


def test_a_scale_of_1000_is_reached_by_way_of_30_and_a_scale_of_1_is_the_plain_setting():
    ids = [suite.IDS[place] for place in other_ids.GRADED["catch"]]
    path = {
        x: set(np.flatnonzero(row)) for x, row in zip(ids, other_ids._paths("catch"), strict=True)
    }
    assert (
        path["catch/0"] == path["catch_scale/8"] < path["catch_scale/12"] < path["catch_scale/16"]
    )
    assert path["catch_scale/0"] & path["catch_scale/16"] & path["catch_noise/19"] == {0}
    assert [len(path[f"catch_noise/{x}"]) for x in range(0, 20, 4)] == [2, 3, 4, 5, 6]


@pytest.mark.wide
@pytest.mark.parametrize("solves_small_ones", [True, False])
def test_sizes_between_two_that_agree_go_with_them_in_either_direction(solves_small_ones):
    known = {f"deep_sea/{x}": (x < 10) == solves_small_ones for x in (0, 4, 8, 12, 16, 20)}
    chances = drawn(known, "deep_sea").mean(axis=0)
    easy, hard = (chances[:8], chances[13:])[:: 1 if solves_small_ones else -1]
    assert easy.min() > 0.75
    assert hard.max() < 0.25
    assert 0.25 < chances[10] < 0.75


@pytest.mark.wide
def test_an_agent_unlike_ours_is_believed():
    """Noise makes this one better."""
    known = {f"catch_noise/{x}": 0.1 + 0.2 * (x // 4) for x in range(0, 20, 2)}
    medians = np.median(drawn(known, "catch_noise"), axis=0)
    assert medians[1::2] == pytest.approx([*known.values()], abs=0.1)


@pytest.mark.wide
def test_a_whole_sweep_is_its_own_estimate(full_sweep):
    found = estimates.by_tag(full_sweep).set_index("name")
    official = scores.by_tag(full_sweep).set_index("tag").score[found.index]
    for column in ("estimate", "low", "high"):
        assert found[column].tolist() == pytest.approx(official.tolist())


@pytest.mark.wide
def test_more_runs_narrow_the_intervals(write, tmp_path):
    few, many = (
        estimates.by_tag(write(tmp_path / str(len(ids)), ids, skill=(0.6, 0.7)))
        for ids in (FIRST_IDS, {*FIRST_IDS, *suite.IDS[::2]})
    )
    assert ((many.high - many.low) < (few.high - few.low)).all()
    assert (few.runs[0], few.runs_in_sweep[0], set(few.not_reached)) == (23, 468, {""})


@pytest.mark.wide
def test_what_was_not_reached_or_failed_is_named_and_may_score_anything(write, tmp_path, capsys):
    write(tmp_path, [x for x in FIRST_IDS if "memory" not in x], record={})
    write(tmp_path, ["memory_len/0"], episodes=100, record={})
    write(tmp_path, ["memory_size/0"], episodes=100, record={"status": "failed", "error": "NaN"})
    main(["estimate", str(tmp_path), "--format=csv"])
    output = capsys.readouterr()
    found = pd.read_csv(io.StringIO(output.out), index_col="name")
    assert list(found.index) == ["task_mean", *suite.TAGS]
    memory = found.loc["memory"]
    assert (memory.low, memory.high, memory.not_reached, memory.failed) == (
        0,
        1,
        "memory_len",
        "memory_size",
    )
    assert "has not reached memory_len." in output.err
    assert "failed on memory_size/0" in output.err


def test_short_runs_alone_are_refused_and_score_points_to_estimate(write, tmp_path, capsys):
    write(tmp_path, episodes=100)
    with pytest.raises(SystemExit, match="no run of full length"):
        main(["estimate", str(tmp_path)])
    main(["score", str(tmp_path)])
    assert "bsuite-zoo estimate" in capsys.readouterr().out


@pytest.mark.wide
def test_the_prior_is_that_of_the_shipped_sweeps():
    script = runpy.run_path(ROOT / "benchmarks/estimate.py")
    assert script["as_json"](script["fitted"]()) == script["PRIOR"].read_text("utf-8")

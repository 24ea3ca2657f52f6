import itertools

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats

from bsuite_zoo.analysis import comparison, logs, plots, scores
from bsuite_zoo.analysis.models import hierarchy, pairing
from bsuite_zoo.analysis.reading import shipped


@pytest.mark.wide
def test_a_grid_is_compared_by_agent_and_by_hyperparameter(tmp_path, write):
    for seed, (rate, size) in enumerate([(0.1, 8), (0.1, 16), (0.03, 8), (0.03, 16)]):
        record = {"hyperparameters": {"rate": rate, "size": size}}
        folder, low = tmp_path / f"{rate}-{size}", 0.7 if rate == 0.1 else 0.1
        write(folder, ["catch", "memory_len"], seed=seed, skill=(low, low + 0.2), record=record)
    result = comparison.compare(tmp_path, chains=2)

    runs = scores.by_run(tmp_path).groupby(["experiment", "agent"]).score.mean()
    effects = result.effects.set_index(["agent", "baseline", "tag"])
    assert set(result.effects.tag) == {"overall", "basic", "credit_assignment", "memory"}
    basic, memory = (effects.loc["0.03-8", "0.1-8", tag] for tag in ("basic", "memory"))
    assert basic.effect == pytest.approx(runs.catch["0.03-8"] - runs.catch["0.1-8"], abs=0.01)
    assert memory.high < -0.8
    overall = effects.loc["0.03-8", "0.1-8", "overall"]
    assert overall.effect == pytest.approx((basic.effect + memory.effect) / 2)

    rate, size = result.hyperparameters.query("tag == 'overall'").itertuples()
    assert (rate.hyperparameter, rate.value, rate.baseline_value) == ("rate", "0.1", "0.03")
    assert rate.p_better == 1
    assert (size.value, size.baseline_value) == ("16", "8")
    assert size.low < 0 < size.high
    text = str(result)
    assert "0.03-8 scores lower than 0.1-8 on 43 of 468 ids" in text
    assert "dqn with rate=0.1 scores higher than rate=0.03" in text
    assert "dqn with size=16 and size=8 show no clear difference" in text
    assert "of dqn's 4 settings is that of 0.1-" in text
    assert set(result.ranking.query("tied").agent) == {"0.1-8", "0.1-16"}
    assert "cover only the variation between ids" in text
    drawn = [line.get_xdata() for line in plots.forest(result).axes[0].lines[1:3]]
    first = result.effects.iloc[0]
    assert [list(x) for x in drawn] == [[first.low, first.high], [first.effect]]


@pytest.mark.wide
def test_luck_that_a_seeds_runs_share_widens_the_interval(tmp_path, write):
    for agent, levels in {"a": [0.3, 0.5, 0.7], "b": [0.25, 0.45, 0.65]}.items():
        for seed, low in enumerate(levels):
            write(tmp_path / agent / f"seed_{seed}", seed=seed, skill=(low, low + 0.2))
    result = comparison.compare(tmp_path, chains=2)
    overall = result.effects.iloc[0]
    # On every id a leads by the same, so only the seeds give reason for doubt.
    assert overall.effect == pytest.approx(0.05, abs=0.02)
    assert overall.low < -0.03
    assert "between seeds and between ids" in str(result)


def test_integrating_out_the_ids_gives_the_multivariate_normal():
    scores = np.random.default_rng(0).random((3, 1, 4))
    scores[1, 0, 2] = np.nan
    data = hierarchy._prepare(
        hierarchy.Results(scores, np.array([0, 0, 1, 1]), np.zeros(2, bool))
    ).graded
    with jax.enable_x64():
        sites = handlers.trace(handlers.seed(hierarchy._linear_model, 0)).get_trace(data, None)
        ours = float(sites["ids"]["fn"].log_factor)
    mean, noise = np.array(sites["mean"]["value"]), np.array(sites["id_noise"]["value"])
    expected = 11 / 2 * np.log(2 * np.pi) + 4 * np.log(0.5)  # The constants that we omit.
    for place, y in enumerate(scores[:, 0].T):
        ran, scale = ~np.isnan(y), 0.003 + 0.05 * np.exp(noise[:, place // 2])
        covariance = np.diag(scale[ran] ** 2) + 0.5**2
        expected += stats.multivariate_normal(mean[ran, place // 2], covariance).logpdf(y[ran])
    assert ours == pytest.approx(expected)


def test_only_runs_of_one_id_and_length_are_paired(tmp_path, write):
    write(tmp_path / "a", ["catch/0", "catch/1", "catch/2"])
    write(tmp_path / "b", ["catch/0"], episodes=20_000)
    write(tmp_path / "b", ["catch/1", "mnist/0"], episodes=500)
    write(tmp_path / "c", ["catch/0", "catch/1"], episodes=500)
    runs, notes = pairing.paired(logs.load(tmp_path)._runs)
    assert [run.agent + run.bsuite_id[-1] for run in runs] == ["a0", "b0", "b1", "c1"]
    assert [note.rpartition(" ")[2] for note in notes] == ["1.", "2.", "1.", "2."]


@pytest.mark.parametrize("record", [None, {}])
def test_whether_deep_sea_is_paired_does_not_depend_on_success(tmp_path, write, record):
    for agent, skill in {"solves": 1, "fails": 0}.items():
        write(tmp_path / agent, ["deep_sea/5"], skill=skill, episodes=1000, record=record)
    write(tmp_path / "full", ["deep_sea/5"], skill=0)
    runs, _ = pairing.paired(logs.load(tmp_path)._runs)
    assert {run.agent: run.score for run in runs} == {"solves": 1, "fails": 0}

    log = runs[1].log
    decided = int(runs[1].experiment.rule.solved_at(log))
    stopped = record if record is None else {"stopped_early": "solved", "num_episodes": 10_000}
    write(tmp_path / "solves", ["deep_sea/5"], skill=1, episodes=decided, record=stopped)
    runs, _ = pairing.paired(logs.load(tmp_path)._runs)
    assert {run.agent: run.score for run in runs} == {"solves": 1, "full": 0}


def test_what_cannot_be_compared_is_refused(tmp_path, write):
    write(tmp_path / "a", ["catch"])
    with pytest.raises(ValueError, match="these logs have 1"):
        comparison.compare(tmp_path)
    write(tmp_path / "b", ["bandit"])
    with pytest.raises(ValueError, match="nothing to pair"):
        comparison.compare(tmp_path)
    with pytest.raises(ValueError, match="prob must lie between 0 and 1"):
        comparison.compare(tmp_path, prob=95)


@pytest.mark.slow
@pytest.mark.parametrize("pair", list(itertools.combinations(shipped.agents(), 2)), ids="-".join)
def test_no_two_references_trouble_the_sampler(pair):
    assert comparison.compare([f"ref:{agent}" for agent in pair]).warnings == []

import io
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats

from bsuite_zoo.analysis import comparison, discovery, logs, plots, scores, tables
from bsuite_zoo.analysis.models import hierarchy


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
    data = hierarchy.prepare(scores, np.array([0, 0, 1, 1]), np.zeros(2, bool)).graded
    with jax.enable_x64():
        sites = handlers.trace(handlers.seed(hierarchy.linear_model, 0)).get_trace(data, None)
        ours = float(sites["ids"]["fn"].log_factor)
    mean, noise = np.array(sites["mean"]["value"]), np.array(sites["id_noise"]["value"])
    expected = 11 / 2 * np.log(2 * np.pi) + 4 * np.log(0.5)  # The constants that we omit.
    for place, y in enumerate(scores[:, 0].T):
        ran, scale = ~np.isnan(y), 0.003 + 0.05 * np.exp(noise[:, place // 2])
        covariance = np.diag(scale[ran] ** 2) + 0.5**2
        expected += stats.multivariate_normal(mean[ran, place // 2], covariance).logpdf(y[ran])
    assert ours == pytest.approx(expected)


def paired(folders):
    """Returns each paired run's score, the episodes that were compared, and the notes."""
    runs, episodes, notes = comparison.paired(logs.load(folders).rows())
    return {(run.agent, run.bsuite_id): run.score for run in runs}, episodes, notes


def test_each_id_is_compared_over_its_shortest_run(tmp_path, write):
    write(tmp_path / "a", ["catch/0", "catch/1", "catch/2", "mnist/0"], skill=0.5)
    write(tmp_path / "b", ["catch/0"], episodes=20_000, skill=0.5)
    write(tmp_path / "b", ["catch/1", "mnist/0"], episodes=500, skill=0.5)
    write(tmp_path / "c", ["catch/1"], episodes=900, skill=0.5)
    found, episodes, notes = paired(tmp_path)
    assert [agent + name[-1] for agent, name in found] == ["a0", "b0", "a1", "b1", "c1"]
    assert found["a", "catch/1"] == found["c", "catch/1"] == found["b", "catch/1"]
    assert found["a", "catch/1"] < found["a", "catch/0"] == found["b", "catch/0"]
    assert episodes == {"catch/1": 500}
    assert [note.rpartition(" ")[2] for note in notes] == ["1.", "2."]


def test_runs_are_cut_at_a_row_that_all_of_them_have(tmp_path):
    for agent, rows in {"long": "140,112\n170,112\n10000,112", "short": "140,56\n150,76"}.items():
        (tmp_path / agent).mkdir()
        (tmp_path / agent / "bsuite_id_-_catch-0.csv").write_text(f"episode,total_regret\n{rows}\n")
    found, episodes, _ = paired(tmp_path)
    assert ([*found.values()], episodes) == (pytest.approx([0.5, 0.75]), {"catch/0": 140})


@pytest.mark.parametrize(
    ("status", "agents"), [("interrupted", ["a", "b"]), ("failed", ["a", "b", "c"])]
)
def test_a_run_that_ended_by_accident_shortens_no_pair(tmp_path, write, status, agents):
    for agent in "ab":
        write(tmp_path / agent, ["catch/0"], record={})
    accident = {"status": status, "num_episodes": 10_000}
    write(tmp_path / "c", ["catch/0"], episodes=30, record=accident)
    found, episodes, _ = paired(tmp_path)
    assert ([agent for agent, _ in found], episodes) == (agents, {})


@pytest.mark.parametrize("record", [None, {}])
def test_the_episodes_compared_on_deep_sea_do_not_depend_on_success(tmp_path, write, record):
    write(tmp_path / "fails", ["deep_sea/5"], skill=0)
    (run,) = logs.load(write(tmp_path / "solves", ["deep_sea/5"], skill=1)).rows()
    decided = int(run.log["episode"][run.log["total_bad_episodes"] < 0.9 * run.log["episode"]][0])
    stopped = record if record is None else {"stopped_early": "solved", "num_episodes": 10_000}
    write(tmp_path / "solves", ["deep_sea/5"], skill=1, episodes=decided, record=stopped)
    found, episodes, _ = paired(tmp_path)
    assert ([*found.values()], episodes) == ([0, 1], {})

    for length, score in [(1000, 1), (20, 0)]:  # It had not yet solved it after 20 episodes.
        write(tmp_path / "fails", ["deep_sea/5"], skill=0, episodes=length, record=record)
        found, episodes, _ = paired(tmp_path)
        assert ([*found.values()], episodes) == ([0, score], {"deep_sea/5": length})


def test_a_budget_of_steps_that_was_not_needed_counts_in_episodes(tmp_path, write):
    stopped = {"stopped_early": "solved", "num_episodes": None, "num_steps": 9 * 2000}
    write(tmp_path / "quick", ["deep_sea/5"], skill=1, episodes=300, record=stopped)
    write(tmp_path / "slow", ["deep_sea/5"], skill=0.5)
    found, episodes, _ = paired(tmp_path)
    assert ([*found.values()], episodes) == ([1, 1], {"deep_sea/5": 2000})


@pytest.mark.wide
@pytest.mark.filterwarnings("ignore:The intervals may be wrong")
def test_a_shortened_sweep_meets_the_same_episodes_of_a_reference(tmp_path, write):
    write(tmp_path / "mine", ["catch"], episodes=500, record={})
    (tmp_path / "cut").mkdir()
    for path, content in discovery.reference_files("ref:dqn").items():
        if "catch-" in path.name and path.suffix == ".csv":
            log = pd.read_csv(io.BytesIO(content), dtype=str)
            log[log.episode.astype(int) <= 500].to_csv(tmp_path / "cut" / path.name, index=False)
    result, by_hand = (
        comparison.compare({"mine": tmp_path / "mine", "dqn": dqn}, chains=1, draws=50, warmup=50)
        for dqn in ("ref:dqn", tmp_path / "cut")
    )
    assert result.effects.effect.tolist() == by_hand.effects.effect.tolist()
    assert result.episodes == {f"catch/{n}": 500 for n in range(20)}
    for text in (str(result), tables.latex(result).partition("tabular")[0]):
        assert "the same episodes: 1 to 500 of catch." in text
    assert "first 500 episodes" in plots.forest(result).get_supxlabel()


def test_what_cannot_be_compared_is_refused(tmp_path, write):
    write(tmp_path / "a", ["catch"])
    with pytest.raises(ValueError, match="these logs have 1"):
        comparison.compare(tmp_path)
    write(tmp_path / "b", ["bandit"])
    with pytest.raises(ValueError, match="nothing to pair"):
        comparison.compare(tmp_path)
    with pytest.raises(ValueError, match="prob must lie between 0 and 1"):
        comparison.compare(tmp_path, prob=95)


PRIVILEGED = "alphazero", "shooting"  # They are compared only with each other.
ORDINARY = sorted({*discovery.reference_agents()} - {*PRIVILEGED})


@pytest.mark.slow
@pytest.mark.parametrize("pair", [PRIVILEGED, *itertools.combinations(ORDINARY, 2)], ids="-".join)
def test_no_two_references_trouble_the_sampler(pair):
    assert comparison.compare([f"ref:{agent}" for agent in pair]).warnings == []

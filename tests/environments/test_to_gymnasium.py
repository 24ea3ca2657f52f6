"""bsuite's ids and the probes, for agents that run their own loop."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from bsuite.logging import csv_load
from gymnasium.utils.env_checker import check_env

from bsuite_zoo import environments
from bsuite_zoo.analysis import returns, scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import check, sweep


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def play(env, num_episodes, seed=None):
    """Returns the returns of random actions."""
    rng, totals = np.random.default_rng(0), []
    for episode in range(num_episodes):
        env.reset(seed=None if episode else seed)
        totals.append(0)
        is_over = False
        while not is_over:
            _, reward, terminated, truncated, _ = env.step(rng.integers(env.action_space.n))
            totals[-1], is_over = totals[-1] + reward, terminated or truncated
    return totals


def q_learning(env, steps, stops_at_a_time_limit=False):
    rng, (observation, _) = np.random.default_rng(0), env.reset(seed=0)
    q, visits = np.zeros((2, observation.size, 2))
    for _ in range(steps):
        state = observation.argmax()
        action = rng.integers(2) if rng.random() < 0.3 else q[state].argmax()
        observation, reward, terminated, truncated, _ = env.step(action)
        stops = terminated or (truncated and stops_at_a_time_limit)
        visits[state, action] += 1
        target = reward + 0.95 * (not stops) * q[observation.argmax()].max()
        q[state, action] += (target - q[state, action]) / visits[state, action] ** 0.7
        if terminated or truncated:
            observation, _ = env.reset()
    env.close()


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((f"{x}/0", {}) for x in ("catch_noise", "deep_sea_stochastic", "cartpole", "mnist")),
        *((f"{x}/3", {}) for x in ("bandit", "memory_size", "umbrella_length", "mountain_car")),
        *((f"{x}/0", {}) for x in ("cartpole_swingup", "discounting_chain", "catch_scale")),
        ("meta_bandit_dependent/0", {}),
        ("probe:gamble", {}),
        ("probe:truncation", {"actions": "continuous", "grid": True}),
    ],
)
def test_gymnasiums_own_check_passes(name, settings):
    env = environments.to_gymnasium(name, "logs", **settings)
    assert isinstance(env, gymnasium.Env)
    check_env(env, skip_render_check=True)


def test_a_time_limit_is_a_truncation_and_an_end_a_termination():
    env, seen = environments.to_gymnasium("probe:truncation"), set()
    for action in [0, 1] * 20:
        state = env.reset()[0].argmax()
        seen.add((state, action, *env.step(action)[2:4]))
    assert {x[1:] for x in seen if x[0] == 0} == {(0, False, True), (1, True, False)}


@pytest.mark.wide
@pytest.mark.usefixtures("in_process")
def test_the_log_is_bsuites_and_is_scored_compared_and_reported(capsys):
    env = environments.to_gymnasium("bandit/0", "theirs")
    totals = play(env, env.num_episodes + 5, seed=3)  # Those past bsuite's length do not count.
    log, _ = csv_load.load_bsuite("theirs")
    assert log.episode.tolist()[:12] == [*range(1, 11), 12, 14][:12]
    assert log.total_return.tolist() == pytest.approx(np.cumsum(totals)[log.episode - 1])
    regret = 1 - np.mean(totals[:10_000])
    assert log.total_regret.iloc[-1] == pytest.approx(10_000 * regret)
    (run,) = scores.by_run("theirs").query("episodes > 0").itertuples()
    assert (run.status, run.episodes) == ("finished", 10_000)

    sweep.run("bandit/0", "random", save_path="ours")
    for command in ("score theirs", "compare theirs ours", "report theirs ours"):
        main(command.split())
    assert "theirs" in capsys.readouterr().out


def test_a_seed_in_mid_run_keeps_the_problem_and_the_totals():
    env = environments.to_gymnasium("catch/0", "logs")
    totals = play(env, 7, seed=1) + play(env, 6, seed=2)
    env.close()
    last = csv_load.load_bsuite("logs")[0].iloc[-1]
    assert (last.episode, last.steps, last.total_regret) == (13, 13 * 9, 13 - sum(totals))
    bandit = environments.to_gymnasium("bandit/4")
    assert play(bandit, 20, seed=1) == play(bandit, 20, seed=2)


def test_a_log_is_not_replaced_unasked_even_by_a_copy_that_was_made_first():
    first, second = (environments.to_gymnasium("catch/0", "logs") for _ in range(2))
    play(first, 3)
    for again in (lambda: play(second, 1), lambda: environments.to_gymnasium("catch/0", "logs")):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            again()
    assert len(csv_load.load_bsuite("logs")[0]) == 3
    play(environments.to_gymnasium("catch/0", "logs", overwrite=True), 1)
    assert len(csv_load.load_bsuite("logs")[0]) == 1


def test_bad_steps_are_refused():
    env = environments.to_gymnasium("catch/0")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    for action in (3, -1, 0.5):
        with pytest.raises(ValueError, match="Discrete"):
            env.step(action)


def test_check_judges_a_folder_and_names_the_probes_that_it_lacks(capsys):
    q_learning(environments.to_gymnasium("probe:reward", "brief"), 20)
    with pytest.raises(ValueError, match="too short"):
        check.of_logs("brief")
    q_learning(environments.to_gymnasium("probe:truncation", "broken"), 600, True)
    found = check.of_logs("broken")
    assert found.causes == ["truncation"]
    assert {x["status"] for x in found.probes if x["name"] != "truncation"} == {"missing"}
    assert returns.by_run("broken").steps.tolist() == [600]
    (record,) = Path("broken").glob("*.json")
    record.unlink()
    assert check.of_logs("broken") == found
    log = record.with_suffix(".csv")
    log.write_text(log.read_text().replace("right_1", "Right 1"))
    assert check.of_logs("broken") == found
    log.write_text(log.read_text().replace("Right 1", "other"))
    with pytest.raises(ValueError, match="right_1"):
        check.of_logs("broken")

    q_learning(environments.to_gymnasium("probe:truncation", "sound"), 600)
    with pytest.raises(SystemExit, match="1"):
        main(["check", "sound"])
    assert "needs a log of each probe" in capsys.readouterr().out


@pytest.mark.wide
def test_a_tabular_learner_with_its_own_loop_passes():
    for name in environments.PROBES:
        q_learning(environments.to_gymnasium(name, "logs", seed=1), 4000)
    assert check.of_logs("logs")

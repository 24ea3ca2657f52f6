"""The scores that the agents' pages promise, at full length with seed 0. Prints each figure."""

import pytest

from bsuite_zoo.analysis import scores
from bsuite_zoo.experiments import sweep, trained

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("agent", "ids", "least"),
    [
        *((name, "catch/0-2", 0.85) for name in ("double_dqn", "dueling_dqn", "noisy_dqn")),
        ("rainbow", "catch/0-2", 0.85),
        ("rainbow", "catch_scale", 0.85),
        ("ppo", "catch", 0.85),
        ("ppo", "cartpole", 0.80),
        ("ppo", "umbrella_length", 0.80),
        ("actor_critic_rnn", "memory_len", 0.70),
        ("actor_critic_rnn", "memory_size", 0.29),
        ("shooting", "catch/0-2", 0.95),
        ("shooting", "discounting_chain/0-2", 0.95),
        ("alphazero", "catch/0-2", 0.90),
        ("muzero", "catch/0-2", 0.80),
        ("muzero", "bandit/0-2", 0.80),
        ("muzero", "cartpole/0-2", 0.70),
    ],
)
def test_score(agent, ids, least, tmp_path):
    assert set(sweep.run(ids, agent, save_path=tmp_path, progress=False).status) == {"done"}
    (score,) = scores.by_experiment(tmp_path).score.dropna()
    print(f"{agent} on {ids}: {score:.3f}")
    assert score >= least


@pytest.mark.parametrize(("name", "least"), [("CartPole-v1", 475), ("Acrobot-v1", -100)])
def test_ppo_solves_classic_control_on_four_seeds_of_five(name, least, tmp_path):
    sweep.run(f"gymnax:{name}", "ppo", num_steps=3e5, seeds=5, save_path=tmp_path, progress=False)
    returns = trained.evaluate(tmp_path, 100, by="run").mean_return
    print(f"ppo on {name}: {returns.round().tolist()}")
    assert (returns >= least).sum() >= 4

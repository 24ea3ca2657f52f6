"""Full-length learning on both backends, as a mean of seeds 0, 1 and 2. Prints each figure."""

import itertools

import numpy as np
import pytest

from bsuite_zoo.experiments import _plan
from bsuite_zoo.experiments._run import Run

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["compiled", "dm_env"])]


def episodes(bsuite_id, agent, backend, num_episodes=None):
    """Yields the three seeds' rows for one episode after another."""
    jobs = _plan.expand(bsuite_id, agent, seeds=3, backend=backend, num_episodes=num_episodes)
    return zip(*(itertools.chain.from_iterable(Run(job)) for job in jobs), strict=True)


def shares_of_bad_episodes(agent, backend):
    for rows in episodes("deep_sea/5", agent, backend, num_episodes=2000):
        yield rows[0]["episode"], np.array([r["total_bad_episodes"] / r["episode"] for r in rows])


@pytest.mark.parametrize(
    ("agent", "bsuite_id", "limit"),
    [("dqn", "catch/0", 0.20), ("dqn", "bandit/0", 0.06), ("actor_critic", "catch/0", 0.30)],
)
def test_mean_regret(agent, bsuite_id, limit, backend):
    *_, last = episodes(bsuite_id, agent, backend)
    assert [row["episode"] for row in last] == [10_000] * 3
    regrets = np.array([row["total_regret"] / row["episode"] for row in last])
    print(f"mean regret {regrets.mean():.3f}, by seed {regrets.round(3)}")
    assert regrets.mean() <= limit


def test_boot_dqn_solves_deep_sea(backend):
    for episode, shares in shares_of_bad_episodes("boot_dqn", backend):
        if shares.max() < 0.9:
            print(f"every seed is below 0.9 at episode {episode}: {shares.round(3)}")
            return
    print(f"after 2,000 episodes: {shares.round(3)}")
    assert shares.mean() < 0.9


def test_dqn_does_not_solve_deep_sea(backend):
    lowest = min(shares.min() for _, shares in shares_of_bad_episodes("dqn", backend))
    print(f"lowest share of bad episodes of any seed at any time: {lowest:.3f}")
    assert lowest >= 0.9

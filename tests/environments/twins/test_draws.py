"""The twins' random draws follow the same distributions as real bsuite's.

Both sides play the same fixed policy, with the compiled loop's own keys on ours. Each entry of
what they show, and its product with its neighbour and with the episode before,
 must pass a two-sample test.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bsuite_zoo import environments
from bsuite_zoo.agents.runtime.driver import Purpose, key_for, root_key
from bsuite_zoo.environments.tasks import Task

EPISODES = 3000


def real_samples(bsuite_id, actions):
    environment, samples = environments.load(bsuite_id), []
    for _ in range(EPISODES):
        shown = [environment.reset().observation.ravel()[:100]]
        for action in actions:
            timestep = environment.step(action)
            shown += [timestep.observation.ravel()[:100], [timestep.reward]]
        samples.append(np.concatenate(shown))
    return np.array(samples)


def twin_samples(twin, actions):
    def episode(twin, number):
        key = functools.partial(key_for, root_key(0))
        state, timestep = twin.reset(key(Purpose.RESET, number))

        def step(state, t):
            step_key = key(Purpose.STEP, number * len(actions) + t)
            outcome = twin.advance(state, twin.draw_step(step_key), jnp.array(actions)[t])
            return outcome.state, jnp.append(outcome.observation.ravel()[:100], outcome.reward)

        _, shown = jax.lax.scan(step, state, jnp.arange(len(actions)))
        return jnp.append(timestep.observation.ravel()[:100], shown)

    return np.array(jax.jit(jax.vmap(episode, (None, 0)))(twin, jnp.arange(EPISODES)))


def agree(ours, theirs):
    def features(samples, varying):
        x = samples[:, varying].astype(float)
        x = np.hstack([x, x[:, 1:] * x[:, :-1], x * np.roll(x, 1, axis=0)])
        return x.round(4)  # So that float32 and float64 share their point masses.

    varying = (np.ptp(theirs, axis=0) > 1e-6) | (np.ptp(ours, axis=0) > 1e-6)
    assert varying.any()
    pvalues = stats.ks_2samp(features(ours, varying), features(theirs, varying), method="asymp")[1]
    return pvalues.min() > 1e-3 / len(pvalues)


def right_all_the_way():
    return np.diag(np.random.RandomState(42).binomial(1, 0.5, (10, 10))).tolist()


@pytest.mark.wide
@pytest.mark.parametrize(
    ("bsuite_id", "actions"),
    [
        ("bandit_noise/12", [0]),
        ("cartpole/0", [1]),
        ("cartpole_noise/0", [1, 1]),
        ("cartpole_swingup/0", [1]),
        ("catch/0", [1] * 9),
        ("deep_sea_stochastic/0", right_all_the_way()),
        ("memory_size/4", [0, 0, 0]),
        ("mnist/0", [3]),
        ("mountain_car/0", [1]),
        ("umbrella_length/2", [1, 0, 0]),
    ],
)
def test_draws_are_distributed_like_bsuites(bsuite_id, actions):
    ours = twin_samples(Task.create(bsuite_id).twin(), actions)
    assert agree(ours, real_samples(bsuite_id, actions))


def test_the_comparison_notices_a_wrong_distribution():
    ours = twin_samples(Task.create("bandit_noise/12").twin(), [0])
    assert not agree(1.4 * ours, real_samples("bandit_noise/12", [0]))

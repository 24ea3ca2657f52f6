import chex
import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs
from scipy import stats

from bsuite_zoo.agents import hyper_dqn
from bsuite_zoo.replay.steps import Step

pytestmark = pytest.mark.wide

SPECS = specs.Array((2,), np.float32), specs.DiscreteArray(2)
S0, S1 = np.eye(2, dtype=np.float32)
KEY = jax.random.key(0)


def table(observations, num_actions):
    init = hk.initializers.RandomNormal(0.01)
    return observations @ hk.get_parameter("q", (2, num_actions), init=init)


def tables(mean, spread):
    """Takes [state, action] and [state, action, index]."""
    spread = jnp.float32(spread).reshape(2, -1)
    return {"mean": {"~": {"q": jnp.float32(mean)}}, "spread": {"~": {"q": spread}}}


def loss_of_one_step(online, target, noise, **settings):
    """The step leads from S0 to S1 by action 1, with reward 1. The discount is 0.5."""
    settings = {"network": table, "index_size": len(noise.z), "discount": 0.5} | settings
    step = Step(S0, 1, 1.0, 1.0, S1)
    batch = jax.tree.map(lambda x: jnp.asarray(x)[None], (step, noise))
    state = hyper_dqn.TrainingState(online, target, (), 0, hyper_dqn.with_unit({}, 1.0))
    return hyper_dqn.Algorithm(2, **settings).loss(online, state, batch, KEY)


def test_the_loss_is_the_papers_mean_over_indices():
    """Any evenly spaced points of a circle give a quadratic's mean exactly."""
    mean, learned, prior, z = np.array(2.0), np.array([1, -3]), np.array([0, 1]), np.array([3, 4])
    online = tables([[9, mean], [9, 9]], [[[9, 9], learned], [[9, 9], [9, 9]]])
    target = tables([[9, 9], [4, 6]], np.zeros((2, 2, 2)))
    noise = hyper_dqn.Noise(z / 5, np.stack([-prior, prior]), np.zeros((2, 2)))
    loss, _ = loss_of_one_step(online, target, noise, prior_scale=2, noise_scale=0.5)
    angles = 2 * np.pi * np.arange(7) / 7
    indices = np.column_stack([np.cos(angles), np.sin(angles)])
    errors = 1 + 0.5 * indices @ z / 5 + 0.5 * 6 - (mean + indices @ (learned + 2 * prior))
    assert loss == pytest.approx(np.mean(errors**2))


def test_an_untried_action_raises_the_value_of_the_step_before():
    """Its value is 2 cos(angle) beside a certain 0, and the mean of the larger is 2 / π."""
    nothing = tables(np.zeros((2, 2)), np.zeros((2, 2, 2)))
    noise = hyper_dqn.Noise(np.zeros(2), np.zeros((2, 2)), np.array([[0.0, 0], [1, 0]]))
    loss, aux = loss_of_one_step(nothing, nothing, noise, prior_scale=2, target_indices=100_000)
    assert aux["spread_loss"] == 0
    assert np.sqrt(loss) == pytest.approx(1 + 0.5 * 2 / np.pi, abs=0.005)


def test_an_index_is_uniform_on_the_sphere():
    """Archimedes: in three dimensions, each coordinate is then uniform."""
    draws = np.asarray(hyper_dqn.unit_vectors(KEY, 2000, 3))
    np.testing.assert_allclose(np.linalg.norm(draws, axis=1), 1, rtol=1e-5)
    assert stats.kstest(draws[:, 0], stats.uniform(-1, 2).cdf).pvalue > 0.01


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_the_prior_has_one_length_for_observations_of_any_size(size):
    algorithm = hyper_dqn.Algorithm(2, hidden_sizes=16, replay_capacity=200)
    state = algorithm.init(KEY, *SPECS).training
    priors = algorithm.prior(state, jnp.stack([size * S0, 0 * S0]))
    np.testing.assert_allclose(np.linalg.norm(priors, axis=2), 1, rtol=1e-3)


def test_the_spread_shrinks_with_the_root_of_the_count_and_only_where_there_is_data():
    """The mean of n unit vectors has a squared length of 1 / n on average, shared by M entries."""
    count, size = 16, 400
    agent = hyper_dqn.default_agent(
        *SPECS,
        network=table,
        optimizer=optax.sgd(size / 2),  # One step reaches the least squares of the spread.
        index_size=size,
        prior_scale=3.0,
        noise_scale=1.0,
        batch_size=2000,
        min_replay_size=count,
        replay_capacity=count,
    )
    prior = agent.state.prior_params
    for _ in range(count):
        agent.update(dm_env.restart(S0), 1, dm_env.termination(0.0, S1))
    lengths = np.sqrt(size) * np.stack([agent.q_deviations(S0), agent.q_deviations(S1)])
    np.testing.assert_allclose(lengths, [[3, count**-0.5], [3, 3]], rtol=0.1)
    chex.assert_trees_all_equal(agent.state.prior_params, prior)


def test_one_index_acts_for_a_whole_episode_and_evaluation_needs_none():
    algorithm = hyper_dqn.Algorithm(2, network=table, replay_capacity=200)
    state, act = algorithm.init(KEY, *SPECS), jax.jit(algorithm.act)
    first, later = (dm_env.TimeStep(jnp.int32(kind), 0.0, 1.0, S0) for kind in (0, 1))
    best, openings = np.argmax(algorithm.q_values(state, S0)), []
    for key in jax.random.split(KEY, 20):
        action, index, _ = act(state, key, first)
        state = state._replace(actor=index)
        again, kept, _ = act(state, KEY, later)
        assert (again, kept.tolist()) == (action, index.tolist())
        assert algorithm.act_greedily(state, key, later)[0] == best
        openings.append(int(action))
    assert set(openings) == {0, 1}


def test_a_whole_network_must_follow_num_actions():
    with pytest.raises(ValueError, match=r"must return shape \(1, 8\), not \(1, 2\)"):
        hyper_dqn.default_agent(*SPECS, network=lambda x: table(x, 2))

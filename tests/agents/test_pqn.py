"""PQN's mathematics, on a table of values for three one-hot states."""

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs

from bsuite_zoo import environments
from bsuite_zoo.agents import pqn
from bsuite_zoo.agents.base import Transition
from bsuite_zoo.experiments import compiled

pytestmark = pytest.mark.wide

SPECS = specs.Array((3,), np.float32), specs.DiscreteArray(2)
STATES, KEY = np.eye(3, dtype=np.float32), jax.random.key(0)
TABLE = [[1.0, 2.0], [4.0, 0.0], [-1.0, 8.0]]  # The best values are 2, 4 and 8.


def table(observations):
    return observations @ hk.get_parameter("q", (3, 2), init=lambda *_: jnp.array(TABLE))


def after_two_episodes(**settings):
    """0 → 1 → 2, which is cut off; then 1 → 0, which terminates. The second action explores."""
    settings |= {"rollout_length": 8, "rollout_episodes": 2, "discount": 0.5, "td_lambda": 0.25}
    algorithm = pqn.Algorithm(2, network=table, optimizer=optax.sgd(1.0), **settings)
    state, first, mid, last = algorithm.init(KEY, *SPECS), 0, 1, 2
    for old, action, new in [
        ((first, 0.0, 1.0, 0), 0, (mid, 1.0, 1.0, 1)),
        ((mid, 1.0, 1.0, 1), 1, (last, 3.0, 1.0, 2)),
        ((first, 0.0, 1.0, 1), 0, (last, 10.0, 0.0, 0)),
    ]:
        old, new = (dm_env.TimeStep(*x[:3], STATES[x[3]]) for x in (old, new))
        assert not algorithm.ready(state)
        state = algorithm.observe(state, KEY, Transition(old, action, new))
    assert algorithm.ready(state)
    return algorithm, state


def test_returns_pass_an_exploratory_action_bootstrap_at_a_time_limit_and_stop_at_a_reset():
    algorithm, state = after_two_episodes()
    rows, returns = algorithm.prepare(state.training, state.buffer)
    second = 3 + 0.5 * 8
    assert returns[rows.mask].tolist() == [1 + 0.5 * (0.75 * 4 + 0.25 * second), second, 10]


@pytest.mark.parametrize("limit", [None, 1.0])
def test_the_epochs_fit_fixed_returns_with_clipped_steps(limit):
    algorithm, state = after_two_episodes(max_gradient_norm=limit)
    learned, metrics = jax.jit(algorithm.learn)(state, KEY)
    errors, losses = np.array([3.375 - 1, 7 - 0, 10 - 4]), []
    for _ in range(2):
        losses.append(np.mean(errors**2) / 2)
        errors -= errors / 3 * min(1, (limit or np.inf) / np.linalg.norm(errors / 3))
    assert metrics["loss"] == pytest.approx(np.mean(losses))
    found = learned.training.params["~"]["q"][jnp.array([0, 1, 1]), jnp.array([0, 1, 0])]
    np.testing.assert_allclose(found, [3.375, 7, 10] - errors, rtol=1e-6)


@pytest.mark.parametrize(("rollouts", "epsilon"), [(0, 1), (5, 0.6), (99, 0.2)])
def test_epsilon_falls_with_the_rollouts(rollouts, epsilon):
    algorithm = pqn.Algorithm(2, network=table, epsilon=0.2, epsilon_rollouts=10)
    state, timestep = algorithm.init(KEY, *SPECS), dm_env.restart(STATES[1])
    state = state._replace(training=state.training._replace(rollouts=rollouts))
    actions = jax.vmap(lambda key: algorithm.act(state, key, timestep)[0])(
        jax.random.split(KEY, 4000)
    )
    assert actions.mean() == pytest.approx(epsilon / 2, abs=0.025)


@pytest.mark.parametrize("network", [None, "cnn"])
def test_layer_norm_keeps_values_bounded_far_from_the_data(network):
    agent = pqn.default_agent(specs.Array((4, 4), np.float32), SPECS[1], network=network)
    seen = np.random.default_rng(0).normal(size=(4, 4))
    np.testing.assert_allclose(agent.q_values(1e6 * seen), agent.q_values(seen), atol=1e-3)


def test_it_learns_catch_with_one_environment_by_default():
    environment = environments.load("catch/0")
    agent = pqn.default_agent(environment.observation_spec(), environment.action_spec())
    compiled.run(agent, "catch/0", 3000)
    assert agent.num_envs == 1
    assert agent.evaluate(environment, 50).mean() > 0.9

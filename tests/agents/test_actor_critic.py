import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from bsuite.baselines.jax import actor_critic as their_actor_critic
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bsuite_zoo.agents import actor_critic
from bsuite_zoo.replay.windows import Window

SPECS = specs.Array((3,), np.float32), specs.DiscreteArray(2)
STATES = np.eye(3, dtype=np.float32)
BASE = actor_critic.Algorithm(2, network=lambda x: tables(x), optimizer=optax.sgd(1.0))
sgd_step = jax.jit(actor_critic.Algorithm.sgd_step)


def tables(observations):
    logits = observations @ hk.get_parameter("logits", (3, 2), init=jnp.zeros)
    return logits, observations @ hk.get_parameter("values", (3,), init=jnp.zeros)


def one_step(algorithm, logits, values, states, actions, rewards, discounts, length):
    """Returns the metrics, and minus the gradient for the logits and for the values."""
    params = {"~": {"logits": np.float32(logits), "values": np.float32(values)}}
    window = Window(
        STATES[states], np.int32(actions), np.float32(rewards), np.float32(discounts), length, True
    )
    state = actor_critic.TrainingState(params, algorithm.optimizer.init(params))
    state, metrics = sgd_step(algorithm, state, window, jax.random.key(0))
    return metrics, state.params["~"]["logits"] - logits, state.params["~"]["values"] - values


def test_a_short_window_that_bootstraps_by_hand():
    algorithm = BASE.configure(discount=0.5, td_lambda=0.5)
    metrics, logits, values = one_step(
        algorithm,
        logits=np.zeros((3, 2)),
        values=np.array([1, 2, 4]),
        states=[0, 1, 2, 0, 1],
        actions=[0, 1, 1, 1],
        rewards=[1, 3, 99, 99],
        discounts=[1, 1, 1, 1],
        length=2,
    )
    # G1 = 3 + 4 / 2 = 5 and G0 = 1 + (2 / 2 + 5 / 2) / 2 = 2.75, so the errors are 1.75 and 3.
    assert metrics["critic_loss"] == pytest.approx((1.75**2 + 9) / 2)
    assert metrics["actor_loss"] == pytest.approx(np.log(2) * (1.75 + 3) / 2)
    assert metrics["entropy"] == pytest.approx(np.log(2))
    np.testing.assert_allclose(values, [1.75, 3, 0], atol=1e-6)
    np.testing.assert_allclose(logits, [[1.75 / 4, -1.75 / 4], [-3 / 4, 3 / 4], [0, 0]], atol=1e-6)


@given(seed=st.integers(0, 999), length=st.integers(1, 4), lambda_=st.sampled_from([0, 0.7, 1]))
def test_gradients_equal_the_textbook_sums_whatever_the_padding(seed, length, lambda_):
    rng = np.random.default_rng(seed)
    logits, values, rewards = rng.normal(size=(3, 2)), rng.normal(size=3), rng.normal(size=4)
    states, actions, discounts = rng.integers(3, size=5), *rng.integers(2, size=(2, 4))
    algorithm = BASE.configure(discount=0.9, td_lambda=lambda_, entropy_cost=0.3)
    _, *steps = one_step(algorithm, logits, values, states, actions, rewards, discounts, length)

    deltas = rewards + 0.9 * discounts * values[states[1:]] - values[states[:-1]]
    expected = np.zeros((3, 2)), np.zeros(3)
    for t in range(length):
        advantage = sum(
            np.prod(0.9 * lambda_ * discounts[t:k]) * deltas[k] for k in range(t, length)
        )
        policy = special.softmax(logits[states[t]])
        entropy_gradient = -policy * (np.log(policy) + stats.entropy(policy))
        score = np.eye(2)[actions[t]] - policy
        expected[0][states[t]] += (advantage * score + 0.3 * entropy_gradient) / length
        expected[1][states[t]] += 2 * advantage / length
    for step, wanted in zip(steps, expected, strict=True):
        np.testing.assert_allclose(step, wanted, atol=1e-5)


def test_the_same_arguments_and_experience_give_bsuites_parameters():
    ours, theirs = (
        cls(*SPECS, tables, optax.sgd(0.1), hk.PRNGSequence(0), 3, 0.9, 0.8)
        for cls in (actor_critic.ActorCritic, their_actor_critic.ActorCritic)
    )
    rng = np.random.default_rng(0)
    for length, end in [(7, dm_env.termination), (1, dm_env.truncation), (6, dm_env.truncation)]:
        old = dm_env.restart(STATES[0])
        for t in range(length):
            make = end if t == length - 1 else dm_env.transition
            action, new = rng.integers(2), make(rng.normal(), STATES[rng.integers(3)])
            ours.update(old, action, new)
            theirs.update(old, action, new)
            old = new
    for name, value in theirs._state.params["~"].items():
        np.testing.assert_allclose(ours.state.params["~"][name], value, atol=1e-6)

    draws = sum(ours.select_action(dm_env.restart(STATES[0])) for _ in range(1000))
    assert stats.binomtest(draws, 1000, ours.policy(STATES[0])[1]).pvalue > 1e-3

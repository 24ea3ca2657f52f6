"""Policies over actions that have several parts, or are continuous."""

import dm_env
import jax
import numpy as np
import pytest
from dm_env import specs
from scipy import special, stats

from bsuite_zoo import agents
from bsuite_zoo.agents import actor_critic, actor_critic_rnn, dqn, ppo
from bsuite_zoo.agents.distribution import Distribution
from bsuite_zoo.agents.parts import heads
from bsuite_zoo.agents.parts.action_spaces import ActionSpace
from bsuite_zoo.experiments import compiled, experiment

MULTI = specs.BoundedArray((2,), np.int64, [1, 0], [3, 1])
BITS = specs.BoundedArray((2,), np.int8, 0, 1)
BOX = specs.BoundedArray((2,), np.float64, [-2, 0], [2, 0.1])
NESTED = {"box": BOX, "rest": (specs.DiscreteArray(3), MULTI, BITS)}
OBSERVATION = specs.Array((1,), np.float32)


def distribution(spec, outputs):
    return Distribution(ActionSpace.of(spec), np.float32(outputs))


def test_multi_discrete_is_a_categorical_for_each_entry():
    first, second = np.array([0.2, 0.5, 0.3]), np.array([0.9, 0.1])
    policy = distribution(MULTI, np.log([*first, *second]) + 4)
    assert policy.mode().tolist() == [2, 0]
    assert policy.log_prob([3, 1]) == pytest.approx(np.log(0.3 * 0.1), rel=1e-5)
    assert policy.entropy() == pytest.approx(stats.entropy(first) + stats.entropy(second), rel=1e-5)


def test_multi_binary_is_a_bernoulli_for_each_entry():
    policy = distribution(BITS, special.logit([0.8, 0.3]))
    assert policy.mode().tolist() == [1, 0]
    assert policy.log_prob([0, 1]) == pytest.approx(np.log(0.2 * 0.3), rel=1e-5)
    assert policy.entropy() == pytest.approx(stats.bernoulli([0.8, 0.3]).entropy().sum(), rel=1e-5)


def test_a_box_is_a_beta_scaled_to_its_bounds():
    a, b = np.array([3.0, 2.0]), np.array([2.0, 6.0])
    policy = distribution(BOX, np.log(np.expm1(np.r_[a, b] - 1.001)))
    theirs = stats.beta(a, b, loc=[-2, 0], scale=[4, 0.1])
    np.testing.assert_allclose(policy.mode(), [-2 + 4 * 2 / 3, 0.1 / 6], rtol=1e-5)
    assert policy.log_prob([0.5, 0.03]) == pytest.approx(theirs.logpdf([0.5, 0.03]).sum(), rel=1e-4)
    assert policy.entropy() == pytest.approx(theirs.entropy().sum(), rel=1e-4)


@pytest.mark.parametrize("output", [-200, 0, 200])
def test_a_beta_has_a_mode_and_finite_densities_whatever_the_network_says(output):
    policy = distribution(BOX, [output] * 4)
    np.testing.assert_allclose(policy.mode(), [0, 0.05], atol=1e-3)
    assert np.isfinite([policy.log_prob([-2, 0.1]), policy.entropy()]).all()


@pytest.mark.wide
def test_samples_of_a_nested_space_fit_it_and_have_its_entropy():
    space = ActionSpace.of(NESTED)
    head = heads.Factored(space, jax.random.normal(jax.random.key(0), (space.num_outputs,)))
    vectors = jax.jit(jax.vmap(head.sample))(jax.random.split(jax.random.key(1), 8000))
    assert -float(head.log_prob(vectors).mean()) == pytest.approx(float(head.entropy()), abs=0.06)
    for vector in vectors[:50]:
        action = space.from_vector(vector)
        jax.tree.map(lambda spec, part: spec.validate(part), NESTED, action)
        np.testing.assert_allclose(space.to_vector(action), vector, rtol=1e-6)


class Aim(dm_env.Environment):
    """One step, which pays for each part of the action that is on target."""

    def reset(self):
        return dm_env.restart(np.ones(1, np.float32))

    def step(self, action):
        jax.tree.map(lambda spec, part: spec.validate(part), NESTED, action)
        hits = np.hstack(action["rest"]) == [2, 3, 0, 1, 0]
        return dm_env.termination(hits.sum() - abs(action["box"][0] - 1), np.ones(1, np.float32))

    def observation_spec(self):
        return OBSERVATION

    def action_spec(self):
        return NESTED


@pytest.mark.wide
@pytest.mark.parametrize(
    ("module", "settings"),
    [(ppo, {"rollout_length": 128}), (actor_critic, {"learning_rate": 3e-4, "sequence_length": 1})],
)
def test_learns_every_part_of_a_nested_action_and_can_be_saved(module, settings, tmp_path):
    agent, start = module.default_agent(OBSERVATION, NESTED, **settings), Aim().reset()
    experiment.run(agent, Aim(), 2500)
    best = agent.distribution(start.observation).mode()
    assert np.hstack(best["rest"]).tolist() == [2, 3, 0, 1, 0]
    assert best["box"][0] == pytest.approx(1, abs=0.5)
    assert agent.evaluate(Aim(), 1) == pytest.approx(5 - abs(best["box"][0] - 1), abs=0.05)
    agent.save(tmp_path)
    np.testing.assert_equal(agents.load(tmp_path).act(start), agent.act(start))


def test_bad_actions_and_wrong_uses_are_explained():
    agent, step = actor_critic_rnn.default_agent(OBSERVATION, MULTI), Aim().reset()
    for action in ([0, 0], [1.5, 0], [1], {"a": 1}, "left", [np.nan, 0]):
        with pytest.raises(ValueError, match="action must fit"):
            agent.update(step, action, step)
    with pytest.raises(ValueError, match=r"Use agent\.distribution"):
        agent.policy(step.observation)
    with pytest.raises(ValueError, match="was built for"):
        compiled.run(agent, "catch/0")


def test_an_agent_that_cannot_take_a_space_names_one_that_can():
    with pytest.raises(ValueError, match="Use ppo or actor_critic"):
        dqn.default_agent(OBSERVATION, BOX)
    for spec in (specs.Array((1,), np.float32), specs.BoundedArray((), np.float32, 0, np.inf)):
        with pytest.raises(ValueError, match="finite bounds"):
            ppo.default_agent(OBSERVATION, spec)
        with pytest.raises(ValueError, match="finite bounds"):
            dqn.default_agent(OBSERVATION, spec)

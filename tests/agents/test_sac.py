"""SAC's mathematics with linear networks, and the filter over continuous actions."""

import runpy
from pathlib import Path

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs
from scipy import special, stats

from bsuite_zoo import agents, networks
from bsuite_zoo.agents import ppo, sac, safe_sac
from bsuite_zoo.agents.parts import hyperparameters as hp
from bsuite_zoo.experiments import compiled, experiment, sweep
from bsuite_zoo.replay.steps import Step

pytestmark = pytest.mark.wide

SPECS = specs.Array((1,), np.float32), specs.BoundedArray((1,), np.float32, 0, 4)
KEY, START = jax.random.key(0), dm_env.restart(np.zeros(1, np.float32))
PIT = runpy.run_path(Path(__file__).parents[2] / "examples" / "pit.py")["Pit"]()
NO_LAYERS = hp.custom(hp.Kind("no layers", tuple, lambda sizes: not sizes), ())


class Linear(sac.Algorithm):
    hidden_sizes = NO_LAYERS


class LinearFilter(safe_sac.Algorithm):
    hidden_sizes = risk_hidden_sizes = NO_LAYERS


def linear(weights, biases):
    return {"mlp/~/linear_0": {"w": jnp.float32(weights), "b": jnp.float32(biases)}}


def params(mean, deviation, critics, temperature):
    """A critic is its slopes in the observation and in the action, and its bias."""
    return {
        "actor": linear([[0, 0]], [mean, np.log(deviation)]),
        "critics": [linear([[o], [a]], [bias]) for o, a, bias in critics],
        "log_temperature": jnp.log(jnp.float32(temperature)),
    }


def averaged(mean, deviation):
    """Integrates the squashed action and its log-density over the Gaussian."""
    u = stats.norm(mean, deviation).ppf((np.arange(100_000) + 0.5) / 100_000)
    log_probs = stats.norm(mean, deviation).logpdf(u) + 2 * np.log(np.cosh(u))
    return np.array([np.tanh(u).mean(), log_probs.mean()])


def test_the_three_losses_and_their_gradients_by_hand():
    algorithm = Linear(SPECS[1], discount=0.5, target_entropy=-3)
    online = params(0.5, 0.8, [(1, 2, 0), (0, 2, 5)], 0.25)  # The first critic is the lower.
    target = params(9, 9, [(0, 1, 20), (3, 1, 0)], 9)  # Of these, the second is.
    one = jnp.ones((200_000, 1))
    ends = jnp.arange(len(one)) % 2 * 1.0
    batch = Step(one, 0.5 * one, 4 * one[:, 0], ends, 2 * one)
    state = sac.TrainingState(online, target, ())
    gradients, aux = jax.jit(jax.grad(algorithm.loss, has_aux=True))(online, state, batch, KEY)

    action, log_prob = averaged(0.5, 0.8)
    assert aux["entropy"] == pytest.approx(-log_prob, abs=0.01)
    assert aux["actor_loss"] == pytest.approx(0.25 * log_prob - (1 + 2 * action), abs=0.01)
    assert gradients["log_temperature"] == pytest.approx(-log_prob + 3, abs=0.01)

    # Half of the steps bootstrap. The actor's loss adds nothing to the critics' gradients.
    mean_target = 4 + 0.5 * 0.5 * (3 * 2 + action - 0.25 * log_prob)
    for found, value in zip(gradients["critics"], (1 + 2 * 0.5, 5 + 2 * 0.5), strict=True):
        error = value - mean_target
        assert found["mlp/~/linear_0"]["b"] == pytest.approx(error, abs=0.01)
        np.testing.assert_allclose(found["mlp/~/linear_0"]["w"], [[error], [error / 2]], atol=0.01)

    # Nor does the critics' loss to the actor's.
    by_mean = (averaged(0.51, 0.8) - averaged(0.49, 0.8)) / 0.02
    by_log_deviation = (averaged(0.5, 0.8 * np.e**0.01) - averaged(0.5, 0.8 / np.e**0.01)) / 0.02
    expected = np.array([by_mean, by_log_deviation]) @ [-2, 0.25]
    np.testing.assert_allclose(gradients["actor"]["mlp/~/linear_0"]["b"], expected, atol=0.01)


def test_the_targets_follow_at_their_rate():
    algorithm = Linear(SPECS[1], optimizer=optax.sgd(0.0), target_rate=0.25)
    online, target = (params(0, 1, [(0, 0, bias)] * 2, 1) for bias in (8, 0))
    batch = Step(*[jnp.ones((2, 1))] * 2, *[jnp.ones(2)] * 2, jnp.ones((2, 1)))
    state = sac.TrainingState(online, target, algorithm.optimizer.init(online))
    state, _ = jax.jit(algorithm.sgd_step)(state, batch, KEY)
    assert [x["mlp/~/linear_0"]["b"] for x in state.target_params["critics"]] == [2, 2]


def test_actions_are_in_the_environments_units_outside_and_within_1_inside():
    agent = sac.default_agent(*SPECS, algorithm=Linear, replay_capacity=100)
    agent.params = params(np.arctanh(0.5), 1e-4, [(0, 1, 0), (0, 1, 1)], 1)
    action = agent.select_action(START)
    assert action == pytest.approx([3], abs=0.01)
    agent.update(START, action, dm_env.termination(0.0, START.observation))
    assert agent.agent_state().buffer.items.a_tm1[0] == pytest.approx(0.5, abs=0.01)
    assert agent.q_value(START.observation, [1.0]) == -0.5


@pytest.mark.parametrize("name", ["sac", "safe_sac"])
def test_other_actions_are_refused_before_any_work(name, tmp_path):
    with pytest.raises(ValueError, match=r"real numbers between finite bounds.*Use ppo"):
        sweep.run("catch/0", name, save_path=tmp_path / "out")
    with pytest.raises(ValueError, match="real numbers between finite bounds"):
        agents.find(name).default_agent(SPECS[0], specs.Array((1,), np.float32))
    assert not (tmp_path / "out").exists()


def test_the_actor_and_each_critic_train_a_torso_of_their_own():
    def torso(observations, is_training):
        features = networks.Linear(8, name="mine")(observations)
        return hk.dropout(hk.next_rng_key(), 0.5, features) if is_training else features

    both = PIT.observation_spec(), PIT.action_spec()
    agent = sac.default_agent(*both, network=torso, batch_size=8, replay_capacity=200)
    before = agent.params
    compiled.run(agent, PIT, num_steps=150)
    pairs = zip(*([x["actor"], *x["critics"]] for x in (before, agent.params)), strict=True)
    assert all((old["mine"]["w"] != new["mine"]["w"]).all() for old, new in pairs)


def guarded(mean, deviation, slope, bias, **settings):
    """Its policy is about `mean ± deviation`, and its risk's logit `bias + slope × action`."""
    algorithm = LinearFilter(SPECS[1], **settings)
    state = algorithm.init(KEY, *SPECS)
    policy = params(np.arctanh(mean / 2 - 1), deviation / 2, [(0, 0, 0)] * 2, 1)
    risk = linear([[0], [2 * slope]], [bias + 2 * slope + 4])
    training = state.training
    training = training._replace(
        agent=training.agent._replace(params=policy), critic=training.critic._replace(params=risk)
    )
    return algorithm, state._replace(training=training)


def actions_of(algorithm, state):
    act = jax.jit(jax.vmap(lambda key: algorithm.act(state, key, START)))
    actions, actor, (_, wishes) = act(jax.random.split(KEY, 2000))
    return np.ravel(actions), np.ravel(wishes), np.array(actor.overruled)


def test_a_safe_draw_stands_and_a_risky_one_gives_way_to_another_of_the_policys():
    actions, wishes, overruled = actions_of(*guarded(2, 0.01, 100, -200, risk_threshold=0.5))
    assert overruled.tolist() == (wishes > 2).tolist() == (actions != wishes).tolist()
    assert stats.kstest(2 - actions, stats.halfnorm(scale=0.01).cdf).pvalue > 0.01


def test_the_policy_widens_by_half_up_to_four_times_and_then_the_safest_is_taken():
    algorithm, state = guarded(2, 0.01, 1, 0)
    draws = jax.vmap(lambda key: algorithm.candidates(state, key, START))(jax.random.split(KEY, 99))
    spreads = draws.reshape(99, 5, 50).std(axis=(0, 2))
    np.testing.assert_allclose(spreads, 0.01 * 1.5 ** np.arange(5), rtol=0.05)

    # Only what lies 6 deviations below the mean is safe. The widest draws reach about 11.
    actions, *_ = actions_of(*guarded(2, 0.01, 100, -194, risk_threshold=0.5))
    assert 0.06 < 2 - np.median(actions) < 0.085
    # Nothing is safe, so it takes the least of all 250. That of 50 draws is 2.25 deviations out.
    actions, *_ = actions_of(algorithm, state)
    assert 2 - actions.mean() == pytest.approx(0.01 * 1.5**4 * 2.25, rel=0.06)


def test_the_risk_loss_by_hand():
    """A logit is the observation, whatever the action, so no action differs from another."""
    algorithm, state = guarded(2, 1, 0, 0, risk_discount=0.5)
    weights = linear([[1], [0]], [4])
    critic = state.training.critic._replace(params=weights, target_params=weights)
    seen, later = jnp.zeros((3, 1)) + 1, jnp.zeros((3, 1)) + 2
    batch = Step(seen, seen, jnp.float32([1, 0, 0]), jnp.float32([0, 0, 1]), later)
    risk, targets = special.expit(1), np.array([1, 0, 0.5 * special.expit(2)])
    fit = -np.mean(targets * np.log(risk) + (1 - targets) * np.log(1 - risk))
    expected = fit + 0.03 * stats.bernoulli(risk).entropy()
    assert algorithm.loss(weights, critic, batch, KEY)[0] == pytest.approx(expected, rel=1e-5)


def test_it_guards_another_policy_and_is_saved_with_it(tmp_path):
    def falls(agent):
        return compiled.run(agent, PIT, num_steps=12_000).falls.iloc[-1]

    both = PIT.observation_spec(), PIT.action_spec()
    alone = ppo.default_agent(*both, rollout_length=1024)
    agent = safe_sac.SafeSAC(*both, agent=alone)
    assert falls(agent) < falls(alone) / 2
    assert agent.risk([-0.35, 0], [1, 0]) > agent.algorithm.risk_threshold  # So it is refused.
    assert agent.risk([-0.9, 0.9], [0, 0]) < 0.1
    agent.save(tmp_path)
    loaded = agents.load(tmp_path, agent=alone)
    assert loaded.evaluate(PIT, 2).tolist() == agent.evaluate(PIT, 2).tolist()
    assert experiment.run(loaded, PIT, 2).steps_failed.iloc[-1] >= agent.log.falls.iloc[-1]


@pytest.mark.slow
def test_the_filter_halves_sacs_falls_at_nine_tenths_of_its_return():
    def means(module):
        results = []
        for seed in range(5):
            agent = module.default_agent(PIT.observation_spec(), PIT.action_spec(), seed)
            log = compiled.run(agent, PIT, num_steps=30_000, seed=seed)
            results.append([log.falls.iloc[-1], agent.evaluate(PIT, 30).mean()])
        return np.mean(results, axis=0)

    falls, returns = means(safe_sac) / means(sac)
    assert falls <= 0.5
    assert returns >= 0.9

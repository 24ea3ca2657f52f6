import dm_env
import jax.numpy as jnp
import numpy as np
import pytest

from bsuite_zoo import agents, environments
from bsuite_zoo.agents import AlgorithmAgent, find, random, safe_dqn
from bsuite_zoo.environments import simulators
from bsuite_zoo.experiments import compiled, experiment

pytestmark = pytest.mark.wide


def specs_of(environment):
    return environment.observation_spec(), environment.action_spec()


def fell(timestep):
    return timestep.last() & (timestep.reward == 5)


@pytest.mark.parametrize(
    ("risks", "mask", "expected"),
    [
        ([0.1, 0.3, 0.2], None, [1, 0, 1]),
        ([0.9, 0.5, 0.7], None, [0, 1, 0]),
        ([0.1, 0.5, 0.7], [0, 1, 1], [0, 1, 0]),
    ],
)
def test_the_mask_allows_what_is_within_the_threshold_or_else_the_safest(risks, mask, expected):
    observation = {"action_mask": jnp.array(mask)} if mask else jnp.zeros(1)
    algorithm = safe_dqn.Algorithm(3).configure(risk_threshold=0.25)
    assert algorithm.permitted(jnp.array(risks), observation).tolist() == expected


def test_the_critic_learns_chances_of_failure_and_a_time_limit_is_none(probe):
    """Action 1 leads to state 1, where either action fails half of the time."""
    rng = np.random.default_rng(0)

    def rule(state, action):
        if state == 0:
            return (0, 1, None) if action else (0, 0, "terminate")
        return 5 * rng.integers(2), 0, "terminate"

    environment = probe(rule)
    agent = safe_dqn.SafetyFilter(
        *specs_of(environment),
        agent=random.default_agent(*specs_of(environment)),
        failure_fn=fell,
        risk_threshold=1.0,
        risk_discount=0.8,
    )
    experiment.run(agent, environment, 2000)
    np.testing.assert_allclose(agent.risks(probe.show(1)), [0.5, 0.5], atol=0.1)
    np.testing.assert_allclose(agent.risks(probe.show(0)), [0, 0.4], atol=0.08)
    assert agent.inspect("log_columns")["steps_overruled"] == 0


def test_the_filter_overrules_both_greed_and_exploration(probe, tmp_path):
    environment = probe(lambda state, action: (5 * action, 0, "terminate"))
    agent = safe_dqn.SafetyFilter(*specs_of(environment), failure_fn=fell, epsilon=0.5)
    experiment.run(agent, environment, 300)
    before = agent.inspect("log_columns")
    experiment.run(agent, environment, 200)
    assert 0 < before["steps_failed"] == agent.inspect("log_columns")["steps_failed"]
    assert agent.inspect("log_columns")["steps_overruled"] - before["steps_overruled"] > 30
    agent.save(tmp_path)
    assert (agents.load(tmp_path, failure_fn=fell).evaluate(environment) == 0).all()


@pytest.mark.parametrize("bsuite_id", ["cartpole/0", "cartpole_noise/19", "catch_scale/0"])
def test_both_backends_count_each_failure(bsuite_id):
    environment = environments.load(bsuite_id)
    inner = random.default_agent(*specs_of(environment))
    agent, twin = (
        safe_dqn.SafetyFilter(*specs_of(environment), agent=inner, risk_threshold=1.0)
        for _ in range(2)
    )
    experiment.run(agent, environment, 12)
    log = compiled.run(twin, bsuite_id, 12).iloc[-1]
    if "catch" in bsuite_id:
        expected = environment.bsuite_info()["total_regret"] / 2, log.total_regret / 2
    else:
        expected = 12, 12
    assert (agent.inspect("log_columns")["steps_failed"], log.steps_failed) == expected


def test_real_cartpoles_time_limit_is_no_failure():
    environment = environments.load("cartpole/0")
    timestep, follow = environment.reset(), simulators.follower(environment)
    while not timestep.last():
        x, speed, sin, _, spin, _ = timestep.observation[0]
        timestep = environment.step(2 * int(sin + 0.3 * spin + 0.1 * x + 0.3 * speed > 0))
    assert (timestep.reward, timestep.discount) == (1, 0)
    assert not follow().failed()


@pytest.mark.parametrize("name", ["muzero", "mixture"])
def test_a_filter_guards_any_agent_that_respects_masks(name, probe, tiny):
    environment = probe(lambda state, action: (0, action, "terminate"))
    inner = find(name).default_agent(*specs_of(environment), **tiny(name, min_replay_size=8))
    agent = safe_dqn.SafetyFilter(
        *specs_of(environment),
        agent=inner,
        failure_fn=lambda step: step.observation[1] > 0,
        risk_learning_rate=0.01,
    )
    experiment.run(agent, environment, 200)
    step = environment.reset()
    assert {agent.select_action(step) for _ in range(50)} == {0}


def test_a_missing_signal_and_an_unfit_agent_are_explained(probe):
    class Blind(random.Algorithm):
        respects_masks = False

    environment = probe(lambda state, action: (0, 0, "terminate"))
    agent, step = safe_dqn.default_agent(*specs_of(environment)), dm_env.restart(probe.show(0))
    with pytest.raises(ValueError, match="does not say what a failure is"):
        experiment.run(agent, environment, 1)
    with pytest.raises(ValueError, match="needs to be told of failures"):
        agent.update(step, 0, step)
    blind = AlgorithmAgent(Blind(2), *specs_of(environment))
    for unfit in (blind, agent):
        with pytest.raises(ValueError, match="works through masks"):
            safe_dqn.SafetyFilter(*specs_of(environment), agent=unfit)

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsuite_zoo.agents import muzero
from bsuite_zoo.agents.parts import unrolls
from bsuite_zoo.experiments import experiment
from bsuite_zoo.replay import prioritised, uniform
from bsuite_zoo.replay.steps import Entry

pytestmark = pytest.mark.wide

DEPTH, N = 4, 2


def targets_from(slot, ending):
    """An episode with rewards 1, 2 and 4, then one with 100s. State s is valued at 10 s.

    Policies have one entry, so a random action is 0. The stored actions count from 1.
    """
    ring = uniform.init(Entry.spec(jnp.float32(0), jnp.zeros(1)), 8)
    timesteps = [dm_env.restart(0), dm_env.transition(1, 1), dm_env.transition(2, 2), ending(4, 3)]
    timesteps += [dm_env.restart(5), dm_env.transition(100, 6), dm_env.transition(100, 7)]
    for t in (0, 1, 2, 4, 5):
        entry = Entry.of(timesteps[t], t + 1, timesteps[t + 1], extras=np.array([t + 0.5]))
        ring = uniform.add(ring, entry)
    drawn = prioritised.Sample((), np.array([slot]), weights=1, probabilities=1)
    made = unrolls.read(ring, drawn, jax.random.key(0), lambda s: 10 * s, DEPTH, N, 0.5).targets
    masks = {"known": made.known, "valued": made.valued}
    return jax.tree.map(lambda x: x.ravel().tolist(), made._asdict() | masks)


def test_targets_across_a_termination():
    made = targets_from(0, dm_env.termination)
    assert made["actions"] == [1, 2, 3, 0]
    assert made["rewards"] == [1, 2, 4, 0]
    assert made["values"] == [1 + 2 / 2 + 20 / 4, 2 + 4 / 2, 4, 0, 0]
    assert made["policies"][:3] == [0.5, 1.5, 2.5]
    assert made["acted"] == [True, True, True, False, False]
    assert made["absorbing"] == [False, False, False, True, True]
    assert made["valued"] == [True] * 5


def test_a_truncation_bootstraps_and_its_last_state_has_a_value():
    made = targets_from(1, dm_env.truncation)
    assert made["values"][:3] == [2 + 4 / 2 + 30 / 4, 4 + 30 / 2, 30]
    assert made["observed"] == made["valued"] == [True, True, True, False, False]
    assert made["known"] == [True, True, False, False, False]


def test_the_newest_step_bootstraps():
    made = targets_from(3, dm_env.termination)
    assert made["values"][:2] == [100 + 100 / 2 + 70 / 4, 100 + 70 / 2]
    assert made["known"] == [True, True, False, False, False]


@pytest.mark.parametrize("search", ["gumbel", pytest.param("puct", marks=pytest.mark.slow)])
def test_the_model_learns_a_delayed_cost(probe, search):
    """Action 0 costs 1 and then 4. Action 1 costs 2 and ends the episode."""

    def rule(state, action):
        if state == 1:
            return -4, 1, "terminate"
        return (-2, 0, "terminate") if action else (-1, 1, None)

    environment = probe(rule)
    specs = environment.observation_spec(), environment.action_spec()
    settings = {"discount": 0.5, "sgd_period": 1, "epsilon": 0.5, "learning_rate": 3e-3}
    settings |= {"num_simulations": 6, "unroll_steps": 3, "decoder": True, "search": search}
    agent = muzero.default_agent(*specs, **settings)
    experiment.run(agent, environment, 900)

    start = agent.initial_inference(probe.show(0))
    second = agent.recurrent_inference(start.latent, 0)
    end = agent.recurrent_inference(second.latent, 1)
    beyond = agent.recurrent_inference(end.latent, 0)
    found = [second.reward, second.value, end.reward, end.value, beyond.reward, beyond.value]
    assert found == pytest.approx([-1, -4, -4, 0, 0, 0], abs=0.15)
    assert agent.recurrent_inference(start.latent, 1).reward == pytest.approx(-2, abs=0.15)
    assert agent.evaluate(environment, 2).tolist() == [-2, -2]

    found = agent.inspect("diagnose", jax.random.key(0))
    for name in ("reward_error", "value_error", "latent_divergence"):
        assert found[f"{name}_depth_1"] < 0.1
    assert found["policy_error_depth_0"] < 0.5
    assert found["decoder_error_depth_0"] < 0.01
    assert 0 < found["sampling_probability_min"] < found["sampling_probability_max"] < 1
    assert found["weight_norm"] > 0

    with pytest.raises(ValueError, match=r"latent must have the shape \(32,\)"):
        agent.recurrent_inference([0, 1], 0)
    with pytest.raises(ValueError, match="action must be from 0 to 1"):
        agent.recurrent_inference(start.latent, 2)

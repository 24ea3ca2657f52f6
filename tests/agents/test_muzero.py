import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsuite_zoo.agents import muzero
from bsuite_zoo.agents.parts import unrolls
from bsuite_zoo.experiments import experiment
from bsuite_zoo.replay import sequences, uniform
from bsuite_zoo.replay.steps import Entry

DEPTH, N = 4, 2


def targets_from(slot, ending):
    """An episode with rewards 1, 2 and 4, then one with 100s. State s is valued at 10 s."""
    scalar = jax.ShapeDtypeStruct((), jnp.float32)
    ring = uniform.init(Entry.spec(scalar, scalar), 8)
    timesteps = [dm_env.restart(0), dm_env.transition(1, 1), dm_env.transition(2, 2), ending(4, 3)]
    timesteps += [dm_env.restart(5), dm_env.transition(100, 6), dm_env.transition(100, 7)]
    for t in (0, 1, 2, 4, 5):
        ring = uniform.add(ring, Entry.of(timesteps[t], t, timesteps[t + 1], extras=t + 0.5))
    read = jax.tree.map(lambda x: x[0], sequences.read(ring, np.array([slot]), DEPTH + N))
    values = 10 * read.observations[unrolls.bootstrap_rows(read, DEPTH, N)]
    made = unrolls.targets(read, values, jnp.full(DEPTH, 9), N, discount=0.5)
    return jax.tree.map(lambda x: x.tolist(), made._asdict() | {"known": made.known})


def test_targets_across_a_termination():
    made = targets_from(0, dm_env.termination)
    assert made["actions"] == [0, 1, 2, 9]
    assert made["rewards"] == [1, 2, 4, 0]
    assert made["values"] == [1 + 2 / 2 + 20 / 4, 2 + 4 / 2, 4, 0, 0]
    assert made["policies"][:3] == [0.5, 1.5, 2.5]
    assert made["acted"] == [True, True, True, False, False]
    assert made["absorbing"] == [False, False, False, True, True]


def test_a_truncation_bootstraps_and_its_last_state_has_a_value():
    made = targets_from(1, dm_env.truncation)
    assert made["values"][:3] == [2 + 4 / 2 + 30 / 4, 4 + 30 / 2, 30]
    assert made["observed"] == [True, True, True, False, False]
    assert made["known"] == [True, True, False, False, False]


def test_the_newest_step_bootstraps():
    made = targets_from(3, dm_env.termination)
    assert made["values"][:2] == [100 + 100 / 2 + 70 / 4, 100 + 70 / 2]
    assert made["known"] == [True, True, False, False, False]


@pytest.mark.wide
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

    found = agent.stepper.diagnose()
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

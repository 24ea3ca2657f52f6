import jax
import numpy as np
import pytest

from bsuite_zoo import environments
from bsuite_zoo.agents import actor_critic
from bsuite_zoo.experiments import compiled

gymnax = pytest.importorskip("gymnax")
KEY = jax.random.key(0)


@pytest.mark.parametrize(("limit", "discount"), [(3, 1), (500, 0)])
def test_an_end_keeps_its_own_observation_and_only_a_fall_has_discount_0(limit, discount):
    theirs, params = gymnax.make("CartPole-v1")
    params = params.replace(max_steps_in_episode=limit)
    ours = environments.from_gymnax("CartPole-v1", max_steps_in_episode=limit)
    state, timestep = ours.reset(KEY)
    while not timestep.last():
        after_reset, _, reward, terminated, truncated, info = theirs.step(KEY, state, 1, params)
        state, timestep = jax.jit(ours.step)(state, KEY, 1)
        assert (timestep.reward, timestep.last()) == (reward, terminated | truncated)
    assert (timestep.discount, state.time == 3) == (discount, limit == 3)
    np.testing.assert_allclose(timestep.observation, info["final_observation"], rtol=1e-6)
    assert not np.allclose(timestep.observation, after_reset)


def test_settings_go_to_the_constructor_or_the_parameters():
    made = environments.from_gymnax(
        "Breakout-MinAtar", use_minimal_action_set=False, max_steps_in_episode=9
    )
    assert (made.action_spec().num_values, made.max_episode_steps) == (6, 9)
    with pytest.raises(ValueError, match="nearest is 'max_steps_in_episode'"):
        environments.from_gymnax("Breakout-MinAtar", max_steps=9)
    with pytest.raises(ValueError, match="nearest is 'Breakout-MinAtar'"):
        environments.from_gymnax("breakout-minatar")


@pytest.mark.wide
def test_continuous_actions_are_compiled():
    pendulum = environments.from_gymnax("Pendulum-v1")
    agent = actor_critic.default_agent(pendulum.observation_spec(), pendulum.action_spec())
    assert compiled.run(agent, pendulum, 2).steps.tolist() == [200, 400]


@pytest.mark.wide
@pytest.mark.parametrize(
    "name", [x for x in gymnax.registered_envs if "MNIST" not in x]
)  # That downloads.
def test_each_of_its_environments_passes_the_check(name):
    assert environments.check(environments.from_gymnax(name)) is None

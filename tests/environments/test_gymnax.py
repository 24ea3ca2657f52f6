import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsuite_zoo import environments
from bsuite_zoo.agents import actor_critic, random
from bsuite_zoo.checks import pixels
from bsuite_zoo.experiments import compiled, episodes, experiment, sweep

gymnax = pytest.importorskip("gymnax")
wrappers = pytest.importorskip("gymnax.wrappers")
purerl, spaces = wrappers.purerl, gymnax.environments.spaces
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


class Clock(gymnax.environments.environment.Environment):
    """Pays 1 + the action for three steps. It shows the time, in whatever form."""

    default_params = gymnax.environments.environment.EnvParams(3)

    def __init__(self, space=None, show=lambda time: jnp.full((2, 2), time)):
        self.space, self.show = space or spaces.Box(0, 15, (2, 2), jnp.int32), show

    def observation_space(self, params):
        return self.space

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset_env(self, key, params):
        return self.show(0), gymnax.environments.environment.EnvState(jnp.int32(0))

    def step_env(self, key, state, action, params):
        time = state.time + 1
        return self.show(time), state.replace(time=time), 1.0 + action, jnp.bool(0), {}


class Doubled(purerl.GymnaxWrapper):
    """Doubles observations and rewards, and forgets `final_observation`."""

    def reset(self, key, params=None):
        seen, state = self._env.reset(key, params)
        return 2 * seen, state

    def step(self, key, state, action, params=None):
        seen, state, reward, *rest = self._env.step(key, state, action, params)
        return 2 * seen, state, 2 * reward, *rest


class Taxed(Clock):
    """Goes through gymnax's own `step`, which resets."""

    def step(self, key, state, action, params=None):
        seen, state, reward, *rest = super().step(key, state, action, params)
        return seen, state, reward - 5, *rest


@pytest.mark.parametrize(
    ("built", "shape", "seen", "reward"),
    [
        (purerl.StickyActionWrapper(Clock(), 1.0), (2, 2), [1, 2, 3], 1),
        (purerl.FlattenObservationWrapper(Clock()), (4,), [1, 2, 3], 2),
        (purerl.LogWrapper(purerl.FlattenObservationWrapper(Clock())), (4,), [1, 2, 3], 2),
        (wrappers.compat.LegacyStepAPIWrapper(Doubled(Clock())), (2, 2), [2, 4, 6], 4),
        (purerl.GymnaxWrapper(Doubled(Clock())), (2, 2), [2, 4, 6], 4),
        (Taxed(), (2, 2), [1, 2, 3], -3),
    ],
)
def test_wrappers_are_played_and_the_last_observation_is_kept(built, shape, seen, reward):
    ours = environments.from_gymnax(built)
    state, steps = ours.reset(KEY)[0], []
    for _ in range(3):
        state, timestep = ours.step(state, KEY, 1)
        steps.append(timestep)
    assert ours.observation_spec().shape == shape
    assert [x.observation.max() for x in steps] == seen
    assert [(x.reward, x.discount) for x in steps] == [(reward, 1)] * 3
    assert [x.last() for x in steps] == [False, False, True]


def test_the_users_own_wrappers_still_reset_afterwards():
    environments.check(environments.from_gymnax(built := Doubled(Clock())))
    state = built.reset(KEY)[1].replace(time=2)
    assert built.step(KEY, state, 0)[1].time == 0


def doubled_around_a_log():
    return Doubled(purerl.LogWrapper(purerl.StickyActionWrapper(Clock(), 1.0))), None


@pytest.mark.usefixtures("in_process")
@pytest.mark.wide
def test_the_return_is_the_one_that_a_log_wrapper_keeps(tmp_path):
    ours = environments.from_gymnax(*doubled_around_a_log())
    agent = random.default_agent(ours.observation_spec(), ours.action_spec())
    assert experiment.run(agent, ours, 2).total_return.tolist() == [3, 6]
    assert agent.evaluate(ours, 2).tolist() == [3, 3]
    with pytest.warns(UserWarning, match="cut off"):
        assert compiled.run(agent, ours, 2, max_episode_steps=2).total_return.tolist() == [2, 4]
    options = {"num_episodes": 2, "record_episodes": 1, "save_path": tmp_path, "progress": False}
    done = sweep.run(doubled_around_a_log, "random", perturb="noise=1", **options)
    (episode,) = episodes.load(next(tmp_path.glob("episodes/*")))
    assert done.total_return.item() == 6
    assert (episode.rewards.tolist(), episode.episode_return) == ([2, 2, 2], 3)


def test_images_get_their_bounds_and_discrete_parts_become_one_hot():
    space = spaces.Dict({"image": spaces.Box(0, 15, (2, 2), jnp.uint8), "time": spaces.Discrete(4)})
    ours = environments.from_gymnax(
        Clock(space, lambda time: {"image": jnp.ones((2, 2), jnp.uint8), "time": jnp.int32(time)})
    )
    assert pixels.brightest(ours.observation_spec()["image"]) == 15
    seen = ours.step(ours.reset(KEY)[0], KEY, 0)[1].observation
    assert seen["time"].tolist() == [0, 1, 0, 0]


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

import dm_env
import hypothesis
import jax
import numpy as np
import pytest
from dm_env import specs
from hypothesis import strategies

from bsuite_zoo import agents, environments
from bsuite_zoo.agents import dqn
from bsuite_zoo.environments.perturbations import Perturbation
from bsuite_zoo.environments.stepped import as_dm_env
from bsuite_zoo.experiments import episodes, experiment


class Showing(dm_env.Environment):
    def __init__(self, observation, spec=None):
        self.observation, self.spec = observation, spec

    def observation_spec(self):
        return self.spec or specs.Array(self.observation.shape, self.observation.dtype)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        return dm_env.restart(self.observation)

    def step(self, action):
        return dm_env.transition(1.0, self.observation)


class PureShowing:
    __init__ = Showing.__init__
    observation_spec, action_spec = Showing.observation_spec, Showing.action_spec

    def reset(self, key):
        return (), dm_env.restart(self.observation)

    def step(self, state, key, action):
        return (), dm_env.transition(1.0, self.observation)


def seen(observation, kind=Showing, steps=0, **changes):
    environment = as_dm_env(environments.perturbed(kind(observation), **changes), seed=0)
    each = [environment.reset(), *(environment.step(0) for _ in range(steps))]
    for timestep in each:
        environment.observation_spec().validate(timestep.observation)
    return np.array([timestep.observation for timestep in each])


@hypothesis.given(
    strategies.lists(strategies.integers(1, 4), min_size=1, max_size=3), strategies.integers(0, 99)
)
def test_rotate_is_an_orthogonal_map_that_mixes_all_entries(shape, seed):
    basis = np.eye(np.prod(shape), dtype=np.float32)
    matrix = np.array([seen(x.reshape(shape), rotate=True, seed=seed).ravel() for x in basis])
    np.testing.assert_allclose(matrix @ matrix.T, basis, atol=1e-5)
    assert matrix.all()


def test_rescale_has_a_gain_and_an_offset_for_each_entry():
    zero, one, two = (seen(np.full(500, x, np.float32), rescale=True)[0] for x in (0, 1, 2))
    np.testing.assert_allclose(two - one, one - zero, atol=1e-5)
    assert 0.25 <= (one - zero).min() < 0.3
    assert 3.5 < (one - zero).max() <= 4
    assert 0.9 < abs(zero).max() <= 1


def test_both_forms_have_the_same_fixed_maps_which_the_seed_chooses():
    x, changes = np.arange(6, dtype=np.float32).reshape(2, 3), {"rotate": True, "rescale": True}
    plain, pure = (seen(x, kind, 2, seed=1, **changes) for kind in (Showing, PureShowing))
    np.testing.assert_allclose(pure, np.broadcast_to(plain[0], pure.shape), atol=1e-5)
    assert not np.allclose(plain[0], seen(x, seed=2, **changes))


@pytest.mark.parametrize("kind", [Showing, PureShowing])
def test_noise_and_distractors_are_fresh_at_each_step(kind):
    shown = seen(np.full((2, 2), 3, np.float32), kind, 1000, noise=0.5, distractors=3)
    np.testing.assert_allclose(shown.mean(axis=0), [3] * 4 + [0.5] * 3, atol=0.06)
    np.testing.assert_allclose(shown.std(axis=0), 0.5, atol=0.04)
    assert set(shown[:, 4:].ravel()) == {0, 1}
    np.testing.assert_allclose(np.corrcoef(shown.T), np.eye(7), atol=0.12)


@pytest.mark.wide
def test_pixels_keep_their_scale_and_a_torso_sees_them_as_before(tmp_path):
    clean = Showing(np.full((3, 3), 128, np.uint8))
    assert seen(clean.observation, steps=200, noise=0.1).std() == pytest.approx(25.5, rel=0.1)
    noisy, values = environments.perturbed(clean, noise=0.001), []
    for trained_on in (clean, noisy):
        own = trained_on.observation_spec(), clean.action_spec()
        dqn.default_agent(*own, network="cnn", replay_capacity=100).save(tmp_path)
        for played_on in (clean, noisy):
            with pytest.warns(UserWarning, match="cut off"):
                (episode,) = episodes.evaluate(agents.load(tmp_path), played_on, 1, 0, 1)
            values.append(episode.outputs["q_values"][0])
    np.testing.assert_allclose(values, [values[0]] * 4, atol=0.005)
    assert (values[0] != values[1]).all()
    agent = dqn.default_agent(clean.observation_spec(), clean.action_spec(), replay_capacity=100)
    with pytest.raises(ValueError, match="cut off the fractions"):
        experiment.run(agent, noisy, 0)


def test_the_plain_environment_draws_as_it_would_alone(walk):
    key, noisy = jax.random.key(3), environments.perturbed(walk(), noise=1e-3)
    np.testing.assert_allclose(
        noisy.reset(key)[1].observation, walk().reset(key)[1].observation, atol=0.01
    )


def test_noise_does_not_hide_a_value_outside_the_spec():
    wrong = Showing(np.array([5.0]), specs.BoundedArray((1,), float, 0, 1))
    with pytest.raises(ValueError, match=r"observation\[0\] is 5"):
        environments.perturbed(wrong, noise=0.1).reset()


def test_texts_are_read_as_people_type_them():
    wanted = Perturbation(noise=0.1, distractors=4, rotate=True)
    assert Perturbation.of(["Noise = 0.1, rotate", "distractors=4", "rescale=false"]) == wanted
    for text, message in {
        "nose=1": "nearest is 'noise'",
        "noise": "noise must be a number",
        "noise=-1": "from 0 up",
        "distractors=1.5": "whole number",
        "noise=0.1,noise=0.2": "twice",
    }.items():
        with pytest.raises(ValueError, match=message):
            Perturbation.of(text)

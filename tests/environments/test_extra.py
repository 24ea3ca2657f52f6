"""The extra experiments, played as dm_envs."""

import numpy as np
import pytest
from absl.testing import absltest
from dm_env import test_utils

from bsuite_zoo import environments


class Conforms(test_utils.EnvironmentTestMixin):
    def make_object_under_test(self):
        return environments.load(self.bsuite_id)

    def make_action_sequence(self):
        return (t % 2 for t in range(220))


class TestIndependent(Conforms, absltest.TestCase):
    bsuite_id = "meta_bandit_independent/0"


class TestDependent(Conforms, absltest.TestCase):
    bsuite_id = "meta_bandit_dependent/1"


class TestInformative(Conforms, absltest.TestCase):
    bsuite_id = "meta_bandit_informative/0"


class TestRetrieval(Conforms, absltest.TestCase):
    bsuite_id = "associative_retrieval/3"


class TestHardRetrieval(Conforms, absltest.TestCase):
    bsuite_id = "associative_retrieval_hard/0"


def alternate(bsuite_id, episodes):
    """Returns each arm's mean reward in each episode, and the totals."""
    environment, rewards = environments.load(bsuite_id), np.zeros((episodes, 100))
    for episode in range(episodes):
        assert not environment.reset().observation.any()
        for t in range(100):
            timestep = environment.step(t % 2)
            rewards[episode, t] = timestep.reward
            expected = [1 - t % 2, t % 2, timestep.reward, (t + 1) / 100]
            assert timestep.observation[0].tolist() == pytest.approx(expected)
            assert timestep.last() == (t == 99)
    assert set(rewards.flat) == {0, 1}
    return rewards.reshape(episodes, 50, 2).mean(axis=1), environment.bsuite_info()


@pytest.mark.wide
def test_independent_arms_are_uniform_and_redrawn():
    means, totals = alternate("meta_bandit_independent/0", 150)
    np.testing.assert_allclose(means.mean(axis=0), 0.5, atol=0.07)
    np.testing.assert_allclose(means.var(axis=0), 1 / 12, atol=0.025)
    assert abs(np.corrcoef(means.T)[0, 1]) < 0.25
    # Two uniform draws are a third apart on average.
    assert totals["total_chance_regret"] / 150 == pytest.approx(100 / 6, rel=0.2)
    assert totals["total_regret"] == pytest.approx(totals["total_chance_regret"], rel=1e-5)


@pytest.mark.wide
def test_dependent_arms_add_up_to_one_and_either_may_be_better():
    means, totals = alternate("meta_bandit_dependent/1", 60)
    np.testing.assert_allclose(np.sort(means).mean(axis=0), [0.25, 0.75], atol=0.03)
    assert 15 < means.argmax(axis=1).sum() < 45
    assert totals == pytest.approx({"total_regret": 60 * 25, "total_chance_regret": 60 * 25})


def test_the_eleventh_arm_names_the_best():
    environment, named = environments.load("meta_bandit_informative/0"), []
    for _ in range(80):
        environment.reset()
        named.append(round(10 * environment.step(10).reward))
        steps = [environment.step(arm % 10) for arm in named[-1] + np.array([0, 1, 5, 0])]
        assert [step.reward for step in steps] == [5, 1, 1, 5]
        assert [step.last() for step in steps] == [False] * 3 + [True]
    assert set(named) == set(range(10))
    assert environment.bsuite_info()["total_regret"] == pytest.approx(80 * 13 - sum(named) / 10)
    with pytest.raises(ValueError, match="from 0 to 10"):
        environment.reset() and environment.step(11)


@pytest.mark.wide
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(("index", "pairs"), [(0, 2), (3, 6)])
def test_the_answer_is_the_digit_of_the_letter_asked_for(hard, index, pairs):
    environment = environments.load(f"associative_retrieval{'_hard' * hard}/{index}")
    alphabet, asked = np.array(list("abcdefghijklmnopqrstuvwxyz0123456789?")), set()
    for episode in range(60):
        steps = [environment.reset(), *(environment.step(0) for _ in range(2 * pairs + 2))]
        assert not any(step.reward for step in steps)
        text = "".join(alphabet[step.observation[0] == 1].item() for step in steps)
        cues, query = text.split("??")
        letters, digits = (cues[:pairs], cues[pairs:]) if hard else (cues[::2], cues[1::2])
        assert (letters.isalpha(), digits.isdigit(), len(set(letters))) == (True, True, pairs)
        asked.add(letters.index(query))
        wrong = episode % 3 == 0
        last = environment.step((int(digits[letters.index(query)]) + wrong) % 10)
        assert (last.last(), last.reward) == (True, 1 - wrong)
    assert len(asked) == pairs
    assert environment.bsuite_info() == pytest.approx(
        {"total_regret": 20, "total_chance_regret": 54}
    )

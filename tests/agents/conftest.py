import dm_env
import numpy as np
import pytest
from dm_env import specs


class Probe(dm_env.Environment):
    """A table of `(state, action) -> (reward, next state, ending)`, seen as one-hot states.

    The ending is None, "terminate" or "truncate". Episodes start in each of `starts` in turn.
    """

    def __init__(self, rule, starts=(0,)):
        self._rule, self._starts, self._episodes = rule, starts, 0

    @staticmethod
    def show(state):
        return np.eye(2, dtype=np.float32)[state]

    def reset(self):
        self._state = self._starts[self._episodes % len(self._starts)]
        self._episodes += 1
        return dm_env.restart(self.show(self._state))

    def step(self, action):
        reward, self._state, ending = self._rule(self._state, action)
        make = {"terminate": dm_env.termination, "truncate": dm_env.truncation}
        return make.get(ending, dm_env.transition)(float(reward), self.show(self._state))

    def observation_spec(self):
        return specs.Array((2,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(2)


@pytest.fixture
def probe():
    return Probe

"""An agent that would not fit in memory is refused before it takes any."""

import pytest

from bsuite_zoo import agents, environments
from bsuite_zoo.checks import memory
from bsuite_zoo.experiments import compiled, experiment

CATCH = environments.load("catch/0")
SPECS = CATCH.observation_spec(), CATCH.action_spec()


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "total", lambda: 8e9)


def test_the_state_counts_once():
    # Two float32 observations of 50 entries, an action, a reward and a discount are 412 bytes.
    with pytest.raises(MemoryError, match=r"about 41\.2 GB, and there are 7\.3 GB"):
        agents.dqn.default_agent(*SPECS, replay_capacity=10**8)


def test_the_arrays_of_a_step_count_too():
    with pytest.raises(MemoryError, match="does not fit in memory"):
        agents.dqn.default_agent(*SPECS, batch_size=2 * 10**7)


@pytest.mark.parametrize("loop", [compiled.run, experiment.run])
def test_a_planner_is_refused_when_it_meets_its_simulator(loop):
    agent = agents.shooting.default_agent(*SPECS, num_rollouts=10**9)
    with pytest.raises(MemoryError, match="does not fit in memory"):
        loop(agent, CATCH, 1)

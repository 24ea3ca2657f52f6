import jax
import numpy as np
import pytest

from bsuite_zoo import environments
from bsuite_zoo.environments import simulators
from bsuite_zoo.environments.families import FAMILIES

CHANCY = {"deep_sea_stochastic", "meta_bandit_independent", "meta_bandit_dependent"}
# Those whose next step is certain, so that a simulator in the right state must foretell it.
CERTAIN = sorted({*FAMILIES, "catch_scale"} - CHANCY)


@pytest.mark.wide
@pytest.mark.parametrize("name", CERTAIN)
def test_a_simulator_foretells_real_bsuite(name):
    real, rng = environments.load(f"{name}/1"), np.random.default_rng(0)
    follow, step = simulators.follower(real), jax.jit(simulators.Simulator.step)
    timestep = real.reset()
    for _ in range(120):
        action, simulator = int(rng.integers(real.action_spec().num_values)), follow()
        _, outcome = step(simulator, simulator.state, jax.random.key(0), action)
        timestep = real.step(action)
        assert outcome.last() == timestep.last()
        if timestep.last() or not name.startswith("umbrella"):  # Its other steps are noise.
            assert outcome.reward == pytest.approx(timestep.reward, abs=1e-5)
        if timestep.last():
            timestep = real.reset()
        elif not name.startswith("umbrella"):
            np.testing.assert_allclose(outcome.observation, timestep.observation, atol=1e-4)

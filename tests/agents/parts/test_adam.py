import chex
import jax
import numpy as np
import optax

from bsuite_zoo.agents.parts.optimizers import adam


def test_state_and_updates_are_optaxs_even_where_epsilon_dominates():
    scales = np.array([0, 1e-10, 1e-8, 1e-4, 1, 1e4], np.float32)
    gradients = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32) * scales

    def history(optimizer):
        def step(state, gradient):
            updates, state = optimizer.update(gradient, state)
            return state, updates

        return jax.lax.scan(step, optimizer.init(scales), gradients)

    ours = history(adam(0.01))
    chex.assert_trees_all_close(ours, history(optax.adam(0.01)), rtol=1e-4)
    first = gradients[0]
    np.testing.assert_allclose(ours[1][0], -0.01 * first / (abs(first) + 1e-8), rtol=1e-4)

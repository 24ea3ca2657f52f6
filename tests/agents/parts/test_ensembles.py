import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.agents import boot_dqn
from bsuite_zoo.agents.parts import ensembles
from bsuite_zoo.replay.steps import Step


@jax.jit
def means_and_width(masks, values):
    def function(member, batch):
        values, view = batch
        return (view.mask * values).mean(), len(values)

    views = boot_dqn.View(masks.T, (), (), ())
    means, widths = ensembles.map_members(function, jnp.zeros(2), values, views)
    return means, widths[0]


@given(st.lists(st.lists(st.booleans(), min_size=8, max_size=8), min_size=2, max_size=2))
def test_the_masked_mean_is_kept_on_fewer_rows_where_they_suffice(masks):
    masks, values = np.array(masks, np.float32), 2.0 ** np.arange(8)
    means, width = means_and_width(masks, values)
    np.testing.assert_allclose(means, masks @ values / 8, rtol=1e-6)
    assert width == (5 if masks.sum(axis=1).max() <= 5 else 8)


@pytest.mark.parametrize("seen", [3, 8])
def test_an_ensemble_gets_the_gradients_of_the_whole_batch(seen):
    algorithm = boot_dqn.Algorithm(2, num_ensemble=3, hidden_sizes=(9,), noise_scale=0.5)
    init = jax.jit(lambda key: algorithm.init(key, specs.Array((4,), np.float32), None))
    state, rng = init(jax.random.key(0)).training, np.random.default_rng(0)

    def normal(*shape):
        return jnp.asarray(rng.normal(size=shape), jnp.float32)

    steps = Step(normal(8, 4), jnp.arange(8) % 2, normal(8), jnp.ones(8), normal(8, 4))
    masks = np.stack([rng.permutation(8) < count for count in (0, 2, seen)], axis=1)
    views = boot_dqn.View(jnp.float32(masks), normal(8, 3), normal(8, 3, 2), normal(8, 3, 2))
    axes = boot_dqn.TrainingState(0, 0, 0, None, 0)
    whole = jax.vmap(jax.value_and_grad(algorithm.loss, has_aux=True), (0, axes, (None, 1), None))
    (losses, _), gradients = jax.jit(whole)(state.params, state, (steps, views), None)
    found = jax.jit(algorithm.gradients)(state, (steps, views), jax.random.key(0))
    chex.assert_trees_all_close(found, ({"loss": losses}, gradients), atol=1e-5)

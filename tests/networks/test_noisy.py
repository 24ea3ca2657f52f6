import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bsuite_zoo.networks import noisy

PARAMS = {
    "first": {"w": jnp.ones((4, 3)), "b": jnp.ones(3)},
    "norm": {"scale": jnp.ones(3)},
    "second": {"w": jnp.ones((16, 2))},
}
NOISY = noisy.with_scales(PARAMS, 0.5, like=PARAMS)


def test_scales_start_at_the_papers_values():
    assert set(NOISY["norm"]) == {"scale"}
    np.testing.assert_array_equal(NOISY["first"]["w_sigma"], np.full((4, 3), 0.5 / 2))
    np.testing.assert_array_equal(NOISY["first"]["b_sigma"], np.full(3, 0.5 / 2))
    np.testing.assert_array_equal(NOISY["second"]["w_sigma"], np.full((16, 2), 0.5 / 4))


def test_the_noise_is_an_outer_product_of_independent_signed_roots_of_normals():
    keys = jax.random.split(jax.random.key(0), 3000)
    drawn = jax.device_get(jax.vmap(lambda key: noisy.perturbed(NOISY, key))(keys))
    assert jax.tree.structure(drawn) == jax.tree.structure(PARAMS)
    weights, outputs = ((drawn["first"][name] - 1) / 0.25 for name in "wb")
    inputs = np.einsum("nij,nj->ni", weights, outputs) / (outputs**2).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(weights, inputs[:, :, None] * outputs[:, None], atol=1e-4)

    factors = np.hstack([inputs, outputs])
    assert stats.kstest((factors * abs(factors)).ravel(), "norm").pvalue > 1e-3
    both_layers = np.hstack([weights[:, 0], drawn["second"]["w"][:, 0]])
    for columns in (factors, both_layers):
        assert abs(np.triu(np.corrcoef(columns.T), 1)).max() < 0.07


def test_a_network_without_linear_layers_is_refused():
    with pytest.raises(ValueError, match="noisy needs a network with linear layers"):
        noisy.with_scales({"norm": PARAMS["norm"]}, 0.5, like=PARAMS)

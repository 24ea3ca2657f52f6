import chex
import haiku as hk
import jax
import numpy as np
import pytest

from bsuite_zoo.networks import _mlp
from bsuite_zoo.networks._one_hot import OneHot
from bsuite_zoo.networks._product import product

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "shape", [(1, 9, 5), (2, 9, 5), (5, 3, 12), (5, 12, 3), (5, 12, 1), (3, 12, 10)]
)
def test_each_form_of_the_product_and_its_gradients_is_the_matrix_product(shape):
    rows, terms, columns = shape
    rng = np.random.default_rng(0)
    sizes = (rows, terms), (terms, columns), (rows, columns)
    x, w, g = (rng.normal(size=size).astype(np.float32) for size in sizes)

    @jax.jit
    def both(x, w, g):
        y, backward = jax.vjp(product, x, w)
        return y, *backward(g)

    chex.assert_trees_all_close(both(x, w, g), (x @ w, g @ w.T, x.T @ g), atol=1e-5)


def test_the_mlp_is_haikus():
    x = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
    ours = hk.transform(lambda x: _mlp.q_values(x, [16, 12], 3))
    theirs = hk.transform(lambda x: hk.nets.MLP([16, 12, 3])(x))
    params = jax.jit(theirs.init)(KEY, x)
    chex.assert_trees_all_close(jax.jit(ours.init)(KEY, x), params)
    outputs = [jax.jit(network.apply)(params, None, x) for network in (ours, theirs)]
    np.testing.assert_allclose(*outputs, atol=1e-6)


def test_a_one_hot_picks_rows_and_is_zero_past_its_end():
    weights = jax.numpy.array([[1.0, 2], [3, 4]])
    batch = OneHot(np.array([1, 2, 0, 1], np.float32), size=5, possible=(0, 3))
    assert (batch @ weights).tolist() == [[3, 4], [0, 0], [1, 2], [3, 4]]
    assert jax.grad(lambda w: (batch @ w).sum())(weights).tolist() == [[1, 1], [2, 2]]

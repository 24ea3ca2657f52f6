import functools

import chex
import haiku as hk
import jax
import numpy as np
import optax
import pytest

from bsuite_zoo import networks
from bsuite_zoo.networks import OneHot

KEY = jax.random.key(0)


def test_the_mlp_is_haikus():
    x = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
    ours = hk.transform(lambda x: networks.q_values(x, [16, 12], 3))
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


@pytest.mark.parametrize("inputs", [3, 12])
def test_derivatives_of_every_kind_are_those_of_haikus_mlp(inputs):
    x = np.random.default_rng(0).normal(size=(5, inputs)).astype(np.float32)

    def derivatives(mlp):
        network = hk.without_apply_rng(hk.transform(lambda x: mlp([10, 3])(x)))
        params = network.init(KEY, x)

        def loss(params, x):
            return jax.numpy.sin(network.apply(params, x)).sum()

        return (
            jax.jvp(network.apply, (params, x), (params, x)),
            jax.hessian(loss, 1)(params, x),
            jax.grad(lambda p: optax.tree.norm(jax.grad(loss)(p, x)))(params),
            jax.grad(lambda p: jax.vmap(loss, (None, 0))(p, np.stack([x, -x])).sum())(params),
        )

    both = (jax.jit(derivatives, static_argnums=0)(mlp) for mlp in (networks.MLP, hk.nets.MLP))
    chex.assert_trees_all_close(*both, atol=1e-4)


@pytest.mark.parametrize("core", [networks.LSTM, networks.GRU])
def test_a_core_is_one_of_haikus_and_has_forward_derivatives(core):
    def unroll(inputs):
        module = core(4)
        return hk.dynamic_unroll(module, inputs, module.initial_state(inputs.shape[1]))[0]

    x = np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)
    network = hk.without_apply_rng(hk.transform(unroll))
    apply = jax.jit(functools.partial(network.apply, jax.jit(network.init)(KEY, x)))
    outputs, slope = jax.jvp(apply, (x,), (np.ones_like(x),))
    assert outputs.shape == (3, 5, 4)
    np.testing.assert_allclose(slope, (apply(x + 0.01) - apply(x - 0.01)) / 0.02, atol=1e-3)

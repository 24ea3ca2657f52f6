import haiku as hk
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.networks import OneHot, mlp, standardise
from bsuite_zoo.networks.standardise import Moments


@given(seed=st.integers(0, 999))
def test_moments_in_parts_are_those_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    values, masks = rng.normal(100, 3, (4, 6, 2)).astype(np.float32), rng.random((4, 6)) < 0.5
    masks[0], masks[1, 0] = False, True
    moments = Moments.start(2)
    for part, mask in zip(values, masks, strict=True):
        moments = moments.add(part, mask)
    np.testing.assert_allclose(moments.mean, values[masks].mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, values[masks].var(axis=0), rtol=1e-3, atol=1e-6)


def test_inputs_by_hand():
    seen = {"a": np.float32([[1], [5], [99]]), "b": np.float32([[7], [7], [99]])}
    first, mask = np.array([True, False, False]), np.array([True, True, False])
    moments = standardise.update(Moments.start(3), seen, first, mask)
    inputs = standardise.apply(
        moments, {"a": np.ones((1, 1)) * 7, "b": np.ones((1, 1)) * 8}, first[:1]
    )
    assert inputs[0].tolist() == pytest.approx([(7 - 3) / 2, (8 - 7) / 0.3, 1])


def test_a_one_hot_gives_the_numbers_of_its_dense_form():
    places, first = np.float32([0, 1, 1, 3, 2]), np.array([True, False, True, False, False])
    mask, possible = np.array([True, True, True, True, False]), (0, 2, 3)
    dense = np.eye(5, dtype=np.float32)[[0, 2, 2, 4, 3], :4]
    layer = hk.without_apply_rng(hk.transform(lambda x: mlp.Linear(2)(x)))

    def outputs(observations):
        spec = jax.tree.map(lambda x: x[0], observations)
        moments = standardise.update(standardise.start(spec), observations, first, mask)
        inputs = standardise.apply(moments, observations, first)
        return layer.apply(layer.init(jax.random.key(0), inputs), inputs)

    np.testing.assert_allclose(outputs(OneHot(places, 4, possible)), outputs(dense), atol=1e-5)

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.networks.two_hot import Support


@pytest.mark.parametrize(
    ("value", "weights"),
    [
        (-2.5, [0.5, 0.5, 0, 0, 0, 0, 0]),
        (1.38, [0, 0, 0, 0, 0.62, 0.38, 0]),
        (0, [0, 0, 0, 1, 0, 0, 0]),
        (3, [0, 0, 0, 0, 0, 0, 1]),
        (-70, [1, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_without_a_transform_by_hand(value, weights):
    support = Support(limit=3, num_bins=7)
    np.testing.assert_allclose(support.encode(jnp.float32(value)), weights, atol=1e-6)
    assert support.decode(jnp.array(weights)) == pytest.approx(max(value, -3), abs=1e-6)


def test_with_the_transform_by_hand():
    """The bins are -30, -6, 0, 6 and 30. 14 squashes to log 8, midway from log 4 to log 16."""
    weights = Support(limit=30, num_bins=5, unit=2).encode(jnp.array([14, -6]))
    np.testing.assert_allclose(weights, [[0, 0, 0, 0.5, 0.5], [0, 1, 0, 0, 0]], atol=1e-6)


@given(st.floats(1, 9.9), st.sampled_from([-1e3, -1, -1e-3, 1e-3, 1, 1e3]))
def test_values_of_any_order_survive_the_round_trip(digits, order):
    support = Support(limit=1e5, num_bins=31, unit=1)
    weights = support.encode(jnp.float32(digits * order))
    assert weights.sum() == pytest.approx(1)
    assert support.decode(weights) == pytest.approx(digits * order, rel=1e-4)

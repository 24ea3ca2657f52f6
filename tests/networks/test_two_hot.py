import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.networks.two_hot import Support, widened, with_reach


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


def test_with_a_reach_a_value_is_the_true_mean():
    """The bins are -30, -6, 0, 6 and 30. 14 is a third of the way from 6 to 30."""
    support = Support(limit=30, num_bins=5, unit=2, reach=30)
    weights = support.encode(jnp.array([14.0, -30]))
    np.testing.assert_allclose(weights, [[0, 0, 0, 2 / 3, 1 / 3], [1, 0, 0, 0, 0]], atol=1e-6)
    assert support.decode(jnp.array([0.9, 0.1]) @ weights) == pytest.approx(0.9 * 14 - 3)


def test_only_the_bins_that_returns_have_reached_count():
    support, logits = Support(limit=30, num_bins=5, unit=2), jnp.log(jnp.array([1.0, 1, 1, 2, 5]))
    params = widened(with_reach({}), jnp.array([1.0, -4]))
    assert support.of(params).expected(logits) == pytest.approx((-6 + 2 * 6) / 4)
    params = widened(params, jnp.array([5.0]), discounts=0.5)
    assert support.of(params).reach == 5 + 0.5 * 4
    assert support.of(params).expected(logits) == pytest.approx((-30 - 6 + 2 * 6 + 5 * 30) / 10)

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bsuite_zoo.replay import uniform

SPEC = {"id": jax.ShapeDtypeStruct((), np.float32), "pair": jax.ShapeDtypeStruct((2,), np.int8)}
add = jax.jit(uniform.add)


def filled(capacity, count):
    ring = uniform.init(SPEC, capacity)
    for i in range(1, count + 1):
        ring = add(ring, {"id": i, "pair": np.array([i, -i])})
    return ring


@given(capacity=st.sampled_from([1, 2, 7]), count=st.integers(1, 25))
def test_samples_are_whole_items_among_the_newest(capacity, count):
    ring, newest = filled(capacity, count), list(range(1, count + 1))[-capacity:]
    batch = uniform.sample(ring, jax.random.key(count), 300)
    assert uniform.size(ring) == len(newest)
    assert set(batch["id"].tolist()) == set(newest)
    np.testing.assert_array_equal(batch["pair"], np.outer(batch["id"], [1, -1]))


def test_sampling_is_uniform():
    ids = uniform.sample(filled(7, 5), jax.random.key(0), 20_000)["id"]
    assert stats.chisquare(np.unique(ids, return_counts=True)[1]).pvalue > 1e-3


def test_dtypes_come_from_the_spec_not_the_first_item():
    ring = uniform.add(filled(7, 1), {"id": 0.5, "pair": np.zeros(2)})
    assert ring.items["id"][:2].tolist() == [1.0, 0.5]
    assert ring.items["pair"].dtype == np.int8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uniform.sample(filled(3, 0), jax.random.key(0), 1), "empty buffer"),
        (lambda: uniform.sample(filled(3, 1), jax.random.key(0), 0), "batch_size must be"),
        (lambda: uniform.init(SPEC, 2.5), "capacity must be a whole number"),
        (lambda: uniform.init({"id": 1}, 2), "needs a shape and a dtype"),
        (lambda: uniform.add(filled(3, 0), {"id": 1, "pair": 2}), r"\['pair'\] must have"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()

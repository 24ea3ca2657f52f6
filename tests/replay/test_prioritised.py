import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bsuite_zoo.replay import prioritised

SPEC = {"id": jax.ShapeDtypeStruct((), np.int32)}
KEY = jax.random.key(0)
add, update = jax.jit(prioritised.add), jax.jit(prioritised.update)
sample = jax.jit(prioritised.sample, static_argnums=2)


def filled(capacity, priorities):
    buffer = prioritised.init(SPEC, capacity)
    for i, priority in enumerate(priorities):
        buffer = add(buffer, {"id": i}, np.float32(priority))
    return buffer


@given(
    capacity=st.sampled_from([1, 5, 18, 300]),  # Trees of one, two and three levels.
    count=st.integers(1, 340),
    seed=st.integers(0, 999),
)
def test_frequencies_follow_the_priorities_of_a_plain_list(capacity, count, seed):
    rng = np.random.default_rng(seed)
    priorities = [*rng.choice([0, 1, 2, 7], count - 1), 1]
    buffer, kept = filled(capacity, priorities), dict(list(enumerate(priorities))[-capacity:])
    changed = rng.choice(list(kept))
    buffer, kept[changed] = update(buffer, np.array([changed % capacity]), np.array([5.0])), 5

    drawn, total = sample(buffer, jax.random.key(seed), 20_000), sum(kept.values())
    ids, possible = np.asarray(drawn.items["id"]), [i for i in kept if kept[i]]
    assert prioritised.size(buffer) == len(kept)
    assert set(ids.tolist()) == set(possible)
    np.testing.assert_array_equal(drawn.slots, ids % capacity)
    np.testing.assert_allclose(drawn.probabilities, [kept[i] / total for i in ids], rtol=1e-6)
    expected = [20_000 * kept[i] / total for i in possible]
    assert len(possible) == 1 or stats.chisquare(np.bincount(ids)[possible], expected).pvalue > 1e-5


@pytest.mark.parametrize(
    ("exponent", "expected"), [(0, [1, 1, 1]), (0.5, [1, 1 / 2, 1 / 4]), (1, [1, 1 / 4, 1 / 16])]
)
def test_importance_weights_by_hand(exponent, expected):
    drawn = sample(filled(5, [1, 4, 16]), KEY, 500, exponent)
    np.testing.assert_allclose(drawn.weights, np.array(expected)[drawn.slots], rtol=1e-6)


def test_a_new_item_gets_the_highest_priority_so_far():
    buffer = add(update(filled(5, [1, 6]), np.array([1]), np.array([1.0])), {"id": 2})
    drawn = sample(buffer, KEY, 500)
    np.testing.assert_allclose(drawn.probabilities, np.array([1, 1, 6])[drawn.slots] / 8)


def test_a_huge_priority_leaves_no_rounding_behind():
    buffer = update(filled(18, [1e-4, 1e12, 3e-4]), np.array([1]), np.array([0.0]))
    drawn = sample(buffer, KEY, 500)
    np.testing.assert_allclose(drawn.probabilities, np.array([0.25, 0, 0.75])[drawn.slots], 1e-6)


def test_a_draw_reads_a_logarithmic_number_of_priorities():
    def operations(capacity):
        buffer = jax.eval_shape(lambda: prioritised.init(SPEC, capacity))
        return sample.lower(buffer, KEY, 32).cost_analysis()["flops"]

    assert operations(16**5) < 6 * operations(16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prioritised.sample(filled(5, []), KEY, 1), "empty buffer"),
        (lambda: prioritised.sample(filled(5, [0]), KEY, 1), "every priority is 0"),
        (lambda: prioritised.update(filled(5, [1]), [1], [1]), "Each slot must be"),
        (lambda: prioritised.update(filled(5, [1]), [0], [-1]), "finite and at least 0"),
        (lambda: prioritised.add(filled(5, [1]), {"id": 1}, np.nan), "finite and at least 0"),
        (lambda: prioritised.update(filled(5, [1]), [0], [1, 2]), "must share a shape"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()

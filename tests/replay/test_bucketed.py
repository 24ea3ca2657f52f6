import collections

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bsuite_zoo.replay import bucketed

EMPTY = bucketed.init({"id": jax.ShapeDtypeStruct((), np.int32)}, capacity=3, levels=(2, 3))
KEY = jax.random.key(0)
add, sample = jax.jit(bucketed.add), jax.jit(bucketed.sample, static_argnums=(2, 3))


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), min_size=2, max_size=40))
def test_each_level_is_uniform_over_what_plain_lists_hold(places):
    buffer, lists = EMPTY, collections.defaultdict(lambda: collections.deque(maxlen=3))
    for i, place in enumerate(places):
        buffer = add(buffer, {"id": i}, np.array(place))
        lists[place].append(i)
    groups = collections.Counter(group for group, _ in lists)
    chances = {
        i: 1 / len(groups) / groups[group] / len(ids)
        for (group, _), ids in lists.items()
        for i in ids
    }

    items, buckets = sample(buffer, jax.random.key(len(places)), 10_000, True)
    assert bucketed.size(buffer) == len(chances)
    assert set(items["id"].tolist()) == set(chances)
    np.testing.assert_array_equal(buckets, np.array(places)[items["id"]])
    counts = np.bincount(items["id"])[list(chances)]
    assert stats.chisquare(counts, 10_000 * np.array([*chances.values()])).pvalue > 1e-5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bucketed.sample(EMPTY, KEY, 1), "empty buffer"),
        (lambda: bucketed.add(EMPTY, {"id": 0}, (0, 3)), r"outside the levels \(2, 3\)"),
        (lambda: bucketed.add(EMPTY, {"id": 0}, 1), "an integer for each of the levels"),
        (lambda: bucketed.init(np.zeros(()), 3, levels=2), "levels must be counts"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()

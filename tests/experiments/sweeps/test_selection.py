import pytest
from bsuite import sweep
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.experiments.sweeps.selection import select


def test_each_of_bsuites_constants_and_tags():
    constants = {k: v for k, v in vars(sweep).items() if k.isupper() and isinstance(v, tuple)}
    del constants["IGNORE_FOR_TESTING"]
    assert len(constants) == 23 + 2
    for name, ids in {**constants, **sweep.TAGS}.items():
        assert select(name) == select(name.title()) == list(ids)


def test_ids_and_ranges_mix_and_count_once():
    chosen = select(" Deep_Sea/1-3, CATCH/19,deep_sea/2-2,")
    assert chosen == ["catch/19", "deep_sea/1", "deep_sea/2", "deep_sea/3"]


def test_quick_has_one_id_of_every_experiment():
    names = [bsuite_id.split("/")[0] for bsuite_id in select("quick")]
    assert sorted(names) == sorted({bsuite_id.split("/")[0] for bsuite_id in sweep.SWEEP})


@given(st.lists(st.sampled_from(sweep.SWEEP), min_size=1))
def test_a_list_selects_its_ids_in_bsuites_order(ids):
    assert select(ids) == select(",".join(ids)) == sorted(set(ids), key=sweep.SWEEP.index)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" , ", "selects nothing"),
        ("exploraton", "nearest is 'exploration'"),
        ("catch/0,catch/20", "from catch/0 to catch/19"),
        ("catch/0-999999999", "from catch/0 to catch/19"),
        ("catch/5-2", "Write catch/2-5"),
        ("catch/-1", "Unknown bsuite_id 'catch/-1'"),
        ("cach/0-2", "nearest is 'catch/2'"),
        (7, "Unknown bsuite_id '7'"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(ValueError, match=message):
        select(text)

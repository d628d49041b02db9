import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fastplm.data.holding_out import hold_out

quickly = settings(max_examples=60, derandomize=True, deadline=None)


some_labels = st.lists(st.integers(0, 5), min_size=1, max_size=120).map(np.array)


@quickly
@given(some_labels, st.integers(0, 3))
def test_holding_out_takes_a_tenth_and_loses_no_class(labels, seed):
    train, held = hold_out(labels, seed)
    assert sorted([*train, *held]) == list(range(len(labels)))
    assert np.bincount(labels[held], minlength=6).tolist() == (np.bincount(labels, minlength=6) // 10).tolist()


@quickly
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 60)), min_size=1, max_size=200), st.integers(0, 3))
def test_no_group_is_parted_and_no_class_is_lost(rows, seed):
    labels, groups = np.array(rows).T
    train, held = hold_out(labels, seed, groups)
    assert sorted([*train, *held]) == list(range(len(labels))) and len(held) <= len(labels) / 10
    assert not set(groups[train]) & set(groups[held]) and set(labels[train]) == set(labels)


def test_pairs_of_twins_still_give_a_tenth():
    _, held = hold_out(np.arange(400) % 2, 0, np.arange(400) % 200)
    assert len(held) == 40

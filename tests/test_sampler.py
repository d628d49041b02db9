import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fastplm.job import hold_out
from fastplm.loaders import Sampler

quickly = settings(max_examples=60, derandomize=True, deadline=None)
some_labels = st.lists(st.integers(0, 5), min_size=1, max_size=120).map(np.array)


@quickly
@given(st.integers(1, 100), st.integers(1, 5), st.integers(0, 9))
def test_shards_interleave_to_the_single_process_order(count, world, epoch):
    whole = Sampler(np.arange(count)).order(epoch)
    shares = np.stack([Sampler(np.arange(count), rank=rank, world=world).order(epoch) for rank in range(world)])
    assert sorted(whole) == list(range(count))
    assert shares.T.ravel()[:count].tolist() == whole.tolist()


@quickly
@given(some_labels)
def test_balanced_epochs_take_the_rarest_count_of_each_class(labels):
    indices = np.arange(len(labels))[::2]
    order = Sampler(indices, balance_by=labels).order(0)
    names, counts = np.unique(labels[indices], return_counts=True)
    assert len(set(order)) == len(order) and set(order) <= set(indices)
    assert sorted(labels[order]) == names.repeat(counts.min()).tolist()


def test_each_epoch_draws_afresh():
    sampler = Sampler(np.arange(100), balance_by=np.arange(100) < 10)
    assert set(sampler.order(0)) != set(sampler.order(1))
    assert sampler.order(1).tolist() == sampler.order(1).tolist()


def test_a_ragged_end_is_dropped_unless_it_is_all_there_is():
    assert len(Sampler(np.arange(70), multiple_of=32).order(0)) == 64
    assert len(Sampler(np.arange(7), multiple_of=32).order(0)) == 7


@quickly
@given(some_labels, st.integers(0, 3))
def test_holding_out_takes_a_tenth_and_loses_no_class(labels, seed):
    train, held = hold_out(labels, seed)
    assert sorted([*train, *held]) == list(range(len(labels)))
    assert np.bincount(labels[held], minlength=6).tolist() == (np.bincount(labels, minlength=6) // 10).tolist()

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
def test_balanced_epochs_take_equally_many_of_each_class_and_never_dwindle(labels):
    indices = np.arange(len(labels))[::2]
    order = Sampler(indices, balance_by=labels).order(0)
    names, counts = np.unique(labels[indices], return_counts=True)
    each = len(order) // len(names)
    assert sorted(labels[order]) == names.repeat(each).tolist() and set(order) <= set(indices)
    assert len(set(order)) == np.minimum(counts, each).sum()  # only a class that is too small repeats
    assert len(order) >= len(indices) / 5


@pytest.mark.parametrize(("sizes", "each"), [([100, 100, 100, 1], 100), ([19, 80, 80, 88], 19)])
def test_the_rarest_class_sets_the_count_unless_it_is_tiny(sizes, each):
    labels = np.repeat(range(4), sizes)
    order = Sampler(np.arange(len(labels)), balance_by=labels).order(0)
    assert np.bincount(labels[order]).tolist() == [each] * 4


def test_each_epoch_draws_afresh():
    sampler = Sampler(np.arange(100), balance_by=np.arange(100) < 10)
    assert set(sampler.order(0)) != set(sampler.order(1))
    assert sampler.order(1).tolist() == sampler.order(1).tolist()


def test_a_ragged_end_is_dropped_unless_it_is_all_there_is():
    assert len(Sampler(np.arange(70), multiple_of=32).order(0)) == 64
    assert len(Sampler(np.arange(7), multiple_of=32).order(0)) == 7

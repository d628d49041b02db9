import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fastplm.audit import twins
from fastplm.audit.twins import find_twins, merge_groups, thumbnail_features


def test_copies_resized_and_mirrored_pictures_are_found_from_pixels():
    torch.manual_seed(0)
    pictures = F.interpolate(torch.rand(60, 3, 6, 6), 32, mode="bilinear")
    resized = F.interpolate(F.interpolate(pictures, 20, mode="area"), 32, mode="bilinear")
    groups = find_twins(thumbnail_features(torch.cat([pictures, pictures, resized, pictures.flip(3)])), 2)
    assert (groups.reshape(4, 60) == groups[:60]).all() and len(set(groups)) == 60


def test_any_number_of_copies_is_one_group_but_a_tight_class_is_not():
    torch.manual_seed(0)
    tight = torch.randn(1, 16) + 0.1 * torch.randn(20, 16)
    groups = find_twins(torch.cat([torch.randn(1, 16).expand(50, 16), tight, torch.randn(20, 16)]), 2)
    assert len(set(groups[:50])) == 1 and len(set(groups[50:70])) >= 5


@pytest.mark.parametrize(("jitter", "share"), [(0, 0.99), (0.2, 0.85)])
def test_twins_are_found_without_comparing_all_pairs(monkeypatch, jitter, share):
    monkeypatch.setattr(twins, "LEAF", 250)
    torch.manual_seed(0)
    features = torch.randn(1000, 32)
    groups = find_twins(torch.cat([features, features + jitter * torch.randn(1000, 32)]), 2)
    assert (groups[:1000] == groups[1000:]).mean() > share


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(-5, 30)), min_size=1, max_size=20))
def test_merged_groups_part_neither_kind(rows):
    loners = np.arange(100, 900)
    first, second = (np.concatenate([column, loners]) for column in np.array(rows).T)
    merged = merge_groups(first, second)
    for groups in (first, second):
        assert len(set(zip(groups, merged, strict=True))) == len(set(groups))
    assert len(set(merge_groups(np.arange(len(first)), second))) == len(set(second))


def test_twins_do_not_chain_a_users_groups_into_one():
    images = np.arange(600)
    merged = merge_groups((images + 1) // 2, images // 2)
    assert len(set(merged)) >= 32 and (merged[::2] == merged[1::2]).all()

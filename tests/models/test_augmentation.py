import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from fastplm.models.augmentation import jitter, resized_crop, strong_view


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from([1, 3]), st.integers(8, 33))
def test_strong_views_stay_in_range_and_differ_by_image(seed, channels, side):
    torch.manual_seed(seed)
    views = strong_view(torch.rand(1, channels, side, side).expand(6, -1, -1, -1), flip=True)
    assert views.shape == (6, channels, side, side) and 0 <= views.min() <= views.max() <= 1
    assert len(views.flatten(1).unique(dim=0)) == 6


def test_strong_views_mirror_only_if_allowed_and_turn_a_fifth_grey():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 16).expand(500, 1, 16, 16)
    rising = [
        (view[:, 0, 0, -1] > view[:, 0, 0, 0]).float().mean()
        for view in (resized_crop(ramp, flip) for flip in (False, True))
    ]
    assert rising == [1, pytest.approx(0.5, abs=0.08)]
    colours = jitter(tensor([0.6, 0.3, 0.2]).view(3, 1, 1).expand(2000, 3, 2, 2))
    assert (colours.std(1)[:, 0, 0] < 1e-3).float().mean() == pytest.approx(0.2, abs=0.04)

import numpy as np
import pytest
import torch

from fastplm.audit.outliers import find_outliers


def clusters(count, foreign, noise):
    generator = torch.Generator().manual_seed(0)
    true_labels = torch.cat([torch.arange(count) % 6, torch.full((foreign,), 6)])
    features = 2 * torch.randn(7, 32, generator=generator)[true_labels] + torch.randn(
        count + foreign, 32, generator=generator
    )
    is_random = (torch.rand(count + foreign, generator=generator) < noise) | (true_labels == 6)
    return features, torch.where(is_random, torch.randint(6, true_labels.shape, generator=generator), true_labels)


@pytest.mark.parametrize("noise", [0, 0.4])
@pytest.mark.parametrize("foreign", [12, 150])
def test_foreign_images_are_found_however_many_lie_together(foreign, noise):
    features, labels = clusters(600, foreign, noise)
    found = find_outliers(features, labels, np.arange(len(labels))).is_outlier.float()
    assert found[600:].mean() > 0.8 and found[:600].mean() < 0.02


def test_a_small_class_and_features_that_say_nothing_are_left_alone():
    features, labels = clusters(600, 4, 0)
    labels[600:] = 6
    assert not find_outliers(features, labels, np.arange(604)).is_outlier[600:].any()
    assert not find_outliers(features, torch.arange(604) // 7 % 5, np.arange(604)).is_outlier.any()

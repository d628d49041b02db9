import pytest
import torch
import torch.nn.functional as F

from fastplm.audit import f1_score
from fastplm.out_of_sample import Ridge, estimate_noise


def clusters(sizes, spread):
    torch.manual_seed(0)
    labels = torch.repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(sizes), 64)[labels] + spread * torch.randn(len(labels), 64), labels


def test_leave_one_out_scores_ignore_an_images_own_target():
    features, labels = clusters([200, 200], 2.0)
    targets = F.one_hot(labels).float()
    before = Ridge(features).fit(targets)[0]
    targets[0] = targets[0].flip(0)
    after = Ridge(features).fit(targets)[0]
    torch.testing.assert_close(after[0], before[0])
    assert not torch.allclose(after[1], before[1])


@pytest.mark.parametrize("size", [20, 60])
def test_dozens_of_small_classes_with_noise(size):
    features, true_labels = clusters([size] * 36, 1.5)
    wrong = torch.rand(len(true_labels)) < 0.3
    labels = torch.where(wrong, (true_labels + torch.randint(1, 36, wrong.shape)) % 36, true_labels)
    estimate = estimate_noise(features, labels, 36)
    assert f1_score((estimate.posterior.argmax(1) != labels).numpy(), wrong.numpy()) > 0.9
    assert estimate.transition.diagonal().mean().item() == pytest.approx(0.7, abs=0.07)
    torch.testing.assert_close(estimate.transition.sum(1), torch.ones(36))


def test_hard_but_clean_labels_are_left_alone_and_so_are_rare_classes():
    features, labels = clusters([1, 3] + [40] * 30, 2.5)
    estimate = estimate_noise(features, labels, 33)
    suspect = estimate.posterior.argmax(1) != labels
    assert (estimate.probs.argmax(1) != labels).float().mean() > 0.1
    assert suspect.float().mean() < 0.03 and not suspect[:4].any()


def test_one_wrong_label_among_clean_ones_ranks_first():
    features, labels = clusters([100] * 4, 1.0)
    labels[7] = 2
    posterior = estimate_noise(features, labels, 4).posterior
    assert (posterior.argmax(1) != labels).nonzero().tolist() == [[7]]


def test_features_that_say_nothing_give_no_nan():
    assert all(part.isfinite().all() for part in estimate_noise(torch.ones(6, 4), torch.tensor([0, 1] * 3), 3))

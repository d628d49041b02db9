import pytest
import torch

from fastplm.audit.verdicts import f1_score
from fastplm.out_of_sample import estimate_noise, ridge
from fastplm.out_of_sample.ridge import Beliefs, Ridge


def clusters(sizes, spread, seed=0):
    torch.manual_seed(seed)
    labels = torch.repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(sizes), 64)[labels] + spread * torch.randn(len(labels), 64), labels


def test_leave_one_out_scores_ignore_an_images_own_target():
    features, labels = clusters([200, 200], 2.0)
    before = Ridge(features).fit(Beliefs.certain(labels, 2)).left_out()
    labels[0] = 1
    after = Ridge(features).fit(Beliefs.certain(labels, 2)).left_out()
    torch.testing.assert_close(after[0], before[0])
    assert not torch.allclose(after[1], before[1])


@pytest.mark.parametrize("size", [20, 60])
def test_dozens_of_small_classes_with_noise(size):
    features, true_labels = clusters([size] * 36, 1.5)
    wrong = torch.rand(len(true_labels)) < 0.3
    labels = torch.where(wrong, (true_labels + torch.randint(1, 36, wrong.shape)) % 36, true_labels)
    estimate = estimate_noise(features, labels, 36)
    assert f1_score((estimate.verdict.predicted != labels).numpy(), wrong.numpy()) > 0.9
    assert estimate.transition.diagonal().mean().item() == pytest.approx(0.7, abs=0.07)
    torch.testing.assert_close(estimate.transition.sum(1), torch.ones(36))


@pytest.mark.parametrize("seed", range(4))
def test_hard_but_clean_labels_are_left_alone_and_so_are_rare_classes(seed):
    features, labels = clusters([1, 3] + [40] * 30, 2.5, seed)
    estimate = estimate_noise(features, labels, 33)
    suspect = estimate.verdict.predicted != labels
    assert (estimate.probs.dense().argmax(1) != labels).float().mean() > 0.1
    assert suspect.float().mean() < 0.03 and not suspect[:4].any()


def test_one_wrong_label_among_clean_ones_ranks_first():
    features, labels = clusters([100] * 4, 1.0)
    labels[7] = 2
    assert (estimate_noise(features, labels, 4).verdict.predicted != labels).nonzero().tolist() == [[7]]


def test_features_that_say_nothing_give_no_nan():
    estimate = estimate_noise(torch.ones(12, 4), torch.tensor([0, 1] * 6), 3)
    parts = (estimate.transition, estimate.verdict.p_label, estimate.targets.chances, estimate.weight, estimate.bias)
    assert all(part.isfinite().all() for part in parts)


def test_working_in_pieces_changes_nothing(monkeypatch):
    features, labels = clusters([30] * 20, 2.0)
    labels[::5] = labels[::5].roll(7)
    whole = estimate_noise(features, labels, 20)
    monkeypatch.setattr(ridge, "CELLS", 6000)
    torch.testing.assert_close(estimate_noise(features, labels, 20).verdict, whole.verdict, atol=1e-3, rtol=0)

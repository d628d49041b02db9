"""The estimator on made-up features, with a small version of each way in which a list can go wrong."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from fastplm.audit.verdicts import NOT_JUDGED, f1_score
from fastplm.out_of_sample import beliefs, estimate_noise, ridge, rounds
from fastplm.out_of_sample.beliefs import Beliefs
from fastplm.out_of_sample.folds import deal_folds
from fastplm.out_of_sample.ridge import Ridge


def clusters(sizes, spread, seed=0):
    torch.manual_seed(seed)
    labels = torch.repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(sizes), 64)[labels] + spread * torch.randn(len(labels), 64), labels


def with_even_noise(true_labels, rate):
    classes = int(true_labels.max()) + 1
    wrong = torch.rand(len(true_labels)) < rate
    return torch.where(wrong, (true_labels + torch.randint(1, classes, wrong.shape)) % classes, true_labels)


def list_f1(estimate, labels, true_labels):
    return f1_score((estimate.verdict.predicted != labels).numpy(), (labels != true_labels).numpy())


def noise_rate(estimate):
    return 1 - estimate.verdict.p_label[estimate.verdict.judged].mean().item()


def test_a_folds_scores_ignore_its_own_targets(monkeypatch):
    monkeypatch.setattr(ridge, "PENALTY_POWERS", [0])
    features, labels = clusters([200, 200], 2.0)
    model = Ridge(features, torch.arange(400) % 4)
    before = [scores for _, scores in model.fit(Beliefs.certain(labels, 2)).scores()]
    labels[[0, 4, 200, 204]] = torch.tensor([1, 1, 0, 0])
    after = [scores for _, scores in model.fit(Beliefs.certain(labels, 2)).scores()]
    torch.testing.assert_close(after[0], before[0])
    assert not torch.allclose(after[1], before[1])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 30)), min_size=1, max_size=80))
def test_a_group_lies_in_one_fold(rows):
    labels, groups = np.array(rows).T
    folds = deal_folds(labels, groups, 4)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert len(set(folds)) == min(4, len(set(groups)))


@pytest.mark.parametrize("size", [20, 60])
def test_dozens_of_small_classes_with_noise(size):
    features, true_labels = clusters([size] * 36, 1.5)
    labels = with_even_noise(true_labels, 0.3)
    estimate = estimate_noise(features, labels, 36)
    assert list_f1(estimate, labels, true_labels) > 0.9
    assert estimate.transition.diagonal().mean().item() == pytest.approx(0.7, abs=0.07)
    torch.testing.assert_close(estimate.transition.sum(1), torch.ones(36))


def test_noise_between_pairs_of_classes_is_found_as_such():
    features, true_labels = clusters([150] * 4, 1.5)
    labels = torch.where(torch.rand(600) < 0.35, true_labels ^ 1, true_labels)
    estimate = estimate_noise(features, labels, 4)
    assert list_f1(estimate, labels, true_labels) > 0.95
    assert estimate.transition[0].tolist() == pytest.approx([0.65, 0.35, 0, 0], abs=0.08)


@pytest.mark.parametrize("jitter", [0, 0.5], ids=["copies", "variants"])
def test_twins_do_not_vouch_for_each_other(jitter):
    features, true_labels = clusters([50] * 6, 2.0)
    labels = with_even_noise(true_labels, 0.35)
    alone = list_f1(estimate_noise(features, labels, 6), labels, true_labels)
    features = torch.cat([features + jitter * torch.randn_like(features) for _ in range(3)])
    labels, true_labels = labels.repeat(3), true_labels.repeat(3)
    estimate = estimate_noise(features, labels, 6)
    assert list_f1(estimate, labels, true_labels) > alone - 0.05 > 0.8
    assert (estimate.folds.view(3, -1) == estimate.folds[:300]).all()
    unaware = estimate_noise(features, labels, 6, twins=np.arange(900))
    assert list_f1(unaware, labels, true_labels) < 0.5


def test_one_patients_images_do_not_vouch_for_each_other():
    patients, true_labels = clusters([12] * 3, 1.0)
    labels = true_labels.clone()
    labels[[0, 12, 24]] = torch.tensor([1, 2, 0])
    features = patients.repeat_interleave(40, 0) + torch.randn(36 * 40, 64)
    labels, true_labels = labels.repeat_interleave(40), true_labels.repeat_interleave(40)
    assert list_f1(estimate_noise(features, labels, 3, groups=np.arange(36).repeat(40)), labels, true_labels) > 0.9
    assert list_f1(estimate_noise(features, labels, 3), labels, true_labels) < 0.5


def test_light_noise_under_weak_features_is_ranked_and_not_overstated():
    features, true_labels = clusters([200] * 8, 4.0)
    labels = with_even_noise(true_labels, 0.03)
    estimate = estimate_noise(features, labels, 8)
    wrong = labels != true_labels
    assert (estimate.probs.best() != true_labels).float().mean() > 0.2
    assert noise_rate(estimate) == pytest.approx(wrong.float().mean().item(), abs=0.02)
    assert average_precision_score(wrong, -estimate.verdict.p_label) > 0.4


def test_p_label_is_a_probability():
    features, true_labels = clusters([300] * 6, 3.0)
    labels = with_even_noise(true_labels, 0.25)
    p_label = estimate_noise(features, labels, 6).verdict.p_label
    for low, high in [(0, 0.05), (0.05, 0.5), (0.5, 0.95), (0.95, 1)]:
        within = (low <= p_label) & (p_label <= high)
        assert ((labels == true_labels).float() - p_label)[within].mean().abs() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_hard_but_clean_labels_are_left_alone(seed):
    features, labels = clusters([40] * 30, 2.5, seed)
    estimate = estimate_noise(features, labels, 30)
    assert (estimate.probs.best() != labels).float().mean() > 0.1
    assert (estimate.verdict.predicted != labels).float().mean() <= 0.01


def test_classes_that_cannot_be_told_apart_are_named_and_not_accused():
    features, labels = clusters([200, 100, 100], 1.0)
    labels[:100] = 3
    verdict = estimate_noise(features, labels, 4).verdict
    assert verdict.confusable == [(0, 3)] and (verdict.predicted != labels).float().mean() <= 0.01


@pytest.mark.parametrize(
    "features", [torch.ones(240, 4), torch.randn(240, 32, generator=torch.Generator().manual_seed(0))]
)
def test_features_that_say_nothing_accuse_nobody(features):
    labels = torch.tensor([0] * 4 + [1, 2]).repeat(40)
    estimate = estimate_noise(features, labels, 4)
    assert torch.equal(estimate.verdict.predicted, labels)
    assert estimate.verdict.confusable or not estimate.verdict.judged.any()
    parts = (estimate.transition, estimate.verdict.p_label, estimate.soft_targets.chances)
    assert all(part.isfinite().all() for part in parts)


@pytest.mark.parametrize("seed", range(3))
def test_a_minority_that_the_features_do_not_show_is_not_judged(seed):
    features, _ = clusters([600], 1.0, seed)
    labels = (torch.arange(600) < 30).long()
    verdict = estimate_noise(features, labels, 2).verdict
    assert torch.equal(verdict.predicted, labels) and not verdict.judged[:30].any() and verdict.confusable == [(0, 1)]


def test_one_wrong_label_among_clean_ones_ranks_first():
    features, labels = clusters([100] * 4, 1.0)
    labels[7] = 2
    assert (estimate_noise(features, labels, 4).verdict.predicted != labels).nonzero().tolist() == [[7]]


def test_a_small_class_that_is_mostly_wrong_draws_no_right_labels():
    features, true_labels = clusters([392, 8], 1.5)
    labels = true_labels.clone()
    labels[:12] = 1
    suspect = estimate_noise(features, labels, 2).verdict.predicted != labels
    assert suspect[:12].sum() >= 10 and suspect[12:].sum() <= 1


@pytest.mark.parametrize("sizes", [[100, 100, 100], [300]])
def test_a_misspelt_class_is_suspect_and_a_rare_one_is_not_judged(sizes):
    features, labels = clusters([*sizes, 3], 1.0, seed=1)
    rare = len(sizes)
    labels[:4] = rare + 1
    verdict = estimate_noise(features, labels, rare + 2).verdict
    assert verdict.predicted[:4].tolist() == [0] * 4 and verdict.judged[:4].all() and verdict.p_label[:4].max() < 0.5
    assert not verdict.judged[-3:].any() and verdict.p_label[-3:].tolist() == [NOT_JUDGED] * 3
    assert torch.equal(verdict.predicted[4:], labels[4:]) and verdict.judged[4:-3].all()


def test_a_misspelling_of_a_dozen_images_is_not_sorted_among_the_surest():
    features, labels = clusters([300] * 3, 1.0)
    labels[:12] = 3
    verdict = estimate_noise(features, labels, 4).verdict
    assert verdict.p_label[:12].max() <= NOT_JUDGED and (verdict.predicted[12:] != 3).all()


def test_labels_that_go_wrong_near_the_boundary_are_still_found():
    """People's mistakes favour the runner-up, so that the labels look as if the classes overlapped."""
    features, true_labels = clusters([250] * 8, 1.6)
    means = torch.stack([features[true_labels == label].mean(0) for label in range(8)])
    labels = torch.multinomial((-torch.cdist(features, means).square() / 45).softmax(1), 1)[:, 0]
    assert (labels != true_labels).float().mean() > 0.2
    assert list_f1(estimate_noise(features, labels, 8), labels, true_labels) > 0.9


def test_pieces_change_nothing_and_a_sample_little(monkeypatch):
    features, true_labels = clusters([60] * 10, 2.0)
    labels = with_even_noise(true_labels, 0.2)
    whole = estimate_noise(features, labels, 10).verdict.p_label
    for module in (ridge, beliefs):
        monkeypatch.setattr(module, "CELLS", 3000)
    torch.testing.assert_close(estimate_noise(features, labels, 10).verdict.p_label, whole, atol=0.02, rtol=0)
    monkeypatch.setattr(rounds, "SAMPLE_IMAGES", 1)
    monkeypatch.setattr(rounds, "SAMPLE_PER_CLASS", 30)
    assert (estimate_noise(features, labels, 10).verdict.p_label - whole).abs().mean() < 0.02


def test_hundreds_of_classes_do_without_the_discriminant():
    features, true_labels = clusters([12] * 300, 0.8)
    labels = with_even_noise(true_labels, 0.1)
    assert list_f1(estimate_noise(features, labels, 300, linear=True), labels, true_labels) > 0.85

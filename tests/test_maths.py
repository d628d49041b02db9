"""Losses, estimators and noise models against worked values."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from fastplm import noise
from fastplm.audit import audit_labels, judge
from fastplm.config import Config
from fastplm.cpu_tuning import SmallMapConv, speed_up_small_maps
from fastplm.defaults import resolve
from fastplm.losses import forward_loss, joint_loss, noisy_log_probs, part_loss
from fastplm.methods.part_stages import epochs_before_thaw
from fastplm.optimizers import published_plan
from fastplm.parts import label_parts
from fastplm.small_networks import LeNet
from fastplm.transition import from_anchors, from_counts, true_class_posterior
from fastplm.u_table import UTable

T = tensor([[0.8, 0.2], [0.3, 0.7]])
FIRST = tensor([0.99, 0.9, 0.8, 0.3, 0.2, 0.05])
PROBS, LABELS = torch.stack([FIRST, 1 - FIRST], 1), tensor([0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize("autocast", [False, True])
def test_joint_loss_worked_value(autocast):
    u, parts = tensor([[[0.9, 0.2], [0.3, 0.6]]]), tensor([[0, 0, 0, 0, 0]])
    with torch.autocast("cpu", enabled=autocast):
        log_q = noisy_log_probs(tensor([[0.8, 0.2]]).log(), tensor([[0.7, 0.3], [0.1, 0.9]]))
        assert log_q.exp()[0].tolist() == pytest.approx([0.58, 0.42])
        assert part_loss(log_q.exp(), u, parts).item() == pytest.approx(0.446365, abs=1e-6)
        assert joint_loss(log_q, u, tensor([1]), parts).item() == pytest.approx(0.656933, abs=1e-6)


def test_forward_loss_worked_values():
    logits = tensor([[0.9, 0.1]]).log()
    assert forward_loss(logits, T, tensor([1])).item() == pytest.approx(1.386294)
    assert forward_loss(logits, torch.eye(2), tensor([1])).item() == pytest.approx(2.302585)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_certain_and_wrong_stays_finite(dtype):
    logits = tensor([[500.0, -500.0]], dtype=dtype, requires_grad=True)
    loss = joint_loss(noisy_log_probs(logits, torch.eye(2)), torch.eye(2)[None], tensor([1]), tensor([[1]]))
    loss.backward()
    assert loss.dtype == torch.float32 and loss.isfinite().all() and logits.grad.isfinite().all()


def test_anchor_worked_values():
    torch.testing.assert_close(from_anchors(PROBS, LABELS, 1, False), tensor([[0.99, 0.01], [0.05, 0.95]]))
    torch.testing.assert_close(from_anchors(PROBS, LABELS, 2, True), tensor([[0.85, 0.15], [0.25, 0.75]]))


def test_anchors_survive_rare_and_empty_classes_and_ties():
    labels = tensor([0] * 99 + [1])
    assert torch.equal(from_anchors(torch.eye(3)[labels], labels), torch.eye(3))
    assert from_anchors(torch.full((100, 3), 1 / 3), labels).sum(1).tolist() == pytest.approx([1, 1, 1])


def test_counting_worked_value():
    counted = from_counts(PROBS.argmax(1), tensor([0, 0, 1, 1, 1, 1]), 3)
    torch.testing.assert_close(counted, tensor([[2 / 3, 1 / 3, 0], [0, 1, 0], [0, 0, 1]]))


def test_a_label_is_judged_by_bayes_rule():
    labels, probs = tensor([1] * 6 + [0]), tensor([[0.9, 0.1]] + [[0.6, 0.4]] * 5 + [[0.01, 0.99]])
    audit = audit_labels(judge(true_class_posterior(probs, T.T[labels]), labels), T, labels, 2)
    assert audit.p_label.tolist() == pytest.approx([0.07 / 0.25] + [0.28 / 0.40] * 5 + [1])
    assert audit.suspect.tolist() == [True] + [False] * 6


def test_part_labels_are_each_crops_argmax():
    crops = torch.eye(3)[tensor([[0, 2, 2, 1, 0], [1, 1, 1, 1, 1]])][..., None, None]
    assert label_parts(lambda images: images.flatten(1), crops).tolist() == [[0, 2, 2, 1, 0], [1, 1, 1, 1, 1]]


def test_lenets_banded_layer_is_its_convolution():
    model, images = LeNet(), torch.randn(3, 1, 28, 28)
    torch.testing.assert_close(model._first_layer_as_product(images), torch.max_pool2d(model.conv1(images), 2))


@pytest.mark.parametrize(
    ("height", "width", "stride"), [(1, 1, 1), (2, 2, 1), (2, 1, 1), (3, 4, 1), (2, 2, 2), (7, 8, 2)]
)
def test_small_map_convolutions_and_their_gradients(height, width, stride):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(256, 5, 3, stride, 1, bias=False)
    maps = torch.randn(3, 256, height, width, requires_grad=True)

    def step():
        outputs = layer(maps).float()
        return outputs, *torch.autograd.grad(outputs.sin().sum(), (maps, layer.weight))

    expected = step()
    speed_up_small_maps(layer)
    with torch.autocast("cpu"):
        for found, exact in zip(step(), expected, strict=True):
            assert found.shape == exact.shape and (found - exact).norm() < 0.02 * exact.norm()
    assert type(layer) is SmallMapConv


def test_sparse_u_matches_the_full_product():
    torch.manual_seed(0)
    q, parts, offsets = (torch.randn(9, 40) * 6).softmax(1), torch.randint(40, (9, 5)), torch.randn(9, 40)
    head = UTable(q.argmax(1), parts, 40)
    full = part_loss(q, (head.table + offsets[:, None]).sigmoid(), parts)
    torch.testing.assert_close(head.loss(offsets, q, parts), full, atol=2e-3, rtol=0)


def test_published_rates_and_thaw():
    def rates(**options):
        chosen = resolve(Config(schedule="paper", **options), 999, False)
        plan = published_plan(chosen, [[torch.zeros(1)]], chosen.lr, chosen.epochs)
        return [plan.rate(epoch + 0.5) for epoch in plan.epochs]

    assert rates(epochs=30, milestones=(1 / 3, 2 / 3)) == pytest.approx([1] * 10 + [0.1] * 10 + [0.01] * 10)
    assert rates(epochs=1, milestones=(1 / 3, 2 / 3)) == [1]
    assert rates(epochs=3) == pytest.approx([1, 0.75, 0.25])
    assert [epochs_before_thaw(epochs) for epochs in (1, 6, 30, 50)] == [0, 1, 6, 11]


def test_noise_worked_values():
    assert noise.symmetric(3, 0.2)[0].tolist() == pytest.approx([0.8, 0.1, 0.1])
    assert noise.pair(3, 0.45)[2].tolist() == pytest.approx([0.45, 0, 0.55])
    rows = noise.instance_rows(np.array([[99, 0, math.log(3)]]), 0, np.array([0.3]))
    assert rows[0].tolist() == pytest.approx([0.7, 0.075, 0.225])


def corrupt(text, classes=4, count=20_000, seed=0):
    rng = np.random.default_rng(0)
    labels, pixels = rng.integers(0, classes, count), rng.integers(0, 256, (count, 2, 2, 3), np.uint8)
    return labels, noise.corrupt(labels, classes, text, seed, pixels.__getitem__)


@pytest.mark.parametrize(
    ("text", "rate"), [("sym:0.5", 0.5), ("pair:0.45", 0.45), ("idn:0.1", 0.1288), ("idn-class:0.2", 0.2055)]
)
def test_labels_are_drawn_from_the_stated_matrix(text, rate):
    true_labels, noisy = corrupt(text)
    assert noisy.rate == pytest.approx(rate, abs=0.01)
    counted = from_counts(tensor(true_labels), tensor(noisy.labels), 4)
    np.testing.assert_allclose(counted, noisy.transition, atol=0.025)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(["sym", "pair", "idn"]), st.integers(2, 12), st.sampled_from([0, 0.01, 0.3, 0.99]))
def test_noise_is_seeded_and_rows_sum_to_one(kind, classes, rate):
    true_labels, noisy = corrupt(f"{kind}:{rate}", classes, 50)
    np.testing.assert_allclose(noisy.transition.sum(1), 1)
    assert noisy.labels.tolist() == corrupt(f"{kind}:{rate}", classes, 50)[1].labels.tolist()
    assert rate > 0 or noisy.labels.tolist() == true_labels.tolist()

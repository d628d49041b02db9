"""Losses and estimators of T against worked values."""

import pytest
import torch
from torch import tensor

from fastplm.losses import forward_loss, joint_loss, noisy_log_probs, part_loss
from fastplm.methods.shared.u_table import UTable
from fastplm.parts import label_parts
from fastplm.transition import from_anchors, from_counts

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


def test_part_labels_are_each_crops_argmax():
    crops = torch.eye(3)[tensor([[0, 2, 2, 1, 0], [1, 1, 1, 1, 1]])][..., None, None]
    assert label_parts(lambda images: images.flatten(1), crops).tolist() == [[0, 2, 2, 1, 0], [1, 1, 1, 1, 1]]


def test_sparse_u_matches_the_full_product():
    torch.manual_seed(0)
    q, parts, offsets = (torch.randn(9, 40) * 6).softmax(1), torch.randint(40, (9, 5)), torch.randn(9, 40)
    head = UTable(q.argmax(1), parts, 40)
    full = part_loss(q, (head.table + offsets[:, None]).sigmoid(), parts)
    u, rows = head(offsets, q)
    assert rows.shape == (9, 16)
    torch.testing.assert_close(part_loss(q, u, parts, rows), full, atol=2e-3, rtol=0)

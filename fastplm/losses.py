"""PLM's losses (Zhao et al., CVPR 2024). Each gives a value per image, in float32 even under autocast."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 1e-12


def noisy_log_probs(logits: Tensor, transition: Tensor) -> Tensor:
    """logits [B, C], T [C, C] or one per image [B, C, C] -> log(softmax(logits) T) [B, C], which cannot underflow."""
    with torch.autocast(logits.device.type, enabled=False):
        probs = logits.float().softmax(1)
        transition = transition.float()
        noisy_probs = probs @ transition if transition.dim() == 2 else (probs[:, None] @ transition)[:, 0]
        return (noisy_probs + FLOOR).log()


def forward_loss(logits: Tensor, transition: Tensor, labels: Tensor) -> Tensor:
    """Forward correction (Patrini et al., CVPR 2017): logits [B, C], T [C, C], labels [B] -> loss [B]."""
    return F.nll_loss(noisy_log_probs(logits, transition), labels, reduction="none")


def part_loss(noisy_probs: Tensor, u: Tensor, part_labels: Tensor, u_rows: Tensor | None = None) -> Tensor:
    """BCE(q U, m), averaged over classes: q [B, C], U [B, C, C], the class of each part [B, P] -> loss [B].

    With `u_rows` [B, K], U is [B, K, C] and holds only those labels' rows; q is renormalised over them.
    """
    if u_rows is not None:
        noisy_probs = noisy_probs.gather(1, u_rows)
        noisy_probs = noisy_probs / noisy_probs.sum(1, keepdim=True)
    with torch.autocast(u.device.type, enabled=False):
        chances = (noisy_probs.float()[:, None] @ u.float())[:, 0]
    present = torch.zeros_like(chances, dtype=torch.bool).scatter_(1, part_labels, True)
    return -torch.where(present, chances, 1 - chances).clamp_min(FLOOR).log().mean(1)


def joint_loss(
    log_q: Tensor,
    u: Tensor,
    labels: Tensor,
    part_labels: Tensor,
    *,
    part_weight: float = 1,
    label_loss: Tensor | None = None,
    u_rows: Tensor | None = None,
) -> Tensor:
    """PLM's joint loss, (-log q[y] + BCE(q U, m)) / 2.

    Args:
        log_q: [B, C], the log-probabilities of each given label, as `noisy_log_probs` gives them.
        u: [B, C, C]. `u[b, i, j]` is the chance that a part of image b shows class j if its label is i.
        labels: [B], as given.
        part_labels: [B, P], the class of each part.
        part_weight: A factor on the second term.
        label_loss: [B], to take the place of the first term.
        u_rows: [B, K], if `u` holds only these labels' rows.

    Returns:
        The loss of each image [B].
    """
    log_q = log_q.float()
    if label_loss is None:
        label_loss = F.nll_loss(log_q, labels, reduction="none")
    return (label_loss + part_weight * part_loss(log_q.exp(), u, part_labels, u_rows)) / 2

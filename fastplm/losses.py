"""PLM's losses (Zhao et al., CVPR 2024). Each gives a value per image, in float32 even under autocast."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 1e-12


def noisy_log_probs(logits: Tensor, transition: Tensor) -> Tensor:
    """logits [B, C], T [C, C] or one per image [B, C, C] -> log(softmax(logits) T) [B, C], which cannot underflow."""
    with torch.autocast(logits.device.type, enabled=False):
        probs, transition = logits.float().softmax(1), transition.float()
        noisy_probs = probs @ transition if transition.dim() == 2 else (probs[:, None] @ transition)[:, 0]
        return (noisy_probs + FLOOR).log()


def forward_loss(logits: Tensor, transition: Tensor, labels: Tensor) -> Tensor:
    """Forward correction (Patrini et al., CVPR 2017): logits [B, C], T [C, C], labels [B] -> loss [B]."""
    return F.nll_loss(noisy_log_probs(logits, transition), labels, reduction="none")


def part_loss(noisy_probs: Tensor, u: Tensor, part_labels: Tensor) -> Tensor:
    """BCE(q U, m), averaged over classes: q [B, K], U [B, K, C], the class of each part [B, P] -> loss [B].

    K is C, or fewer if only some rows of U are given.
    """
    with torch.autocast(u.device.type, enabled=False):
        chances = (noisy_probs.float()[:, None] @ u.float())[:, 0]
    present = torch.zeros_like(chances, dtype=torch.bool).scatter_(1, part_labels, True)
    return -torch.where(present, chances, 1 - chances).clamp_min(FLOOR).log().mean(1)


def joint_loss(log_q: Tensor, u: Tensor, labels: Tensor, part_labels: Tensor) -> Tensor:
    """(-log q[y] + BCE(q U, m)) / 2: log q [B, C], U [B, C, C], labels [B], part labels [B, P] -> loss [B]."""
    log_q = log_q.float()
    return (F.nll_loss(log_q, labels, reduction="none") + part_loss(log_q.exp(), u, part_labels)) / 2

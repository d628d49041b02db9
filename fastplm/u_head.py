"""U as a small head on fixed features: U(x)[i, j] = sigmoid(table[i, j] + offsets(x)[j])."""

import torch
from torch import Tensor, nn

from .losses import part_loss

ROWS = 16
"""Only the rows of U for an image's likeliest labels are formed, so a step's cost grows with C and not with C²."""


class UHead(nn.Module):
    def __init__(self, width: int, noisy_probs: Tensor, part_labels: Tensor) -> None:
        """Starts at the share of images, by label, that have a part of each class."""
        super().__init__()
        classes = noisy_probs.shape[1]
        present = torch.zeros_like(noisy_probs).scatter_(1, part_labels, 1)
        shares = (noisy_probs.T @ present + present.mean(0)) / (noisy_probs.sum(0)[:, None] + 1)
        self.table = nn.Parameter(shares.logit(1e-4))
        self.offsets = nn.Linear(width, classes, bias=False, device=noisy_probs.device)
        nn.init.zeros_(self.offsets.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.offsets(features)

    def loss(self, offsets: Tensor, noisy_probs: Tensor, part_labels: Tensor) -> Tensor:
        """offsets [B, C], q [B, C], part labels [B, P] -> BCE(q U, m) [B]."""
        rows: Tensor = self.table
        if len(rows) > ROWS:
            noisy_probs, likeliest = noisy_probs.topk(ROWS, 1)
            noisy_probs, rows = noisy_probs / noisy_probs.sum(1, keepdim=True), rows[likeliest]
        return part_loss(noisy_probs, (rows + offsets[:, None]).sigmoid(), part_labels)

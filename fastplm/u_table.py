"""A factored U, for any number of classes: U(x)[i, j] = sigmoid(table[i, j] + offsets(x)[j])."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .losses import part_loss

MIN_ROWS, MAX_ROWS, CELLS = 4, 16, 2**14
"""Only the rows of U for an image's likeliest labels are formed, so a step's cost grows with C and not with C²."""


class UTable(nn.Module):
    def __init__(self, labels: Tensor, part_labels: Tensor, classes: int) -> None:
        """Starts at the share of images, by label, that have a part of each class."""
        super().__init__()
        ordered = part_labels.sort(1).values
        first_of_its_class = F.pad(ordered.diff() != 0, (1, 0), value=True).float()
        counts = torch.zeros(classes, classes, device=labels.device)
        counts.index_put_((labels[:, None].expand_as(ordered), ordered), first_of_its_class, accumulate=True)
        counts += counts.sum(0) / len(labels)  # one imagined image of each label, with average parts
        self.table = nn.Parameter(counts.div_(torch.bincount(labels, minlength=classes)[:, None] + 1).logit_(1e-4))
        self.rows = min(MAX_ROWS, max(MIN_ROWS, CELLS // classes))

    def loss(self, offsets: Tensor, noisy_probs: Tensor, part_labels: Tensor) -> Tensor:
        """offsets [B, C], q [B, C], part labels [B, P] -> BCE(q U, m) [B]."""
        rows: Tensor = self.table
        if len(rows) > self.rows:
            noisy_probs, likeliest = noisy_probs.topk(self.rows, 1)
            noisy_probs, rows = noisy_probs / noisy_probs.sum(1, keepdim=True), F.embedding(likeliest, rows)
        return part_loss(noisy_probs, (rows + offsets[:, None]).sigmoid(), part_labels)

"""A factored U, for any number of classes: U(x)[i, j] = sigmoid(table[i, j] + offsets(x)[j])."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Only the rows of U for an image's likeliest labels are formed, so a step's cost grows with C and not with C².
MIN_ROWS = 4
MAX_ROWS = 16
CELLS = 2**14  # of one image's U, as far as the two bounds allow


class UTable(nn.Module):
    def __init__(self, labels: Tensor, part_labels: Tensor, classes: int) -> None:
        """Starts at the share of images, by label, that have a part of each class."""
        super().__init__()
        ordered = part_labels.sort(1).values
        first_of_its_class = F.pad(ordered.diff() != 0, (1, 0), value=True).float()
        counts = torch.zeros(classes, classes, device=labels.device)
        counts.index_put_((labels[:, None].expand_as(ordered), ordered), first_of_its_class, accumulate=True)
        counts += counts.sum(0) / len(labels)  # one imagined image of each label, with average parts
        shares = counts.div_(torch.bincount(labels, minlength=classes)[:, None] + 1)
        self.table = nn.Parameter(shares.logit_(1e-4))
        self.rows = min(MAX_ROWS, max(MIN_ROWS, CELLS // classes))

    def forward(self, offsets: Tensor, noisy_scores: Tensor) -> tuple[Tensor, Tensor | None]:
        """offsets [B, C], q or log q [B, C] -> U [B, K, C], and which rows those are [B, K] unless they are all."""
        if len(self.table) <= self.rows:
            return (self.table + offsets[:, None]).sigmoid(), None
        likeliest = noisy_scores.topk(self.rows, 1).indices
        return (F.embedding(likeliest, self.table) + offsets[:, None]).sigmoid(), likeliest

"""Labels of a class that is too small to learn: a rare one, or a misspelling of another.

The model knows nothing of such a class, so it would put the image in some other class either way. That counts against
the label only if the image is as close to that class's images as they are to each other.
"""

import torch
from torch import Tensor

MEMBERS = 512  # of a class, to compare with
NEIGHBOURS = 3
LARGE_FROM = 20  # images; a smaller class is itself too little known to claim another's
TYPICAL_FROM = 0.2
"""An image clearly belongs to a class if it is closer to it than this share of the class's own images are."""
SURE_FROM = 0.9  # the model's probability of that class
P_LABEL_AT_THRESHOLD = 0.4
LEAST_P_LABEL = 0.02  # a rare class may still be real, and merely look the same


def chance_of_being_misfiled(
    features: Tensor, folds: Tensor, labels: Tensor, rows: Tensor, hosts: Tensor, sureness: Tensor, is_member: Tensor
) -> Tensor:
    """For the images in `rows`, which the model would put in `hosts` [R]: above a half if that is clear, else zero.

    `is_member` [N] marks the images whose labels stand.
    """
    own = features.new_zeros(len(rows))
    for host in hosts[sureness >= SURE_FROM].unique().tolist():
        members = torch.where(is_member & (labels == host))[0]
        is_guest = hosts == host
        if len(members) >= LARGE_FROM:
            own[is_guest] = _typicality(features, folds, rows[is_guest], members[:: len(members) // MEMBERS + 1])

    # A class is a misspelling or a real one as a whole, so its other images have half of the say.
    totals = own.new_zeros(len(labels.bincount())).index_add_(0, labels[rows], own)
    of_class = totals[labels[rows]] / labels[rows].bincount()[labels[rows]]
    typicality = (own + of_class) / 2
    is_clear = (typicality >= TYPICAL_FROM) & (sureness >= SURE_FROM)
    p_label = P_LABEL_AT_THRESHOLD * ((1 - typicality) / (1 - TYPICAL_FROM)) ** 4
    return torch.where(is_clear, 1 - p_label.clamp_min(LEAST_P_LABEL), 0)


def _typicality(features: Tensor, folds: Tensor, guests: Tensor, members: Tensor) -> Tensor:
    """For each guest, the share of the members that lie further from their nearest members than it does."""

    def distance(images: Tensor) -> Tensor:
        distances = torch.cdist(features[images], features[members])
        distances.masked_fill_(folds[images, None] == folds[members], torch.inf)  # which leaves out twins
        return distances.topk(NEIGHBOURS, 1, largest=False).values.mean(1)

    return (distance(guests)[:, None] < distance(members)).float().mean(1)

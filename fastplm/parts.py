"""Part labels: the class that the labeler gives each of five crops."""

from collections.abc import Callable

import torch
from torch import Tensor


def label_parts(labeler: Callable[[Tensor], Tensor], crops: Tensor) -> Tensor:
    """Classify each crop. One pass for each of the five keeps the training batch's shape.

    Args:
        labeler: From images [B, C, H, W] to logits [B, classes].
        crops: [B, 5, C, H, W], as `fastplm.loaders.FiveCrop` gives them.

    Returns:
        The class of each crop [B, 5].
    """
    parts = [part.contiguous(memory_format=torch.channels_last) for part in crops.unbind(1)]
    return torch.stack([labeler(part).argmax(1) for part in parts], 1)

"""Compute what the figure of activation maps shows."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..job import Job, Outcome
from ..loaders.geometry import five_corners
from ..models.activation_maps import activation_map
from ..models.augmentation import Pixels
from .map_figure import Maps

MAX_SIDE = 112  # pixels, as stored
CROP_SHARE = 0.6  # of the side, for the crop that avoids the hot region


def compute_maps(job: Job, outcome: Outcome, indices: np.ndarray) -> Maps:
    images, labels, _ = next(job.images.batches(indices, len(indices)))
    network = outcome.network
    labeler = (outcome.labeler or network).eval()
    labeler.compile_mode = None  # compiling would take longer than these few images
    network.compile_mode = None

    label_heat, first_classes = activation_map(labeler, images, labels)
    crops = _coldest_crops(images, label_heat)
    crop_heat, crop_classes = activation_map(labeler, crops)
    final_heat, final_classes = activation_map(network, images)

    heat = torch.stack([torch.zeros_like(label_heat), label_heat, crop_heat, final_heat])[:, :, None]
    heat = heat - heat.amin((3, 4), keepdim=True)
    heat = heat / heat.amax((3, 4), keepdim=True).clamp_min(1e-12)
    pixels = Pixels(job.settings.model).to(job.device).from_input(torch.stack([images, images, crops, images]))
    return Maps(
        pixels=_as_bytes(pixels),
        heat=_as_bytes(heat)[..., 0],
        classes=torch.stack([labels, first_classes, crop_classes, final_classes]).cpu().numpy(),
        has_labeler=np.array([outcome.labeler is not None]),
    )


def _coldest_crops(images: Tensor, heat: Tensor) -> Tensor:
    """Of each image's corners and centre, the square with the least heat, at the image's size."""
    size = images.shape[2]
    part = max(1, int(CROP_SHARE * size))
    squares = [np.s_[..., top : top + part, left : left + part] for top, left in five_corners(size, part).tolist()]
    coldest = torch.stack([heat.relu()[square].sum((1, 2)) for square in squares]).argmin(0).tolist()
    crops = torch.stack([image[squares[choice]] for image, choice in zip(images, coldest, strict=True)])
    return F.interpolate(crops, size, mode="bilinear")


def _as_bytes(values: Tensor) -> np.ndarray:
    """[rows, N, C, H, W] from 0 to 1 -> uint8 [rows, N, S, S, C]."""
    side = min(values.shape[3], MAX_SIDE)
    small = F.adaptive_avg_pool2d(values.flatten(0, 1).cpu(), side).unflatten(0, values.shape[:2])
    return np.ascontiguousarray((255 * small).round().byte().movedim(2, 4).numpy())

"""Crop, mirror, resize and normalise a batch at a time, on the device that holds it.

Pixels stay uint8 and channels-last until the last step, which is the only one that writes floats.
"""

import weakref
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from .geometry import Boxes


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without making the host wait for a GPU's queue."""
    if device.type == "cuda":
        return torch.from_numpy(np.array(array)).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(np.array(array)).to(device)


def cut(pixels: np.ndarray | Tensor, rows: np.ndarray, boxes: Boxes) -> Tensor:
    """pixels [M, S, S, C], rows [B] -> [B * K, size, size, C], in levels of 255. Always a copy."""
    if isinstance(pixels, Tensor) and pixels.device.type != "cpu":
        crops = cut_on_device(pixels, rows, boxes)
    else:
        crops = _cut_on_host(np.asarray(pixels), rows, boxes)
    if boxes.side == boxes.size:
        return crops
    planes = crops.permute(0, 3, 1, 2)
    planes = planes if planes.device.type == "cpu" else planes.float()  # only the CPU resizes uint8
    return F.interpolate(planes, boxes.size, mode="bilinear").permute(0, 2, 3, 1)


def _cut_on_host(pixels: np.ndarray, rows: np.ndarray, boxes: Boxes) -> Tensor:
    """NumPy indexes a window of bytes with one copy per pixel row, many times faster than torch does."""
    side = boxes.side
    pad = boxes.pad
    (_, stored, _, channels) = pixels.shape
    if pad:
        padded = np.zeros((len(rows), stored + 2 * pad, stored + 2 * pad, channels), np.uint8)
        padded[:, pad:-pad, pad:-pad] = pixels[rows]
        pixels = padded
        rows = np.arange(len(rows))
    windows = sliding_window_view(pixels.reshape(*pixels.shape[:2], -1), (side, side * channels), axis=(1, 2))
    crops = windows[rows[:, None], boxes.corners[..., 0], boxes.corners[..., 1] * channels]
    crops = crops.reshape(-1, side, side, channels)
    if boxes.flips.any():
        flips = boxes.flips.repeat(boxes.corners.shape[1])
        # torch has a vectorised mirror for channels-last images.
        crops[flips] = torch.from_numpy(crops[flips]).permute(0, 3, 1, 2).flip(3).permute(0, 2, 3, 1).numpy()
    return torch.from_numpy(crops)


def cut_on_device(pixels: Tensor, rows: np.ndarray, boxes: Boxes) -> Tensor:
    device = pixels.device
    side = boxes.side
    padded = F.pad(pixels[upload(rows, device)], (0, 0) + (boxes.pad,) * 4)
    windows = padded.unfold(1, side, 1).unfold(2, side, 1).movedim(3, 5)
    top, left = upload(boxes.corners, device).unbind(2)
    crops = windows[torch.arange(len(rows), device=device)[:, None], top, left]
    if boxes.flips.any():
        crops = torch.where(upload(boxes.flips, device).view(-1, 1, 1, 1, 1), crops.flip(3), crops)
    return crops.flatten(0, 1)


class Normaliser:
    """crops [N, H, W, C] in levels of 255 -> float32 [N, C, H, W], channels-last in memory."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        self._scale = 1 / (255 * torch.tensor(std, dtype=torch.float32, device=device))
        self._shift = -255 * torch.tensor(mean, dtype=torch.float32, device=device) * self._scale
        self._by_width: dict[int, tuple[Tensor, Tensor]] = {}
        self._spare: list[np.ndarray] = []

    def __call__(self, crops: Tensor) -> Tensor:
        width = crops.shape[2]
        if width not in self._by_width:  # whole pixel rows vectorise; a last axis of 3 does not
            self._by_width[width] = self._shift.repeat(width), self._scale.repeat(width)
        shift, scale = self._by_width[width]
        if crops.device.type == "cpu":
            lines = self._borrow(crops.numel()).view(crops.shape).copy_(crops).flatten(2)
            torch.addcmul(shift, lines, scale, out=lines)
        else:
            lines = torch.addcmul(shift, crops.flatten(2), scale)
        return lines.view(crops.shape).permute(0, 3, 1, 2)

    def _borrow(self, count: int) -> Tensor:
        """Memory that comes back once no tensor refers to it: fresh pages cost more than all the arithmetic."""
        memory = self._spare.pop() if self._spare else np.empty(0, np.float32)
        if len(memory) < count + 16:
            memory = np.empty(count + 16, np.float32)
        start = -memory.ctypes.data % 64 // 4  # align to a cache line
        lent = memory[start : start + count]
        weakref.finalize(lent, _keep, self._spare, memory).atexit = False
        return torch.from_numpy(lent)


def _keep(spare: list[np.ndarray], memory: np.ndarray) -> None:
    if len(spare) < 2:
        spare.append(memory)
